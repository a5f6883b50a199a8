"""True nearest neighbours at nearly the speed of int8: a pair is measured exactly unless a bound rules it out."""

import numpy as np

from vorodex.kernels.floats import INFINITY, f32, i32
from vorodex.kernels.heap import before, replace_worst
from vorodex.kernels.panels import PANEL, TILE_ROWS, Panels, coded_scores, coded_tile, float_tile
from vorodex.kernels.rows import ERROR, NORM, Rows, address, prefetch_row, read_row, score_row
from vorodex.simd.compiler import inline, kernel
from vorodex.simd.memory import Floats, Ints, Longs, Struct, given, scratch, view
from vorodex.simd.vector import LANES, bits, fma, load, lowest_bit, splat

ROUNDING = f32(1e-3)  # of a row's length: covers float32 rounding in a sum of squared lengths and products


class Queries(Struct):
    """Queries in panels, each with a heap of the `k` best rows so far."""

    panels: Panels
    values: Floats  # the queries themselves, not centred
    count: int
    by_product: int
    k: int
    scores: Floats
    items: Longs
    hints: Ints  # if given, a row to try first for each query; for k = 1 only


@inline
def _offer(queries: Queries, query: int, rows: Rows, row: int, item: int, values: Floats) -> None:
    found = score_row(queries.values + query * rows.width, rows, row, queries.by_product != 0, values)
    scores, items = queries.scores + query * queries.k, queries.items + query * queries.k
    if before(found, item, scores[0], items[0]):
        replace_worst(scores, items, queries.k, found, item)


@inline
def _set_bound(queries: Queries, query: int, bound: Floats) -> None:
    """A row can win only if its coded score is under bound[0] + bound[64] * its error + bound[128] * its extra."""
    panels, worst = queries.panels, queries.scores[query * queries.k]
    length = np.sqrt(panels.norms[query])
    error = panels.errors[query] + ROUNDING * length
    if queries.by_product:
        bound[0], bound[PANEL], bound[2 * PANEL] = worst, f32(2) * (length + error), f32(2) * error
    else:
        reach = min(np.sqrt(worst) + error, f32(1e19))
        bound[0], bound[PANEL], bound[2 * PANEL] = reach * reach, f32(2) * reach, 1


@kernel
def improve(queries: Queries, rows: Rows, coded: Rows, first: int, first_item: int) -> None:
    """Offer every query the rows that `coded` stands for, which start at rows[first]."""
    panels, count = queries.panels, coded.count
    tile, bounds, values = scratch(TILE_ROWS * PANEL, i32), scratch(3 * PANEL, f32), scratch(rows.width, f32)
    norm_weight = f32(0 if queries.by_product else 1)
    for panel in range(panels.count):
        for lane in range(PANEL):
            query = panel * PANEL + lane
            bounds[lane], bounds[PANEL + lane], bounds[2 * PANEL + lane] = -INFINITY, 0, 0
            if query < queries.count:
                if given(queries.hints) and first == 0 and queries.hints[query] >= 0:
                    _offer(queries, query, rows, queries.hints[query], first_item + queries.hints[query], values)
                _set_bound(queries, query, bounds + lane)
        for i in range(0, count, TILE_ROWS):
            a, b = address(coded, i), address(coded, min(i + 1, count - 1))
            c, d = address(coded, min(i + 2, count - 1)), address(coded, min(i + 3, count - 1))
            coded_tile(panels, panel, a, b, c, d, tile)
            for r in range(min(TILE_ROWS, count - i)):
                row, open_lanes = address(coded, i + r), 0
                length = np.sqrt(view(row, f32)[NORM])
                error = view(row, f32)[ERROR] + ROUNDING * length
                extra = length if queries.by_product else error * error
                for lane in range(0, PANEL, LANES):
                    rough = coded_scores(panels, panel * PANEL + lane, row, tile + (r * PANEL + lane), norm_weight)
                    limit = fma(load(bounds, PANEL + lane), splat(error), load(bounds, lane))
                    open_lanes |= bits(rough <= fma(load(bounds, 2 * PANEL + lane), splat(extra), limit)) << lane
                while open_lanes:
                    lane = lowest_bit(open_lanes)
                    open_lanes &= open_lanes - 1
                    query, place = panel * PANEL + lane, first + i + r
                    if queries.items[query * queries.k] != first_item + place:  # it was the hint
                        _offer(queries, query, rows, place, first_item + place, values)
                        _set_bound(queries, query, bounds + lane)


@kernel
def improve_directly(queries: Queries, rows: Rows, start: int, stop: int, first_item: int) -> None:
    """Offer every query rows[start:stop]. For so few queries that coding the rows would not pay."""
    values = scratch(rows.width, f32)
    for row in range(start, stop):
        prefetch_row(rows, min(row + 8, stop - 1))
        for query in range(queries.count):
            _offer(queries, query, rows, row, first_item + row, values)


@kernel
def tabulate(rows: Rows, start: int, stop: int, panels: Panels, columns: int, out: Floats) -> None:
    """out[start:stop]: the squared distance from each row to each of the `columns` members of float panels."""
    width = rows.width
    four, tile = scratch(TILE_ROWS * width, f32), scratch(TILE_ROWS * PANEL, f32)
    for first in range(start, stop, TILE_ROWS):
        for r in range(TILE_ROWS):
            read_row(rows, min(first + r, stop - 1), four + r * width)
        for panel in range(panels.count):
            float_tile(panels, panel, four, four + width, four + 2 * width, four + 3 * width, tile)
            for r in range(min(TILE_ROWS, stop - first)):
                target = out + ((first + r) * columns + panel * PANEL)
                for lane in range(min(PANEL, columns - panel * PANEL)):
                    target[lane] = tile[r * PANEL + lane]
