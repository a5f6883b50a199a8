"""Putting rows in lists: choosing the lists, finding a place in each, and writing the entries."""

import numpy as np

from vorodex.kernels.floats import INFINITY, SHORTEST, add_scaled, f32, i8, i32, inner
from vorodex.kernels.rows import STEP, Rows, prefetch_row, quantise, read_row
from vorodex.kernels.scan import Lists, Matrix, multiply
from vorodex.simd.compiler import kernel
from vorodex.simd.memory import Floats, Ints, Longs, Struct, bytes_at, given, location, scratch, view
from vorodex.simd.vector import LANES, fma, lane_numbers, load, reinterpret, splat, to_floats, to_ints, total

PORTABLE_LIMIT = 63  # of a signed byte: the lowest of any CPU, so that an index is coded alike on all
LEVEL_STEP = f32(0.996)  # of a standard deviation: the best spacing of four levels for a normal variable


class Codebook(Struct):
    """What entries are coded against."""

    centroids: Floats  # padded
    projected: Floats  # the same, centred and projected
    projection: Matrix
    biases: Floats  # given for inner products: what routing adds to each centroid's score, and entries take off again
    own_biases: Floats  # if given, the same for the rows being entered


@kernel
def choose_lists(
    rows: Rows,
    start: int,
    count: int,
    centroids: Floats,
    candidates: Ints,
    choices: int,
    spill: int,
    weight: float,
    lists: Ints,
    losses: Floats,
) -> None:
    """Of each row's candidates, the nearest; then those that SOAR's rule finds least like the ones before.

    A list's loss is its squared residual, plus `weight` times the square of that along each earlier residual.
    It is written as a multiple of the first, which is written as it is.
    """
    width = rows.width
    row, residual, loss = scratch(width, f32), scratch(width, f32), scratch(choices, f32)
    for i in range(count):
        prefetch_row(rows, start + min(i + 1, count - 1))
        read_row(rows, start + i, row)
        own, length = candidates + i * choices, f32(0)
        for turn in range(spill):
            chosen = 0
            for j in range(choices):
                if turn == 0:
                    loss[j] = INFINITY if own[j] < 0 else 0
                if loss[j] < INFINITY:
                    centroid = centroids + own[j] * width
                    even = odd = splat(0.0)
                    for at in range(0, width, LANES):
                        gap = load(row, at) - load(centroid, at)
                        even, odd = odd, fma(gap, load(residual, at) if turn else gap, even)
                    along = total(even + odd)
                    loss[j] += weight * along * (along / length) if turn else along
                if loss[j] < loss[chosen]:
                    chosen = j
            at = i * spill + turn
            lists[at] = own[chosen] if loss[chosen] < INFINITY else -1
            losses[at] = loss[chosen] / max(losses[i * spill], SHORTEST) if turn else loss[chosen]
            loss[chosen] = INFINITY
            if turn + 1 < spill:
                add_scaled(residual, row, f32(-1), centroids + max(own[chosen], 0) * width, width)
                length = max(inner(residual, residual, width), SHORTEST)


@kernel
def place_entries(numbers: Ints, count: int, lists: Lists, ends: Longs, used: Longs, places: Longs) -> None:
    """Give each entry the next free lane of its list, as 16 * the block's location + lane; skip lists below 0.

    `ends` holds each list's next lane, counted through all blocks. In a tail, a full chain gets block used[0].
    """
    chained = given(lists.tail_first)
    blocks = location(lists.tail_blocks if chained else lists.blocks)
    for i in range(count):
        number = numbers[i]
        if number >= 0:
            if chained and ends[number] % LANES == 0:
                if ends[number]:
                    lists.tail_next[ends[number] // LANES - 1] = used[0]
                else:
                    lists.tail_first[number] = used[0]
                ends[number] = used[0] * LANES
                used[0] += 1
            places[i] = (blocks + ends[number] // LANES * lists.size) * LANES + ends[number] % LANES
            ends[number] += 1


@kernel
def write_entries(
    rows: Rows, start: int, stop: int, names: Ints, numbers: Ints, spill: int, places: Longs, book: Codebook, words: int
) -> None:
    """Write the entries of rows[start:stop], under their `names`, in the `places`, which begin with theirs."""
    width, dims = rows.width, words * LANES
    row, residual, codes = scratch(width, f32), scratch(width, f32), scratch(width, i8)
    projected, part, header = scratch(dims + 1, f32), scratch(dims + 1, f32), scratch(3, f32)
    shifts = ((lane_numbers() & 3) << 3) + ((lane_numbers() >> 2) << 1)
    for i in range(start, stop):
        if words:
            prefetch_row(rows, min(i + 1, stop - 1))
            read_row(rows, i, row)
        for turn in range(spill):
            number, place = numbers[i * spill + turn], places[(i - start) * spill + turn]
            if number < 0:
                continue
            lane = view(bytes_at(place // LANES), i32) + place % LANES
            if words == 0:
                lane[0] = names[i]
                continue
            add_scaled(residual, row, f32(-1), book.centroids + number * width, width)
            centre = book.projected + number * dims
            if turn == 0:  # one projection serves all of a row's lists; a residual's is far finer than a row's
                whole = quantise(residual, width, PORTABLE_LIMIT, 0, codes, header)
                multiply(book.projection, codes, whole, header[STEP], projected)
            add_scaled(part, book.projected + numbers[i * spill] * dims, f32(-1), centre, dims)
            add_scaled(part, part, f32(1), projected, dims)
            norm, kept = inner(residual, residual, width), inner(part, part, dims)
            inverse = f32(1) / max(LEVEL_STEP * np.sqrt(kept / f32(dims)), SHORTEST)
            along = with_centre = squares = splat(0.0)
            for word in range(words):
                values = load(part, word * LANES)
                levels = to_ints(min(max(fma(values, splat(inverse), splat(2.0)), 0), 3))
                lane[word * LANES] = total(levels << shifts)
                decoded = to_floats(levels) - 1.5
                along, squares = fma(decoded, values, along), fma(decoded, decoded, squares)
                with_centre = fma(decoded, load(centre, word * LANES), with_centre)
            # Stretched so that a query equal to the row is estimated at zero.
            agreement = max(total(along), SHORTEST)
            factor = min(norm, f32(4) * kept) / agreement
            high = (reinterpret(f32(-2) * factor) + 0x8000) & -0x10000
            factor = f32(-0.5) * reinterpret(i32(high))
            error = np.sqrt(max(norm + factor * (factor * total(squares) - f32(2) * agreement), f32(0)))
            lane[(words + 2) * LANES] = names[i]
            lane[(words + 1) * LANES] = high | (reinterpret(error) + 0xFFFF) >> 16
            constant = norm + f32(2) * factor * total(with_centre)
            if given(book.biases):
                constant = (book.own_biases[i] if given(book.own_biases) else f32(0)) - book.biases[number]
            view(lane, f32)[words * LANES] = constant
