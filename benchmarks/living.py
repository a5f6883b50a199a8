"""An index that is lived in: filters, single and batched writes, growth into new topics, and saving changes."""

import statistics
import tempfile
from collections.abc import Collection, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

import vorodex

from . import living_filters
from .data import Dataset
from .environment import CORES
from .flat import FaissFlat
from .living_filters import RECALL, K
from .ours import Ours
from .peers import lists_for
from .report import Report, Row
from .timing import in_turns, seconds
from .trial import Trial
from .tuning import tuned

TOPICS = 100
SINGLE_WRITES = 3000
BATCHES = 10  # of 1% of the rows each
# The rows that folds go through for each write: n after n/4 upserts, and 2n/3 after n/3 removals.
FOLDED = {"upsert": 4, "remove": 2}


class Life:
    def __init__(self, data: Dataset, rounds: int, cache: Path, report: Report) -> None:
        self.data, self.rounds, self.cache, self.report = data, rounds, cache, report
        self.build = partial(vorodex.Index.build, metric=data.metric, random_state=0)
        self.build(data.rows[:20_000]).add(data.rows[:100])  # compiles the kernels, or loads them

    @cached_property
    def topics(self) -> np.ndarray:
        return vorodex.KMeans(TOPICS, random_state=0).fit(self.data.rows).labels_

    def fast_scan(self) -> tuple[Any, int]:
        """The Faiss fast-scan index, and its reranking depth, that win at recall 0.95 without a filter."""
        found = tuned(self.data, "faiss", K, self.cache)
        build, setting = min(found, key=lambda pair: (abs(pair[1]["level"] - RECALL), pair[1]["mode"] != "single"))
        return build.index, setting["depth"]

    def filters(self) -> None:
        data, table, (fast, depth) = self.data, living_filters.columns(self.topics), self.fast_scan()
        means = vorodex.KMeans(lists_for(data, 2), compute_labels=False, random_state=0).fit(data.rows)
        peers = [(fast, depth), (fast, 2 * depth), (FaissFlat(data, means.cluster_centers_), 1)]
        rows = living_filters.run(data, self.build(data.rows, attributes=table), table, peers, self.rounds)
        note = (
            f"Recall@{K} {RECALL}, on {living_filters.QUERIES} queries. Faiss IVF is the faster of "
            "fast-scan and flat; '-' "
            "if the exact scan beats both. A changing filter goes through its column's values in turn: the peers make "
            "a bitmap for each query, and Vorodex remembers filters that it has seen. It is timed after a first pass "
            f"and a warm-up of {living_filters.WARM_UP:,} queries."
        )
        self.report.table("Filters: queries a second, one thread, one query a call", list(rows), note)

    def upkeep_of_adds(self, x: np.ndarray) -> float:
        """Seconds of folds and builds for each added row, over one whole cycle of three folds and a build."""
        first = 2 * len(x) // 5
        index = self.build(x[:first])
        times = [seconds(index.add, part) for part in np.array_split(x[first:], 120)]
        return (sum(times) - len(times) * statistics.median(times)) / (len(x) - first)

    def writes(self) -> None:
        rows = [row for share in (10, 1) for row in self._single_writes(len(self.data.rows) // share)]
        note = "The time of each includes its share of later folds and builds, which are timed apart."
        self.report.table("Writes of one row: calls a second", rows, note)

    def _single_writes(self, size: int) -> Iterator[Row]:
        x, gone = self.data.rows[:size], np.arange(size // 3 + 1) * 2
        fold = seconds(self.build(x).remove, gone) / (size - len(gone))
        shares = {"add": self.upkeep_of_adds(x)} | {name: rows * fold for name, rows in FOLDED.items()}
        index = self.build(x)
        new = list(self.data.queries[np.arange(SINGLE_WRITES) % len(self.data.queries)])
        ids = iter(np.random.default_rng(0).permutation(size).tolist())
        for attributes in None, {"lang": ["en"], "year": [2026]}:
            calls = {
                "add": lambda row, attributes=attributes: index.add(row, attributes=attributes),
                "upsert": lambda row, attributes=attributes: index.upsert(row, ids=next(ids), attributes=attributes),
                "remove": lambda row: index.remove(next(ids)),
            }
            parts = iter(np.array_split(np.tile(new, (len(calls), 1)), len(calls) * self.rounds))

            def each(call: Any, parts: Iterator[np.ndarray] = parts) -> float:
                part = next(parts)[: size // 30 // self.rounds]
                return seconds(lambda: [call(row) for row in part]) / len(part)

            times = in_turns({name: partial(each, call) for name, call in calls.items()}, self.rounds)
            rates = {name: 1 / (time + shares[name]) for name, time in times.items()}
            yield {"rows": f"{size:,}", "attributes": len(attributes or ())} | rates

    def batches(self) -> None:
        x, size = self.data.rows, len(self.data.rows) // 100
        kept = len(x) - BATCHES * size
        share = self.upkeep_of_adds(x)
        indexes = {"vorodex": self.build(x[:kept]), "faiss": self.fast_scan()[0].index}
        faiss.omp_set_num_threads(CORES)
        turns = [
            {name: seconds(index.add, part) for name, index in indexes.items()} for part in np.split(x[kept:], BATCHES)
        ]
        ours, theirs = (statistics.median(turn[name] for turn in turns) / size for name in indexes)
        row = {"vorodex": 1 / ours, "faiss": 1 / theirs, "ratio": theirs / ours}
        row |= {"vorodex, with its share of upkeep": 1 / (ours + share), "ratio then": theirs / (ours + share)}
        self.report.table(
            f"Adds of {size:,} rows: rows a second on {CORES} threads", [row], "Faiss never trains again."
        )

    def growth(self) -> None:
        x, order = self.data.rows, np.argsort(self.topics, kind="stable")
        first, later = np.split(order, [np.count_nonzero(self.topics < TOPICS // 10)])
        indexes = {"fresh": self.build(x), "grown": self.build(x[first], ids=first)}
        spent = sum(seconds(indexes["grown"].add, x[ids], ids=ids) for ids in np.array_split(later, 90))
        trials = {name: Trial(self.data, Ours(index, "recall"), K, RECALL) for name, index in indexes.items()}
        recalls = {name: trial.recall() for name, trial in trials.items()}
        speeds = in_turns({name: trial.stopwatch("single", 0.3) for name, trial in trials.items()}, self.rounds)
        rows = [
            {"index": name, "recall": f"{recalls[name]:.3f}", "queries a second": speeds[name]}
            | {"ratio": speeds[name] / speeds["fresh"], "rows added since its last fold": f"{index.health().added:,}"}
            for name, index in indexes.items()
        ]
        note = f"The other topics came one after another, in 90 adds that took {spent:.1f} s with their upkeep."
        self.report.table("Built on a tenth of the topics, then grown", rows, note)

    def saves(self) -> None:
        x, size = self.data.rows, len(self.data.rows) // 100
        index, full, partial_saves = self.build(x[: -self.rounds * size]), [], []
        for part in np.split(x[-self.rounds * size :], self.rounds):
            with tempfile.TemporaryDirectory(dir=self.report.folder) as folder:
                full.append(seconds(index.save, folder))
                index = vorodex.Index.load(folder)
                index.add(part)
                partial_saves.append(seconds(index.save, folder))
                index.verify()  # or the next full save would have to
        whole, part = statistics.median(full), statistics.median(partial_saves)
        self.report.table("Seconds to save", [{"in full": whole, "after adding 1%": part, "share": part / whole}])


def run(data: Dataset, parts: Collection[str], rounds: int, cache: Path, report: Report) -> None:
    life = Life(data, rounds, cache, report)
    for part in parts:
        getattr(life, part)()
