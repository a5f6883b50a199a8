"""Rows, brute force and work counts for the index's tests."""

import pickle

import numpy as np
import pytest

from vorodex import Index
from vorodex.index import searching
from vorodex.kernels.search import RANKED, SCANNED

UNLISTED, LISTED = 300, 3000  # rows: too few for lists, and enough
kinds = pytest.mark.parametrize("kind", ["fast", "flat"])
sizes = pytest.mark.parametrize("size", [UNLISTED, LISTED])
metrics = pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])


def topical(count, dim=24, seed=0, topics=range(20)):
    """Rows in overlapping clumps, which are the same for every seed, and the clump of each."""
    rng = np.random.default_rng([seed, 1])
    labels = rng.choice(topics, count)
    centres = np.random.default_rng(0).normal(size=(100, dim))
    return (1.5 * centres[labels] + rng.normal(size=(count, dim))).astype(np.float32), labels


def clumps(count, dim=24, seed=0):
    return topical(count, dim, seed)[0]


def build(x, **settings):
    return Index.build(x, random_state=0, **settings)


def copies_of(index, folder):
    """The index, the same saved and loaded, and the same pickled."""
    index.save(folder / "copy.vdx")
    return index, Index.load(folder / "copy.vdx"), pickle.loads(pickle.dumps(index))


def true_distances(queries, x, metric="l2"):
    queries, x = np.atleast_2d(np.asarray(queries, np.float64)), np.asarray(x, np.float64)
    if metric == "cosine":
        return 1 - queries @ x.T / np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(x, axis=1))
    if metric == "ip":
        return -queries @ x.T
    if queries.size * len(x) < 2e6:
        return np.square(queries[:, None] - x).sum(axis=2)
    queries, x = queries - np.median(x, axis=0), x - np.median(x, axis=0)
    return np.maximum(np.square(queries).sum(axis=1)[:, None] + np.square(x).sum(axis=1) - 2 * queries @ x.T, 0)


def recall_of(hits, queries, x, ids=None, metric="l2"):
    """The share of true neighbours found among the rows `x`, once all that any search promises has been checked."""
    found, distances, present = (np.atleast_2d(side) for side in (hits.ids, hits.distances, hits.found))
    k = min(found.shape[1], len(x))
    assert present[:, :k].all() and not present[:, k:].any() and np.isposinf(distances[:, k:]).all()
    if not k:
        return 1.0
    found, distances = found[:, :k], distances[:, :k]
    place = {name: row for row, name in enumerate(range(len(x)) if ids is None else np.asarray(ids, object))}
    rows = np.array([[place[name] for name in line] for line in found.tolist()])
    assert (np.diff(np.sort(rows)) > 0).all(), "an id came twice"
    assert (np.diff(distances) >= 0).all() and (metric == "ip" or (distances >= 0).all())
    table = true_distances(queries, x, metric)
    own, last = np.take_along_axis(table, rows, 1), np.partition(table, k - 1)[:, k - 1 : k]
    slack = {
        "l2": 1e-9 * last + 1e-14 * table.max(),
        "cosine": 1e-6,
        "ip": 1e-5 * np.abs(table).max(axis=1, keepdims=True),
    }[metric]
    assert (np.abs(distances - own) <= 1e-4 * np.abs(own) + slack).all(), "a distance is not exact"
    return float((own <= last + 1e-5 * np.abs(last) + slack).mean())


def assert_finds(index, queries, x, ids=None, k=10, least=0.9, **settings):
    """Exact search is right, and a default search nearly so."""
    assert recall_of(index.search(queries, k, exact=True, **settings), queries, x, ids, index.metric) == 1
    recall = recall_of(index.search(queries, k, **settings), queries, x, ids, index.metric)
    assert recall >= least, recall


def assert_same(hits, other):
    np.testing.assert_array_equal(hits.ids, other.ids)
    np.testing.assert_array_equal(hits.distances, other.distances)


def work_of(call):
    """The entries that searches scan, and the rows that they rank, in a second call: the first may calibrate."""
    call()
    work, nearest, exactly = np.zeros(2), searching._call, searching.true_nearest

    def counted(*arguments, tally=None):
        return nearest(*arguments, tally=lambda counters: work.__iadd__(counters[[SCANNED, RANKED]]))

    def counted_exactly(queries, parts, *arguments):
        work[1] += queries.count * sum(part.count for part in parts)
        return exactly(queries, parts, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(searching, "_call", counted)
        patch.setattr(searching, "true_nearest", counted_exactly)
        call()
    assert work.any()
    return work
