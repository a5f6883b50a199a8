"""Finding the lowest few of many scores without sorting them."""

import numpy as np

from vorodex.kernels.floats import INFINITY, f32
from vorodex.simd.compiler import routine
from vorodex.simd.memory import Floats, Ints
from vorodex.simd.vector import LANES, append, bits, count, greatest, least, load, splat, store, where


@routine
def cut(scores: Floats, size: int, wanted: float, leeway: float, slack: int) -> float:
    """The score at or below which lie `wanted` of them, or up to `slack` more; infinite if there are too few.

    With a finite `leeway`, scores that trail the best are worth less: the cut t is where the count times
    (1 + (t - best) / (best + leeway)) ** 4 reaches `wanted`. Overwrites 16 places after the scores.
    """
    store(scores, size, splat(INFINITY))
    lows, highs, finite = splat(INFINITY), splat(-INFINITY), 0
    for i in range(0, size, LANES):
        block = load(scores, i)
        real = block < INFINITY
        lows, highs, finite = min(block, lows), max(where(real, block, -INFINITY), highs), finite + count(real)
    best, high = least(lows), greatest(highs)
    if finite == 0:
        return INFINITY
    unit = max(best, f32(0)) + leeway
    if wanted > finite:
        enough = best + unit * (np.sqrt(np.sqrt(wanted / f32(finite))) - f32(1))
        if not enough < high:
            return max(enough, high)
    low, below, inverse = best, 0, f32(1) / unit
    while finite - below > slack + 1:
        middle, under = (low + high) * f32(0.5), 0
        if not low < middle < high:
            break
        for i in range(0, size, LANES):
            under += count(load(scores, i) <= middle)
        weight = f32(1) + (middle - best) * inverse
        passes = f32(under) * (weight * weight) * (weight * weight) >= wanted
        low, below = (low, below) if passes else (middle, under)
        high, finite = (middle, under) if passes else (high, finite)
        if passes and leeway == INFINITY and under <= wanted + slack:
            break
    highs = splat(-INFINITY)
    for i in range(0, size, LANES):
        highs = max(where(load(scores, i) <= high, load(scores, i), -INFINITY), highs)
    return greatest(highs)


@routine
def rough_cut(scores: Floats, size: int, wanted: float, leeway: float, room: Floats) -> float:
    """Like `cut`, for many scores, with a few more below it. It looks only at the least of each of some groups."""
    groups, slack = (int(wanted) // 4 + 2) * LANES, int(wanted) // 8
    if size < 2 * groups:
        return cut(scores, size, wanted, leeway, slack)
    store(scores, size, splat(INFINITY))
    for first in range(0, groups, LANES):
        lows = splat(INFINITY)
        for i in range(first, size, groups):
            lows = min(load(scores, i), lows)
        store(room, first, lows)
    return cut(room, groups, wanted, leeway, slack)


@routine
def sift(scores: Floats, names: Ints, size: int, above: float, at_most: float, kept: Floats, kept_names: Ints) -> int:
    """Copy the finite scores in (above, at_most], with their names, to the front of `kept`, which may be `scores`."""
    store(scores, size, splat(INFINITY))
    end, at_most = 0, min(at_most, f32(3e38))
    for i in range(0, size, LANES):
        block = load(scores, i)
        mask = (block <= at_most) & (splat(above) < block)
        if bits(mask):
            append(kept_names, end, load(names, i), mask)
            end = append(kept, end, block, mask)
    return end
