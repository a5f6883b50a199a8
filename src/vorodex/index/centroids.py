"""Training the centroids of lists, and finding the lists of many rows.

For inner products, rows are clustered by direction and log-length. Plain k-means would spend its centroids on
the few longest rows, one each, and a query would need over ten times as many lists.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vorodex.cluster.budget import Budget
from vorodex.cluster.fitting import fit
from vorodex.cluster.settings import Plan
from vorodex.index import lists
from vorodex.index.means import IN_MEMORY, Means, Room
from vorodex.index.parts import gathered
from vorodex.kernels.rows import LIFT, Rows, coded_size
from vorodex.rows.frame import centred_rows, picked, to_floats
from vorodex.simd.memory import aligned
from vorodex.simd.vector import LANES

ROWS_PER_CENTROID = 64  # in training
EPOCHS = 2.0  # after one pass a query scans a third more; after four, 2% less
TOLERANCE = 0.0025
BALANCE = 2.0  # times the mean size; larger lists are split, so that no query pays for a giant one
ROUTE_TOLERANCE = 0.0004  # at four times this, rows miss good lists and searches take 5% longer
LIKE_ROWS = 512  # that stand for all


class Centroids(NamedTuple):
    """Padded and not centred."""

    points: np.ndarray
    lifted: np.ndarray  # the same as direction and log-length, if rows are assigned that way; else it has no rows

    @classmethod
    def plain(cls, points: np.ndarray) -> "Centroids":
        return cls(points, np.empty((0, points.shape[1] + LANES), np.float32))

    def radii(self) -> np.ndarray:
        """The typical distance of a lifted list's rows from their centroid; zeros for a plain one."""
        if not len(self.lifted):
            return np.zeros(len(self.points), np.float32)
        return np.asarray(_lengths(self.lifted) * np.sqrt(np.maximum(1 - np.square(self.lifted[:, :-LANES]).sum(1), 0)))


def _lengths(lifted: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(lifted[:, -LANES:].mean(axis=1) / LIFT))


def _lift(rows: Rows, centre: np.ndarray | None = None) -> Rows:
    lifted = rows.replace(lifted=rows.dim, dim=rows.width + LANES, width=rows.width + LANES, centre=centre)
    return lifted if centre is not None else lifted.replace(centre=to_floats(_trial(lifted)).mean(axis=0))


def _trial(rows: Rows) -> Rows:
    return picked(rows, np.arange(0, rows.count, -(-rows.count // LIKE_ROWS)))


def train(
    rows: Rows,
    hashes: np.ndarray,
    eligible: np.ndarray,
    count: int,
    by_product: bool,
    rng: np.random.Generator,
    means: Means,
    advance: Callable[[float], None] = lambda share: None,
    repeats: bool = False,
    epochs: float = EPOCHS,
    room: Room = IN_MEMORY,
) -> tuple[Centroids, np.ndarray]:
    """Centroids from a sample of the `eligible` rows, and a likely centroid or -1 for each row.

    With too few distinct rows there are fewer than `count`, unless `repeats` are asked for.
    """
    rows = _lift(rows) if by_product else rows
    if len(eligible) > ROWS_PER_CENTROID * count:
        eligible = np.sort(rng.choice(eligible, ROWS_PER_CENTROID * count, replace=False, shuffle=False))
    plan = Plan.emeans(len(eligible), count, rows.dim, epochs)._replace(tolerance=TOLERANCE, balance=BALANCE)
    sample, budget = picked(rows, eligible), Budget()
    if room.spare:  # training reads at random, which is slow among more rows than memory holds
        data = gathered(rows.data.reshape(rows.count, -1), eligible, means.threads, room._replace(cached=math.inf))
        sample = rows.replace(data=data, count=len(data))
        budget = Budget(keep=len(data) * coded_size(rows.dim) <= room.spare)
    result = fit(
        sample, hashes[eligible], count, plan, rng, means.threads, advance=advance, budget=budget, device=means.device
    )
    hints = np.full(rows.count, -1, np.int32)
    hints[eligible] = result.labels
    found = aligned((count if repeats or result.distinct is None else len(result.distinct), rows.width), np.float32)
    np.add(result.centroids[: len(found)], rows.centre, out=found)
    if not by_product:
        return Centroids.plain(found), hints
    return Centroids(found[:, :-LANES] * _lengths(found)[:, None], found), hints


class Assigner:
    """Finds the lists of rows `like` these: in int8 and through groups, where trial rows show no harm in it."""

    def __init__(self, centroids: Centroids, like: Rows, means: Means) -> None:
        threads, router = means.threads, means.device.router
        self._lifts = len(centroids.lifted) > 0
        self._points = centroids.lifted if self._lifts else centroids.points
        trial = _trial(_lift(like) if self._lifts else like)
        self._centre = trial.centre
        own = centred_rows(self._points, trial.dim).replace(centre=trial.centre)
        self._router = router(own, True, threads, grouped=True)
        candidates, rough = self._router.nearest(trial, 0, trial.count, 3)
        exact = lists.nearest_lists(trial, 0, candidates, self._points, 1, threads)[1][:, 0]
        if np.quantile(np.abs(rough[:, 0] - exact) - 0.05 * exact, 0.9) > 1e-3 * exact.mean():
            self._router = router(own, False, threads, grouped=True)
        self._router.calibrate(trial, 0, trial.count, None, ROUTE_TOLERANCE)

    def assign(
        self,
        rows: Rows,
        spill: int,
        threads: int,
        hints: np.ndarray | None = None,
        advance: Callable[[float], None] = lambda share: None,
        room: Room = IN_MEMORY,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's `spill` best lists and the loss of each; see `choose_lists`."""
        self._router.threads = threads
        rows = _lift(rows, self._centre) if self._lifts else rows
        return lists.route(rows, self._router, self._points, spill, hints, advance, room)
