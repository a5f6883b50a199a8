"""Finding the least effort that reaches a recall, by trial queries whose true neighbours are known."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vorodex.index.base import TRIAL_ROWS
from vorodex.index.effort import EVERY_ROW, NO_FILTER, Dials, effort_for
from vorodex.index.searching import exactly, nearest
from vorodex.index.snapshot import Snapshot
from vorodex.kernels.rows import coded_size
from vorodex.kernels.search import PROBED, RANKED, SCANNED, Filter

DEFAULT_K, DEFAULT_RECALL = 10, 0.95
MOST_RECALL = 0.999  # that a trial can vouch for
MOST_K = 2048  # beyond this, exact search is about as fast
MARGINS = (2.0, 1.7, 1.45, 1.2, 1.0, 0.8, 0.6)
MARGIN_LOSS = 0.12  # the share of the misses allowed that a tighter margin may cause
K_LADDER = [step * 10**power for power in range(3) for step in (12, 16, 20, 25, 32, 40, 50, 64, 80, 100)]
FIRST_TRIALS = 160  # bracket the effort before all are run
TRIAL_BYTES = 1.5e9  # read in one run; where queries cost more, there are fewer, and a wider allowance for chance


class Trial(NamedTuple):
    queries: np.ndarray
    own: np.ndarray  # the row that each query is, which does not count as its neighbour; or -1


class Reading(NamedTuple):
    recall: float
    doubt: float  # its standard error
    lists: float
    cost: float  # bytes read for a query


def trial_of(snapshot: Snapshot) -> Trial:
    """The user's queries, or rows that training has not seen, from base and tail in proportion."""
    if snapshot.tuning is not None:
        return Trial(snapshot.tuning, np.full(len(snapshot.tuning), -1))
    rng, added = np.random.default_rng(snapshot.generation.settings.seed), snapshot.count - snapshot.split
    held_out = (
        snapshot.base.held_out if len(snapshot.base.held_out) >= 64 else np.arange(min(snapshot.split, TRIAL_ROWS))
    )
    later = rng.choice(added, min(added, len(held_out) * added // max(snapshot.split, 1)), replace=False)
    rows = rng.permutation(np.concatenate([held_out, snapshot.split + later]))
    rows = rows[snapshot.is_live(rows)][:TRIAL_ROWS]
    if len(rows) < 32:
        rows = rng.permutation(snapshot.live_rows())[:TRIAL_ROWS]
    return Trial(snapshot.take("originals", rows), rows)


def without_own(own: np.ndarray, distances: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Results less one column: each query's own row, or else the last."""
    kept = (rows != own[:, None]) | (own[:, None] < 0)
    kept[kept.all(axis=1), -1] = False
    shape = (len(rows), rows.shape[1] - 1)
    return distances[kept].reshape(shape), rows[kept].reshape(shape)


class Examiner:
    """Measures recall@k on a trial."""

    def __init__(self, snapshot: Snapshot, k: int, threads: int, among: Filter = NO_FILTER, most: int = 10**9) -> None:
        self.snapshot, self.k, self.threads, self.among = snapshot, k, threads, among
        kept = snapshot.calibration.kept if among is NO_FILTER else {}
        key = "truth", k, snapshot.token  # any change of the rows changes the true neighbours
        if key not in kept:
            queries, own = (side[: min(most, max(256, 100_000 // k))] for side in trial_of(snapshot))
            truth = without_own(own, *exactly(snapshot, queries, k + 1, threads, among.matches))[0]
            kept[key] = Trial(queries, own), truth[:, -1:], np.isfinite(truth).sum(axis=1)
        self.trial, self.limits, self.possible = kept[key]

    def measure(self, dials: Dials, count: int | None = None) -> Reading:
        counters: list[np.ndarray] = []
        queries, own, limits = self.trial.queries[:count], self.trial.own[:count], self.limits[:count]
        effort = effort_for(self.snapshot, dials, self.k + 1, self.among)
        distances = without_own(own, *nearest(self.snapshot, effort, queries, self.threads, counters.append))[0]
        found = ((distances <= limits + 1e-6 * np.abs(limits)) & np.isfinite(distances)).sum(axis=1)
        recalls = np.where(self.possible[:count] > 0, found / np.maximum(self.possible[:count], 1), 1)
        means = np.sum(counters, axis=0) / len(queries)
        cost = means[SCANNED] * entry_bytes(self.snapshot) + means[RANKED] * row_bytes(self.snapshot)
        return Reading(
            recalls.mean(), recalls.std() / math.sqrt(len(recalls)), means[PROBED], cost + 1000 * means[PROBED]
        )


def entry_bytes(snapshot: Snapshot) -> float:
    return 0 if snapshot.base.blocks is None else snapshot.base.blocks.shape[1] / 16


def row_bytes(snapshot: Snapshot) -> int:
    """What ranking one row again costs, as bytes read in order."""
    originals = snapshot.base.originals
    return 128 + (originals.strides[0] if snapshot.base.coded is None else coded_size(originals.shape[1]))


def calibrate(examiner: Examiner, recall: float) -> Dials:
    """First the lists to probe, with a wide margin; then the margin, as tight as still reaches the recall."""
    snapshot, among = examiner.snapshot, examiner.among
    budget = row_bytes(snapshot) * (snapshot.live if among is NO_FILTER else among.count)
    goal, margin = recall + MARGIN_LOSS * (1 - recall), MARGINS[0] * (1 if recall <= 0.99 else 1.3)

    def at(probes: float) -> Dials:  # a code's error can be the obstacle too, so the margin follows the effort
        return Dials(probes, margin * max(1, probes / 512) ** 0.25)

    found = _least_probes(lambda probes: examiner.measure(at(probes), FIRST_TRIALS), 16.0, min(goal, 0.99), budget, 1.8)
    if found:
        count = max(2 * FIRST_TRIALS, int(TRIAL_BYTES / found[1].cost))
        found = _least_probes(lambda probes: examiner.measure(at(probes), count), found[0], goal, budget, 1.2)
    if not found:
        return EVERY_ROW
    dials = at(found[0])._replace(lists=float(found[1].lists), cost=float(found[1].cost))
    for tighter in MARGINS[1:] if snapshot.generation.settings.kind == "fast" else ():
        reading = examiner.measure(dials._replace(margin=tighter), count)
        if reading.recall - reading.doubt < recall:
            break
        dials = dials._replace(margin=tighter)
    return dials


def _least_probes(
    measure: Callable[[float], Reading], probes: float, goal: float, budget: float, precision: float
) -> tuple[float, Reading] | None:
    """Within a factor of `precision`, the least that reaches `goal`; None if that costs more than `budget`."""
    failed, passed, step = 0.0, None, min(precision**2, 3)
    while True:
        reading = measure(probes)
        if reading.recall - reading.doubt >= goal:
            passed = probes, reading
        elif reading.cost > budget or probes > 1e9:
            return None
        else:
            failed = probes
        if passed and (passed[0] <= precision * failed or passed[0] <= 1):
            return passed if passed[1].cost <= budget else None
        probes = (
            math.sqrt(failed * passed[0]) if failed and passed else max(probes / step, 1) if passed else probes * step
        )
        step = min(step * 1.5, 4)


def level_of(k: int, recall: float) -> tuple[int, float]:
    """Rounded up, so that a calibration serves near settings too."""
    return k if k <= DEFAULT_K else next(size for size in K_LADDER if size >= k), math.ceil(recall * 1e4 - 1e-6) / 1e4


def dials_for_recall(snapshot: Snapshot, k: int, recall: float, threads: int) -> Dials:
    if not snapshot.generation.partition or recall > MOST_RECALL or k > MOST_K or 4 * k > snapshot.live:
        return EVERY_ROW
    level, levels = level_of(k, recall), snapshot.calibration.levels
    if level not in levels:
        levels[level] = calibrate(Examiner(snapshot, level[0], threads), level[1])
    return levels[level]  # type: ignore[no-any-return]


def dials_for_nprobe(snapshot: Snapshot, nprobe: int, threads: int) -> Dials:
    """The margin widens as `nprobe` passes what the default recall takes, so that recall goes on rising."""
    partition = snapshot.generation.partition
    if not partition or nprobe >= partition.count:
        return EVERY_ROW
    usual = dials_for_recall(snapshot, DEFAULT_K, DEFAULT_RECALL, threads)
    cost = (
        nprobe * entry_bytes(snapshot) * snapshot.generation.fitted.entries_per_row * snapshot.count / partition.count
    )
    margin = (
        2 * MARGINS[0] if usual == EVERY_ROW else max(usual.margin, 1) * max(1, nprobe / max(usual.lists, 1)) ** 0.25
    )
    return Dials(nprobe, margin, True, nprobe, cost)
