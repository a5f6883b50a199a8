"""Arithmetic on float32 rows that are padded with zeros to a whole number of vectors."""

import numpy as np

from vorodex.simd.compiler import inline, routine
from vorodex.simd.memory import Floats
from vorodex.simd.vector import LANES, fma, greatest, load, splat, store, total

f32: type = np.float32
i32: type = np.int32
u8: type = np.uint8
i8: type = np.int8
INFINITY = f32(np.inf)
LONGEST = f32(1e30)  # a squared length such that sums of many still fit float32
SHORTEST = f32(1e-30)


def padded(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple


@inline
def inner(a: Floats, b: Floats, width: int) -> float:
    even = odd = splat(0.0)
    for j in range(0, width, LANES):
        even, odd = odd, fma(load(a, j), load(b, j), even)  # two chains hide the latency
    return total(even + odd)


@inline
def squared_distance(a: Floats, b: Floats, width: int) -> float:
    even = odd = splat(0.0)
    for j in range(0, width, LANES):
        gap = load(a, j) - load(b, j)
        even, odd = odd, fma(gap, gap, even)
    return total(even + odd)


@inline
def peak(row: Floats, width: int) -> float:
    top = splat(0.0)
    for j in range(0, width, LANES):
        top = max(top, max(load(row, j), load(row, j) * -1))
    return greatest(top)


@inline
def rescale(row: Floats, factor: float, width: int) -> None:
    for j in range(0, width, LANES):
        store(row, j, load(row, j) * factor)


@inline
def add_scaled(out: Floats, a: Floats, factor: float, b: Floats, width: int) -> None:
    """out = a + factor * b"""
    for j in range(0, width, LANES):
        store(out, j, fma(load(b, j), splat(factor), load(a, j)))


@inline
def clear(row: Floats, width: int) -> None:
    for j in range(0, width, LANES):
        store(row, j, splat(0.0))


@routine
def normalise(row: Floats, width: int) -> float:
    """Bring a row to length 1, unless it is zero, and return the length that it had."""
    norm, size = inner(row, row, width), f32(1)
    if not SHORTEST < norm < LONGEST:
        size = max(peak(row, width), f32(1e-37))
        rescale(row, f32(1) / size, width)
        norm = inner(row, row, width)
    if norm > 0:
        rescale(row, f32(1) / np.sqrt(norm), width)
    return size * np.sqrt(norm)
