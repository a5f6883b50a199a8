"""The centroids that say which shard a row belongs to, and which shards a query should ask."""

import numpy as np

from vorodex.distributed.serving.territories import territories
from vorodex.index import centroids as training
from vorodex.index.means import Means
from vorodex.routing.exact import true_nearest
from vorodex.rows.frame import Frame

CENTROIDS_PER_SHARD, MOST_CENTROIDS = 1024, 65_536
ROWS_PER_CENTROID = training.ROWS_PER_CENTROID
LINKS, LINKED_ROWS = 6, 1 << 17  # nearest centroids of each of so many rows, which should share a shard
VOTERS = 64  # a query's nearest centroids
SHARPNESS = 12.0  # a centroid's vote falls by e to this power from the nearest to the last voter


def centroid_count(rows: int, shards: int) -> int:
    return max(min(CENTROIDS_PER_SHARD * shards, MOST_CENTROIDS, rows // 16), min(shards, rows))


def as_points(x: np.ndarray, metric: str) -> np.ndarray:
    """Rows where Euclidean distance says which lie together: for cosines and inner products, their directions."""
    if metric == "l2":
        return x
    lengths = np.sqrt(np.einsum("ij,ij->i", x, x, dtype=np.float64))
    return np.divide(x, np.maximum(lengths, 1e-300)[:, None], out=np.empty(x.shape, np.float32), casting="same_kind")


class Atlas:
    def __init__(self, centroids: np.ndarray, homes: np.ndarray, shards: int, metric: str) -> None:
        self.centroids, self.homes, self.shards, self.metric = centroids, homes, shards, metric
        self._frame = Frame.around(centroids, "l2")
        self._judge = self._frame if metric == "l2" else Frame.plain(centroids.shape[1], metric == "cosine")

    @classmethod
    def trained(cls, sample: np.ndarray, count: int, shards: int, metric: str, seed: int, threads: int) -> "Atlas":
        points, rng = as_points(sample, metric), np.random.default_rng(seed)
        frame = Frame.around(points, "l2")
        hashes, everyone = frame.survey(points, threads), np.arange(len(points))
        found = training.train(frame.rows(points), hashes, everyone, count, False, rng, Means(threads))[0].points
        centroids = frame.restore(found - frame.centre).astype(np.float64 if frame.origin.any() else np.float32)
        atlas = cls(centroids, np.zeros(len(centroids), np.int32), shards, metric)
        nearest = atlas._nearest(sample[:: -(-len(sample) // LINKED_ROWS)], LINKS, threads)[1]
        atlas.homes = territories(nearest, len(centroids), shards, rng)
        return atlas

    def check(self, x: np.ndarray, threads: int, noun: str = "row", first: int = 0) -> None:
        self._judge.survey(x, threads, noun, first)

    def homes_of(self, x: np.ndarray, threads: int) -> np.ndarray:
        return np.asarray(self.homes[self._nearest(x, 1, threads)[1][:, 0]])

    def claims(self, queries: np.ndarray, threads: int) -> np.ndarray:
        """How likely each shard is to hold each query's neighbours, relative to the likeliest."""
        distances, voters = self._nearest(queries, VOTERS, threads)
        gaps = distances - distances[:, :1]
        votes = np.exp(-SHARPNESS * gaps / np.maximum(gaps[:, -1:], 1e-30))
        cells = self.homes[voters] + self.shards * np.arange(len(queries))[:, None]
        claims = np.bincount(cells.ravel(), votes.ravel(), len(queries) * self.shards).reshape(-1, self.shards)
        relative = np.asarray(claims / claims.max(axis=1, keepdims=True))
        relative.flat[cells[:, 0]] = 1  # a stored copy of the query is there
        return relative

    def voting(self, queries: np.ndarray, count: int, threads: int) -> np.ndarray:
        """For each query and shard, whether the shard has one of the query's `count` nearest centroids."""
        asked = np.zeros((len(queries), self.shards), bool)
        np.put_along_axis(asked, self.homes[self._nearest(queries, count, threads)[1]], True, axis=1)
        return asked

    def _nearest(self, x: np.ndarray, count: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
        rows, centroids = self._frame.rows(as_points(x, self.metric)), self._frame.rows(self.centroids)
        return true_nearest(rows, [centroids], min(count, len(self.centroids)), threads)
