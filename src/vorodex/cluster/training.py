"""The one training loop. It owns the schedule; a back end holds the rows and the running state."""

import time
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from vorodex.cluster.checkpoint import Checkpoint
from vorodex.cluster.settings import Plan, Step


class Outcome(NamedTuple):
    """A GPU gives tensors of one value, which are read only when they must be."""

    error: float  # the batch's mean squared distance, before the update
    moved: int  # rows whose centroid changed
    empty: int


class Backend(Protocol):
    def step(self, step: Step) -> Outcome: ...
    def revive(self, rng: np.random.Generator) -> int: ...
    def finish(self) -> np.ndarray: ...
    def snapshot(self) -> dict[str, np.ndarray]: ...
    def restore(self, saved: dict[str, np.ndarray]) -> None: ...


class Record(NamedTuple):
    """The state of a fit after one batch."""

    rows: int  # met so far, counting each pass
    error: float
    empty: int
    seconds: float


def train(
    backend: Backend,
    plan: Plan,
    rng: np.random.Generator,
    advance: Callable[[float], None] = lambda share: None,
    checkpoint: Checkpoint | None = None,
    watch: Callable[[np.ndarray], None] | None = None,
) -> tuple[np.ndarray, list[Record]]:
    """The centroids, and a record of each batch. `advance` is told each share of the work.

    `watch` is shown the running centroids before the first batch and after each.
    """
    began, seen, history = time.perf_counter(), plan.seen, []
    if checkpoint and (saved := checkpoint.resume(rng)):
        backend.restore(saved)
        history = _read(saved["history"].tolist())
        began, seen = began - history[-1].seconds, history[-1].rows
        advance(seen / (plan.rows * plan.epochs))
    if watch:
        watch(backend.snapshot()["centroids"])
    for step in islice(plan.steps(), len(history), None):
        outcome = backend.step(step)
        revived = backend.revive(rng) if step.revive else 0
        seen += step.stop - step.start
        history.append(Record(seen, outcome.error, outcome.empty, time.perf_counter() - began))
        if watch:
            watch(backend.snapshot()["centroids"])
        if plan.until_settled and not outcome.moved and not revived:
            break
        if checkpoint and checkpoint.due():
            history = _read(history)
            checkpoint.save({**backend.snapshot(), "history": np.array(history)}, rng)
        advance((step.stop - step.start) / (plan.rows * plan.epochs))
    return backend.finish(), _read(history)


def _read(history: list[Record]) -> list[Record]:
    return [Record(int(rows), float(error), int(empty), seconds) for rows, error, empty, seconds in history]
