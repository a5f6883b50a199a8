"""Finding the lowest few of many scores without sorting them."""

import numpy as np

from vorodex.kernels.floats import INFINITY, f32
from vorodex.simd.compiler import inline, routine
from vorodex.simd.memory import Floats, Ints
from vorodex.simd.vector import LANES, append, bits, count, greatest, least, load, root, splat, store, to_floats, where

FEW = 96  # scores; ranking so few against each other is faster than searching for a cut, as it never branches


@inline
def _cut_by_ranks(scores: Floats, size: int, wanted: float, best: float, unit: float) -> float:
    lowest = splat(INFINITY)
    for i in range(0, size, 2 * LANES):
        own, second = load(scores, i), load(scores, i + LANES if i + LANES < size else i)
        ranks = second_ranks = splat(0)
        for j in range(size):
            ranks = where(own >= scores[j], ranks + 1, ranks)
            second_ranks = where(second >= scores[j], second_ranks + 1, second_ranks)
        for _ in range(2):
            short = splat(wanted) / to_floats(ranks)
            enough = (root(root(short)) - 1) * unit + best if unit < INFINITY else splat(INFINITY)
            lowest = min(where(short <= 1, own, max(enough, own)), lowest)
            own, ranks = second, second_ranks
    return least(lowest)


@routine
def cut(scores: Floats, size: int, wanted: float, leeway: float) -> float:
    """The least t with `wanted` scores at or below it; infinite if there is none. Overwrites 16 places after them.

    With a finite `leeway`, a score that trails the best is worth less: the count at or below t is first
    multiplied by (1 + (t - best) / (|best| + leeway)) ** 4.
    """
    store(scores, size, splat(INFINITY))
    lows, highs, above = splat(INFINITY), splat(-INFINITY), 0
    for i in range(0, size, LANES):
        block = load(scores, i)
        real = block < INFINITY
        lows, highs, above = min(block, lows), max(where(real, block, -INFINITY), highs), above + count(real)
    best, high = least(lows), greatest(highs)
    unit = abs(best) + leeway
    if size <= FEW or not above:
        return _cut_by_ranks(scores, size if above else 0, wanted, best, unit)
    enough = best + unit * (np.sqrt(np.sqrt(wanted / f32(above))) - f32(1))
    if wanted > above and not enough < high:
        return enough if enough >= high else INFINITY
    low, below = best, 0
    while above - below > 1 and low < (low + high) * f32(0.5) < high:
        middle, under = (low + high) * f32(0.5), 0
        for i in range(0, size, LANES):
            under += count(load(scores, i) <= middle)
        weight = f32(1) + (middle - best) / unit
        passes = f32(under) * (weight * weight) * (weight * weight) >= wanted
        low, below = (low, below) if passes else (middle, under)
        high, above = (middle, under) if passes else (high, above)
    highs = splat(-INFINITY)
    for i in range(0, size, LANES):
        highs = max(where(load(scores, i) <= high, load(scores, i), -INFINITY), highs)
    return greatest(highs)


@routine
def rough_cut(scores: Floats, size: int, wanted: float, leeway: float, room: Floats) -> float:
    """Like `cut`, for many scores, with a few more below it. It looks only at the least of each of some groups."""
    groups = (int(min(wanted, f32(size))) // (6 if leeway == INFINITY else 16) + 2) * LANES
    if size < 2 * groups:
        return cut(scores, size, wanted, leeway)
    store(scores, size, splat(INFINITY))
    for first in range(0, groups, LANES):
        lows = splat(INFINITY)
        for i in range(first, size, groups):
            lows = min(load(scores, i), lows)
        store(room, first, lows)
    return cut(room, groups, wanted, leeway)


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
