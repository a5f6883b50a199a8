"""Running queries against a snapshot, at a given effort."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from vorodex.index.hits import Hits
from vorodex.index.snapshot import Generation, Snapshot
from vorodex.index.workspace import FIRST_CAPACITY, new_workspace
from vorodex.kernels.heap import NO_ITEM
from vorodex.kernels.probe import Workspace
from vorodex.kernels.rows import KINDS, Rows
from vorodex.kernels.search import DONE, OVERFLOW, STATUS, UNUSABLE, Effort, search
from vorodex.routing.exact import merged, true_nearest
from vorodex.simd.compiler import Kernel
from vorodex.threads import spread

PIECE = 128  # queries
DECODED_VALUES = 1 << 24
RANGE_ROOM = 1 << 18  # results
_FLOAT32, _INT64, _SEARCH = np.dtype(np.float32), np.dtype(np.int64), cast(Kernel, search)
_new, _empty = object.__new__, np.empty
_NO_ENDS = np.empty(0, np.int64)


def _unchecked(shared: Generation) -> bool:
    return shared.verifier is not None and not shared.verifier.done


def _new_workspace(shared: Generation, capacity: int) -> Workspace:
    partition = shared.partition
    dims, groups = (partition.projection.count, partition.groups.count) if partition else (16, 0)
    by_product, slices = shared.settings.metric == "ip", shared.settings.code_bytes
    return new_workspace(shared.frame, by_product, dims, groups, slices, capacity, _unchecked(shared))


def _take_workspace(shared: Generation) -> Workspace:
    try:
        return shared.workspaces.pop()
    except IndexError:
        return _new_workspace(shared, FIRST_CAPACITY)


def _call(
    snapshot: Snapshot,
    effort: Effort,
    queries: np.ndarray,
    first: int,
    out: tuple[np.ndarray, np.ndarray],
    ends: np.ndarray = _NO_ENDS,
    tally: Callable[[np.ndarray], object] | None = None,
) -> int:
    """Answer as many of the queries as `out` has room for, and return how many. The first is number `first`."""
    shared, (scores, ids) = snapshot.generation, out
    work, done, written = _take_workspace(shared), 0, 0
    kind, stride = KINDS[queries.dtype], queries.shape[1] * queries.itemsize
    while done < len(queries):
        work.counters[:] = 0
        rest = (queries[done:].view(np.uint8), kind, stride, len(queries) - done)
        room = (scores[written:], ids[written:], len(ids) - written, ends[done:])
        answered = search(snapshot.searchable, work, effort, *rest, *room)
        if shared.verifier and work.best.trace_capacity:
            shared.verifier.check_trace(work.best.trace)
        if tally:
            tally(work.counters.copy())
        if not effort.k:
            ends[done : done + answered] += written
        done += answered
        written = done * effort.k if effort.k else int(ends[done - 1]) if done else 0
        if work.counters[STATUS] == UNUSABLE:
            shared.frame.refuse(queries[done], f"query {first + done}")
        if work.counters[STATUS] == DONE:
            break
        if work.counters[STATUS] == OVERFLOW:
            work = _new_workspace(shared, 8 * work.best.capacity)
    if not work.best.trace_capacity or _unchecked(shared):
        shared.workspaces.append(work)
    return done


def quick_search(snapshot: Snapshot, effort: Effort, query: Any) -> Hits | None:
    """The usual call, one float32 query, in about a microsecond of Python. None if it needs the general path."""
    shared, k = snapshot.generation, effort.k
    if type(query) is not np.ndarray or query.dtype is not _FLOAT32:
        return None
    shape = k if query.shape == shared.query_shape else (1, k) if query.shape == shared.row_shape else None
    if shape is None or query.strides[-1] != 4:
        return None
    try:
        work = shared.workspaces.pop()
    except IndexError:
        return None
    hits = _new(Hits)
    hits.ids = ids = _empty(shape, _INT64)
    hits.distances = distances = _empty(shape, _FLOAT32)
    answered = not work.best.trace_capacity and _SEARCH.entry(
        snapshot.searchable, work, effort, query, 0, 0, 1, distances, ids, k, ids
    )
    shared.workspaces.append(work)
    if answered and not effort.named:
        hits.ids = snapshot.ids_of(ids)
    return hits if answered else None


def nearest(
    snapshot: Snapshot,
    effort: Effort,
    queries: np.ndarray,
    threads: int,
    tally: Callable[[np.ndarray], object] | None = None,
    advance: Callable[[float], None] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Distances, and ids or rows as `effort` asks. A float64 query has the frame's origin taken off; others do not."""
    distances, ids = np.empty((len(queries), effort.k), np.float32), np.empty((len(queries), effort.k), np.int64)

    def work(start: int, stop: int) -> None:
        _call(
            snapshot,
            effort,
            queries[start:stop],
            start,
            (distances[start:stop].ravel(), ids[start:stop].ravel()),
            tally=tally,
        )
        if advance:
            advance(stop - start)

    _expect(snapshot, len(queries))
    spread(work, len(queries), _piece(snapshot, effort, len(queries), threads), threads)
    return distances, ids


def within(
    snapshot: Snapshot,
    effort: Effort,
    queries: np.ndarray,
    threads: int,
    receive: Callable[[int, np.ndarray, np.ndarray, np.ndarray], object],
) -> None:
    """Hand on `receive(first query, ends, distances, rows)` for runs of queries. A row may appear more than once."""

    def work(start: int, stop: int) -> None:
        room = RANGE_ROOM
        while start < stop:
            distances, rows, ends = (
                np.empty(room, np.float32),
                np.empty(room, np.int64),
                np.empty(stop - start, np.int64),
            )
            done = _call(snapshot, effort, queries[start:stop], start, (distances, rows), ends)
            if done:
                receive(start, ends[:done], distances[: ends[done - 1]], rows[: ends[done - 1]])
            start, room = start + done, room if done else 4 * room

    _expect(snapshot, len(queries))
    spread(work, len(queries), _piece(snapshot, effort, len(queries), threads), threads)


def exactly(
    snapshot: Snapshot,
    queries: np.ndarray,
    k: int,
    threads: int,
    among: np.ndarray | None = None,
    advance: Callable[[float], None] = lambda share: None,
) -> tuple[np.ndarray, np.ndarray]:
    """True distances and rows, of all live rows or of the ascending rows `among`, for queries that are usable."""
    shared = snapshot.generation
    if snapshot.removed:
        among = snapshot.live_rows() if among is None else among[snapshot.is_live(among)]
    frame, real = shared.frame, min(k, max(1, snapshot.count if among is None else len(among)))
    rows = frame.rows(queries) if queries.dtype == np.float64 else frame.narrowed_rows(queries)
    if shared.quantiser:
        among = np.arange(snapshot.count) if among is None else among
        scores, items = _among_decoded(snapshot, rows, among, real, threads)
    else:
        by_product = shared.settings.metric == "ip"
        scores, items = true_nearest(rows, snapshot.parts(among), real, threads, by_product, None, advance)
    distances, found = np.full((len(queries), k), np.inf, np.float32), np.full((len(queries), k), -1)
    distances[:, :real] = scores * np.float32(shared.unscale) * np.float32(shared.halve) * np.float32(shared.unscale)
    present = items != NO_ITEM
    found[:, :real][present] = items[present] if among is None else among[items[present]]
    return distances, found


def _among_decoded(
    snapshot: Snapshot, queries: Rows, among: np.ndarray, k: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """`true_nearest`, decoding a piece of the rows at a time."""
    shared, piece = snapshot.generation, max(k, DECODED_VALUES // queries.width)
    best = [(np.full((queries.count, k), np.inf, np.float32), np.full((queries.count, k), NO_ITEM))]
    for start in range(0, len(among), piece):
        rows = shared.frame.narrowed_rows(snapshot.vectors(among[start : start + piece], threads))
        scores, items = true_nearest(queries, [rows], min(k, rows.count), threads, shared.settings.metric == "ip")
        best = [merged([*best, (scores, start + items)], k)]
    return best[0]


def _expect(snapshot: Snapshot, queries: int) -> None:
    verifier = snapshot.generation.verifier
    if verifier and not verifier.done:
        verifier.expect(queries)
        if verifier.done:
            snapshot.efforts.clear()  # some were borrowed from harder levels


def _piece(snapshot: Snapshot, effort: Effort, queries: int, threads: int) -> int:
    """Short enough for Ctrl-C, and for all threads to have a share."""
    partition = snapshot.generation.partition
    share = 1 if effort.exhaustive or effort.least_share or not partition else min(effort.probes / partition.count, 1)
    most = int(2e9 / (1 + share * snapshot.count * (snapshot.generation.settings.dim + 64)))
    return max(1, min(PIECE if threads > 1 else 8 * PIECE, most, max(8, -(-queries // threads))))
