"""What an index learns from its rows: the centroids, the projection, and the small index that routes among them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from vorodex.index import lists, projection
from vorodex.index.centroids import Assigner, Centroids, train
from vorodex.index.means import Means
from vorodex.index.parts import byte_copy, centroid_rows
from vorodex.index.settings import Settings
from vorodex.kernels.listing import Codebook
from vorodex.kernels.probe import Level
from vorodex.kernels.rerank import Part, Store
from vorodex.kernels.rows import ERROR, Rows
from vorodex.rows.frame import Frame, centred_rows, coded_rows, to_floats

CENTROIDS_PER_GROUP = 32
GROUP_SPILL = 2
RESIDUAL_SAMPLE = 3072
OPTIMISM = 1.3  # for inner products, a list is ranked as if this many standard deviations better than its centroid


class Learnt(NamedTuple):
    """The arrays of a partition, as they are stored."""

    centroids: np.ndarray  # in the frame, padded, not centred; without rows if the bytes are fine enough
    lifted_centroids: np.ndarray
    coded_centroids: np.ndarray
    biases: np.ndarray
    projected: np.ndarray  # without rows unless entries have codes
    projection: np.ndarray
    projection_steps: np.ndarray
    groups: np.ndarray
    group_steps: np.ndarray
    group_norms: np.ndarray
    group_blocks: np.ndarray
    group_starts: np.ndarray


class Partition:
    def __init__(self, learnt: Learnt, frame: Frame, by_product: bool) -> None:
        self.learnt, self.frame, self._by_product, dim = learnt, frame, by_product, len(frame.origin)
        self.count = len(learnt.biases)
        self.stored = learnt.centroids if len(learnt.centroids) else learnt.coded_centroids[: self.count]
        self.rows = centroid_rows(self.stored, frame)
        self.words = len(learnt.projection_steps) // 16 if len(learnt.projected) else 0  # in an entry's code
        self.projection = projection.as_matrix(learnt.projection, learnt.projection_steps)
        self.groups = projection.as_matrix(learnt.groups, learnt.group_steps)
        biases = learnt.biases if by_product else None
        self.book = Codebook(
            centroids=learnt.centroids, projected=learnt.projected, projection=self.projection, biases=biases
        )
        part = Part(originals=self.rows, coded=coded_rows(learnt.coded_centroids, dim), biases=biases)
        self.level = Level(
            lists=lists.as_lists(learnt.group_blocks, learnt.group_starts, 1.3),
            store=Store(base=part, split=self.count, count=self.count),
        )

        self._assigner: Assigner | None = None

    @property
    def centroids(self) -> Centroids:
        points = self.learnt.centroids if len(self.learnt.centroids) else to_floats(self.rows) + self.frame.centre
        return Centroids(points, self.learnt.lifted_centroids)

    def rounding(self) -> float:
        """The mean squared error of the centroids' bytes."""
        return float(np.square(self.learnt.coded_centroids[: self.count].view(np.float32)[:, ERROR]).mean())

    def rounded(self) -> "Partition":
        """With the bytes as its only centroids."""
        return Partition(self.learnt._replace(centroids=self.learnt.centroids[:0].copy()), self.frame, self._by_product)

    def assigner(self, like: Callable[[], Rows], threads: int) -> Assigner:
        """For added rows; made once, for rows `like` these."""
        self._assigner = self._assigner or Assigner(self.centroids, like(), Means(threads))
        return self._assigner


def residual_sample(count: int) -> np.ndarray:
    return np.arange(0, count, -(-count // RESIDUAL_SAMPLE))


def learn(
    centroids: Centroids,
    rows: Rows,
    homes: np.ndarray,
    frame: Frame,
    settings: Settings,
    rng: np.random.Generator,
    threads: int,
) -> tuple[Partition, float]:
    """The partition with these centroids, from some `rows` that belong to `homes`; and a residual's median length."""
    centred, by_product = centroids.points - frame.centre, settings.metric == "ip"
    residuals = to_floats(rows) - centred[homes]
    with threadpool_limits(1, "blas"):  # small work, and idle BLAS threads spin on the cores that kernels need
        # Centroids are coded in the same directions as rows, so they have a say in them.
        some_centroids = centred[:: -(-8 * len(centred) // rows.count)]
        matrix = projection.to_bytes(projection.choose_projection(np.vstack([residuals, some_centroids]), rng))
        directions = projection.decoded(*matrix)
        projected = np.ascontiguousarray(centred @ directions.T)
        optimism = np.float32(-2 * OPTIMISM / len(directions) ** 0.5)
        biases = optimism * centroids.radii()
        groups, numbers, group_radii = _group(projected, by_product, rng, threads)
        points = projection.decoded(*groups)[: len(group_radii)] @ directions
        projected_points = np.ascontiguousarray(points @ directions.T)
    norms = np.full(len(groups[1]), np.inf, np.float32)
    if by_product:
        sizes = np.maximum(np.bincount(numbers[:, 0], minlength=len(points)), 1)
        norms[: len(points)] = 2 * optimism * group_radii + np.bincount(numbers[:, 0], biases, len(points)) / sizes
    else:
        norms[: len(points)] = np.square(points).sum(axis=1)

    own = centred_rows(centroids.points, rows.dim).replace(centre=frame.centre)
    book = Codebook(
        centroids=np.ascontiguousarray(points + frame.centre),
        projected=projected_points,
        projection=projection.as_matrix(*matrix),
        biases=norms if by_product else None,
        own_biases=biases,
    )
    names = np.arange(own.count, dtype=np.int32)
    listed = lists.lay_out(own, names, numbers, book, len(points), len(directions) // 16, threads)
    projected = projected if settings.kind == "fast" else projected[:0].copy()
    learnt = Learnt(*centroids, byte_copy(own, threads), biases, projected, *matrix, *groups, norms, *listed)
    return Partition(learnt, frame, by_product), float(np.median(np.linalg.norm(residuals, axis=1)))


def _group(
    projected: np.ndarray, by_product: bool, rng: np.random.Generator, threads: int
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
    """Groups of the centroids: their `Matrix`, each centroid's groups, and the groups' radii."""
    frame, count = Frame.plain(projected.shape[1]), max(1, len(projected) // CENTROIDS_PER_GROUP)
    rows, hashes = frame.rows(projected), frame.survey(projected, threads)
    means = train(rows, hashes, np.arange(rows.count), count, by_product, rng, Means(threads), epochs=5)[0]
    matrix = projection.to_bytes(means.points)
    as_seen = means._replace(points=np.ascontiguousarray(projection.decoded(*matrix)[: len(means.points)]))
    return matrix, Assigner(as_seen, rows, Means(threads)).assign(rows, GROUP_SPILL, threads)[0], means.radii()
