"""Searches by radius, and those with the stored rows as their queries."""

import math
import threading
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from vorodex.index.calibration import DEFAULT_K, dials_for_recall, trial_of, without_own
from vorodex.index.effort import EVERY_ROW, Dials, effort_for
from vorodex.index.hits import Hits
from vorodex.index.lists import find_crowds
from vorodex.index.searching import nearest, within
from vorodex.index.snapshot import Snapshot
from vorodex.kernels.grouping import join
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


def dials_for_radius(snapshot: Snapshot, radius: float, recall: float, threads: int, stored: bool = False) -> Dials:
    """The least effort that finds `recall` of the pairs that far more effort finds, for trial or `stored` rows."""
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
    key = "radius", radius, recall, stored
    if key not in kept:
        queries, own = trial_of(snapshot)
        if stored:
            own = np.random.default_rng(0).permutation(snapshot.live_rows())[: max(1500, snapshot.live // 200)]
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


def _pieces(
    snapshot: Snapshot, rows: np.ndarray, label: str, threads: int, verbose: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows and their vectors, in stored order: one query's lists are then still in the cache for the next."""
    with progress(label, len(rows), verbose) as advance:
        for start in range(0, len(rows), ROWS_AT_ONCE):
            piece = rows[start : start + ROWS_AT_ONCE]
            yield piece, snapshot.vectors(piece, threads)
            advance(len(piece))


def _by_id(snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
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
    ids, rows = _by_id(snapshot)
    places = np.empty(snapshot.count, np.int64)
    places[rows] = np.arange(len(rows))
    hits = Hits(np.empty((len(rows), k), ids.dtype), np.empty((len(rows), k), np.float32))
    for piece, vectors in _pieces(snapshot, np.sort(rows), "Finding neighbours", threads, verbose):
        distances, found = without_own(piece, *search(vectors))
        hits.ids[places[piece]], hits.distances[places[piece]] = snapshot.ids_of(found), distances
    return ids, hits


def duplicates(
    snapshot: Snapshot, dials: Dials, radius: float, threads: int, verbose: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The ids in order, and the number of each one's group, counted in order of first appearance."""
    parents, lock = np.arange(snapshot.count), threading.Lock()
    effort = effort_for(snapshot, dials, 0, radius=radius, copies=1)
    asking = snapshot.is_live(np.arange(snapshot.count))
    for crowd in find_crowds(partial(snapshot.take, "originals"), snapshot.hashes(threads)):
        crowd = crowd[snapshot.is_live(crowd)]
        join(parents, crowd[:1].repeat(len(crowd)), crowd, len(crowd))
        asking[crowd[1:]] = False
    for piece, vectors in _pieces(snapshot, np.flatnonzero(asking), "Finding duplicates", threads, verbose):

        def receive(
            first: int, ends: np.ndarray, distances: np.ndarray, rows: np.ndarray, piece: np.ndarray = piece
        ) -> None:
            owners = np.repeat(piece[first : first + len(ends)], np.diff(ends, prepend=0))
            others = np.where(distances <= np.float32(min(radius, 3e38)), rows, owners)
            with lock:
                join(parents, owners, others, len(others))

        within(snapshot, effort, vectors, threads, receive)
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    ids, rows = _by_id(snapshot)
    _, first_seen, groups = np.unique(parents[rows], return_index=True, return_inverse=True)
    return ids, np.argsort(np.argsort(first_seen))[groups]
