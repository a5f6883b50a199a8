"""Finding every row's near duplicates, against Faiss's IVF searching for every row. All cores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

import vorodex

from .data import Dataset, true_neighbors
from .environment import CORES
from .flat import FaissFlat
from .ours import default_index
from .peers import Contender, lists_for
from .report import Report, Row
from .timing import in_turns, seconds
from .tuning import EFFORTS, bracket, tuned

CHECKED, TIMED = 1_000, 10_000  # rows whose pairs are checked; rows on which a row-by-row search is timed
K, WANTED = 10, 0.95


class Truth:
    """The exact neighbours of a sample of the rows, and those of them that lie within the radius."""

    def __init__(self, data: Dataset, ids: np.ndarray, radius: float | None) -> None:
        self.ids, self.unit = ids, 2 if data.metric == "cosine" else 1  # squared distance per unit of radius
        self.data = replace(data, queries=data.rows[ids])
        self.data = replace(self.data, neighbors=self.others(true_neighbors(data.rows, data.rows[ids], "l2")))
        near = self.data.neighbors
        distances = (
            np.array([self.data.distances(np.full(len(row), at), row) for at, row in enumerate(near)]) / self.unit
        )
        nearest = distances[:, 0]
        self.radius = radius or float(np.quantile(nearest[nearest > np.median(nearest) / 100], 0.1))
        self.pairs = [row[within] for row, within in zip(near, distances <= self.radius, strict=True)]

    def others(self, found: np.ndarray) -> np.ndarray:
        """Answers to the sampled rows, less the row itself, or less the last where it is missing."""
        return np.take_along_axis(found, (found == self.ids[:, None]).argsort(1, kind="stable"), 1)[:, :-1]

    def share_of_pairs(self, found: Sequence[np.ndarray] | np.ndarray) -> float:
        return float(np.concatenate([np.isin(true, got) for true, got in zip(self.pairs, found, strict=True)]).mean())


def run(data: Dataset, radius: float | None, rounds: int, folder: Path, report: Report) -> None:
    sample = np.random.default_rng(0).permutation(len(data.rows))[:TIMED]
    truth, index = Truth(data, sample[:CHECKED], radius), default_index(data, K)[0]
    timed, checked, radius = data.rows[sample], truth.data.queries, truth.radius
    found: dict[tuple[str, str], float] = {}
    jobs: dict[tuple[str, str], Callable[[], float]] = {}

    def for_all_rows(search: Callable[[np.ndarray], Any]) -> float:
        return seconds(search, timed) * len(data.rows) / len(timed)

    stored, hits = index.neighbors(K)
    key = ("neighbors", "vorodex neighbors")
    found[key], jobs[key] = (
        truth.data.recall(hits.ids[np.argsort(stored)[truth.ids]]),
        partial(seconds, index.neighbors, K),
    )
    stored, groups = index.duplicates(radius)
    groups, key = groups[np.argsort(stored)], ("pairs", "vorodex duplicates")
    found[key] = truth.share_of_pairs(
        [row[groups[row] == groups[at]] for at, row in zip(truth.ids, truth.pairs, strict=True)]
    )
    jobs[key] = partial(seconds, index.duplicates, radius)
    key = ("pairs", "vorodex range_search")
    found[key] = truth.share_of_pairs([hits.ids for hits in index.range_search(checked, radius)])
    jobs[key] = partial(for_all_rows, lambda q: index.range_search(q, radius))

    flat = FaissFlat(data, vorodex.KMeans(lists_for(data, 4), compute_labels=False).fit(data.rows).cluster_centers_)

    def nearest(peer: Contender, k: int, depth: int, nprobe: int, q: np.ndarray) -> np.ndarray:
        search = peer.searcher(k + 1, nprobe, depth, single=False)
        faiss.omp_set_num_threads(CORES)
        return search(q)[1]

    def in_range(nprobe: int, q: np.ndarray) -> Any:
        flat.index.nprobe = nprobe
        return flat.index.range_search(q, radius * truth.unit)

    def enter(task: str, name: str, search: Callable[[int, np.ndarray], Any], score: Callable[[Any], float]) -> None:
        share = cache(lambda nprobe: score(search(nprobe, checked)))
        for nprobe in bracket(share, EFFORTS, 1, WANTED)[-1:]:
            key = (task, f"faiss {name}, nprobe {nprobe}")
            found[key], jobs[key] = share(nprobe), partial(for_all_rows, partial(search, nprobe))

    def recall(ids: np.ndarray) -> float:
        return truth.data.recall(truth.others(ids))

    enter("neighbors", "IVF-Flat", partial(nearest, flat, K, 1), recall)
    enter(
        "pairs",
        "IVF-Flat range",
        in_range,
        lambda answer: truth.share_of_pairs(np.split(answer[2], answer[0][1:-1].astype(int))),
    )
    for build, setting in tuned(data, "faiss", K, folder):
        if setting["mode"] == "batch" and setting["level"] == WANTED:
            enter("neighbors", "fast-scan", partial(nearest, build.index, K, setting["depth"]), recall)
            for k in (K, 4 * K):  # a row may have more than K others within the radius
                search = partial(nearest, build.index, k, max(2, setting["depth"] * K // k))
                enter("pairs", f"fast-scan top {k}", search, truth.share_of_pairs)

    took = in_turns(jobs, rounds)
    note = (
        f"Checked on {len(checked):,} rows. Faiss has the least nprobe that finds {WANTED:.0%}, "
        "and is left out where none does. "
        f"Its times and range_search's are scaled up from {len(timed):,} rows. Building is not counted."
    )
    pairs = f"Pairs within {radius:.4g} ({sum(map(len, truth.pairs)):,} checked)"
    for task, title in (("neighbors", f"The {K} nearest other rows of every row"), ("pairs", pairs)):
        keys = [key for key in jobs if key[0] == task]
        rows: list[Row] = [
            {
                "way": key[1],
                "found": f"{found[key]:.4f}",
                "seconds": took[key],
                "seconds / first row's": took[key] / took[keys[0]],
            }
            for key in keys
        ]
        report.table(title, rows, note)
