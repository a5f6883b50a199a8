"""One fit from checked rows to centroids: shuffle, seed, train. `KMeans` and the index both come through here."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vorodex.cluster.cpu import CpuBackend
from vorodex.cluster.seeding import distinct_rows, plus_plus
from vorodex.cluster.settings import Plan
from vorodex.cluster.training import Record, train
from vorodex.kernels.rows import Rows
from vorodex.rows.frame import picked, to_floats


class Fit(NamedTuple):
    centroids: np.ndarray  # centred and padded
    labels: np.ndarray  # each row's last centroid in training, or -1: a hint, no more
    history: list[Record]
    distinct: np.ndarray | None  # if there are no more distinct rows than clusters, one place for each


def fit(
    rows: Rows,
    hashes: np.ndarray,
    k: int,
    plan: Plan,
    rng: np.random.Generator,
    threads: int,
    init: str | np.ndarray = "random",
    weights: np.ndarray | None = None,
    advance: Callable[[float], None] = lambda share: None,
) -> Fit:
    """Train on the `plan.rows` rows of nonzero weight. `init` names a method or holds centred, padded seeds."""
    order = rng.permutation(rows.count if weights is None else np.flatnonzero(weights))
    labels = np.full(rows.count, -1, np.int32)
    distinct = order[::-1][distinct_rows(hashes, order[::-1], k + 1)]  # the first batch must not be the seeds
    if len(distinct) < k or (len(distinct) == k and isinstance(init, str)):
        return Fit(to_floats(picked(rows, np.resize(distinct, k))), labels, [], distinct)
    shuffled = picked(rows, order)
    if weights is not None:
        likely_first = np.argsort(rng.exponential(size=len(order)) / weights[order])
        distinct = order[likely_first][distinct_rows(hashes, order[likely_first], k)]
        weights = weights[order]
    if not isinstance(init, str):
        seeds = init
    else:
        seeds = to_floats(picked(rows, distinct[:k])) if init == "random" else plus_plus(shuffled, weights, k, rng)
    backend = CpuBackend(shuffled, weights, seeds, plan, threads)
    centroids, history = train(backend, plan, rng, advance)
    labels[order] = backend.labels
    return Fit(centroids, labels, history, None)
