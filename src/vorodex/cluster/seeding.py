"""Starting centroids."""

import math

import numpy as np

from vorodex.kernels.rows import Rows
from vorodex.kernels.seeding import Seeding, choose_seeds
from vorodex.rows.frame import picked, to_floats
from vorodex.threads import spread

PLUS_PLUS_ROWS = 16  # per cluster, and at least 16,384: more rows find no better start


def distinct_rows(hashes: np.ndarray, order: np.ndarray, wanted: int) -> np.ndarray:
    """The first `wanted` places in `order` whose rows all differ, or as many as there are."""
    size = wanted + wanted // 8 + 16
    while True:
        first = np.sort(np.unique(hashes[order[:size]], return_index=True)[1])
        if len(first) >= wanted or size >= len(order):
            return first[:wanted]
        size *= 8


def plus_plus(rows: Rows, weights: np.ndarray | None, k: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++ on the first of the shuffled `rows`."""
    count, trials = min(rows.count, max(PLUS_PLUS_ROWS * k, 16_384)), 2 + int(math.log(k))
    state = Seeding(
        rows=to_floats(rows, 0, count),
        count=count,
        width=rows.width,
        weights=np.ones(count, np.float32) if weights is None else weights,
        gaps=np.full(count, np.inf, np.float32),
        trial_gaps=np.empty(2 * count, np.float32),
        cumulative=np.empty(count),
        draws=rng.random(k * trials),
        trials=trials,
        chosen=np.empty(k, np.int64),
    )
    spread(lambda start, stop: choose_seeds(state, start, stop), k, 1 + (1 << 28) // (count * rows.width * trials), 1)
    return to_floats(picked(rows, state.chosen))
