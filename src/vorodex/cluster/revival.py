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

FIGURES = ("counts", "spreads", "rivals", "removal_costs", "pass_costs", "pass_rows")
FAINT = 0.1  # of the mean count
SURE = 2.0  # times its cost that a dearer removal must gain: both are estimates from a few batches
SPLITS_AT_ONCE = 256  # keeps the temporary arrays small
EVICTION = 0.15  # of the mean error: the least that sending a row to a cluster with room is taken to cost
NUDGE = 0.01  # of the typical distance from a row to its centroid


def revive(
    state: Running, plan: Plan, rng: np.random.Generator, error: float, random_rows: Callable[[int], np.ndarray]
) -> int:
    """Apply the plan's rule after a batch with this mean `error`. Returns how many centroids moved."""
    donors, moved = choose(state, plan, rng, error)
    if len(moved):
        move(state, plan, donors, moved, error, random_rows, SPLITS_AT_ONCE)
    return len(moved)


def choose(state: Running, plan: Plan, rng: np.random.Generator, error: float) -> tuple[np.ndarray, np.ndarray]:
    """The clusters to split, and the centroid that goes to each. Of `state` it reads only the `FIGURES`."""
    if plan.revival == "cost":
        return _by_cost(state, plan, error)
    if plan.revival == "empty":
        return _by_size(state, state.counts == 0, state.spreads > 0, rng)
    faint = state.counts < FAINT * state.counts.mean()
    return _by_size(state, faint, ~faint, rng)


def move(
    state: Running,
    plan: Plan,
    donors: np.ndarray,
    moved: np.ndarray,
    error: float,
    random_rows: Callable[[int], np.ndarray],
    at_once: int,
) -> None:
    """Carry out what was chosen, on arrays or on tensors."""
    if plan.revival == "row":
        state.restart(moved, random_rows(len(moved)))
    elif plan.revival == "count":
        directions = random_rows(len(moved)) - random_rows(len(moved))
        lengths = (directions * directions).sum(1)[:, None] ** 0.5
        state.split(donors, moved, directions * (NUDGE * math.sqrt(error) / (lengths + (lengths == 0))))
    else:
        for start in range(0, len(moved), at_once):
            some = slice(start, start + at_once)
            state.split(donors[some], moved[some], state.half_offsets(donors[some]))


def _by_size(
    state: Running, wasted: np.ndarray, able: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    moved, donors = np.flatnonzero(wasted), np.flatnonzero(able & ~wasted)
    donors = donors[np.argsort(rng.exponential(size=len(donors)) / state.counts[donors])][: len(moved)]
    return donors, moved[: len(donors)]


def _by_cost(state: Running, plan: Plan, error: float) -> tuple[np.ndarray, np.ndarray]:
    """Pair the cheapest removals with the most gainful splits, for as long as the gain is the greater."""
    # A lone far row only seems spread, while its centroid is on the way to it. Each split would leave an empty cluster.
    divisible = (state.pass_rows.max(axis=0) > 1) & (state.counts > 0)
    counts, rivals, gains = state.counts, state.rivals, 2 / math.pi * state.spreads * divisible
    costs = np.maximum(state.removal_costs, state.pass_costs.max(axis=0))
    low = plan.cheap * np.partition(costs, len(costs) // 2)[len(costs) // 2]
    needs = np.where(costs <= low, costs, SURE * costs)  # the gain that a move must have
    if plan.balance < math.inf:
        cap = plan.balance * counts.mean()
        # A split spares the rows above the cap a move. In a large clump their runners-up are near, but full too.
        gains += np.maximum(costs, EVICTION * error * counts) * (1 - cap / np.maximum(counts, cap))
        needs = np.where((counts + counts[rivals] <= cap) | (counts < FAINT * cap), costs, np.inf)
    cheap = needs < gains.max()
    # Two centroids that share a clump each look free to remove, but only one of them is.
    second = (costs[rivals] < costs) | ((costs[rivals] == costs) & (rivals < np.arange(len(costs))))
    moved = np.flatnonzero(cheap & ~(cheap[rivals] & second & (costs > 0)))
    moved = moved[np.argsort(needs[moved])]
    donors = np.argsort(-gains)
    moved = moved[: np.count_nonzero(gains[donors[: len(moved)]] > needs[moved])]
    gains[moved] = 0
    donors = donors[gains[donors] > 0][: len(moved)]
    pairs = np.count_nonzero(gains[donors] > needs[moved[: len(donors)]])
    return donors[:pairs], moved[:pairs]
