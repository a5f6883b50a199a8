"""The one training loop. It owns the schedule; a back end holds the rows and the running state."""

import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from vorodex.cluster.settings import Plan, Step


class Outcome(NamedTuple):
    error: float  # the batch's mean squared distance, before the update
    moved: int  # rows whose centroid changed
    empty: int


class Backend(Protocol):
    def step(self, step: Step) -> Outcome: ...
    def revive(self, rule: str, rng: np.random.Generator) -> int: ...
    def finish(self) -> np.ndarray: ...


class Record(NamedTuple):
    """The state of a fit after one batch."""

    epochs: float
    error: float
    empty: int
    seconds: float


def train(
    backend: Backend, plan: Plan, rng: np.random.Generator, advance: Callable[[float], None]
) -> tuple[np.ndarray, list[Record]]:
    """The centroids, and a record of each batch. `advance` is told each share of the work."""
    began, seen, history = time.perf_counter(), 0, []
    for step in plan.steps():
        outcome = backend.step(step)
        revived = backend.revive(step.revival, rng) if step.revival else 0
        seen += step.stop - step.start
        history.append(Record(seen / plan.rows, outcome.error, outcome.empty, time.perf_counter() - began))
        advance((step.stop - step.start) / (plan.rows * plan.epochs))
        if plan.until_settled and not outcome.moved and not revived:
            break
    return backend.finish(), history
