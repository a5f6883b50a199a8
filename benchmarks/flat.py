"""`kind="flat"` against Faiss's IVF-Flat, on the same centroids and at the same nprobe."""

from typing import Any

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

import vorodex

from .data import Dataset
from .environment import CORES
from .ours import Ours
from .peers import Contender, Search
from .report import Report, Row
from .timing import in_turns
from .trial import MODES, Trial

NPROBES = (1, 4, 16, 64)


class FaissFlat(Contender):
    def __init__(self, data: Dataset, centroids: np.ndarray) -> None:
        faiss.omp_set_num_threads(CORES)
        metric = faiss.METRIC_INNER_PRODUCT if data.metric == "ip" else faiss.METRIC_L2
        router = faiss.IndexFlat(data.rows.shape[1], metric)
        router.add(centroids)
        self.index = faiss.IndexIVFFlat(router, router.d, router.ntotal, metric)
        self.index.add(data.rows)

    def searcher(self, k: int, effort: int, depth: int, single: bool) -> Search:
        faiss.omp_set_num_threads(1)
        self.index.nprobe, search = effort, self.index.search
        return lambda q: search(q, k)

    def ids(self, answer: Any, k: int) -> np.ndarray:
        return answer[1]


def run(data: Dataset, k: int, rounds: int, report: Report) -> None:
    index = vorodex.Index.build(data.rows, metric=data.metric, kind="flat")
    contenders = {"vorodex": Ours(index, "nprobe"), "faiss": FaissFlat(data, index.centroids)}
    trials = {(name, n): Trial(data, contender, k, n) for n in NPROBES for name, contender in contenders.items()}
    recalls = {key: trial.recall(500) for key, trial in trials.items()}
    with threadpool_limits(1):
        speeds = in_turns({(*key, m): trial.stopwatch(m, 0.1) for m in MODES for key, trial in trials.items()}, rounds)
    rows = []
    for nprobe in NPROBES:
        row: Row = {"nprobe": nprobe} | {f"{name} recall": f"{recalls[name, nprobe]:.4f}" for name in contenders}
        for mode in MODES:
            row |= {f"{name} {mode}": speeds[name, nprobe, mode] for name in contenders}
            row[f"{mode} ratio"] = speeds["vorodex", nprobe, mode] / speeds["faiss", nprobe, mode]
        rows.append(row)
    report.table(f"Queries a second on one thread, {index.nlist} lists", rows, f"Recall@{k} is on 500 queries.")
    report.table("Memory", [{"index bytes": index.nbytes, "size / raw": index.nbytes / data.rows.nbytes}])
