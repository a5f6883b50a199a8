"""Greedy k-means++, and a local search that improves on it."""

from vorodex.kernels.floats import INFINITY, f32, squared_distance
from vorodex.simd.compiler import inline, kernel
from vorodex.simd.memory import Doubles, Floats, Ints, Longs, Struct
from vorodex.simd.vector import LANES, fma, load, splat, store

SETTLED = 1e-5  # a sweep that lowers the error by less than this share is the last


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
                gap = squared_distance(state.rows + i * width, state.rows + low * width, width)
                tried[i] = min(gaps[i], gap) if seed else gap
                error += weights[i] * tried[i]
            if trial == 0 or error < lowest:
                best, tried, lowest, state.chosen[seed] = tried, best, error, low
        for i in range(count):
            gaps[i] = best[i]


class Settling(Struct):
    rows: Floats
    width: int
    weights: Floats
    k: int
    centroids: Floats
    masses: Doubles
    labels: Ints


@inline
def _shift(state: Settling, cluster: int, row: Floats, weight: float) -> None:
    """Add a row to a cluster's mean or, with a negative weight, take it out."""
    centroid = state.centroids + cluster * state.width
    state.masses[cluster] += weight
    share = splat(weight / state.masses[cluster])
    for j in range(0, state.width, LANES):
        store(centroid, j, fma(load(row, j) - load(centroid, j), share, load(centroid, j)))


@kernel
def settle(state: Settling, count: int, sweeps: int) -> float:
    """Hartigan's method on the first `count` rows: move one at a time, wherever that lowers the error most.

    It counts what a move does to both means, so it leaves some layouts in which Lloyd's algorithm stops.
    Returns the error met in the last sweep.
    """
    k, width, masses, labels = state.k, state.width, state.masses, state.labels
    for j in range(k):
        masses[j] = 0
    error = 0.0
    for sweep in range(sweeps):
        error = gain = 0.0
        for i in range(count):
            row, weight, own = state.rows + i * width, state.weights[i], labels[i]
            best, lowest, staying = 0, INFINITY, f32(0)
            for j in range(k):
                distance, mass = squared_distance(row, state.centroids + j * width, width), f32(masses[j])
                if sweep and j == own:
                    error += weight * distance
                    distance = staying = distance * mass / (mass - weight) if mass > f32(1.001) * weight else f32(-1)
                elif sweep:
                    distance *= mass / (mass + weight)
                if distance < lowest:
                    best, lowest = j, distance
            if not sweep:
                labels[i] = best
            elif lowest < staying:
                _shift(state, own, row, -weight)
                _shift(state, best, row, weight)
                labels[i] = best
                gain += weight * (staying - lowest)
        if not sweep:
            for i in range(count):
                _shift(state, labels[i], state.rows + i * width, state.weights[i])
        elif gain <= SETTLED * error:
            break
    return f32(error / count)
