"""The back end that trains on this machine's threads."""

import numpy as np

from vorodex.cluster.averages import Running
from vorodex.cluster.revival import choose_splits
from vorodex.cluster.settings import LOW_DIM, Plan, Step
from vorodex.cluster.training import Outcome
from vorodex.kernels import accumulate
from vorodex.kernels.accumulate import Averages, Tally
from vorodex.kernels.rows import ERROR, Rows
from vorodex.routing.router import Router
from vorodex.rows.frame import centred_rows, encode
from vorodex.threads import spread

CODED_FROM = 1 << 26  # products in a pass; below this, coding the rows takes longer than it saves
_NO_WEIGHTS = np.empty(0, np.float32)


class CpuBackend:
    """Holds the shuffled rows, in int8 for as long as that is fine enough, and the running state."""

    def __init__(self, rows: Rows, weights: np.ndarray | None, seeds: np.ndarray, plan: Plan, threads: int) -> None:
        self.source, self.weights, self.plan, self.threads = rows, weights, plan, threads
        self.state = state = Running(seeds)
        k = len(seeds)
        self.labels = np.full(rows.count, -1, np.int32)
        self.averages = Averages(
            centroids=state.centroids,
            gains=state.gains,
            closing=state.closing,
            closing_gains=state.closing_gains,
            axes=state.axes,
            spreads=state.spreads,
        )
        self.tally = Tally(
            totals=np.empty((3, k)),
            rivals=state.rivals,
            members=np.empty(min(2 * plan.batch_size, rows.count), np.int32),
            starts=np.empty(k + 2, np.int32),
        )
        self._steps = 0
        self._use_precision(rows.dim > LOW_DIM and rows.count * k * rows.dim >= CODED_FROM and plan.tolerance > 0)

    def _use_precision(self, coded: bool) -> None:
        self.rows = encode(self.source, self.threads) if coded else self.source
        centroids = centred_rows(self.state.centroids, self.source.dim)
        if self.source.unit:  # spherical: rows are compared with the directions of the means
            centroids = centroids.replace(unit=True, centre=self.source.centre, recentre=True)
        self.router = Router(centroids, coded, self.threads, grouped=self.plan.tolerance > 0)
        self._stale = False

    def step(self, step: Step) -> Outcome:
        start, stop, k = step.start, step.stop, len(self.state.counts)
        found, distances = self._assign(start, stop)
        weighted = self.weights is not None
        weights = _NO_WEIGHTS if self.weights is None else self.weights[start:]
        accumulate.tally(found, distances, weights, weighted, stop - start, k, self.tally)
        mass, error, removal_costs = self.tally.totals
        self.state.absorb(mass, removal_costs, step)
        batch = (self.rows, start, weights, weighted, self.tally, self.averages)
        flags = (step.size, step.closing is not None, step.watch_axes)
        pieces = 1 + (stop - start + 2 * k) * self.rows.width // (1 << 19)
        spread(lambda low, high: accumulate.pull(*batch, *flags, low, high), k, -(-k // pieces), self.threads)
        moved = int(np.count_nonzero(self.labels[start:stop] != found[:, 0]))
        self.labels[start:stop], self._stale = found[:, 0], True
        return Outcome(float(error.sum() / mass.sum()), moved, k - int(np.count_nonzero(self.state.counts)))

    def _assign(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        if self._stale:
            self.router.refresh()
        previous = self.labels[start:]
        self._steps += 1
        if self._steps & (self._steps - 1) == 0 or start == 0:
            self.router.calibrate(self.rows, start, stop, previous, self.plan.tolerance)
        found, distances = self.router.nearest(self.rows, start, stop, 2, previous)
        if self.router.coded and self._too_coarse(start, stop, distances[:, 0]):
            self._use_precision(False)
            self._steps = 0
            return self._assign(start, stop)
        return found, distances

    def _too_coarse(self, start: int, stop: int, errors: np.ndarray) -> bool:
        """Whether rounding would add more than about 0.1% to the error. It matters less in more dimensions."""
        sample = slice(0, min(stop - start, 4096))
        rounding = self.rows.data[start:][sample].view(np.float32)[:, ERROR]
        allowed = min(self.rows.dim / 25_000, 0.01) * errors[sample].sum(dtype=np.float64)
        return bool(np.square(rounding).sum(dtype=np.float64) > allowed)

    def revive(self, rule: str, rng: np.random.Generator) -> int:
        donors, moved = choose_splits(rule, self.state, rng)
        if len(moved):
            self.state.split(donors, moved)
        return len(moved)

    def finish(self) -> np.ndarray:
        return self.state.result()
