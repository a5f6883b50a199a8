"""The schedule of a fit, and the formulas that choose it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

FINAL_STEP = 0.1  # as a share of the first
LOW_DIM = 16
LARGE_DATA = 2_000_000


def paper_batch_size(rows: int, clusters: int, epochs: float, dim: int) -> int:
    """The e-means paper's law: the largest batch whose error stays within 0.2% of the best."""
    size = 0.035134 * clusters**0.134749 * rows**0.876473 * epochs**0.813344
    if rows > LARGE_DATA or dim <= LOW_DIM:
        size /= 8
    return min(1 << max(0, round(math.log2(size))), rows)


def paper_first_step(rows: int, clusters: int, epochs: float, batch_size: int) -> float:
    return float(min(0.8244 * clusters**-0.4617 * batch_size**0.9003 * rows**-0.4498 * epochs**-0.1057, 1))


class Step(NamedTuple):
    """One batch: places `start` to `stop` in the shuffled rows."""

    start: int
    stop: int
    size: float  # how far it pulls the running averages
    closing: float | None  # the share of the closing average that outlasts it; None if it takes no part
    revival: str | None  # the rule to apply after it
    watch_axes: bool  # whether a revival by cost is still to come


class Plan(NamedTuple):
    rows: int
    epochs: float
    batch_size: int
    first_step: float
    final_step: float = FINAL_STEP
    average: str | None = "last-pass"
    revival: str | None = "cost"
    revive_every: int = 5
    revive_until: float = 0.85  # share of the batches; later there is no time for a moved centroid to settle
    until_settled: bool = False
    tolerance: float = 0.002  # the share of error that comparing with fewer centroids may add to a batch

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
        epochs = epochs or 5.0
        batch_size = min(batch_size or paper_batch_size(rows, clusters, epochs, dim), rows)
        step = step or paper_first_step(rows, clusters, epochs, batch_size)
        return cls(rows, epochs, batch_size, step, average=average)

    @classmethod
    def lloyd(cls, rows: int, epochs: float | None = None) -> "Plan":
        return cls(rows, math.ceil(epochs or 300), rows, 1.0, 1.0, None, "empty", 1, 1.0, True, 0.0)

    def steps(self) -> Iterator[Step]:
        """Every pass has the same batches, so a row returns when its own trace in the averages is faintest."""
        per_pass = max(1, round(self.rows / self.batch_size))
        count = max(1, math.ceil(self.epochs * per_pass - 1e-9))
        last_revival = min(int(count * self.revive_until), count - 1) // self.revive_every * self.revive_every
        for t in range(count):
            start, stop = (self.rows * (t % per_pass + end) // per_pass for end in (0, 1))
            if t == 0:  # a fraction of a batch comes first, so that the last pass is whole
                start += int(min(count - self.epochs * per_pass, 1) * (stop - start - 1))
            size = self.first_step * (1 + (self.final_step - 1) * (1 - math.cos(math.pi * t / count)) / 2)
            closing = None
            if self.average == "slow":
                closing = 1 - min(size, max(1 / per_pass, 2 / count))
            elif self.average and t >= count - per_pass:
                closing = 1.0
            due = (t + 1) % self.revive_every == 0 and t < last_revival
            yield Step(
                start, stop, size, closing, self.revival if due else None, bool(self.revival) and t < last_revival
            )
