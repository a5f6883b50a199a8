"""The workers of a fit, and their replacement when one dies."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, TypeVar

import ray

from vorodex.cluster.options import Options
from vorodex.distributed.runtime import DEATHS, attempts, results
from vorodex.distributed.seats import free_nodes, seats
from vorodex.distributed.shares import Scattered
from vorodex.distributed.training.worker import Worker
from vorodex.rows.frame import Frame

Result = TypeVar("Result")

_Worker = ray.remote(Worker)


def needed_resource(device: str) -> str:
    if ":" in device:
        raise ValueError(f"Ray gives each worker its GPU, so device must be 'cuda', not {device!r}")
    return "CPU" if device == "cpu" else "GPU"


class Team:
    """After a death the rows are shared out again, among new workers on the nodes that are left.

    That takes no longer than waiting for one new worker to read its rows, and it needs no spare node.
    """

    def __init__(self, rows: Scattered, options: Options, workers: int | None, threads: int | None) -> None:
        self.rows, self._options, self._wanted, self._threads = rows, options, workers, threads
        self._resource = needed_resource(options.device)
        self.workers: list[Any] = []
        self.frame: Frame | None = None  # once it is set, new workers are told

    def surviving(self, action: Callable[[], Result]) -> Result:
        for _ in attempts():
            try:
                if not self.workers:
                    self._hire()
                return action()
            except DEATHS as error:
                death = error
                self.close()
        raise RuntimeError("workers keep dying, with no progress in between") from death

    def each(self, method: str, *arguments: Any) -> list[Any]:
        return self.surviving(lambda: results(self.started(method, *arguments)))

    def gathered(self, method: str, arguments: tuple[Any, ...], then: str, *leading: Any) -> Any:
        """What one worker makes of the results of all, which go to it directly."""

        def action() -> Any:
            return results([getattr(self.workers[0], then).remote(*leading, *self.started(method, *arguments))])[0]

        return self.surviving(action)

    def started(self, method: str, *arguments: Any) -> list[Any]:
        return [getattr(worker, method).remote(*arguments) for worker in self.workers]

    def close(self) -> None:
        workers, self.workers = self.workers, []
        for worker in workers:
            ray.kill(worker)

    def _hire(self) -> None:
        nodes, gpus = free_nodes(self._resource), int(self._resource == "GPU")
        most = sum(int(node["GPU"]) for node in nodes.values()) if gpus else self.rows.rows
        places = seats(nodes, self._wanted and min(self._wanted, most), self._resource)[: self.rows.rows]
        places = [seat._replace(cpus=min(seat.cpus, self._threads or seat.cpus)) for seat in places]
        weights = [gpus or seat.cpus for seat in places]
        self.cuts = [round(self._options.k * done / sum(weights)) for done in accumulate(weights, initial=0)]
        for seat, share in zip(places, self.rows.divided(weights), strict=True):
            options = self._options._replace(threads=seat.threads, init=None)
            self.workers.append(
                _Worker.options(**seat.options(num_cpus=seat.cpus, num_gpus=gpus)).remote(share, options)
            )
        if self.frame:
            results(self.started("survey", self.frame))
