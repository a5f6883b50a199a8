"""From a search's arguments to its effort and its results."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vorodex.index import pairs
from vorodex.index.calibration import DEFAULT_RECALL, MOST_K, dials_for_nprobe, dials_for_recall
from vorodex.index.effort import EVERY_ROW, NO_FILTER, Dials, effort_for
from vorodex.index.filters import Selection
from vorodex.index.grouping import groups
from vorodex.index.hits import Hits
from vorodex.index.reach import reach
from vorodex.index.searching import exactly, nearest, quick_search
from vorodex.index.snapshot import Snapshot
from vorodex.kernels.search import SCANNED, Effort
from vorodex.progress import progress
from vorodex.rows import checks
from vorodex.rows.sources import as_array

TILED_FROM = 16  # queries; from here on, ranking every row is faster with many queries at once
FEW_MATCHES = 4096  # a range search ranks them all
MOST_EFFORTS = 1024  # remembered for one snapshot and filter


def one_or_many(x: Any, noun: str, dim: int) -> tuple[np.ndarray, bool]:
    """A checked matrix, and whether it was given as one 1-D row."""
    if (
        type(x) is np.ndarray
        and x.dtype == np.float32
        and x.shape[-1:] == (dim,)
        and x.size == dim
        and x.ndim < 3
        and x.flags.carray
    ):
        return x.reshape(1, dim), x.ndim == 1  # calls with one row notice the checks below
    x = as_array(x)
    nested = isinstance(x, list | tuple) and any(hasattr(row, "__len__") for row in x)
    single = not nested and np.ndim(x) == 1
    return checks.as_matrix(np.asanyarray(x)[None] if single else x, noun, dim), single


def as_queries(queries: Any, snapshot: Snapshot) -> tuple[np.ndarray, bool]:
    shared = snapshot.generation
    matrix, single = one_or_many(queries, "queries", shared.settings.dim)
    return matrix.astype(np.float64, copy=False) if shared.shifted else matrix, single


class Level(NamedTuple):
    """How hard to search: for a recall, 1 being exact search, unless the lists to probe are given."""

    recall: float
    nprobe: int | None

    @classmethod
    def of(cls, snapshot: Snapshot, recall: Any, nprobe: Any, exact: Any) -> "Level":
        if not isinstance(exact, bool | np.bool_):
            raise TypeError(f"exact must be True or False, not {exact!r}")
        if (recall is not None) + (nprobe is not None) + bool(exact) > 1:
            raise ValueError("give only one of recall, nprobe and exact")
        if exact and snapshot.generation.settings.kind == "pq":
            raise ValueError(
                "kind='pq' keeps no originals, so it has no exact search; nprobe=index.nlist scans all codes"
            )
        if recall is not None:
            return cls(checks.real_number("recall", recall, above=0, at_most=1), None)
        return cls(1.0 if exact else DEFAULT_RECALL, None if nprobe is None else checks.whole_number("nprobe", nprobe))

    @classmethod
    def for_k(cls, snapshot: Snapshot, k: int, recall: Any, nprobe: Any, exact: Any, threads: int) -> "Level":
        """Product codes lose some true neighbours whatever the effort, so the lists must lose that many fewer."""
        level = cls.of(snapshot, recall, nprobe, exact)
        if recall is None or not snapshot.generation.quantiser:
            return level
        most = reach(snapshot, k, threads)
        if level.recall > most:
            highest, size = math.floor(most * 1000) / 1000, snapshot.generation.settings.code_bytes
            raise ValueError(
                f"recall={recall} is beyond codes of {size} bytes, which reach {highest} for k={k}; "
                "ask for that or less, or build with more code_bytes"
            )
        return cls(math.ceil(level.recall / most * 200) / 200, None)

    def dials(self, snapshot: Snapshot, k: int, threads: int) -> Dials:
        if k > MOST_K:
            return EVERY_ROW
        if self.nprobe:
            return dials_for_nprobe(snapshot, self.nprobe, threads)
        return dials_for_recall(snapshot, k, self.recall, threads)

    def radius_dials(self, snapshot: Snapshot, radius: float, threads: int, askers: np.ndarray | None = None) -> Dials:
        if self.nprobe:
            return dials_for_nprobe(snapshot, self.nprobe, threads)
        return pairs.dials_for_radius(snapshot, radius, self.recall, threads, askers)


def _effort(
    snapshot: Snapshot, k: int, level: Level, selection: Selection | None, queries: int, threads: int, named: bool
) -> tuple[Effort, bool]:
    """Also whether it will serve all later searches with the same arguments."""
    if selection:
        return selection.effort(snapshot, k, *level, queries, threads, named)
    return effort_for(snapshot, level.dials(snapshot, k, threads), k, named=named), True


def search(
    snapshot: Snapshot,
    queries: Any,
    k: int,
    level: Level,
    selection: Selection | None,
    key: Any,
    threads: int,
    verbose: bool,
) -> Hits:
    """Leaves the effort under `key`, where the next single query finds it."""
    matrix, single = as_queries(queries, snapshot)
    if selection and not level.nprobe and (own := selection.own_index(snapshot, len(matrix), threads)):
        snapshot, selection = own, None
    named = snapshot.base.ids.dtype != object
    effort, settled = _effort(snapshot, k, level, selection, len(matrix), threads, named)
    if k <= MOST_K and not (effort.exhaustive and _is_long_scan(snapshot, effort, threads)):
        efforts = selection.use(snapshot).efforts if selection else snapshot.efforts
        if settled and len(efforts) < MOST_EFFORTS:
            efforts[key] = effort
        if hits := quick_search(snapshot, effort, queries):
            return hits
    distances, found = run(snapshot, effort, matrix, threads, verbose)
    return _hits(found if named else snapshot.ids_of(found), distances, single)


def search_each(
    snapshot: Snapshot, queries: Any, k: int, level: Level, selections: list[Selection | None], threads: int
) -> Hits:
    """With a filter for each query."""
    matrix, single = as_queries(queries, snapshot)
    if len(selections) != len(matrix):
        raise ValueError(f"where has {len(selections):,} filters for {len(matrix):,} queries")
    snapshot.generation.frame.survey(matrix, threads, "query")
    askers: dict[Selection | None, list[int]] = {}
    for i, selection in enumerate(selections):
        askers.setdefault(selection, []).append(i)
    distances, rows = np.empty((len(matrix), k), np.float32), np.empty((len(matrix), k), np.int64)
    for selection, own in askers.items():
        effort = _effort(snapshot, k, level, selection, len(own), threads, named=False)[0]
        distances[own], rows[own] = run(snapshot, effort, matrix[own], threads)
    return _hits(snapshot.ids_of(rows), distances, single)


def scanned(snapshot: Snapshot, queries: Any, k: int, level: Level, threads: int) -> np.ndarray:
    matrix = as_queries(queries, snapshot)[0]
    snapshot.generation.frame.survey(matrix, threads, "query")
    effort, counts = effort_for(snapshot, level.dials(snapshot, k, threads), k), np.full(len(matrix), snapshot.live)
    for i in range(0 if effort.exhaustive else len(matrix)):
        counters: list[np.ndarray] = []
        nearest(snapshot, effort, matrix[i : i + 1], 1, counters.append)
        counts[i] = counters[-1][SCANNED] + snapshot.count - snapshot.listed
    return counts


def range_search(
    snapshot: Snapshot, queries: Any, radius: float, level: Level, selection: Selection | None, threads: int
) -> Hits | list[Hits]:
    matrix, single = as_queries(queries, snapshot)
    among = selection.matches(snapshot).marked if selection else NO_FILTER
    dials = EVERY_ROW if selection and among.count < FEW_MATCHES else level.radius_dials(snapshot, radius, threads)
    found = pairs.range_search(snapshot, effort_for(snapshot, dials, 0, among, radius=radius), matrix, radius, threads)
    return found[0] if single else found


def neighbors(snapshot: Snapshot, k: int, level: Level, threads: int, verbose: bool) -> tuple[np.ndarray, Hits]:
    effort = effort_for(snapshot, level.dials(snapshot, k, threads), k + 1)
    return pairs.neighbors(snapshot, k, lambda rows: run(snapshot, effort, rows, threads), threads, verbose)


def duplicates(
    snapshot: Snapshot, radius: float, level: Level, threads: int, verbose: bool
) -> tuple[np.ndarray, np.ndarray]:
    if snapshot.generation.settings.metric == "ip":
        raise ValueError(
            "duplicates needs metric 'l2' or 'cosine': a row's inner product with its copy can be anything"
        )
    if radius < 0:
        raise ValueError(f"radius must be at least 0, not {radius}")
    return groups(snapshot, radius, partial(level.radius_dials, snapshot, radius, threads), threads, verbose)


def _hits(ids: np.ndarray, distances: np.ndarray, single: bool) -> Hits:
    return Hits(ids[0], distances[0]) if single else Hits(ids, distances)


def _is_long_scan(snapshot: Snapshot, effort: Effort, threads: int) -> bool:
    """Whether ranking every row for one query is worth sharing among threads."""
    rows = snapshot.live if effort.among.matches is None else effort.among.count
    plain = snapshot.base.coded is None and not snapshot.generation.quantiser
    return plain and threads > 1 and rows * snapshot.generation.settings.dim > 1 << 22


def _tiles_are_faster(snapshot: Snapshot, effort: Effort, queries: int) -> bool:
    """Exact search codes each row once, and then compares some twenty bytes in the time that it takes to read one."""
    if snapshot.generation.quantiser:
        return False
    if effort.exhaustive or queries < TILED_FROM:
        return queries >= TILED_FROM
    rows = snapshot.live if effort.among.matches is None else effort.among.count
    checked = 60 * effort.k  # about this many pairs go on to an exact check
    return bool(effort.cost > (snapshot.generation.settings.dim + 128) * (rows * (8 / queries + 1 / 20) + checked))


def run(
    snapshot: Snapshot, effort: Effort, queries: np.ndarray, threads: int, verbose: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Distances, and ids or rows as `effort` asks."""
    matches, long_scan = effort.among.matches, _is_long_scan(snapshot, effort, threads)
    with progress("Searching", len(queries), verbose) as advance:
        if effort.k > MOST_K or (effort.exhaustive and long_scan) or _tiles_are_faster(snapshot, effort, len(queries)):
            frame = snapshot.generation.frame
            (frame if queries.dtype == np.float64 else frame.without_origin()).survey(queries, threads, "query")
            distances, found = exactly(
                snapshot, queries, effort.k, threads, matches, lambda share: advance(share * len(queries))
            )
            return distances, snapshot.ids_of(found) if effort.named else found
        return nearest(snapshot, effort, queries, threads, advance=advance)
