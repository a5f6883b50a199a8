"""Recall, rows scanned and latency of searches, against exact search."""

import math
import time
import warnings
from typing import Any, NamedTuple

import numpy as np

from vorodex.index.hits import Hits
from vorodex.index.index import Index
from vorodex.progress import progress
from vorodex.report.trial import Trial

RECALLS = (0.9, 0.95, 0.99)
FULL_RECALL = 0.999
WARM_UP = 3  # calls that compile and calibrate
EXACT_CALLS = 100  # timed; the truth for all queries comes from one batch


class Reading(NamedTuple):
    search: str  # the argument, as a user would write it
    recall: float
    standard_error: float
    rows_scanned: float
    median_us: float
    p99_us: float


def recalls(distances: np.ndarray, true_distances: np.ndarray) -> np.ndarray:
    """For each query, the share of its results that are as near as its last true neighbour, so that ties count."""
    last = true_distances[:, -1:]
    return np.asarray(np.mean(distances <= last + 1e-6 * np.abs(last), axis=1))


def evaluate(trial: Trial, k: int, verbose: bool = False) -> list[Reading]:
    """Doubling `nprobe` for as long as that pays; then by `recall`; then exact search."""
    bench, nlist, readings = _Bench(trial, k), trial.index.nlist, []
    ladder = [1 << power for power in range(max(nlist - 1, 0).bit_length())]
    with progress("Measuring", len(ladder) + len(RECALLS), verbose) as advance:
        exact, before = bench.exact(), 0.0
        for nprobe in ladder:
            readings.append(reading := bench.measure(nprobe=nprobe))
            advance(1)
            at_limit_of_codes = trial.index.kind == "pq" and FULL_RECALL * reading.recall < before
            if reading.recall >= FULL_RECALL or reading.median_us > exact.median_us or at_limit_of_codes:
                break
            before = reading.recall
        advance(len(ladder) - len(readings))
        for recall in RECALLS:
            try:
                trial.index.search(bench.queries[0], k, recall=recall)
            except ValueError as refusal:  # the queries have passed already, so it is beyond a pq index's codes
                warnings.warn(str(refusal), stacklevel=1)
                break
            readings.append(bench.measure(recall=recall))
            advance(1)
    return [*readings, exact]


class _Bench:
    def __init__(self, trial: Trial, k: int) -> None:
        self.trial, self.k, self.asked = trial, k, k + (trial.own is not None)
        if self.asked > len(trial.index):
            raise ValueError(f"{k:,} neighbours need {self.asked:,} rows, but the index has {len(trial.index):,}")
        self.queries = trial.queries if trial.queries.dtype == np.float64 else trial.queries.astype(np.float32)
        self.truth = self._others(trial.originals.search(self.queries, self.asked, exact=True))

    def exact(self) -> Reading:
        originals, queries = self.trial.originals, self.queries[:EXACT_CALLS]
        return Reading("exact=True", 1.0, 0.0, len(originals), *self._timed(originals, queries, exact=True)[1:])

    def measure(self, **effort: Any) -> Reading:
        index, originals = self.trial.index, self.trial.originals
        answers, median, p99 = self._timed(index, self.queries, **effort)
        if originals is not index:  # its distances are estimates
            pairs = zip(self.queries, answers, strict=True)
            answers = [originals.search(query, self.asked, exact=True, among=hits.ids) for query, hits in pairs]
        found = recalls(self._others(Hits(*map(np.stack, zip(*answers, strict=True)))), self.truth)
        scanned = float(index.scanned(self.queries, self.asked, **effort).mean())
        recall, error = np.round([found.mean(), found.std() / math.sqrt(len(found))], 6).tolist()
        return Reading("{}={}".format(*effort.popitem()), recall, error, scanned, median, p99)

    def _timed(self, index: Index, queries: np.ndarray, **effort: Any) -> tuple[list[Hits], float, float]:
        """One query a call: a batch may be answered in another way, which says nothing of this effort."""
        index.search(queries[0], self.asked, **effort)  # calibrates, on all threads
        for query in queries[:WARM_UP]:
            index.search(query, self.asked, threads=1, **effort)
        answers, nanoseconds = [], []
        for query in queries:
            began = time.perf_counter_ns()
            hits = index.search(query, self.asked, threads=1, **effort)
            nanoseconds.append(time.perf_counter_ns() - began)
            answers.append(hits)
        median, p99 = (np.quantile(nanoseconds, [0.5, 0.99]).round() / 1000).tolist()
        return answers, median, p99

    def _others(self, hits: Hits) -> np.ndarray:
        """The k distances that are not a query's from its own row."""
        if self.trial.own is None:
            return hits.distances
        return np.sort(np.where(hits.ids == self.trial.own[:, None], np.inf, hits.distances))[:, : self.k]


HEADINGS = ("Search", "Recall", "Rows scanned", "Median us", "p99 us", "Speed-up")


def table(readings: list[Reading]) -> list[tuple[str, ...]]:
    """Lines for people, under `HEADINGS`."""
    return [
        (
            reading.search,
            f"{reading.recall:.3f} +/- {reading.standard_error:.3f}",
            f"{reading.rows_scanned:,.0f}",
            f"{reading.median_us:,.1f}",
            f"{reading.p99_us:,.1f}",
            f"{readings[-1].median_us / reading.median_us:,.1f}x",
        )
        for reading in readings
    ]
