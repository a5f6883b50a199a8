"""Which centroids are wasted where they are, and where they should go instead.

"cost"   those that cost least to remove split the clusters that gain most, along their long axes
"empty"  those with no rows split large clusters along their long axes
"count"  the paper's rule: those with few rows split large clusters, nudged apart in a random direction
"row"    the paper's ablation: those with few rows move to random rows of the batch
"""

import math
from collections.abc import Callable

import numpy as np

from vorodex.cluster.averages import Running
from vorodex.cluster.settings import Plan

FAINT = 0.1  # of the mean count
CHEAP = 0.3  # of the median cost of removal
NUDGE = 0.01  # of the typical distance from a row to its centroid


def revive(
    state: Running, plan: Plan, rng: np.random.Generator, error: float, random_rows: Callable[[int], np.ndarray]
) -> int:
    """Apply the plan's rule after a batch with this mean `error`. Returns how many centroids moved."""
    if plan.revival == "cost":
        donors, moved = _by_cost(state, plan.balance * state.counts.mean())
    elif plan.revival == "empty":
        donors, moved = _by_size(state, state.counts == 0, state.spreads > 0, rng)
    else:
        faint = state.counts < FAINT * state.counts.mean()
        donors, moved = _by_size(state, faint, ~faint, rng)
    if not len(moved):
        return 0
    if plan.revival == "row":
        state.restart(moved, random_rows(len(moved)))
    elif plan.revival == "count":
        directions = random_rows(len(moved)) - random_rows(len(moved))
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        state.split(donors, moved, directions * (NUDGE * math.sqrt(error) / np.where(lengths, lengths, 1)))
    else:
        state.split(donors, moved, state.half_offsets(donors))
    return len(moved)


def _by_size(
    state: Running, wasted: np.ndarray, able: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    moved, donors = np.flatnonzero(wasted), np.flatnonzero(able & ~wasted)
    donors = donors[np.argsort(rng.exponential(size=len(donors)) / state.counts[donors])][: len(moved)]
    return donors, moved[: len(donors)]


def _by_cost(state: Running, cap: float) -> tuple[np.ndarray, np.ndarray]:
    """Pair the cheapest removals with the most gainful splits, for as long as the gain is the greater."""
    counts, rivals, costs, gains = state.counts, state.rivals, state.removal_costs, 2 / math.pi * state.spreads
    cheap = costs <= CHEAP * np.partition(costs, len(costs) // 2)[len(costs) // 2]
    if cap < math.inf:
        # Rows above the cap would be sent to their runners-up, which a split spares them.
        gains = gains + costs * (1 - cap / np.maximum(counts, cap))
        cheap = (counts + counts[rivals] <= cap) | (cheap & (counts < FAINT * cap))
    # Two centroids that share a clump each look free to remove, but only one of them is.
    second = (costs[rivals] < costs) | ((costs[rivals] == costs) & (rivals < np.arange(len(costs))))
    moved = np.flatnonzero(cheap & ~(cheap[rivals] & second & (costs > 0)))
    moved = moved[np.argsort(costs[moved])]
    moved = moved[: np.count_nonzero(np.sort(gains)[::-1][: len(moved)] > costs[moved])]
    gains = np.where(counts > 0, gains, 0)
    gains[moved] = 0
    donors = np.argsort(-gains)[: len(moved)]
    pairs = np.count_nonzero(gains[donors] > costs[moved])
    return donors[:pairs], moved[:pairs]
