"""Vorodex as a contender in the search races."""

import time
from typing import Any

import numpy as np

import vorodex

from .data import Dataset
from .peers import Contender, Search


class Ours(Contender):
    """`dial` names the keyword of `Index.search` that the effort goes to: "recall" or "nprobe"."""

    flat_query = True

    def __init__(self, index: Any, dial: str) -> None:
        self.index, self.dial = index, dial

    def searcher(self, k: int, effort: Any, depth: int, single: bool) -> Search:
        search = self.index.search
        if self.dial == "recall":
            return lambda q: search(q, k, recall=effort, threads=1)
        return lambda q: search(q, k, nprobe=effort, threads=1)

    def ids(self, answer: Any, k: int) -> np.ndarray:
        return answer.ids


def default_index(data: Dataset, k: int) -> tuple[Any, dict[str, float]]:
    """The index at its defaults, and the cost of building it up to its first, calibrating, search."""

    def ready(rows: np.ndarray) -> Any:
        index = vorodex.Index.build(rows, metric=data.metric)
        index.search(data.queries[0], k)
        return index

    ready(data.rows[:60_000])  # compiles the kernels, or loads them
    wall, cpu = time.perf_counter(), time.process_time()
    index = ready(data.rows)
    return index, {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "bytes": index.nbytes}
