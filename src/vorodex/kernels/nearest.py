"""The nearest few centroids of many rows, in low precision, among all panels or the most promising ones."""

from vorodex.kernels.floats import f32, i32
from vorodex.kernels.panels import PANEL, TILE_ROWS, Panels, coded_scores, coded_tile, float_tile
from vorodex.kernels.rows import CODED, Rows, address, encode, prefetch_row, read_centred
from vorodex.simd.compiler import kernel, routine
from vorodex.simd.memory import Bytes, Floats, Ints, Struct, given, scratch, view
from vorodex.simd.vector import LANES, bits, lane_numbers, least, load, lowest_bit, reinterpret, splat, store, where

MOST_CHOICES = 2 * LANES
NO_KEY = 0x7F7FFFFF
QUARTERS = PANEL // LANES


class Route(Struct):
    """Centroids in panels and, if given, the panels' own means, of which each row follows the nearest `probes`."""

    panels: Panels
    coarse: Panels
    probes: int
    hinted: int  # whether the last of them is kept for the panel of a row's previous centroid, if the others miss it
    homes: Ints  # each centroid's slot; it may also be a guest in others


class Batch(Struct):
    """Room for one call of `nearest`."""

    rows: Bytes  # coded or float32 copies
    stride: int
    keys: Ints  # per row, the best and the second-best key of each lane
    probed: Ints  # per row, the panels to visit
    visits: Ints  # the same, grouped by panel
    ends: Ints  # of each panel's visits


@routine
def _compare(panels: Panels, probes: int, data: Bytes, stride: int, count: int, room: Batch) -> int:
    """Fill the keys: a distance's bits, the lowest replaced by where it was met. Returns the mask of those."""
    tile, keys, visits, ends = scratch(TILE_ROWS * PANEL, i32), room.keys, room.visits, room.ends
    who, turn = scratch(TILE_ROWS, i32), scratch(TILE_ROWS, i32)
    mask = QUARTERS - 1
    while mask < (probes if probes else panels.count) * QUARTERS - 1:
        mask = 2 * mask + 1
    for i in range(2 * count):
        store(keys, i * LANES, splat(NO_KEY))
    start = 0
    for panel in range(panels.count):
        stop = ends[panel] if probes else count
        for first in range(start, stop, TILE_ROWS):
            for r in range(TILE_ROWS):
                at = min(first + r, stop - 1)
                who[r] = visits[at] // MOST_CHOICES if probes else at
                turn[r] = visits[at] % MOST_CHOICES if probes else panel
            a, b, c, d = data + who[0] * stride, data + who[1] * stride, data + who[2] * stride, data + who[3] * stride
            if panels.coded:
                coded_tile(panels, panel, a, b, c, d, tile)
            else:
                float_tile(panels, panel, view(a, f32), view(b, f32), view(c, f32), view(d, f32), view(tile, f32))
            for r in range(min(TILE_ROWS, stop - first)):
                own, row, place = keys + who[r] * 2 * LANES, data + who[r] * stride, turn[r] * QUARTERS
                best, second = load(own, 0), load(own, LANES)
                for quarter in range(QUARTERS):
                    found = tile + (r * PANEL + quarter * LANES)
                    key = load(found, 0)
                    if panels.coded:
                        key = reinterpret(coded_scores(panels, panel * PANEL + quarter * LANES, row, found, f32(1)))
                    key = key & ~mask | place + quarter
                    best, second = min(best, key), min(second, max(best, key))
                store(own, 0, best)
                store(own, LANES, second)
        if probes:
            start = stop
    return mask


@routine
def _choose(
    panels: Panels, probes: int, mask: int, count: int, room: Batch, wanted: int, found: Ints, distances: Floats
) -> None:
    """Take the `wanted` lowest keys of each row. A lane holds two, so later choices are only nearly in order."""
    for turn in range(wanted):
        for i in range(count):  # rows are independent, so this order keeps the CPU busy
            own = room.keys + i * 2 * LANES
            while True:
                best, second = load(own, 0), load(own, LANES)
                key = least(best)
                lane = lowest_bit(bits(best == key))
                taken = lane_numbers() == lane
                store(own, 0, where(taken, second, best))
                store(own, LANES, where(taken, NO_KEY, second))
                place = key & mask if key != NO_KEY else 0
                panel = room.probed[i * probes + place // QUARTERS] if probes else place // QUARTERS
                member, again = panels.members[panel * PANEL + place % QUARTERS * LANES + lane], False
                for earlier in range(turn if probes else 0):  # a guest can be met in several panels
                    again |= found[i * wanted + earlier] == member
                if key == NO_KEY or not again:
                    break
            found[i * wanted + turn] = member if key != NO_KEY else -1
            distances[i * wanted + turn] = reinterpret(i32(max(key & ~mask, 0)))


@routine
def _group_visits(route: Route, count: int, previous: Ints, room: Batch) -> None:
    probes, probed, ends = route.probes, room.probed, room.ends
    for panel in range(route.panels.count + 1):
        ends[panel] = 0
    for i in range(count):
        own = probed + i * probes
        if route.hinted:  # a row always meets its last centroid again, so a miss cannot make it worse off
            met = int(previous[i] < 0)
            for turn in range(0 if met else probes - 1):
                for slot in range(0, PANEL, LANES):
                    met |= bits(load(route.panels.members, max(own[turn], 0) * PANEL + slot) == previous[i])
            own[probes - 1] = -1 if met else route.homes[previous[i]] // PANEL
        for turn in range(probes):
            if own[turn] >= 0:
                ends[own[turn] + 1] += 1
    for panel in range(route.panels.count):
        ends[panel + 1] += ends[panel]
    for i in range(count):
        for turn in range(probes):
            panel = probed[i * probes + turn]
            if panel >= 0:
                room.visits[ends[panel]] = i * MOST_CHOICES + turn
                ends[panel] += 1


@kernel
def nearest(
    rows: Rows,
    start: int,
    count: int,
    route: Route,
    previous: Ints,
    room: Batch,
    wanted: int,
    found: Ints,
    distances: Floats,
) -> None:
    """For `count` rows from `start`, the `wanted` nearest centroids and their squared distances; -1 past the last."""
    data, stride, panels = room.rows, room.stride, route.panels
    if rows.kind == CODED and panels.coded and not given(rows.order):
        data, stride = address(rows, start), rows.stride
    else:
        row = scratch(rows.width, f32)
        for i in range(count):
            prefetch_row(rows, start + min(i + 8, count - 1))
            read_centred(rows, start + i, row if panels.coded else view(data + i * stride, f32))
            if panels.coded:
                encode(row, rows.width, data + i * stride)
    if route.probes:
        mask = _compare(route.coarse, 0, data, stride, count, room)
        _choose(route.coarse, 0, mask, count, room, route.probes, room.probed, view(room.visits, f32))
        _group_visits(route, count, previous, room)
    mask = _compare(panels, route.probes, data, stride, count, room)
    _choose(panels, route.probes, mask, count, room, wanted, found, distances)
