"""Finding the least effort that reaches a recall, by trial queries whose true neighbours are known."""

import math
from bisect import bisect_left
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
MARGINS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5)
MARGIN_LOSS = 0.12  # the share of the misses allowed that a tighter margin may cause
K_LADDER = [step * 10**power for power in range(3) for step in (12, 16, 20, 25, 32, 40, 50, 64, 80, 100)]
AMPLE_LISTS, AMPLE_TRIALS = 256, 48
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

    @property
    def sure(self) -> float:
        return self.recall - self.doubt


class Found(NamedTuple):
    likely: float  # probes, interpolated
    enough: float  # probes that were tried
    reading: Reading  # of those


def trial_of(snapshot: Snapshot) -> Trial:
    if snapshot.tuning is not None:
        return Trial(snapshot.tuning, np.full(len(snapshot.tuning), -1))
    rows = unseen_rows(snapshot)
    return Trial(snapshot.vectors(rows), rows)


def unseen_rows(snapshot: Snapshot) -> np.ndarray:
    """Live rows that training has not seen, from base and tail in proportion."""
    rng, added = np.random.default_rng(snapshot.generation.settings.seed), snapshot.count - snapshot.split
    held_out = (
        snapshot.base.held_out if len(snapshot.base.held_out) >= 64 else np.arange(min(snapshot.split, TRIAL_ROWS))
    )
    later = rng.choice(added, min(added, len(held_out) * added // max(snapshot.split, 1)), replace=False)
    rows = rng.permutation(np.concatenate([held_out, snapshot.split + later]))
    rows = rows[snapshot.is_live(rows)][:TRIAL_ROWS]
    return rows if len(rows) >= 32 else rng.permutation(snapshot.live_rows())[:TRIAL_ROWS]


def best_found(
    snapshot: Snapshot, queries: np.ndarray, k: int, threads: int, among: Filter = NO_FILTER
) -> tuple[np.ndarray, np.ndarray]:
    """The true neighbours. Among product codes, those of as many lists as nearly match a full scan, which is slow."""
    partition = snapshot.generation.partition
    if not (partition and snapshot.generation.quantiser):
        return exactly(snapshot, queries, k, threads, among.matches)

    def found(probes: float, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        dials = Dials(probes, MARGINS[-1], True) if probes <= partition.count * among.share else EVERY_ROW
        return nearest(snapshot, effort_for(snapshot, dials, k, among), queries, threads)

    few, probes = queries[:AMPLE_TRIALS], min(AMPLE_LISTS, partition.count)
    limits = found(partition.count, few)[0][:, -1:]
    while probes < partition.count and (found(probes, few)[0] <= limits).mean() < 0.99:
        probes = min(2 * probes, partition.count)
    return found(probes, queries)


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
            trial = trial_of(snapshot)
            if among is not NO_FILTER:  # queries away from a filter's matches are the harder ones
                outside = ~np.isin(trial.own, among.matches)
                if outside.sum() >= FIRST_TRIALS:
                    trial = Trial(trial.queries[outside], np.full(outside.sum(), -1))
            queries, own = (side[: min(most, max(256, 100_000 // k))] for side in trial)
            truth = without_own(own, *best_found(snapshot, queries, k + 1, threads, among))[0]
            kept[key] = Trial(queries, own), truth[:, -1:], np.isfinite(truth).sum(axis=1)
        self.trial, self.limits, self.possible = kept[key]

    def remoteness(self) -> tuple[float, float]:
        """Where queries begin to count as unlike these, and the power by which their effort then grows.

        Short questions against passages lie about as far beyond the passages' 90th percentile as that lies
        beyond their median, and need some six times the effort.
        """
        found = np.full(len(self.trial.queries), np.nan, np.float32)
        effort = effort_for(self.snapshot, Dials(4, 0), 1, self.among).replace(remoteness=found)
        nearest(self.snapshot, effort, self.trial.queries, 1)
        median, high, highest = np.nanquantile(found, [0.5, 0.9, 0.998]).tolist()
        if not median > 0:
            return 3e38, 0.0
        return high, math.log(6) / math.log(max(high / median, (highest / high) ** (1 / 3), 1.1))

    def measure(self, dials: Dials, count: int | None = None) -> Reading:
        counters: list[np.ndarray] = []
        queries, own, limits = self.trial.queries[:count], self.trial.own[:count], self.limits[:count]
        spare = int((own >= 0).any())  # a wider search than users make would find more, so only where it is needed
        effort = effort_for(self.snapshot, dials, self.k + spare, self.among)
        distances, rows = nearest(self.snapshot, effort, queries, self.threads, counters.append)
        distances = without_own(own, distances, rows)[0] if spare else distances
        found = ((distances <= limits) & np.isfinite(distances)).sum(axis=1)
        recalls = np.where(self.possible[:count] > 0, found / np.maximum(self.possible[:count], 1), 1)
        means = np.sum(counters, axis=0) / len(queries)
        cost = means[SCANNED] * entry_bytes(self.snapshot) + means[RANKED] * row_bytes(self.snapshot)
        return Reading(
            recalls.mean(), recalls.std() / math.sqrt(len(recalls)), means[PROBED], cost + 1000 * means[PROBED]
        )


def entry_bytes(snapshot: Snapshot) -> float:
    base = snapshot.base
    return 4 * base.originals.shape[1] if base.blocks is None else base.blocks.shape[1] / 16  # a lookup costs four


def row_bytes(snapshot: Snapshot) -> int:
    """What ranking one row again costs, as bytes read in order."""
    originals = snapshot.base.originals
    if snapshot.generation.quantiser:
        return 128 + 4 * originals.shape[1]
    return 128 + (originals.strides[0] if snapshot.base.coded is None else coded_size(originals.shape[1]))


def calibrate(examiner: Examiner, recall: float) -> Dials:
    """First the lists to probe, with a wide margin; then the margin, as tight as still reaches the recall."""
    snapshot, among = examiner.snapshot, examiner.among
    budget = row_bytes(snapshot) * (snapshot.live if among is NO_FILTER else among.count)
    coded = snapshot.generation.settings.kind == "fast"
    goal, widest = recall + coded * MARGIN_LOSS * (1 - recall), MARGINS[-1] * (1 if recall <= 0.99 else 1.5)

    remote, power = examiner.remoteness()

    def at(probes: float) -> Dials:  # a code's error can be the obstacle too, so the margin follows the effort
        return Dials(probes, widest * max(1, probes / 512) ** 0.25, remote=remote, remote_power=power)

    found = _least_probes(lambda probes: examiner.measure(at(probes), FIRST_TRIALS), 16, min(goal, 0.99), budget, 3)
    if found:
        count = max(2 * FIRST_TRIALS, int(TRIAL_BYTES / found.reading.cost))
        found = _least_probes(lambda probes: examiner.measure(at(probes), count), found.likely, goal, budget, 1.5)
    if not found:
        return EVERY_ROW
    dials = at(found.likely)._replace(lists=float(found.reading.lists), cost=float(found.reading.cost))
    tighter = [dials._replace(margin=share * dials.margin / MARGINS[-1]) for share in MARGINS[:-1] if coded]
    place = bisect_left(tighter, True, key=lambda tried: examiner.measure(tried, count).sure >= recall)
    if place < len(tighter):
        return tighter[place]
    if examiner.measure(dials, count).recall >= recall:
        return dials
    return dials._replace(probes=found.enough, margin=at(found.enough).margin)  # recall rises in a step here


def _least_probes(
    measure: Callable[[float], Reading], probes: float, goal: float, budget: float, step: float
) -> Found | None:
    """The least that reaches `goal`; None if that costs more than `budget`."""
    failed = passed = None
    while not (failed and passed and passed[0] <= 1.01 * step * failed[0]):
        reading = measure(probes)
        if reading.sure >= goal:
            passed = probes, reading
        elif reading.cost > budget or probes > 1e9:
            return None
        else:
            failed = probes, reading
        if passed and passed[0] <= 1:
            return Found(passed[0], *passed)
        probes = (
            math.sqrt(failed[0] * passed[0])
            if failed and passed
            else max(probes / step, 1)
            if passed
            else probes * step
        )
    if passed[1].cost > budget:
        return None
    # Misses fall about as a power of the effort. Within a list or two of one, it moves in steps instead.
    misses = np.log(np.maximum(1 - np.array([failed[1].sure, goal, passed[1].sure]), 1e-4))
    share = (misses[0] - misses[1]) / (misses[0] - misses[2]) if passed[0] > 3 and misses[0] > misses[2] else 1
    return Found(float(failed[0] * (passed[0] / failed[0]) ** share), *passed)


def level_of(k: int, recall: float) -> tuple[int, float]:
    """Rounded up, so that a calibration serves near settings too."""
    return k if k <= DEFAULT_K else next(size for size in K_LADDER if size >= k), math.ceil(recall * 1e4 - 1e-6) / 1e4


def dials_for_recall(snapshot: Snapshot, k: int, recall: float, threads: int) -> Dials:
    if not snapshot.generation.partition or recall > MOST_RECALL or k > MOST_K or 4 * k > snapshot.live:
        return EVERY_ROW
    level, levels = level_of(k, recall), snapshot.calibration.levels
    if level not in levels:
        verifier = snapshot.generation.verifier
        if verifier and not verifier.done:  # just loaded: a few queries are not worth reading every row for
            harder = [dials for (most, high), dials in list(levels.items()) if most >= level[0] and high >= level[1]]
            if harder:
                return min(harder)  # type: ignore[no-any-return]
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
        2 * MARGINS[-1] if usual == EVERY_ROW else max(usual.margin, 0.6) * max(1, nprobe / max(usual.lists, 1)) ** 0.4
    )
    return Dials(nprobe, margin + 4 * nprobe / partition.count, True, nprobe, cost)
