"""Starting centroids."""

import math

import numpy as np

from vorodex.kernels.floats import padded
from vorodex.kernels.rows import Rows
from vorodex.kernels.seeding import Seeding, Settling, choose_seeds, settle
from vorodex.rows.frame import picked, to_floats
from vorodex.threads import spread

PLUS_PLUS_ROWS = 16  # per cluster, and at least 16,384: more rows find no better start
SEARCH_ROWS = 128  # per cluster
SEARCH_WORK = 1 << 23  # products in one sweep, over all tries: a fraction of a millisecond
MOST_TRIES = 8
TRIAL_SWEEPS, MOST_SWEEPS = 12, 300


def distinct_rows(hashes: np.ndarray, order: np.ndarray, wanted: int) -> np.ndarray:
    """The first `wanted` rows in `order` that all differ, or as many as there are."""
    size = wanted + wanted // 8 + 16
    while True:
        first = np.sort(np.unique(hashes[order[:size]], return_index=True)[1])
        if len(first) >= wanted or size >= len(order):
            return order[first[:wanted]]
        size *= 8


def by_weight(order: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """`order` with its head drawn again, heavy rows tending to come first."""
    head = order[: max(PLUS_PLUS_ROWS * k, 1 << 16)]
    return np.concatenate([head[np.argsort(rng.exponential(size=len(head)) / weights[head])], order[len(head) :]])


def sample_size(method: str, rows: int, k: int, dim: int) -> int:
    """How many of the first rows "k-means++" or "search" reads."""
    if method == "k-means++":
        return min(rows, max(PLUS_PLUS_ROWS * k, 16_384))
    return rows if searches_all(rows, k, dim) else min(rows, SEARCH_ROWS * k)


def plus_plus(rows: Rows, weights: np.ndarray | None, k: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++ on the first of the shuffled `rows`."""
    count = sample_size("k-means++", rows.count, k, rows.dim)
    state = _seeding(to_floats(rows, 0, count), weights, k)
    rng.random(out=state.draws)
    piece = 1 + (1 << 28) // (count * rows.width * state.trials)
    spread(lambda start, stop: choose_seeds(state, start, stop), k, piece, 1)
    return to_floats(picked(rows, state.chosen))


def search_tries(rows: int, k: int, dim: int) -> int:
    """How many local searches on a sample are nearly free; 0 if even one is not."""
    return min(SEARCH_WORK // (min(rows, SEARCH_ROWS * k) * k * padded(dim)), MOST_TRIES)


def searches_all(rows: int, k: int, dim: int) -> bool:
    """Whether a job is so small that `local_search` finishes it."""
    return rows * k * padded(dim) <= SEARCH_WORK


def local_search(rows: Rows, weights: np.ndarray | None, k: int, rng: np.random.Generator) -> tuple[Settling, float]:
    """The best of several runs of k-means++ and Hartigan's method on the first of the shuffled `rows`.

    Returns its state and its mean error.
    """
    sample, count = min(rows.count, SEARCH_ROWS * k), sample_size("search", rows.count, k, rows.dim)
    values = to_floats(rows, 0, count)
    weights = np.ones(count, np.float32) if weights is None else weights
    seeding, centroids = _seeding(values[:sample], weights, k), np.empty((k, rows.width), np.float32)
    labels, masses = np.zeros(count, np.int32), np.empty(k)
    state = Settling(
        rows=values, width=rows.width, weights=weights, k=k, centroids=centroids, masses=masses, labels=labels
    )
    tried = []
    for _ in range(search_tries(rows.count, k, rows.dim)):
        rng.random(out=seeding.draws)
        choose_seeds(seeding, 0, k)
        centroids[:] = values[seeding.chosen]
        tried.append((settle(state, sample, TRIAL_SWEEPS), centroids.copy()))
    centroids[:] = min(tried, key=lambda attempt: attempt[0])[1]
    return state, settle(state, count, MOST_SWEEPS) * count / float(masses.sum())


def _seeding(values: np.ndarray, weights: np.ndarray | None, k: int) -> Seeding:
    count, trials = len(values), 2 + int(math.log(k))
    return Seeding(
        rows=values,
        count=count,
        width=values.shape[1],
        weights=np.ones(count, np.float32) if weights is None else weights,
        gaps=np.empty(count, np.float32),
        trial_gaps=np.empty(2 * count, np.float32),
        cumulative=np.empty(count),
        draws=np.empty(k * trials),
        trials=trials,
        chosen=np.empty(k, np.int64),
    )
