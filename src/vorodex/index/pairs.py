"""Searches by radius, and those with the stored rows as their queries."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from vorodex.index.calibration import DEFAULT_K, dials_for_recall, trial_of, without_own
from vorodex.index.effort import EVERY_ROW, Dials, effort_for
from vorodex.index.hits import Hits
from vorodex.index.searching import nearest, within
from vorodex.index.snapshot import Snapshot
from vorodex.kernels.search import Effort
from vorodex.progress import progress

ENOUGH_PAIRS = 150  # for a trial to tell one effort from another
SPARSEST = 0.2  # a radius that gives fewer queries a pair is tried as the larger one that gives this share
MOST_PAIRS = 2_000_000
ROWS_AT_ONCE = 1 << 14


def _distinct(ends: np.ndarray, distances: np.ndarray, rows: np.ndarray, radius: float) -> tuple[np.ndarray, ...]:
    """The query, distance and row of each pair within the radius, once, by query and then nearest first."""
    queries = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
    once = np.unique(queries << 31 | rows, return_index=True)[1]
    once = once[distances[once] <= np.float32(min(radius, 3e38))]
    order = once[np.lexsort((distances[once], queries[once]))]
    return queries[order], distances[order], rows[order]


def range_search(snapshot: Snapshot, effort: Effort, queries: np.ndarray, radius: float, threads: int) -> list[Hits]:
    results: dict[int, Hits] = {}

    def receive(first: int, ends: np.ndarray, distances: np.ndarray, rows: np.ndarray) -> None:
        owners, distances, rows = _distinct(ends, distances, rows, radius)
        ids, bounds = snapshot.ids_of(rows), np.searchsorted(owners, np.arange(len(ends) + 1)).tolist()
        for i in range(len(ends)):
            results[first + i] = Hits(ids[bounds[i] : bounds[i + 1]], distances[bounds[i] : bounds[i + 1]])

    within(snapshot, effort, queries, threads, receive)
    return [results[i] for i in range(len(queries))]


def dials_for_radius(
    snapshot: Snapshot, radius: float, recall: float, threads: int, askers: np.ndarray | None = None
) -> Dials:
    """The least effort that finds `recall` of the pairs that far more effort finds, for trial rows or `askers`."""
    usual = dials_for_recall(snapshot, DEFAULT_K, recall, threads)
    if usual.probes == math.inf:
        return usual
    kept = snapshot.calibration.kept
    if "least radius" not in kept:
        queries, own = trial_of(snapshot)
        distances = without_own(own, *nearest(snapshot, effort_for(snapshot, usual, 2), queries, threads))[0]
        kept["least radius"] = float(np.quantile(distances, SPARSEST, method="lower"))
    mantissa, exponent = math.frexp(min(max(radius, kept["least radius"]), 3e38))
    radius = math.ldexp(math.ceil(mantissa * 32) / 32, exponent)  # near radii share a calibration
    key = "radius", radius, recall, askers is None
    if key not in kept:
        queries, own = trial_of(snapshot)
        if askers is not None:
            own = np.random.default_rng(0).permutation(askers)[: max(1500, snapshot.live // 200)]
            queries = snapshot.vectors(own, threads)
        kept[key] = _saturate(snapshot, usual, queries, own, radius, recall, threads)
    return kept[key]  # type: ignore[no-any-return]


def _saturate(
    snapshot: Snapshot, usual: Dials, queries: np.ndarray, own: np.ndarray, radius: float, recall: float, threads: int
) -> Dials:
    def pairs(dials: Dials, count: int) -> np.ndarray:
        counts = np.zeros(count)

        def receive(first: int, ends: np.ndarray, distances: np.ndarray, rows: np.ndarray) -> None:
            owners, _, rows = _distinct(ends, distances, rows, radius)
            counts[first : first + len(ends)] = np.bincount(owners[rows != own[first + owners]], minlength=len(ends))

        within(snapshot, effort_for(snapshot, dials, 0, radius=radius, copies=2), queries[:count], threads, receive)
        return counts

    typical = pairs(usual, min(64, len(own))).mean()
    if typical > snapshot.live / 50:
        return EVERY_ROW
    count = min(len(own), max(64, int(MOST_PAIRS / 10 / (typical + 1))))
    ample = usual._replace(probes=usual.probes * 8 * max(1, typical / DEFAULT_K), margin=2 * usual.margin + 1)
    truth = pairs(ample, count)
    if truth.sum() < ENOUGH_PAIRS:
        return usual
    probes = 1.0
    while probes < ample.probes:
        dials = usual._replace(probes=probes, margin=usual.margin + 0.25)
        missed = truth - pairs(dials, count)
        share = missed.sum() / truth.sum()
        doubt = np.linalg.norm(missed - share * truth) / truth.sum()
        if share + doubt <= 0.85 * (1 - recall):  # the ample search misses a few too
            return dials
        probes *= min(max(share / (1 - recall), 1.3), 4)
    return ample


def in_pieces(
    snapshot: Snapshot, rows: np.ndarray, label: str, threads: int, verbose: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows and their vectors, in stored order: one query's lists are then still in the cache for the next."""
    with progress(label, len(rows), verbose) as advance:
        for start in range(0, len(rows), ROWS_AT_ONCE):
            piece = rows[start : start + ROWS_AT_ONCE]
            yield piece, snapshot.vectors(piece, threads)
            advance(len(piece))


def by_id(snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    rows = snapshot.live_rows()
    ids = snapshot.take("ids", rows)
    order = np.argsort(ids)
    return ids[order], rows[order]


def neighbors(
    snapshot: Snapshot,
    k: int,
    search: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    threads: int,
    verbose: bool,
) -> tuple[np.ndarray, Hits]:
    """`search` gives the distances and rows of k + 1 neighbours."""
    ids, rows = by_id(snapshot)
    places = np.empty(snapshot.count, np.int64)
    places[rows] = np.arange(len(rows))
    hits = Hits(np.empty((len(rows), k), ids.dtype), np.empty((len(rows), k), np.float32))
    for piece, vectors in in_pieces(snapshot, np.sort(rows), "Finding neighbours", threads, verbose):
        distances, found = without_own(piece, *search(vectors))
        hits.ids[places[piece]], hits.distances[places[piece]] = snapshot.ids_of(found), distances
    return ids, hits
