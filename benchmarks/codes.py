"""`kind="pq"` against Faiss's indexes of codes alone, at the same length of code."""

import time
from collections import defaultdict
from pathlib import Path

from threadpoolctl import threadpool_limits

import vorodex

from .data import Dataset
from .ours import Ours
from .peers import Contender, FaissCodes
from .report import Report, Row, ratio
from .timing import in_turns, speed_at
from .trial import MODES, Trial
from .tuning import Build, Dial

K, OURS = 10, "vorodex"
AMPLE_SHARE = 1 / 12  # of the lists: more adds under 0.002 of recall
SHARES = (0.8, 0.9, 0.97)  # of the highest recall of any peer


def run(data: Dataset, size: int, rounds: int, cache: Path, report: Report) -> None:
    vorodex.Index.build(data.rows[:9000, :16], kind="pq").search(data.queries[0, :16])  # compiles the kernels
    began = time.process_time()
    index = vorodex.Index.build(data.rows, metric=data.metric, kind="pq", code_bytes=size, random_state=0)
    costs = {OURS: {"cpu": time.process_time() - began, "bytes": index.nbytes}}
    contenders: dict[str, tuple[Contender, int]] = {OURS: (Ours(index, "nprobe"), index.nlist)}
    for settings in FaissCodes.builds(data, size):
        build = Build(data, "faiss-codes", settings, cache)
        contenders[settings["factory"]] = build.index, build.index.library.extract_index_ivf(build.index.index).nlist
        costs[settings["factory"]] = build.cost()
    highest = {
        name: Trial(data, peer, K, round(AMPLE_SHARE * lists)).recall() for name, (peer, lists) in contenders.items()
    }
    rows: list[Row] = [
        {"index": name, "highest recall": f"{highest[name]:.3f}", "bytes a row": cost["bytes"] / len(data.rows)}
        | {"size / raw": cost["bytes"] / data.rows.nbytes, "build CPU s": cost["cpu"]}
        for name, cost in costs.items()
    ]
    default = data.recall(index.search(data.queries, K).ids)
    note = f"Sizes count everything but Faiss's precomputed tables. A default search of ours has recall {default:.3f}."
    report.table(f"Codes of {size} bytes, recall@{K}", rows, note)

    levels = [round(share * max(recall for name, recall in highest.items() if name != OURS), 3) for share in SHARES]
    trials: dict[tuple[str, float], Trial] = {}
    for name, (peer, _) in contenders.items():
        dial, effort = Dial(data, peer, K), 1
        for level in levels:
            if level < highest[name] and dial.settle(level, effort, None):
                effort = dial.points[level][-1][0]
                trials |= {(name, recall): dial.trial(nprobe) for nprobe, recall in dial.points[level]}
    with threadpool_limits(1):
        jobs = {(mode, *key): trial.stopwatch(mode, 0.04) for key, trial in trials.items() for mode in MODES}
        speeds = in_turns(jobs, rounds)
    curves = defaultdict(list)
    for (mode, name, recall), speed in speeds.items():
        curves[mode, name].append((recall, speed))
    columns = {f"{mode} {level}": (mode, level) for mode in MODES for level in levels}
    table = {
        name: {column: speed_at(curves[mode, name], level) for column, (mode, level) in columns.items()}
        for name in contenders
    }
    best = {column: max(table[name][column] or 0 for name in contenders if name != OURS) for column in columns}
    table[f"{OURS} / best peer"] = {column: ratio(table[OURS][column], best[column]) for column in columns}
    report.table(
        "Queries a second on one thread",
        [{"index": name, **row} for name, row in table.items()],
        f"All by nprobe; medians of {rounds} rounds. A dash means that the recall was not reached.",
    )
