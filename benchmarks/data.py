"""An ann-benchmarks file with its true neighbours, and recall against them."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

QUERIES = 4_000  # together they touch far more memory than a CPU cache holds
DEPTH = 100  # true neighbours kept for each query
LENGTH_SIGMA = 0.5  # of the log-normal lengths: the longest 1% of rows are ten times the shortest 1%
METRICS = {"euclidean": "l2", "angular": "cosine", "dot": "ip"}


@dataclass(frozen=True)
class Dataset:
    name: str
    metric: str  # "l2", "cosine" (rows and queries have unit length) or "ip"
    rows: np.ndarray
    queries: np.ndarray
    neighbors: np.ndarray

    def distances(self, queries: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """From each numbered query to the row beside it. Unit vectors rank alike by cosine and by L2."""
        q, x = self.queries[queries].astype(np.float64), self.rows[ids]
        return -(q * x).sum(1) if self.metric == "ip" else np.square(q - x).sum(1)

    def recall(self, ids: np.ndarray) -> float:
        """Mean recall of answers to the first queries. A tie with the k-th neighbour counts; a repeat does not."""
        n, k = ids.shape
        ids = np.sort(ids.astype(np.int64), axis=1)
        valid = (ids >= 0) & (ids < len(self.rows)) & (np.diff(ids, axis=1, prepend=-1) != 0)
        listed = (ids[:, :, None] == self.neighbors[:n, None, :k]).any(2)
        query, column = np.nonzero(valid & ~listed)
        limit = self.distances(np.arange(n), self.neighbors[:n, k - 1])[query]
        tied = self.distances(query, ids[query, column]) <= limit + 1e-6 * np.abs(limit)
        return float(((valid & listed).sum() + tied.sum()) / ids.size)


def unit(x: np.ndarray) -> np.ndarray:
    """Scale the rows to length 1, in place."""
    x /= np.maximum(np.sqrt(np.einsum("ij,ij->i", x, x)), 1e-30)[:, None]
    return x


def true_neighbors(rows: np.ndarray, queries: np.ndarray, metric: str, k: int = DEPTH) -> np.ndarray:
    """Exhaustive search: a generous shortlist in float32, put in order in float64."""
    data = Dataset("", metric, rows, queries, np.empty(0))
    bias = 0 if metric == "ip" else np.einsum("ij,ij->i", rows, rows) / 2
    width, found = min(2 * k, len(rows)), []
    for start in range(0, len(queries), 200):
        for query, scores in enumerate(bias - queries[start : start + 200] @ rows.T, start):
            near = np.argpartition(scores, width - 1)[:width]
            found.append(near[data.distances(np.full(width, query), near).argsort(kind="stable")[:k]])
    return np.array(found)


def load(path: Path, queries: int = QUERIES) -> Dataset:
    with h5py.File(path) as file:
        metric = METRICS[file.attrs["distance"]]
        rows, test = np.asarray(file["train"][:], np.float32), np.asarray(file["test"][:queries], np.float32)
        neighbors = file["neighbors"][:queries]
    if metric == "cosine":
        rows, test = unit(rows), unit(test)
    return Dataset(path.stem, metric, rows, test, neighbors)


def with_lognormal_lengths(data: Dataset, cache: Path) -> Dataset:
    """The same directions at seeded log-normal lengths, searched by inner product."""
    lengths = np.random.default_rng(0).lognormal(0, LENGTH_SIGMA, (len(data.rows), 1)).astype(np.float32)
    name, rows = f"{data.name}-ip", unit(data.rows.copy()) * lengths
    saved = cache / name / "neighbors.npy"
    if not saved.exists():
        saved.parent.mkdir(parents=True, exist_ok=True)
        np.save(saved, true_neighbors(rows, data.queries, "ip"))
    return Dataset(name, "ip", rows, data.queries, np.load(saved))


def mean_squared_error(rows: np.ndarray, centroids: np.ndarray) -> float:
    """Mean squared distance to the nearest centroid, chosen in float32 about the mean and summed in float64."""
    centre = centroids.mean(0)
    centroids, total = centroids - centre, 0.0
    bias = np.einsum("ij,ij->i", centroids, centroids) / 2
    for start in range(0, len(rows), 1024):
        part = rows[start : start + 1024] - centre
        scores = part @ centroids.T
        scores -= bias
        total += np.square(part - centroids[scores.argmax(1)]).sum(dtype=np.float64)
    return float(total / len(rows))
