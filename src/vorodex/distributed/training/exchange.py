"""One worker's part in a batch. It sums its rows for all clusters, and updates the range of clusters that it owns."""

import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from vorodex.cluster.averages import Running
from vorodex.cluster.cpu import CpuBackend
from vorodex.cluster.devices import CPU, Device
from vorodex.cluster.feeds import Feed
from vorodex.cluster.revival import FIGURES
from vorodex.cluster.settings import Plan, Step
from vorodex.cluster.training import Outcome
from vorodex.kernels import accumulate
from vorodex.simd.memory import aligned
from vorodex.threads import spread

PIECE_VALUES = 1 << 19
_NO_WEIGHTS = np.empty(0, np.float32)

Arrays = dict[str, np.ndarray]


class Sums(NamedTuple):
    """What one worker's rows of a batch say of those of an owner's clusters that they met."""

    places: np.ndarray  # in the owner's range
    totals: np.ndarray
    rivals: np.ndarray
    sums: np.ndarray


class Report(NamedTuple):
    rows: float
    error: float
    moved: int
    empty: int
    probes: int  # 0 where a row meets all centroids


class Update(NamedTuple):
    """What an owner tells the others after a batch."""

    clusters: slice
    arrays: Arrays
    report: Report


def cluster_axis(name: str) -> int:
    return int(name in ("pass_costs", "pass_rows"))


def of_clusters(arrays: Arrays, clusters: slice) -> Arrays:
    """Views of some clusters' part of a running state."""
    return {
        name: array if name == "pass_done" else array[(slice(None),) * cluster_axis(name) + (clusters,)]
        for name, array in arrays.items()
    }


class Exchange(CpuBackend):
    """`CpuBackend.step` cut where sums must travel. Outside its own range, its state is a copy of the owners'."""

    def __init__(
        self, state: Running, feed: Feed, plan: Plan, threads: int, device: Device, cuts: list[int], number: int
    ) -> None:
        self._device, self._cuts, self._number = device, cuts, number
        super().__init__(state, feed, None, plan, threads)
        self._heavy &= device is CPU  # or exact comparisons would be left to the CPU
        self._range = slice(cuts[number], cuts[number + 1])
        self.own = copy.copy(state)
        vars(self.own).update(of_clusters(vars(state), self._range))
        self._room = aligned(2 * state.centroids.size, np.float32)

    def _route(self, coded: bool) -> None:
        super()._route(coded)
        if self._device is not CPU:
            grouped = self.plan.tolerance > 0
            self.router = self._device.router(self.router.centroids, coded, self.threads, grouped)  # type: ignore[assignment]

    def measure(self, step: Step) -> list[Sums | None]:
        """The batch's sums for each other owner. Those of its own clusters stay here."""
        (k, width), start, stop = self.state.centroids.shape, step.start, step.stop
        sums = self._room[: k * width * (1 + step.watch_axes)].reshape(k, -1)
        self._sums, self._moved = sums[self._range], 0
        if start == stop:
            self._sums[:] = self.tally.totals[:] = 0
            return [None] * (len(self._cuts) - 1)
        found, distances = self._assign(start, stop)
        self._moved = int(np.count_nonzero(self.labels[start:stop] != found[:, 0]))
        self.labels[start:stop] = found[:, 0]
        accumulate.tally(found, distances, _NO_WEIGHTS, False, stop - start, k, self.tally)
        totals = self.tally.totals
        wanted = totals[accumulate.MASS] > 0
        wanted[self._range] = True
        clusters = np.flatnonzero(wanted).astype(np.int32)
        batch = self._batch, self.tally, self.averages, step.watch_axes
        self._spread(partial(accumulate.sum_up, *batch, clusters, sums), len(clusters), stop - start)
        ends, messages = clusters.searchsorted(self._cuts), []
        for first, low, high in zip(self._cuts, ends, ends[1:], strict=False):
            met = clusters[low:high]
            messages.append(Sums(met - np.int32(first), totals[:, met], self.state.rivals[met], sums[low:high]))
        self._sums = messages[self._number].sums
        return [None if owner == self._number else message for owner, message in enumerate(messages)]

    def absorb(self, step: Step, others: list[Sums]) -> Update:
        totals, size = self.tally.totals[:, self._range], self._sums.shape[1]
        for other in others:
            totals[:, other.places] += other.totals
            self.own.rivals[other.places] = other.rivals
            self._spread(partial(accumulate.add_sums, self._sums, size, other.sums, other.places), len(other.places))
        mass, error, removal_costs = totals
        self.own.absorb(mass, mass, removal_costs, step)
        flags = self.state.centroids.shape[1], step.size, step.closing is not None, step.watch_axes
        self._spread(
            partial(accumulate.apply_sums, self.averages, *flags, mass, self._sums, self._range.start), len(mass)
        )
        empty, probes = len(mass) - int(np.count_nonzero(self.own.counts)), getattr(self.router, "probes", 0)
        self._report = Report(mass.sum(), error.sum(), self._moved, empty, probes)
        told = ["centroids", *["axes"] * step.watch_axes]
        if step.revive:  # each worker then works out the same moves, whose two ends may have different owners
            told += [*FIGURES, "closing_counts", *["closing"] * (step.closing is not None)]
        return Update(self._range, {name: getattr(self.own, name) for name in told}, self._report)

    def catch_up(self, step: Step, others: list[Update], seed: int) -> tuple[Outcome, int]:
        reports = [other.report for other in others]
        reports.insert(self._number, self._report)
        for other in others:
            for name, view in of_clusters(
                {name: getattr(self.state, name) for name in other.arrays}, other.clusters
            ).items():
                view[:] = other.arrays[name]
        rows, error, moved, empty, probes = map(sum, zip(*reports, strict=True))
        if all(report.probes for report in reports):  # each calibrates on few rows, and all wait for the slowest
            self.router.probes = round(probes / len(reports))
        self._error = float(error / max(rows, 1))
        self.router.refresh()
        return self.concluded(step, Outcome(self._error, moved, empty), seed)

    def concluded(self, step: Step, outcome: Outcome, seed: int) -> tuple[Outcome, int]:
        """The outcome of the whole batch, and the number of centroids revived after it."""
        return outcome, self.revive(np.random.default_rng([seed, outcome.moved])) if step.revive else 0

    def _spread(self, work: Callable[[int, int], None], clusters: int, rows: int = 0) -> None:
        pieces = 1 + (rows + 2 * clusters) * self.state.centroids.shape[1] // PIECE_VALUES
        spread(work, clusters, -(-clusters // pieces), self.threads)
