"""One fit from checked rows to centroids: shuffle, seed, train. `KMeans` and the index both come through here."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np

from vorodex.cluster.averages import Running
from vorodex.cluster.budget import Budget
from vorodex.cluster.checkpoint import Checkpoint
from vorodex.cluster.cpu import CpuBackend
from vorodex.cluster.devices import CPU, Device
from vorodex.cluster.feeds import Feed, SpilledFeed
from vorodex.cluster.inputs import on_host
from vorodex.cluster.seeding import by_weight, distinct_rows, local_search, plus_plus, sample_size
from vorodex.cluster.settings import Plan
from vorodex.cluster.training import Record, train
from vorodex.kernels.rows import Rows
from vorodex.rows.frame import picked, to_floats

UNLIMITED = Budget()


class Fit(NamedTuple):
    centroids: np.ndarray  # centred and padded
    labels: np.ndarray  # each row's last centroid in training, or -1: a hint, no more
    history: list[Record]
    distinct: np.ndarray | None  # if there are no more distinct rows than clusters, one place for each
    shares: np.ndarray  # of the weight in each cluster, roughly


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
    budget: Budget = UNLIMITED,
    checkpoint: Checkpoint | None = None,
    device: Device = CPU,
    watch: Callable[[np.ndarray], None] | None = None,
) -> Fit:
    """Train on the `plan.rows` rows of nonzero weight. `init` names a method or holds centred, padded seeds."""
    order = device.permutation(rows.count if weights is None else int(np.count_nonzero(weights)), rng)
    if weights is not None:
        order = np.flatnonzero(weights)[order]
    # From the end, or the first batch would begin with the seeds themselves.
    distinct = distinct_rows(hashes, order[::-1] if weights is None else by_weight(order[::-1], weights, k, rng), k + 1)
    if len(distinct) < k or (len(distinct) == k and isinstance(init, str)):
        seeds, shares = to_floats(on_host(rows, np.resize(distinct, k))), (np.arange(k) < len(distinct)) / len(distinct)
        return Fit(seeds, np.full(rows.count, -1, np.int32), [], distinct, shares)

    def sample(method: str) -> tuple[Rows, np.ndarray | None]:
        first = order[: sample_size(method, len(order), k, rows.dim)]
        return on_host(rows, first), _picked_weights(weights, first)

    if not isinstance(init, str):
        state = Running(init)
    elif init == "random":
        state = device.seeded(picked(rows, distinct[:k]))
    elif init == "k-means++":
        state = Running(plus_plus(*sample(init), k, rng))
    else:
        began = time.perf_counter()
        found, error = local_search(*sample(init), k, rng)
        if not plan.epochs:
            record = Record(len(order), error, k - int(np.count_nonzero(found.masses)), time.perf_counter() - began)
            labels = _unshuffled(found.labels, order, rows.count)
            return Fit(found.centroids, labels, [record], None, found.masses / found.masses.sum())
        state = Running(found.centroids)

    bounds = plan.bounds
    if len(bounds) == 2 and plan.epochs % 1 == 0:  # every batch is all rows, which are read faster in order
        order.sort()
    if budget.spill:
        feed: Feed = SpilledFeed(rows, order, bounds, threads, budget.batch_rows)
    else:
        feed = Feed(rows, order, bounds, threads, budget.keep and plan.epochs > 1)
    with closing(feed):
        backend = device.backend(state, feed, _picked_weights(weights, order), plan, threads)
        centroids, history = train(backend, plan, rng, advance, checkpoint, watch)
        hints = backend.labels if isinstance(backend, CpuBackend) else None  # a GPU has no use for them
        del backend  # it holds the coded rows
    return Fit(centroids, _unshuffled(hints, order, rows.count), history, None, state.counts / state.counts.sum())


def _picked_weights(weights: np.ndarray | None, order: np.ndarray) -> np.ndarray | None:
    return None if weights is None else weights[order]


def _unshuffled(labels: np.ndarray | None, order: np.ndarray, count: int) -> np.ndarray:
    placed = np.full(count, -1, np.int32)
    if labels is not None:
        placed[order] = labels
    return placed
