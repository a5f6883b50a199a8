"""The back end that trains on this machine's threads."""

import numpy as np

from vorodex.cluster.averages import Running
from vorodex.cluster.feeds import Feed
from vorodex.cluster.revival import revive
from vorodex.cluster.settings import LOW_DIM, Plan, Step, allowed_rounding, routing_trial_due
from vorodex.cluster.training import Outcome
from vorodex.kernels import accumulate
from vorodex.kernels.accumulate import Averages, Tally
from vorodex.kernels.rows import ERROR, Rows
from vorodex.routing.exact import true_nearest
from vorodex.routing.router import Router
from vorodex.rows.frame import centred_rows, picked, to_floats
from vorodex.threads import spread

CODED_FROM = 1 << 26  # products in a pass; below this, coding the rows takes longer than it saves
_NO_WEIGHTS = np.empty(0, np.float32)


class CpuBackend:
    """Compares in int8 for as long as that is fine enough, and holds the running state."""

    def __init__(self, state: Running, feed: Feed, weights: np.ndarray | None, plan: Plan, threads: int) -> None:
        self.state, self.plan, self.threads = state, plan, threads
        self.load(feed, weights)
        self.averages = Averages(
            centroids=state.centroids,
            gains=state.gains,
            closing=state.closing,
            closing_gains=state.closing_gains,
            axes=state.axes,
            spreads=state.spreads,
        )
        k, dim = len(state.counts), feed.source.dim
        self.tally = Tally(
            totals=np.empty((3, k)),
            rivals=state.rivals,
            members=np.empty(feed.largest, np.int32),
            starts=np.empty(k + 2, np.int32),
        )
        self._heavy = dim > LOW_DIM and (plan.seen + plan.rows) * k * dim >= CODED_FROM
        self._route(coded=self._heavy and plan.tolerance > 0)

    def load(self, feed: Feed, weights: np.ndarray | None) -> None:
        """Go on with other rows, in batches no larger than before."""
        self.feed, self.weights = feed, weights
        self.labels = np.full(len(feed.order), -1, np.int32)

    def step(self, step: Step) -> Outcome:
        start, stop, k = step.start, step.stop, len(self.state.counts)
        found, distances = self._assign(start, stop)
        weighted = self.weights is not None
        weights = _NO_WEIGHTS if self.weights is None else self.weights[start:]
        accumulate.tally(found, distances, weights, weighted, stop - start, k, self.tally)
        mass, error, removal_costs = self.tally.totals
        self.state.absorb(np.bincount(found[:, 0], minlength=k), mass, removal_costs, step)
        batch = (self._batch, weights, weighted, self.tally, self.averages)
        flags = (step.size, step.closing is not None, step.watch_axes)
        pieces = 1 + (stop - start + 2 * k) * self._batch.width // (1 << 19)
        spread(lambda low, high: accumulate.pull(*batch, *flags, low, high), k, -(-k // pieces), self.threads)
        moved = int(np.count_nonzero(self.labels[start:stop] != found[:, 0]))
        self.labels[start:stop], self._error = found[:, 0], float(error.sum() / mass.sum())
        self.router.refresh()
        return Outcome(self._error, moved, k - int(np.count_nonzero(self.state.counts)))

    def revive(self, rng: np.random.Generator) -> int:
        def random_rows(count: int) -> np.ndarray:
            return to_floats(picked(self._batch, rng.integers(self._batch.count, size=count)))

        return revive(self.state, self.plan, rng, self._error, random_rows)

    def finish(self) -> np.ndarray:
        return self.state.result()

    def snapshot(self) -> dict[str, np.ndarray]:
        routing = np.array([self.router.coded, self.router.probes, self._steps])
        return {**self._arrays(), "routing": routing}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        coded, probes, steps = saved["routing"].tolist()
        self._route(bool(coded))
        self.router.probes, self.router.moves, self._steps = probes, steps - 1, steps
        for name, array in self._arrays().items():
            array[:] = saved[name]
        self.router.refresh()

    def _arrays(self) -> dict[str, np.ndarray]:
        groups = self.router.groups.arrays() if self.router.groups else {}
        return {**vars(self.state), **groups, "labels": self.labels}

    def _route(self, coded: bool) -> None:
        source = self.feed.source
        centroids = centred_rows(self.state.centroids, source.dim)
        if source.unit:  # spherical: rows are compared with the directions of the means
            centroids = centroids.replace(unit=True, centre=source.centre, recentre=True)
        self.router, self._steps = Router(centroids, coded, self.threads, grouped=self.plan.tolerance > 0), 0

    def _assign(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The two nearest centroids of each row of a batch, and their squared distances."""
        batch = self._batch = self.feed.batch(start, stop, self.router.coded)
        previous = self.labels[start:stop]
        if self._heavy and not self.plan.tolerance and self.plan.revival != "cost":
            return self._assign_exactly(batch, previous)
        self._steps += 1
        if routing_trial_due(self._steps):
            # Not told the previous centroids: with them one panel soon looks enough, and rows stop moving.
            self.router.calibrate(batch, 0, batch.count, None, self.plan.tolerance_at(self._steps))
        found, distances = self.router.nearest(batch, 0, batch.count, 2, previous)
        if self.router.coded and _too_coarse(batch, distances[:, 0]):
            self._route(coded=False)
            return self._assign(start, stop)
        return found, distances

    def _assign_exactly(self, batch: Rows, previous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At nearly the speed of int8, but with no runner-up."""
        uncentred = self.state.centroids + (0 if batch.centre is None else batch.centre)
        centroids = centred_rows(uncentred, batch.dim).replace(unit=batch.unit, centre=batch.centre)
        errors, nearest = true_nearest(batch, [centroids], 1, self.threads, hints=previous)
        found = np.full((batch.count, 2), -1, np.int32)
        found[:, :1] = nearest
        return found, errors.repeat(2, axis=1)


def _too_coarse(batch: Rows, errors: np.ndarray) -> bool:
    rounding = batch.data[:4096].view(np.float32)[:, ERROR]
    allowed = allowed_rounding(batch.dim) * errors[:4096].sum(dtype=np.float64)
    return bool(np.square(rounding).sum(dtype=np.float64) > allowed)
