"""The schedule of a fit, and the formulas that choose it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

LOW_DIM = 16
LARGE_DATA = 2_000_000
BATCH_EXPONENT = 0.9003
AIMED_STEP = 0.35
STEP_WORK = 1e8  # products: about twice what the Python around a step costs
FEWEST_PER_PASS, FEWEST_STEPS = 4, 24


def paper_batch_size(rows: int, clusters: int, epochs: float, dim: int) -> int:
    """The e-means paper's law: the largest batch whose error stays within 0.2% of the best."""
    size = 0.035134 * clusters**0.134749 * rows**0.876473 * epochs**0.813344
    if rows > LARGE_DATA or dim <= LOW_DIM:
        size /= 8
    return min(1 << max(0, round(math.log2(size))), rows)


def paper_first_step(rows: int, clusters: int, epochs: float, batch_size: int) -> float:
    return float(min(0.8244 * clusters**-0.4617 * batch_size**BATCH_EXPONENT * rows**-0.4498 * epochs**-0.1057, 1))


def default_epochs(rows: int, clusters: int, dim: int) -> float:
    """Nine passes end below the five of Faiss's e-means, routing and all. Where passes are cheap there are more."""
    return float(min(max(round(3e11 / (rows * _row_work(clusters, dim))), 9), 12))


def default_batch_size(rows: int, clusters: int, epochs: float, dim: int) -> int:
    """The batch for which the paper's step law gives `AIMED_STEP`, unless that is too little work for a call.

    The paper's batches suit a GPU. With few clusters they ask for a step above 1, and most of the gain is lost.
    """
    aimed = (AIMED_STEP / paper_first_step(rows, clusters, epochs, 1)) ** (1 / BATCH_EXPONENT)
    size = max(aimed, STEP_WORK / _row_work(clusters, dim))
    return math.ceil(min(size, rows / FEWEST_PER_PASS, rows * epochs / FEWEST_STEPS))


def allowed_rounding(dim: int) -> float:
    """The squared rounding of rows, as a share of their error, that adds about 0.1% to it. More in more dimensions."""
    return min(dim / 25_000, 0.01)


def routing_trial_due(batch: int) -> bool:
    """Whether to measure again how few centroids a row can be compared with. Batches count from 1."""
    return batch & (batch - 1) == 0 or batch % 256 == 0


def _row_work(clusters: int, dim: int) -> int:
    """Roughly what a row costs, in products. Routing keeps it from growing with the number of clusters."""
    return (min(clusters, 512) + 256) * max(dim, 32)


class Step(NamedTuple):
    """One batch: places `start` to `stop` in the shuffled rows."""

    start: int
    stop: int
    size: float  # how far it pulls the running averages
    share: float  # of all rows
    closing: float | None  # the share of the closing average that outlasts it; None if it takes no part
    revive: bool  # after it
    watch_axes: bool  # whether a split along a cluster's axis is still to come


class Plan(NamedTuple):
    rows: int
    epochs: float
    batch_size: int
    first_step: float
    final_step: float = 0.1  # as a share of the first
    average: str | None = "last-pass"  # or "slow"
    revival: str | None = "cost"  # see `revival.py` for the others
    revive_every: int = 2
    revive_until: float = 0.75  # share of the batches; later there is no time for a moved centroid to settle
    until_settled: bool = False
    tolerance: float = 0.002  # the share of error that comparing with fewer centroids may add; 0 compares exactly
    hold: float = 2.0  # 1 is the plain cosine schedule; more keeps the step high for longer
    cheap: float = 0.4  # of the median: a cost of removal so low that any greater gain justifies a move
    balance: float = math.inf  # revival steers clusters under this multiple of the mean size
    seen: int = 0  # if not 0, the rows come from a stream, after this many others

    @classmethod
    def emeans(
        cls,
        rows: int,
        clusters: int,
        dim: int,
        epochs: float | None = None,
        batch_size: int | None = None,
        step: float | None = None,
        average: str = "last-pass",
    ) -> "Plan":
        epochs = epochs or default_epochs(rows, clusters, dim)
        batch_size = min(batch_size or default_batch_size(rows, clusters, epochs, dim), rows)
        step = step or paper_first_step(rows, clusters, epochs, batch_size)
        return cls(rows, epochs, batch_size, step, average=average)

    @classmethod
    def paper(cls, rows: int, clusters: int, dim: int, epochs: float = 5) -> "Plan":
        """e-means as published. Its ablations are changes to `revival`, `final_step` and `average`."""
        batch_size = paper_batch_size(rows, clusters, epochs, dim)
        step, revival = paper_first_step(rows, clusters, epochs, batch_size), "count" if dim > 2 else None
        return cls(rows, epochs, batch_size, step, 0.1, "last-pass", revival, 5, 1.0, tolerance=0.0, hold=1.0)

    @classmethod
    def lloyd(cls, rows: int, epochs: float | None = None) -> "Plan":
        return cls(rows, math.ceil(epochs or 300), rows, 1.0, 1.0, None, "empty", 1, 1.0, True, 0.0)

    @classmethod
    def stream(cls, batches: int, batch_size: int, seen: int) -> "Plan":
        return cls(batches * batch_size, 1, batch_size, AIMED_STEP, cheap=0.15, seen=seen)

    @property
    def bounds(self) -> list[int]:
        """Every pass has the same batches, so they are gathered once."""
        per_pass = max(1, round(self.rows / self.batch_size))
        return [self.rows * batch // per_pass for batch in range(per_pass + 1)]

    def tolerance_at(self, batch: int) -> float:
        """The first batches meet seeds, among which the very nearest is hard to find and matters little."""
        return self.tolerance * (1 + 4 / batch**2)

    def steps(self) -> Iterator[Step]:
        return self._open_ended_steps() if self.seen else self._cosine_steps()

    def _cosine_steps(self) -> Iterator[Step]:
        bounds = self.bounds
        per_pass = len(bounds) - 1
        count = max(1, math.ceil(self.epochs * per_pass - 1e-9))
        last_revival = min(int(count * self.revive_until), count - 1) // self.revive_every * self.revive_every
        for t, batch in enumerate(_batch_order(per_pass, count)):
            start, stop = bounds[batch], bounds[batch + 1]
            if t == 0:  # a fraction of a batch comes first, so that the last pass is whole
                start += int(min(count - self.epochs * per_pass, 1) * (stop - start - 1))
            cooled = (1 - math.cos(math.pi * (t / count) ** self.hold)) / 2
            size = self.first_step * (1 + (self.final_step - 1) * cooled)
            closing = None
            if self.average == "slow":
                closing = 1 - min(size, max(1 / per_pass, 2 / count))
            elif self.average and t >= count - per_pass:
                closing = 1.0
            reviving = self.revival is not None and t < last_revival
            due, watch = (t + 1) % self.revive_every == 0, self.revival in ("cost", "empty")
            yield Step(start, stop, size, 1 / per_pass, closing, reviving and due, reviving and watch)

    def _open_ended_steps(self) -> Iterator[Step]:
        """With no end to aim for, each average remembers a fixed share of the rows so far. Faster ones end higher."""
        for start in range(0, self.rows, self.batch_size):
            batches = (self.seen + start) / self.batch_size + 1
            size, closing = min(2 / batches, self.first_step), max(1 - 0.75 / batches, 0)
            due = int(batches) % self.revive_every == 0
            yield Step(start, start + self.batch_size, size, 1 / batches, closing, due, True)


def _batch_order(per_pass: int, count: int) -> list[int]:
    """A new order for each pass: in a fixed one the centroids fall into a cycle, 0.1% to 0.2% higher."""
    if per_pass == 1:
        return [0] * count
    passes = np.tile(np.arange(per_pass), (-(-count // per_pass), 1))
    return np.random.default_rng(0).permuted(passes, axis=1).ravel()[-count:].tolist()  # the rows are shuffled already
