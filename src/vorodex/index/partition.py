"""What an index learns from its rows: the centroids, the projection, and the small index that routes among them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from vorodex.cluster.fitting import fit
from vorodex.cluster.settings import Plan
from vorodex.index import lists, projection
from vorodex.index.parts import byte_copy
from vorodex.kernels.listing import Codebook
from vorodex.kernels.rerank import Part, Store
from vorodex.kernels.rows import Rows
from vorodex.kernels.scan import Matrix
from vorodex.kernels.search import Level
from vorodex.routing.router import Router
from vorodex.rows.frame import Frame, centred_rows, coded_rows, picked, to_floats
from vorodex.simd.memory import aligned

ROWS_PER_CENTROID = 64  # in training
EPOCHS = 2.0
TOLERANCE = 0.005
BALANCE = 2.0  # times the mean size; larger lists are split, so that no query pays for a giant one
ROUTE_TOLERANCE = 0.001
CENTROIDS_PER_GROUP = 32
GROUP_SPILL = 2
RESIDUAL_SAMPLE = 4096


class Learnt(NamedTuple):
    """The arrays of a partition, as they are stored."""

    centroids: np.ndarray  # in the frame, padded, not centred
    coded_centroids: np.ndarray
    projected: np.ndarray
    projection: np.ndarray
    projection_steps: np.ndarray
    groups: np.ndarray
    group_steps: np.ndarray
    group_norms: np.ndarray
    group_blocks: np.ndarray
    group_starts: np.ndarray


class Partition:
    def __init__(self, learnt: Learnt, frame: Frame, by_product: bool) -> None:
        self.learnt, self.frame, dim = learnt, frame, len(frame.origin)
        self.count = len(learnt.centroids)
        self.rows = centred_rows(learnt.centroids, dim).replace(centre=frame.centre)
        self.projection = projection.as_matrix(learnt.projection, learnt.projection_steps)
        self.groups = projection.as_matrix(learnt.groups, learnt.group_steps)
        self.book = _codebook(learnt.centroids, learnt.projected, self.projection, by_product)
        part = Part(originals=self.rows, coded=coded_rows(learnt.coded_centroids, dim))
        self.level = Level(
            lists=lists.as_lists(learnt.group_blocks, learnt.group_starts, 1.3),
            store=Store(base=part, split=self.count, count=self.count),
        )

        self._router: Router | None = None

    def words(self, kind: str) -> int:
        """The length of a row's code."""
        return self.projection.count // 16 if kind == "fast" else 0  # type: ignore[no-any-return]

    def router(self, like: Rows, threads: int) -> Router:
        """A router for added rows, made once, for rows `like` these."""
        self._router = self._router or bulk_router(self.learnt.centroids, like, threads)
        self._router.threads = threads
        return self._router


def train_centroids(
    rows: Rows,
    hashes: np.ndarray,
    eligible: np.ndarray,
    count: int,
    rng: np.random.Generator,
    threads: int,
    advance: Callable[[float], None] = lambda share: None,
    repeats: bool = False,
    epochs: float = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Padded, uncentred centroids from a sample of the `eligible` rows, and a likely centroid or -1 for each row.

    With too few distinct rows there are fewer than `count`, unless `repeats` are asked for.
    """
    if len(eligible) > ROWS_PER_CENTROID * count:
        eligible = np.sort(rng.choice(eligible, ROWS_PER_CENTROID * count, replace=False, shuffle=False))
    plan = Plan.emeans(len(eligible), count, rows.dim, epochs or EPOCHS)._replace(tolerance=TOLERANCE, balance=BALANCE)
    result = fit(picked(rows, eligible), hashes[eligible], count, plan, rng, threads, advance=advance)
    hints = np.full(rows.count, -1, np.int32)
    hints[eligible] = result.labels
    count = count if repeats or result.distinct is None else len(result.distinct)
    centroids = aligned((count, rows.width), np.float32)
    centroids[:] = result.centroids[:count] + (0 if rows.centre is None else rows.centre)
    return centroids, hints


def bulk_router(centroids: np.ndarray, rows: Rows, threads: int) -> Router:
    """A router for many `rows`: in int8 and through groups, as far as trial rows show that to be harmless."""
    own = centred_rows(centroids, rows.dim).replace(centre=rows.centre)
    places = np.arange(0, rows.count, -(-rows.count // 512))
    trial = picked(rows, places)
    router = Router(own, True, threads, grouped=True)
    candidates = router.nearest(trial, 0, trial.count, 3)
    exact = lists.nearest_lists(trial, 0, candidates[0], centroids, 1, threads)[1][:, 0]
    if np.quantile(np.abs(candidates[1][:, 0] - exact) - 0.05 * exact, 0.9) > 1e-3 * exact.mean():
        router = Router(own, False, threads, grouped=True)
    router.calibrate(trial, 0, trial.count, None, ROUTE_TOLERANCE)
    return router


def learn(
    centroids: np.ndarray,
    rows: Rows,
    homes: np.ndarray,
    frame: Frame,
    by_product: bool,
    rng: np.random.Generator,
    threads: int,
) -> Partition:
    """The partition with these centroids, for `rows` that lie nearest to `homes`."""
    count, dim = len(centroids), rows.dim
    sample = np.arange(0, rows.count, -(-rows.count // RESIDUAL_SAMPLE))
    centred = centroids - frame.centre
    residuals = to_floats(picked(rows, sample)) - centred[homes[sample]]
    with threadpool_limits(1, "blas"):  # small work, and idle BLAS threads spin on the cores that kernels need
        # Centroids are coded in the same directions as rows, so they have a say in them.
        chosen = projection.choose_projection(np.vstack([residuals, centred[:: -(-8 * count // len(sample))]]), rng)
        matrix = projection.to_bytes(chosen)
        directions = projection.decoded(*matrix)
        projected = np.ascontiguousarray(centred @ directions.T)
        means = _group_means(projected, rng, threads)
        groups = projection.to_bytes(means)
        points = projection.decoded(*groups)[: len(means)] @ directions
        projected_points = np.ascontiguousarray(points @ directions.T)
    norms = np.full(len(groups[1]), np.inf, np.float32)
    norms[: len(points)] = 0 if by_product else np.square(points).sum(axis=1)
    points = np.ascontiguousarray(points + frame.centre)

    own = centred_rows(centroids, dim).replace(centre=frame.centre)
    numbers = lists.route(own, bulk_router(points, own, threads), points, GROUP_SPILL)[0]
    book = _codebook(points, projected_points, projection.as_matrix(*matrix), by_product)
    listed = lists.lay_out(own, np.arange(count, dtype=np.int32), numbers, book, len(directions) // 16, threads)
    learnt = Learnt(centroids, byte_copy(own, threads), projected, *matrix, *groups, norms, *listed)
    return Partition(learnt, frame, by_product)


def _group_means(projected: np.ndarray, rng: np.random.Generator, threads: int) -> np.ndarray:
    frame, count = Frame.plain(projected.shape[1]), max(1, len(projected) // CENTROIDS_PER_GROUP)
    everything = np.arange(len(projected))
    hashes = frame.survey(projected, threads)
    return train_centroids(frame.rows(projected), hashes, everything, count, rng, threads, epochs=5)[0]


def _codebook(centroids: np.ndarray, projected: np.ndarray, matrix: Matrix, by_product: bool) -> Codebook:
    return Codebook(centroids=centroids, projected=projected, projection=matrix, by_product=by_product)
