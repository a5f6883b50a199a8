"""The back end that trains on Ray. The driver sends each batch's step, and gets three numbers back."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import ray

from vorodex.cluster.settings import Plan, Step
from vorodex.cluster.training import Outcome
from vorodex.distributed.runtime import results
from vorodex.distributed.training.exchange import Arrays, cluster_axis
from vorodex.distributed.training.team import Result, Team

INTERVAL = 10.0  # seconds between snapshots, at least
TIME_SHARE = 0.02  # that they may take, at most


class RayBackend:
    """New workers start from the last snapshot and go through the batches since, so that a death costs only time."""

    def __init__(self, team: Team, plan: Plan, seeds: np.ndarray, seed: int) -> None:
        self._team, self._plan, self._seed = team, plan, seed
        self._due = time.monotonic() + INTERVAL
        self._since: list[Step] = []
        self.restore({"centroids": seeds})

    def step(self, step: Step) -> Outcome:
        if time.monotonic() >= self._due:
            self.snapshot()
        outcome, self._revived = self._surviving(lambda: self._exchange(step))
        self._since.append(step)
        return outcome

    def revive(self, rng: np.random.Generator) -> int:
        """The workers have done it with the step, which saves a round trip."""
        return self._revived

    def finish(self) -> np.ndarray:
        centroids, self.counts = map(np.concatenate, zip(*self._from_all("result"), strict=True))
        return np.asarray(centroids)

    def snapshot(self) -> Arrays:
        began, parts = time.monotonic(), self._from_all("snapshot")
        whole = {name: np.concatenate([part[name] for part in parts], cluster_axis(name)) for name in parts[0]}
        self._saved, self._since = whole | {"pass_done": parts[0]["pass_done"]}, []
        self._due = began + max(INTERVAL, (time.monotonic() - began) / TIME_SHARE)
        return self._saved

    def restore(self, saved: Arrays) -> None:
        self._saved, self._since = saved, []
        self._begun: list[Any] | None = None  # the workers that have the current state

    def _from_all(self, method: str) -> list[Any]:
        return self._surviving(lambda: results(self._team.started(method)))

    def _surviving(self, action: Callable[[], Result]) -> Result:
        def caught_up() -> Result:
            team = self._team
            if self._begun is not team.workers:
                saved, common = ray.put(self._saved), (self._plan, self._seed, team.cuts)
                results([worker.begin.remote(*common, number, saved) for number, worker in enumerate(team.workers)])
                for step in self._since:
                    self._exchange(step)
                self._begun = team.workers
            return action()

        return self._team.surviving(caught_up)

    def _exchange(self, step: Step) -> tuple[Outcome, int]:
        """Sums go from each worker to each owner, and centroids back, through Ray's object store."""
        workers = self._team.workers
        if len(workers) == 1:
            return results([workers[0].alone.remote(step)])[0]  # type: ignore[no-any-return]
        others = [[other for other in range(len(workers)) if other != own] for own in range(len(workers))]
        sums = [worker.measure.options(num_returns=len(workers)).remote(step) for worker in workers]
        updates = [w.absorb.remote(step, *(sums[other][own] for other in others[own])) for own, w in enumerate(workers)]
        ends = [w.catch_up.remote(step, *(updates[other] for other in others[own])) for own, w in enumerate(workers)]
        return results(ends)[0]  # type: ignore[no-any-return]
