"""One index at one search setting: its recall, and a stopwatch for it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .data import Dataset
from .peers import Contender

BATCH = 1_000
MODES = ("single", "batch")


@dataclass
class Trial:
    data: Dataset
    contender: Contender
    k: int
    effort: Any
    depth: int = 1

    def recall(self, count: int | None = None) -> float:
        search = self.contender.searcher(self.k, self.effort, self.depth, single=False)
        answer = search(self.contender.encode(self.data.queries[:count]))
        return self.data.recall(self.contender.ids(answer, self.k))

    def stopwatch(
        self, mode: str, budget: float, clock: Callable[[], float] = time.perf_counter, batch: int = BATCH
    ) -> Callable[[], float]:
        """A job that searches for about `budget` seconds and reports queries a second.

        No query is repeated within a run, and each run goes on from where the last one stopped.
        """
        queries, single = self.contender.encode(self.data.queries), mode == "single"
        if single:
            inputs = list(queries if self.contender.flat_query else queries[:, None])
            groups = [inputs[start : start + 100] for start in range(0, len(inputs), 100)]
        else:
            groups = [[queries[start : start + batch]] for start in range(0, len(queries), batch)]
        position = 0

        def run() -> float:
            nonlocal position
            search = self.contender.searcher(self.k, self.effort, self.depth, single)
            search(groups[position - 1][-1] if single else queries[-2:])  # wakes up code and buffers
            done, start = 0, clock()
            while done < len(queries) and (not done or clock() - start < budget):
                group, position = groups[position], (position + 1) % len(groups)
                for q in group:
                    search(q)
                done += len(group) if single else len(group[0])
            return done / (clock() - start)

        return run
