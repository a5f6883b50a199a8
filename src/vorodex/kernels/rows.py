"""Reading a row of any stored type as float32, and coding it in one byte a value."""

import numpy as np

from vorodex.kernels.floats import LONGEST, SHORTEST, add_scaled, f32, i8, inner, normalise, peak, u8
from vorodex.simd import CPU
from vorodex.simd.compiler import inline, kernel, routine
from vorodex.simd.memory import Bytes, Doubles, Floats, Longs, SignedBytes, Struct, given, prefetch, scratch, view
from vorodex.simd.vector import (
    LANES,
    FloatVector,
    fma,
    lane_numbers,
    load,
    load_numbers,
    reinterpret,
    splat,
    store,
    to_floats,
    to_ints,
    total,
    where,
)

FLOAT32, FLOAT16, UINT8, INT8, FLOAT64, CODED = range(6)
KINDS = {np.dtype(name): kind for kind, name in enumerate(("float32", "float16", "uint8", "int8", "float64"))}

# A coded row starts with three floats, then has a byte for each value: 128 + round(value / step).
STEP, NORM, ERROR = range(3)  # NORM is the decoded row's squared length, ERROR its distance from the original
HEADER = 12
LIFT = f32(1.5 / 4)  # the weight of a log-length against a direction, shared by 16 lanes
SIGNED_LIMIT = CPU.signed_limit
BYTE_OFFSET = 128 - CPU.unsigned_shift  # what `dot4` sees in a byte that stands for zero


class Rows(Struct):
    """Rows as they lie in memory, and how to bring them into the frame that kernels compute in."""

    data: Bytes
    kind: int
    count: int
    dim: int
    width: int  # `dim`, padded
    stride: int  # in bytes
    order: Longs  # if given, row i is at place order[i]
    origin: Doubles  # taken off float64 values before they are narrowed
    scale: float
    unit: int  # whether rows are brought to length 1
    lifted: int  # if not 0, the stored `dim`: the row reads as its direction, then a vector of its log-length
    centre: Floats  # taken off before coding
    recentre: int  # whether `centre` is already off, and must be put back to find a row's direction


def coded_size(dim: int) -> int:
    return HEADER + -(-dim // 4) * 4


@inline
def address(rows: Rows, i: int) -> Bytes:
    return rows.data + (rows.order[i] if given(rows.order) else i) * rows.stride


@inline
def prefetch_row(rows: Rows, i: int) -> None:
    source = address(rows, i)
    for j in range(0, rows.stride, 64):
        prefetch(source, j)
    prefetch(source, rows.stride - 1)


@inline
def _values(rows: Rows, source: Bytes, kind: int, at: int, count: int) -> FloatVector:
    if kind == FLOAT32:
        return load_numbers(view(source, f32), at, count)
    if kind == FLOAT16:
        return load_numbers(view(source, np.uint16), at, count)
    if kind == UINT8:
        return load_numbers(source, at, count)
    if kind == INT8:
        return load_numbers(view(source, i8), at, count)
    return to_floats(load_numbers(view(source, np.float64), at, count) - load_numbers(rows.origin, at, count))


@routine
def read_row(rows: Rows, i: int, out: Floats) -> None:
    source, kind, dim, scale = address(rows, i), rows.kind, rows.lifted if rows.lifted else rows.dim, rows.scale
    if kind == CODED:
        step = view(source, f32)[STEP]
        for j in range(0, dim, LANES):
            values = where(lane_numbers() < dim - j, (load_numbers(source + HEADER, j, dim - j) - 128) * step, 0)
            store(out, j, values + load(rows.centre, j) if given(rows.centre) else values)
        return
    for j in range(0, dim, LANES):
        store(out, j, _values(rows, source, kind, j, dim - j) * scale)
    if rows.lifted:
        store(out, rows.width - LANES, splat(LIFT * np.log(max(normalise(out, dim), f32(1e-15)))))
    elif rows.unit:
        if rows.recentre:
            add_scaled(out, out, f32(1), rows.centre, dim)
        normalise(out, dim)


@inline
def _score(query: Floats, rows: Rows, source: Bytes, kind: int, factor: float, by_product: bool) -> float:
    """What search minimises. The product is doubled, as it is within a squared distance."""
    even = odd = splat(0.0)
    for j in range(0, rows.width, LANES):
        own, other = load(query, j), _values(rows, source, kind, j, LANES) * factor
        even, odd = odd, fma(own, other, even) if by_product else fma(own - other, own - other, even)
    return total(even + odd) * f32(-2 if by_product else 1)


@routine
def score_row(query: Floats, rows: Rows, i: int, by_product: bool, room: Floats) -> float:
    """The exact score of a row. The commonest kinds are read in place, with the same result to the last bit."""
    source, factor, in_place = address(rows, i), rows.scale, rows.dim == rows.width
    if in_place and rows.kind == UINT8 and not rows.unit:
        return _score(query, rows, source, UINT8, factor, by_product)
    in_place &= rows.kind == FLOAT32
    if in_place and rows.unit:
        norm = inner(view(source, f32), view(source, f32), rows.width)
        in_place, factor = rows.scale == 1 and SHORTEST < norm < LONGEST, f32(1) / np.sqrt(norm)
    if not in_place:
        read_row(rows, i, room)
        source, factor = view(room, u8), f32(1)
    return _score(query, rows, source, FLOAT32, factor, by_product)


@inline
def usable(rows: Rows, norm: float) -> bool:
    """Whether a row with this squared length is finite, not too long to square, and has a direction if it must."""
    return norm < LONGEST and (norm > 0 or not rows.unit)


@routine
def read_centred(rows: Rows, i: int, out: Floats) -> None:
    read_row(rows, i, out)
    if given(rows.centre):
        add_scaled(out, out, f32(-1), rows.centre, rows.dim)


@routine
def quantise(row: Floats, width: int, limit: int, offset: int, out: SignedBytes, header: Floats) -> int:
    """Write offset + round(value / step), within `limit` of the offset. Returns the sum of the rounded values."""
    step = max(peak(row, width), SHORTEST) / f32(limit)
    inverse, norm, error, whole = f32(1) / step, splat(0.0), splat(0.0), splat(0)
    for j in range(0, width, LANES):
        values = load(row, j)
        levels = to_ints(fma(values, splat(inverse), splat(128.5))) - 128
        store(out, j, levels + offset)
        decoded = to_floats(levels) * step
        norm, error = fma(decoded, decoded, norm), fma(values - decoded, values - decoded, error)
        whole += levels
    header[STEP], header[NORM], header[ERROR] = step, total(norm), np.sqrt(total(error))
    return total(whole)


@inline
def encode(row: Floats, width: int, out: Bytes) -> None:
    """Code a row. May write up to 12 bytes past its end."""
    quantise(row, width, 127, 128, view(out + HEADER, i8), view(out, f32))


@kernel
def encode_rows(rows: Rows, start: int, count: int, out: Bytes, stride: int) -> None:
    row, last = scratch(rows.width, f32), scratch(stride + LANES, u8)
    for i in range(count):
        prefetch_row(rows, start + min(i + 4, count - 1))
        read_centred(rows, start + i, row)
        encode(row, rows.width, out + i * stride if i + 1 < count else last)
    for j in range(stride if count else 0):  # the bytes after the last row belong to another thread
        out[(count - 1) * stride + j] = last[j]


@kernel
def read_rows(rows: Rows, start: int, count: int, out: Floats) -> None:
    for i in range(count):
        read_centred(rows, start + i, out + i * rows.width)


@kernel
def survey_rows(rows: Rows, start: int, stop: int, hashes: Longs) -> int:
    """Hash each row's values. Returns the first row that is not usable, or -1."""
    row = scratch(rows.width, f32)
    for i in range(start, stop):
        read_row(rows, i, row)
        norm = inner(row, row, rows.width)
        if not usable(rows, norm):
            return i
        low = high = splat(0)
        for j in range(0, rows.width, LANES):
            word = reinterpret(load(row, j) + 0.0)  # adding zero makes -0.0 equal to 0.0
            low = (low + word + (word >> 15)) * 0x2C1B3C6D
            high = (high + low + (low >> 13)) * 0x297A2D39
        salt = lane_numbers() * 0x3C6EF372 + 0x1B873593
        low, high = (low + (high >> 16)) * salt, (high + (low >> 16)) * salt
        hashes[i] = np.int64(total(low + (low >> 14))) * 0x100000001 + total(high + (high >> 17)) * 0x9E3779B1
    return -1
