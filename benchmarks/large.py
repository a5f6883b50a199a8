"""An index of more rows than a cap on private memory holds: building, loading, and searching cold and warm. Linux."""

import json
import multiprocessing
import os
import re
import resource
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import vorodex
from vorodex.cluster.budget import byte_count

from .data import Dataset
from .ours import Ours
from .report import Report, Row, ratio
from .timing import in_turns, seconds, speed_at
from .trial import MODES, Trial
from .tuning import tuned

K, RECALL, QUERIES, COLD_QUERIES = 10, 0.95, 2000, 500
CLUSTER_ROWS, MIXED, PIECE = 60, 3, 100_000


def enlarged(data: Dataset, count: int, cache: Path) -> Dataset:
    """Rows and queries made alike: a small cluster's centroid, plus a random mix of some of its rows' residuals.

    The mix keeps the residuals' variance, and values are clipped to the range of the given rows.
    """
    name, x = f"{data.name}-{count}", data.rows
    folder = cache / name
    if not (folder / "truth.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        model, rng = vorodex.KMeans(len(x) // CLUSTER_ROWS, epochs=3, random_state=0).fit(x), np.random.default_rng(0)
        members, sizes = np.argsort(model.labels_), np.bincount(model.labels_)
        starts, low, high, whole = sizes.cumsum() - sizes, x.min(), x.max(), (x[:PIECE] % 1 == 0).all()

        def made(count: int) -> np.ndarray:
            clusters, weights = model.labels_[rng.integers(len(x), size=count)], rng.standard_normal((MIXED, count, 1))
            centres = model.cluster_centers_[clusters]
            rows = centres.copy()
            for weight in (weights / np.linalg.norm(weights, axis=0)).astype(np.float32):
                rows += weight * (x[members[starts[clusters] + rng.integers(sizes[clusters])]] - centres)
            return (rows.round() if whole else rows).clip(low, high)

        rows = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.float32, (count, x.shape[1]))
        for start in range(0, count, PIECE):
            rows[start : start + PIECE] = made(min(PIECE, count - start))
        queries = made(QUERIES)
        np.savez(folder / "truth.npz", queries=queries, neighbors=_true_neighbors(rows, queries))
    truth = np.load(folder / "truth.npz")
    return Dataset(name, "l2", np.load(folder / "rows.npy", mmap_mode="r"), truth["queries"], truth["neighbors"])


def _true_neighbors(rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    import faiss

    return faiss.knn(queries, rows, K)[1]


def _apart(job: Callable[..., Row], *args: Any) -> Row:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *args).result()


def _cap(memory: str) -> None:
    """Beyond this much private memory, the interpreter's own included, an allocation fails."""
    resource.setrlimit(resource.RLIMIT_DATA, (byte_count("memory", memory),) * 2)


def _build(file: Path, count: int, path: Path, memory: str) -> Row:
    _cap(memory)
    rows = np.load(file, mmap_mode="r")[:count]
    vorodex.Index.build(rows[:60_000]).search(rows[0])  # compiles the kernels, or loads them
    shutil.rmtree(path, ignore_errors=True)
    spent = seconds(vorodex.Index.build, rows, path=path, memory=memory, random_state=0)
    index = vorodex.Index.load(path)
    return {"rows": f"{count:,}", "lists": index.nlist, "seconds": spent, "bytes a row": index.nbytes / count}


def _bytes_read() -> int:
    return int(re.findall(r"^read_bytes: (\d+)", Path("/proc/self/io").read_text(), re.MULTILINE)[0])


def _search(path: Path, queries: np.ndarray, memory: str, cached: str) -> Row:
    """Single queries straight after loading. `cached` is what the page cache holds: "all", "codes" or "nothing"."""
    _cap(memory)
    arrays = json.loads((path / "manifest.json").read_text())["commit"]["arrays"]
    for name, entry in arrays.items():
        with (path / entry["file"]).open("rb") as file:
            if cached == "all" or (cached == "codes" and name not in ("originals", "coded", "ids")):
                while file.read(1 << 24):
                    pass
            else:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    began = time.perf_counter()
    index = vorodex.Index.load(path)
    index.search(queries[0], K)
    first, before = time.perf_counter() - began, _bytes_read()
    times = np.array([seconds(index.search, query, K) for query in queries[1:]]) * 1e3
    row = {"in the page cache": cached, "load to first result, s": first, "median ms": np.median(times)}
    return row | {"p99 ms": np.percentile(times, 99), "MB read a query": (_bytes_read() - before) / 1e6 / len(times)}


def run(source: Dataset, count: int, memory: str, peer: bool, rounds: int, cache: Path, report: Report) -> None:
    data = enlarged(source, count, cache)
    file, path = cache / data.name / "rows.npy", cache / data.name / "index.vdx"
    builds = [_apart(_build, file, rows, path, memory) for rows in (count // 10, count)]
    rows = [build | {"seconds / first": build["seconds"] / builds[0]["seconds"]} for build in builds]
    report.table(f"Building and saving, with private memory capped at {memory}", rows)
    states = ("nothing", "codes", "all")
    rows = [_apart(_search, path, data.queries[: COLD_QUERIES + 1], memory, cached) for cached in states]
    report.table(f"The first {COLD_QUERIES} queries of a new process, under the same cap", rows)

    index = vorodex.Index.load(path)
    index.verify()
    asked = {level: Trial(data, Ours(index, "recall"), K, level) for level in (0.93, RECALL, 0.97)}
    got = {level: trial.recall() for level, trial in asked.items()}
    trials = {("vorodex", mode, got[level]): trial for level, trial in asked.items() for mode in MODES}
    for build, setting in tuned(data, "faiss-large", K, cache, levels=(RECALL,)) if peer else ():
        for effort, recall in setting["points"]:
            trials["faiss", setting["mode"], recall] = Trial(data, build.index, K, effort, setting["depth"])
    with threadpool_limits(1):
        speeds = in_turns({key: trial.stopwatch(key[1], 0.2) for key, trial in trials.items()}, rounds)
    rows = []
    for mode in MODES:
        ours, theirs = (
            speed_at([(key[2], speed) for key, speed in speeds.items() if key[:2] == (name, mode)], RECALL)
            for name in ("vorodex", "faiss")
        )
        rows.append({"mode": mode, "vorodex": ours, "faiss": theirs, "ratio": ratio(ours, theirs)})
    note = f"Asked for {RECALL}, Vorodex finds {got[RECALL]:.3f}."
    report.table(f"Warm: queries a second on one thread at recall@{K} {RECALL}", rows, note)
