"""Queries a second at equal recall: the default index against each peer at its best settings."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from .data import Dataset
from .ours import Ours, default_index
from .report import Report, Row, ratio
from .timing import frontier, in_turns, seconds, speed_at
from .trial import BATCH, MODES, Trial
from .tuning import LEVELS, SWEEP_QUERIES, Dial, tuned

ASKED = (0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998)
OURS, BY_NPROBE = "vorodex", "vorodex by nprobe"
TITLES = {"single": "one query per call", "batch": f"batches of {BATCH:,}"}
TURN_SECONDS = 0.04


def cost_row(name: str, settings: str, cost: dict[str, float], data: Dataset) -> Row:
    times = {"build s": cost["wall"], "build CPU s": cost["cpu"]}
    return {"index": name, "settings": settings, **times, "size / raw": cost["bytes"] / data.rows.nbytes}


def latency_row(data: Dataset, index: Any, k: int, nprobe: int, rounds: int) -> Row:
    search = Ours(index, "nprobe").searcher(k, nprobe, 1, single=True)
    runs = [np.percentile([seconds(search, q) for q in data.queries], [50, 99]) for _ in range(rounds)]
    median, p99 = np.median(runs, axis=0) * 1e6
    return {"nprobe": nprobe, "median us": median, "p99 us": p99, "p99 / median": p99 / median}


def scaling_rows(data: Dataset, index: Any, k: int, rounds: int) -> list[Row]:
    def one_by_one(queries: np.ndarray) -> None:
        for q in queries:
            index.search(q, k, threads=1)

    def in_batches(queries: np.ndarray) -> None:
        index.search(queries, k, threads=1)

    def shared(job: Callable[[np.ndarray], None], threads: int) -> None:
        list(pool.map(job, np.array_split(data.queries, threads)))

    with ThreadPoolExecutor(2) as pool:
        ways: dict[str, Callable[[int], Any]] = {
            "one batch, threads=2": lambda threads: index.search(data.queries, k, threads=threads),
            "two Python threads, batches": partial(shared, in_batches),
            "two Python threads, single queries": partial(shared, one_by_one),
        }
        took = in_turns({(way, n): partial(seconds, job, n) for way, job in ways.items() for n in (1, 2)}, rounds + 2)
    return [{"way": way, "two threads / one": took[way, 1] / took[way, 2]} for way in ways]


def run(data: Dataset, peers: list[str], k: int, rounds: int, cache: Path, report: Report) -> None:
    index, cost = default_index(data, k)
    costs = [cost_row(OURS, f"defaults: {index.nlist} lists", cost, data)]
    trials: dict[tuple[str, str, float], Trial] = {}  # by contender, mode and recall

    asked = {level: Trial(data, Ours(index, "recall"), k, level) for level in ASKED}
    got = {level: trial.recall() for level, trial in asked.items()}
    trials |= {(OURS, mode, got[level]): asked[level] for level in reversed(ASKED) for mode in MODES}
    dial, nprobe = Dial(data, Ours(index, "nprobe"), k), 1
    for level in sorted({*LEVELS, *(got[level] for level in LEVELS)}):
        if dial.settle(level, nprobe, SWEEP_QUERIES) and dial.settle(level, dial.points[level][-1][0], None):
            nprobe = dial.points[level][-1][0]
            trials |= {(BY_NPROBE, mode, r): dial.trial(e) for e, r in dial.points[level][::-1] for mode in MODES}

    chosen = []
    for peer in peers:
        for build, setting in tuned(data, peer, k, cache):
            chosen.append({"peer": peer, **setting})
            for effort, recall in setting["points"][::-1]:
                trials[peer, setting["mode"], recall] = Trial(data, build.index, k, effort, setting["depth"])
            if (setting["level"], setting["mode"]) == (0.95, "single"):
                costs.append(cost_row(peer, build.name, build.cost(), data))
    report.keep("peer settings", chosen)

    with threadpool_limits(1):
        speeds = in_turns({key: trial.stopwatch(key[1], TURN_SECONDS) for key, trial in trials.items()}, rounds)
    curves: dict[str, dict[str, list[tuple[float, float]]]] = {mode: defaultdict(list) for mode in MODES}
    for (name, mode, recall), speed in speeds.items():
        curves[mode][name].append((recall, speed))

    columns = {f"{mode} {level:.2f}": (mode, level) for mode in MODES for level in LEVELS}
    rows: dict[str, Row] = {
        name: {column: speed_at(curves[mode][name], level) for column, (mode, level) in columns.items()}
        for name in (OURS, BY_NPROBE, *peers)
    }
    best = {column: max((rows[peer][column] or 0 for peer in peers), default=0) for column in columns}
    if "faiss" in peers:
        rows[f"{OURS} / faiss"] = {column: ratio(rows[OURS][column], rows["faiss"][column]) for column in columns}
    rows[f"{OURS} / best peer"] = {column: ratio(rows[OURS][column], best[column]) for column in columns}
    report.table(
        f"Queries a second on one thread, by recall@{k}",
        [{"index": name, **row} for name, row in rows.items()],
        f"single: {TITLES['single']}. batch: {TITLES['batch']}. Medians of {rounds} rounds; recall on "
        f"{len(data.queries):,} unseen queries. A dash means that the recall was not reached.",
    )
    report.table(
        "Build and size",
        costs,
        "A peer's row is for the settings that win at 0.95, as timed when its saved index was built, "
        "and its size is that of its files. Ours includes calibration.",
    )
    slowdown = {
        level: ratio(speed_at(curves["single"][BY_NPROBE], got[level]), speeds[OURS, "single", got[level]])
        for level in LEVELS
    }
    report.table(
        "Recall asked for and got",
        [{"asked": a, "got": f"{got[a]:.4f}", "time / nprobe's at that recall": slowdown.get(a)} for a in ASKED],
    )
    fixed = dial.points[0.95][-1][0] if dial.points[0.95] else nprobe
    report.table("Latency at a fixed nprobe", [latency_row(data, index, k, fixed, rounds)])
    report.table("Two threads", scaling_rows(data, index, k, rounds))
    report.plot(
        {f"{data.name}, {TITLES[mode]}": {name: frontier(c) for name, c in curves[mode].items()} for mode in MODES},
        xlabel=f"recall@{k}",
        ylabel="queries a second",
        yscale="log",
        xlim=(0.85, 1),
    )
