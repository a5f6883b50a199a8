"""Greedy k-means++."""

from vorodex.kernels.floats import f32, squared_distance
from vorodex.simd.compiler import kernel
from vorodex.simd.memory import Doubles, Floats, Longs, Struct


class Seeding(Struct):
    rows: Floats
    count: int
    width: int
    weights: Floats
    gaps: Floats  # each row's squared distance from its nearest seed
    trial_gaps: Floats  # room for two more of the same
    cumulative: Doubles
    draws: Doubles  # uniform numbers, `trials` for each seed
    trials: int
    chosen: Longs


@kernel
def choose_seeds(state: Seeding, start: int, stop: int) -> None:
    """For each seed, draw rows in proportion to their error and keep the one that lowers the total most."""
    count, width, gaps, weights = state.count, state.width, state.gaps, state.weights
    for seed in range(start, stop):
        total = 0.0
        for i in range(count):
            total += weights[i] * (gaps[i] if seed else f32(1))
            state.cumulative[i] = total
        best, tried, lowest = state.trial_gaps, state.trial_gaps + count, -1.0
        for trial in range(state.trials if seed else 1):
            target, low, high = state.draws[seed * state.trials + trial] * total, 0, count - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if state.cumulative[middle] <= target else (low, middle)
            error = 0.0
            for i in range(count):
                tried[i] = min(gaps[i], squared_distance(state.rows + i * width, state.rows + low * width, width))
                error += weights[i] * tried[i]
            if trial == 0 or error < lowest:
                best, tried, lowest, state.chosen[seed] = tried, best, error, low
        for i in range(count):
            gaps[i] = best[i]
