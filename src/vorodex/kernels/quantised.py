"""Rows kept only as product codes: a centroid, a gain, and a byte for each slice of the residual's turned direction.

A record is a float32 constant for its score, then a uint32 of its anchor above its gain's level, then the bytes.
"""

import numpy as np

from vorodex.kernels.floats import INFINITY, SHORTEST, add_scaled, clear, f32, i8, i32, inner, normalise, peak, rescale
from vorodex.kernels.rows import SIGNED_LIMIT, STEP, Rows, address, prefetch_row, quantise, read_row
from vorodex.kernels.scan import Matrix, multiply
from vorodex.simd.compiler import inline, kernel, routine
from vorodex.simd.lookups import AVAILABLE, COLUMNS, ROWS, add_lookups
from vorodex.simd.memory import Bytes, Floats, Ints, Shorts, SignedBytes, Struct, scalar, scratch, view
from vorodex.simd.vector import LANES, bits, fma, greatest, least, load, load_numbers, lowest_bit, splat, store, to_ints

CODEWORDS = 256
RECORD_HEADER = 8
GAIN_BITS = 11
GAIN_MASK = (1 << GAIN_BITS) - 1
ROUNDING_ALLOWANCE = f32(1.5)  # five standard deviations of a rounded value
SUMMED_AT_ONCE = 128  # slices whose bytes fit an int16


class Decoder(Struct):
    anchors: Rows  # the centroids that residuals are taken from
    rotation: Matrix
    inverse: Matrix  # its levels, transposed
    codewords: SignedBytes  # [slice][value][codeword]
    steps: Floats  # of each slice's codewords
    halves: Floats  # of each codeword's squared length
    heaviest: float  # the greatest sum of a codeword's absolute values
    gains: Floats  # of each level, rising
    slices: int
    length: int  # of a slice
    centre: Floats  # taken off a query before its tables are made
    unit: int
    by_product: int


class Tables(Struct):
    """A query's products with all codewords, in two precisions. Floats would not fit the cache."""

    fine: Shorts
    step: float
    rough: Bytes  # padded with zeros to a whole number of 16 slices
    rough_step: float
    rough_offset: float  # allows for the rounding, so that a rough sum is hardly ever under the fine one


@routine
def _multiply_finely(matrix: Matrix, vector: Floats, out: Floats) -> None:
    """out = matrix @ vector, to 14 bits: what rounding to bytes leaves over is multiplied too."""
    width = matrix.width
    codes, header, rest, more = scratch(width, i8), scratch(3, f32), scratch(width, f32), scratch(matrix.count, f32)
    whole = quantise(vector, width, SIGNED_LIMIT, 0, codes, header)
    multiply(matrix, codes, whole, header[STEP], out)
    for j in range(0, width, LANES):
        store(rest, j, fma(load_numbers(codes, j, LANES), splat(-header[STEP]), load(vector, j)))
    whole = quantise(rest, width, SIGNED_LIMIT, 0, codes, header)
    multiply(matrix, codes, whole, header[STEP], more)
    add_scaled(out, out, f32(1), more, matrix.count)


@routine
def _fill_table(decoder: Decoder, turned: Floats, number: int, table: Floats) -> None:
    """The products of one slice of a turned vector with its codewords."""
    length, step = decoder.length, decoder.steps[number]
    for first in range(0, CODEWORDS, 4 * LANES):
        a = b = c = d = splat(0.0)
        for j in range(number * length, (number + 1) * length):
            value, words = splat(turned[j]), decoder.codewords + (j * CODEWORDS + first)
            a, b = fma(load_numbers(words, 0, LANES), value, a), fma(load_numbers(words, 16, LANES), value, b)
            c, d = fma(load_numbers(words, 32, LANES), value, c), fma(load_numbers(words, 48, LANES), value, d)
        store(table, first, a * step)
        store(table, first + 16, b * step)
        store(table, first + 32, c * step)
        store(table, first + 48, d * step)


@routine
def fill_tables(decoder: Decoder, query: Floats, tables: Tables) -> None:
    centred, turned = scratch(decoder.rotation.width, f32), scratch(decoder.rotation.count, f32)
    add_scaled(centred, query, f32(-1), decoder.centre, decoder.rotation.width)
    _multiply_finely(decoder.rotation, centred, turned)
    table, fine, rough, size = scratch(CODEWORDS, f32), tables.fine, tables.rough, decoder.slices * CODEWORDS
    tables.step = max(peak(turned, decoder.rotation.count) * decoder.heaviest / f32(32000), SHORTEST)
    inverse, highs = splat(f32(1) / tables.step), splat(1)
    for number in range(decoder.slices):
        _fill_table(decoder, turned, number, table)
        for j in range(0, CODEWORDS, LANES):
            levels = to_ints(fma(load(table, j), inverse, splat(32768.5))) - 32768
            store(fine, number * CODEWORDS + j, levels)
            highs = max(highs, max(levels, levels * -1))
    shrink = f32(127) / f32(greatest(highs))
    for j in range(0, size if AVAILABLE else 0, LANES):
        store(rough, j, to_ints(fma(load_numbers(fine, j, LANES), splat(shrink), splat(128.5))))
    tables.rough_step = tables.step / shrink
    tables.rough_offset = (
        ROUNDING_ALLOWANCE * np.sqrt(f32(decoder.slices)) - f32(128 * decoder.slices)
    ) * tables.rough_step


@inline
def anchor_of(record: Bytes) -> int:
    return (view(record, i32)[1] & 0xFFFFFFFF) >> GAIN_BITS


@inline
def fine_product(decoder: Decoder, record: Bytes, tables: Tables) -> float:
    """Of the query and the decoded direction."""
    codes, slices, fine = record + RECORD_HEADER, decoder.slices, tables.fine
    even = odd = 0
    for j in range(0, slices - 7, 8):
        own, some = fine + j * CODEWORDS, codes + j
        for i in range(0, 8, 2):
            even = scalar(even + (own + i * CODEWORDS)[some[i]])
            odd = scalar(odd + (own + (i + 1) * CODEWORDS)[some[i + 1]])
    for j in range(slices & -8, slices):
        even = scalar(even + (fine + j * CODEWORDS)[codes[j]])
    return tables.step * f32(even + odd)


@routine
def rough_products(decoder: Decoder, records: Bytes, tables: Tables, out: Floats) -> None:
    """The same for 64 records in a row, erring high. Needs `AVAILABLE`, and reads up to 15 bytes past the last."""
    sums, slices = scratch(ROWS, np.int16), decoder.slices
    for i in range(0, ROWS, LANES):
        store(out, i, splat(tables.rough_offset))
    for first in range(0, slices, SUMMED_AT_ONCE):
        for i in range(0, ROWS, LANES):
            store(sums, i, splat(0))
        for j in range(first, min(first + SUMMED_AT_ONCE, slices), COLUMNS):
            add_lookups(sums, records + (RECORD_HEADER + j), RECORD_HEADER + slices, tables.rough + j * CODEWORDS)
        for i in range(0, ROWS, LANES):
            store(out, i, fma(load_numbers(sums, i, LANES), splat(tables.rough_step), load(out, i)))


@inline
def record_score(decoder: Decoder, record: Bytes, product: float, anchor_score: float) -> float:
    """The score of the decoded row. That of its anchor is a distance for l2, and otherwise a product."""
    found = anchor_score - f32(2) * decoder.gains[view(record, i32)[1] & GAIN_MASK] * product
    if decoder.by_product:
        return found
    return max(found * view(record, f32)[0] + f32(2) if decoder.unit else found + view(record, f32)[0], f32(0))


@routine
def _decode_residual(decoder: Decoder, record: Bytes, out: Floats) -> None:
    turned, length = scratch(decoder.inverse.width, f32), decoder.length
    clear(turned, decoder.inverse.width)
    for number in range(decoder.slices):
        words = decoder.codewords + np.int64(record[RECORD_HEADER + number])
        for j in range(number * length, (number + 1) * length):
            turned[j] = f32(words[j * CODEWORDS]) * decoder.steps[number] * decoder.rotation.steps[j]
    _multiply_finely(decoder.inverse, turned, out)
    rescale(out, decoder.gains[view(record, i32)[1] & GAIN_MASK], decoder.inverse.count)


@kernel
def decode_records(decoder: Decoder, records: Rows, start: int, stop: int, out: Floats) -> None:
    """out[start:stop]: padded rows in the frame, not centred."""
    width = decoder.anchors.width
    anchor = scratch(width, f32)
    for i in range(start, stop):
        record, row = address(records, i), out + i * width
        read_row(decoder.anchors, min(max(anchor_of(record), 0), decoder.anchors.count - 1), anchor)
        _decode_residual(decoder, record, row)
        add_scaled(row, row, f32(1), anchor, width)


@kernel
def write_records(decoder: Decoder, rows: Rows, anchors: Ints, start: int, stop: int, out: Bytes) -> float:
    """out[start:stop]: the records of these rows, each against its anchor.

    Returns the sum of their squared errors, each as a share of its squared residual.
    """
    width, errors = rows.width, f32(0)
    direction, residual, anchor = scratch(width, f32), scratch(width, f32), scratch(width, f32)
    turned, table = scratch(decoder.rotation.count, f32), scratch(CODEWORDS, f32)
    for i in range(start, stop):
        record = out + i * (RECORD_HEADER + decoder.slices)
        prefetch_row(rows, min(i + 1, stop - 1))
        read_row(rows, i, direction)
        read_row(decoder.anchors, anchors[i], anchor)
        add_scaled(direction, direction, f32(-1), anchor, width)
        size, squares = normalise(direction, width), f32(0)
        _multiply_finely(decoder.rotation, direction, turned)
        for number in range(decoder.slices):
            halves, lows, code = decoder.halves + number * CODEWORDS, splat(INFINITY), 0
            _fill_table(decoder, turned, number, table)
            for j in range(0, CODEWORDS, LANES):
                store(table, j, load(halves, j) - load(table, j))
                lows = min(load(table, j), lows)
            lowest = least(lows)
            for j in range(0, CODEWORDS, LANES):
                hits = bits(load(table, j) == lowest)
                code = j + lowest_bit(hits) if hits else code
            record[RECORD_HEADER + number] = code
            squares += f32(2) * halves[code]
        # The residual keeps its length: that ranks better than the least error, which would shorten it.
        gain = size / np.sqrt(max(squares, f32(0.01)))
        level = 0
        for bit in range(GAIN_BITS - 1, -1, -1):
            higher = level | 1 << bit
            level = higher if decoder.gains[higher - 1] + decoder.gains[higher] < f32(2) * gain else level
        view(record, i32)[1] = anchors[i] << GAIN_BITS | level
        _decode_residual(decoder, record, residual)
        if size > SHORTEST:
            add_scaled(direction, direction, f32(-1) / size, residual, width)
            errors += min(inner(direction, direction, width), f32(2))
        if decoder.unit:
            add_scaled(residual, residual, f32(1), anchor, width)
            view(record, f32)[0] = f32(1) / np.sqrt(max(inner(residual, residual, width), SHORTEST))
        else:
            add_scaled(anchor, anchor, f32(-1), decoder.centre, width)
            view(record, f32)[0] = inner(residual, residual, width) + f32(2) * inner(residual, anchor, width)
    return errors
