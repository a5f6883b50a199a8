"""The nearest few centroids of many rows. Distances live in registers, and only the winners are written.

A program takes a tile of rows through a run of centroids. Centroid i of the run is in lane i % LANES, and each lane
keeps its best two: the first two results are the true ones at this precision, and later ones nearly so.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from vorodex.gpu.codes import FLOAT32, LINE, PANEL, Codes, encode
from vorodex.gpu.keys import NO_KEY, Nearest, key_of, lowest
from vorodex.gpu.launching import launch

MOST_LANES = 32
INFINITE_BITS = tl.constexpr(0x7F800000)


class Lists(NamedTuple):
    """Centroids sorted by group, each group in whole panels. A centroid may be in several."""

    codes: Codes
    members: torch.Tensor  # the centroid in each slot
    starts: torch.Tensor  # of each group's slots, and the end of the last

    @classmethod
    def of(cls, centroids: torch.Tensor, dim: int, precision: torch.dtype, homes: torch.Tensor, groups: int) -> "Lists":
        """`homes` has a row of groups for each centroid."""
        places, starts = sorted_by(homes.flatten(), groups)
        group, first, panel_starts = _tiled(starts, PANEL, len(places))
        place = first[:, None] + torch.arange(PANEL, device=homes.device)
        members = places[place.clamp(max=len(places) - 1)] // homes.shape[1]
        members = members.masked_fill_(place >= starts[1:][group][:, None], len(centroids)).flatten()
        return cls(encode(centroids, dim, precision, members), members, panel_starts * PANEL)


def among_all(rows: Codes, centroids: Codes, wanted: int) -> Nearest:
    """`centroids` are from `encode_centroids`."""
    count, shape = len(rows.levels), _shape(rows, wanted)
    keys = rows.levels.new_empty((count, wanted), dtype=torch.int64)
    given = (*rows[:3], *centroids[:3], keys, None, None, None, count, len(centroids.levels), 1, wanted)
    launch(_nearest, triton.cdiv(count, shape["ROWS"]), *given, **shape)
    return lowest(keys, wanted)


def keys_in_groups(rows: Codes, lists: Lists, probed: torch.Tensor, wanted: int) -> torch.Tensor:
    """The `wanted` lowest keys of each row in each of the groups that it has `probed`, where -1 is no group."""
    shape, groups, device = _shape(rows, wanted), len(lists.starts) - 1, probed.device
    visits, starts = sorted_by(probed.flatten(), groups)
    group, first, _ = _tiled(starts, shape["ROWS"], len(visits))
    tiles = torch.stack([first, starts[1:][group], lists.starts[group], lists.starts[1:][group]], 1)
    keys = torch.full((*probed.shape, wanted), NO_KEY.value, dtype=torch.int64, device=device)
    given = (*rows[:3], *lists.codes[:3], keys, tiles, visits, lists.members, 0, 0, probed.shape[1], wanted)
    launch(_nearest, len(tiles), *given, **shape)
    return keys


def sorted_by(labels: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The places of the labels from 0 to `count` - 1, in order; where each label starts among them, and the end."""
    labels, places = labels.sort(stable=True)
    return places, torch.searchsorted(labels, torch.arange(count + 1, dtype=labels.dtype, device=labels.device))


def _tiled(starts: torch.Tensor, size: int, total: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Cut each group's places into tiles. Returns each tile's group and first place, and each group's first tile.

    Only the GPU knows how many tiles are needed, so there are as many as there can be. The spare start past the end.
    """
    groups = len(starts) - 1
    firsts = torch.nn.functional.pad(((starts.diff() + size - 1) // size).cumsum(0), (1, 0))
    tile = torch.arange(total // size + groups, device=starts.device)
    group = torch.searchsorted(firsts[1:-1], tile, right=True)
    return group, (starts - firsts * size)[group] + tile * size, firsts


def _shape(rows: Codes, wanted: int) -> dict[str, int]:
    """Three stages of two tiles take 96 KiB of shared memory, which every GPU since Ampere has."""
    width, precision = rows.levels.shape[1], rows.levels.dtype
    if precision == FLOAT32:
        return {"WIDTH": width, "DEPTH": 1, "ROWS": 64, "SLOTS": MOST_LANES, "LANES": MOST_LANES, "num_warps": 4}
    depth, lanes = min(width, LINE // precision.itemsize), 8 if wanted <= 2 else MOST_LANES
    return {
        "WIDTH": width,
        "DEPTH": depth,
        "ROWS": 128,
        "SLOTS": PANEL,
        "LANES": lanes,
        "num_warps": 8,
        "num_stages": 3,
    }


@triton.jit(do_not_specialize=["count", "k", "probes", "wanted"])
def _nearest(
    rows: tl.tensor,
    row_steps: tl.tensor,
    row_norms: tl.tensor,
    slots: tl.tensor,
    slot_steps: tl.tensor,
    slot_norms: tl.tensor,
    keys: tl.tensor,
    tiles: tl.tensor,  # for each program, a range of `visits` and a range of slots; None for all with all
    visits: tl.tensor,  # row * probes + probe
    members: tl.tensor,
    count: int,
    k: int,
    probes: int,
    wanted: int,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    tile = tl.program_id(0).to(tl.int64)
    if tiles is None:
        place, low, high = tile * ROWS + tl.arange(0, ROWS), 0, k
        present = place < count
        visit = tl.where(present, place, 0)
        row = visit
    else:
        first, stop = tl.load(tiles + 4 * tile), tl.load(tiles + 4 * tile + 1)
        low = tl.load(tiles + 4 * tile + 2).to(tl.int32)
        high = tl.where(first < stop, tl.load(tiles + 4 * tile + 3).to(tl.int32), low)
        place = first + tl.arange(0, ROWS)
        present = place < stop
        visit = tl.load(visits + place, present, 0)
        row = visit // probes

    depth, column = tl.arange(0, DEPTH), tl.arange(0, SLOTS)
    own = rows + row[:, None] * WIDTH + depth[None, :]
    factor, norm = -2 * tl.load(row_steps + row)[:, None], tl.load(row_norms + row)[:, None]
    if WIDTH == DEPTH:
        whole = tl.load(own)
    DEEP: tl.constexpr = SLOTS // LANES  # slots of one tile in a lane; a distance's lowest bits say which it is
    best = tl.full((ROWS, LANES), INFINITE_BITS, tl.int32)
    best_from = tl.zeros((ROWS, LANES), tl.int32)
    second, second_from = best, best_from
    for start in range(low, high, SLOTS):
        slot = (tl.multiple_of(start, SLOTS) + column)[None, :]
        theirs = slots + slot.to(tl.int64) * WIDTH + depth[:, None]
        if DEPTH == 1:  # float32, where summing differences avoids cancellation
            distances = norm + tl.load(slot_norms + slot)
            for at in range(WIDTH):
                gaps = tl.load(own + at) - tl.load(theirs + at)
                distances += gaps * gaps
        else:
            if WIDTH == DEPTH:
                products = tl.dot(whole, tl.load(theirs))
            else:
                products = tl.zeros((ROWS, SLOTS), tl.int32 if rows.dtype.element_ty == tl.int8 else tl.float32)
                for at in range(0, WIDTH, DEPTH):
                    products = tl.dot(tl.load(own + at), tl.load(theirs + at), products, out_dtype=products.dtype)
            scaled = products.to(tl.float32) * tl.load(slot_steps + slot)
            distances = scaled * factor + (norm + tl.load(slot_norms + slot))
        bits = (distances.to(tl.int32, bitcast=True) & -DEEP) | (column // LANES)[None, :]
        winner, runner_up = _lowest_two(tl.reshape(bits, (ROWS, DEEP, LANES)))
        wins = winner < best
        loser, loser_from = tl.where(wins, best, winner), tl.where(wins, best_from, start)
        other, other_from = tl.where(wins, runner_up, second), tl.where(wins, start, second_from)
        best, best_from = tl.minimum(best, winner), tl.where(wins, start, best_from)
        second, second_from = tl.minimum(loser, other), tl.where(loser < other, loser_from, other_from)

    front, back = _keys(best, best_from, members, DEEP, LANES), _keys(second, second_from, members, DEEP, LANES)
    for turn in range(wanted):
        key = tl.min(front, 1)
        taken = front == key[:, None]
        front, back = tl.where(taken, back, front), tl.where(taken, NO_KEY, back)
        tl.store(keys + visit * wanted + turn, key, present)


@triton.jit
def _lowest_two(bits: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Along the middle axis, where all differ."""
    winner = tl.min(bits, 1)
    if bits.shape[1] == 1:
        runner_up = tl.full(winner.shape, INFINITE_BITS, tl.int32)
    else:
        above = winner + 1  # taking this off wraps the winner round to the highest unsigned number
        runner_up = tl.min((bits - above[:, None, :]).to(tl.uint32, bitcast=True), 1).to(tl.int32, bitcast=True) + above
    return winner, runner_up


@triton.jit
def _keys(bits: tl.tensor, start: tl.tensor, members: tl.tensor, DEEP: tl.constexpr, LANES: tl.constexpr) -> tl.tensor:
    met, slot = bits < INFINITE_BITS, start + (bits & (DEEP - 1)) * LANES + tl.arange(0, LANES)[None, :]
    centroid = slot if members is None else tl.load(members + slot, met, 0)
    return tl.where(met, key_of(bits & -DEEP, centroid), NO_KEY)
