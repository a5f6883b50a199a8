"""Which centroids are wasted where they are, and which clusters they should split instead."""

import math

import numpy as np

from vorodex.cluster.averages import Running

FAINT = 0.1  # of the mean count
CHEAP = 0.3  # of the median cost of removal


def choose_splits(rule: str, state: Running, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Donors, and the centroids that move to them."""
    if rule == "cost":
        return _by_cost(state)
    faint = state.counts <= (FAINT * state.counts.mean() if rule == "count" else 0)
    moved, able = np.flatnonzero(faint), np.flatnonzero(~faint & (state.spreads > 0))
    donors = able[np.argsort(rng.exponential(size=len(able)) / state.counts[able])][: len(moved)]  # by size
    return donors, moved[: len(donors)]


def _by_cost(state: Running) -> tuple[np.ndarray, np.ndarray]:
    """Pair the cheapest removals with the most gainful splits, for as long as the gain is the greater."""
    costs, gains = state.removal_costs, 2 / math.pi * state.spreads
    order = np.argsort(costs, kind="stable")
    rank = np.argsort(order)
    cheap = costs <= CHEAP * costs[order[len(order) // 2]]
    # Two centroids that share a clump each look free to remove, but only one of them is.
    cheap &= ~(cheap[state.rivals] & (rank[state.rivals] < rank) & (costs > 0))
    moved = order[cheap[order]]
    donors = np.argsort(-gains, kind="stable")
    donors = donors[~cheap[donors] & (state.counts[donors] > 0)][: len(moved)]
    pairs = np.count_nonzero(gains[donors] > costs[moved[: len(donors)]])
    return donors[:pairs], moved[:pairs]
