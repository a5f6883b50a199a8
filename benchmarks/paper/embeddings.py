"""Passes to beat Lloyd, the ablations, the final error and search recall, on a part of a real set."""

import math
from functools import cache, partial
from statistics import median

import numpy as np

from vorodex.cluster.settings import Plan

from ..data import Dataset, true_neighbors
from ..report import Report, Row
from ..timing import passes_to_reach
from .fits import assigned, centroids

ROWS_PER_CLUSTER = 61
UNSEEN_ROWS = 20_000
INDEXED = 4  # times the training rows
QUERIES, NEIGHBOURS = 2000, 10
SCANNED = (0.005, 0.01, 0.02)


class Study:
    """Every figure is a median over the seeds."""

    def __init__(self, data: Dataset, k: int, seeds: int) -> None:
        count = ROWS_PER_CLUSTER * k
        if len(data.rows) <= count:
            raise SystemExit(f"{data.name} has {len(data.rows):,} rows, and {k:,} clusters need over {count:,}")
        self.indexed = data.rows[np.random.default_rng(0).permutation(len(data.rows))[: INDEXED * count]]
        self.rows = {"train": self.indexed[:count], "unseen": self.indexed[count:][:UNSEEN_ROWS]}
        self.k, self.queries, shape = k, data.queries[:QUERIES], (count, k, data.rows.shape[1])
        self.paper, self.ours = partial(Plan.paper, *shape), partial(Plan.emeans, *shape)
        self.lloyd = partial(Plan.lloyd, count)
        self.fits = cache(lambda plan, init: [centroids(self.rows["train"], k, plan, s, init) for s in range(seeds)])
        self.error = cache(self._error)

    def _error(self, plan: Plan, part: str, init: str) -> float:
        return median(assigned(self.rows[part], found)[1] for found, _ in self.fits(plan, init))

    def excess(self, base: Plan, plan: Plan, init: str = "random") -> Row:
        return {
            part: f"{self.error(plan, part, init) / self.error(base, part, 'random') - 1:+.2%}" for part in self.rows
        }

    def passes_to_beat_lloyd(self) -> list[Row]:
        def passes(plan: partial[Plan], part: str) -> float | None:
            target = self.error(self.lloyd(25), part, "random")
            return passes_to_reach(lambda epochs: self.error(plan(epochs), part, "random"), target, 2)

        methods = {"paper's e-means": self.paper, "our e-means": self.ours}
        return [{"method": name} | {part: passes(plan, part) for part in self.rows} for name, plan in methods.items()]

    def ablations(self) -> list[Row]:
        whole = self.paper(3)
        variants = {
            "the whole method": (whole, "random"),
            "no revival": (whole._replace(revival=None), "random"),
            "revival from a random row": (whole._replace(revival="row"), "random"),
            "constant step": (whole._replace(final_step=1.0), "random"),
            "no last-pass mean": (whole._replace(average=None), "random"),
            "slow average": (whole._replace(average="slow"), "random"),
            "k-means++ start": (whole, "k-means++"),
            "our e-means": (self.ours(3), "random"),
        }
        rows = []
        for name, variant in variants.items():
            labels = [assigned(self.rows["train"], found)[0] for found, _ in self.fits(*variant)]
            sizes = np.array([np.bincount(each, minlength=self.k) for each in labels])
            kinds = {"empty": sizes == 0, "1 or 2 rows": (sizes == 1) | (sizes == 2)}
            counted = {column: f"{np.median(kind.mean(axis=1)):.1%}" for column, kind in kinds.items()}
            rows.append({"variant": name} | self.excess(whole, *variant) | counted)
        return rows

    def final_errors(self) -> list[Row]:
        end = self.lloyd(1000)
        runs = [("Lloyd", end, "random"), ("Lloyd", end, "k-means++")]
        runs += [("paper's e-means", self.paper(25), "random"), ("our e-means", self.ours(25), "random")]
        return [
            {"method": name, "start": init}
            | {"passes": median(batches for _, batches in self.fits(plan, init)) if plan == end else plan.epochs}
            | self.excess(end, plan, init)
            for name, plan, init in runs
        ]

    def recalls(self) -> list[Row]:
        truth = true_neighbors(self.indexed, self.queries, "l2", NEIGHBOURS)
        plans = {"Lloyd, 25 passes": self.lloyd(25)}
        for name, plan in {"paper's e-means, 3 passes": self.paper(3), "our e-means, default": self.ours()}.items():
            plans |= {name: plan, f"{name}, slow average": plan._replace(average="slow")}
        rows = []
        for name, plan in plans.items():
            found = np.median([self._recall(c, truth) for c, _ in self.fits(plan, "random")], axis=0)
            recalls = {f"recall at {share:.1%}": f"{value:.3f}" for share, value in zip(SCANNED, found, strict=True)}
            rows.append({"centroids": name, "unseen error": self.excess(self.lloyd(25), plan)["unseen"]} | recalls)
        return rows

    def _recall(self, centres: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Of an IVF index that scans its nearest lists in full, read off at equal mean shares of the rows."""
        lists = assigned(self.indexed, centres)[0]
        probed = (np.square(centres).sum(1) / 2 - self.queries @ centres.T).argsort(axis=1)
        scanned = np.bincount(lists, minlength=self.k)[probed].mean(0).cumsum() / len(lists)
        turns = np.take_along_axis(probed.argsort(axis=1), lists[truth], axis=1)
        recall = np.bincount(turns.ravel(), minlength=self.k).cumsum() / truth.size
        return np.interp(np.log(SCANNED), np.log(scanned), recall, left=math.nan)


def run(data: Dataset, k: int, seeds: int, report: Report) -> None:
    study = Study(data, k, seeds)
    size = f"{len(study.rows['train']):,} training rows, {len(study.rows['unseen']):,} unseen, k = {k:,}"
    report.table(f"{data.name}: passes to beat 25 of Lloyd", study.passes_to_beat_lloyd(), f"{size}, {seeds} seeds.")
    report.table(f"{data.name}: ablations", study.ablations(), "3 passes. Errors are relative to the first line.")
    report.table(f"{data.name}: final error", study.final_errors(), "Errors are relative to the first line.")
    note = (
        f"Recall@{NEIGHBOURS} of {len(study.queries):,} queries, by the share scanned of {len(study.indexed):,} rows."
    )
    report.table(f"{data.name}: search", study.recalls(), note)
