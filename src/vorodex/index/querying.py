"""From a search's arguments to its effort and its results."""

from typing import Any

import numpy as np

from vorodex.index.calibration import DEFAULT_RECALL, MOST_K, dials_for_nprobe, dials_for_recall
from vorodex.index.effort import EVERY_ROW, Dials, effort_for
from vorodex.index.filters import Selection
from vorodex.index.searching import exactly, nearest
from vorodex.index.snapshot import Snapshot
from vorodex.kernels.search import Effort
from vorodex.progress import progress
from vorodex.rows import checks

TILED_FROM = 16  # queries; from here on, ranking every row is faster with many queries at once


def one_or_many(x: Any, noun: str, dim: int) -> tuple[np.ndarray, bool]:
    """A checked matrix, and whether it was given as one 1-D row."""
    nested = isinstance(x, list | tuple) and any(hasattr(row, "__len__") for row in x)
    single = not nested and np.ndim(x) == 1
    return checks.as_matrix(np.asanyarray(x)[None] if single else x, noun, dim), single


def as_queries(queries: Any, snapshot: Snapshot) -> tuple[np.ndarray, bool]:
    shared = snapshot.generation
    matrix, single = one_or_many(queries, "queries", shared.settings.dim)
    return matrix.astype(np.float64, copy=False) if shared.shifted else matrix, single


def how_hard(recall: Any, nprobe: Any, exact: Any) -> tuple[float, int | None]:
    """The recall to reach, 1 being exact search, or else the lists to probe."""
    if not isinstance(exact, bool | np.bool_):
        raise TypeError(f"exact must be True or False, not {exact!r}")
    if (recall is not None) + (nprobe is not None) + bool(exact) > 1:
        raise ValueError("give only one of recall, nprobe and exact")
    if recall is not None:
        return checks.real_number("recall", recall, above=0, at_most=1), None
    return 1.0 if exact else DEFAULT_RECALL, None if nprobe is None else checks.whole_number("nprobe", nprobe)


def dials_for(snapshot: Snapshot, k: int, recall: float, nprobe: int | None, threads: int) -> Dials:
    return dials_for_nprobe(snapshot, nprobe, threads) if nprobe else dials_for_recall(snapshot, k, recall, threads)


def effort_of(
    snapshot: Snapshot,
    k: int,
    recall: float,
    nprobe: int | None,
    selection: Selection | None,
    queries: int,
    threads: int,
    named: bool,
) -> Effort:
    if selection:
        return selection.effort(snapshot, k, recall, nprobe, queries, threads, named)
    dials = dials_for(snapshot, k, recall, nprobe, threads) if k <= MOST_K else EVERY_ROW
    return effort_for(snapshot, dials, k, named=named)


def run(
    snapshot: Snapshot, effort: Effort, queries: np.ndarray, threads: int, verbose: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Distances, and ids or rows as `effort` asks."""
    matches = effort.among.matches
    rows = snapshot.live if matches is None else len(matches)
    long_scan = snapshot.base.coded is None and threads > 1 and rows * queries.shape[1] > 1 << 22
    with progress("Searching", len(queries), verbose) as advance:
        if effort.k > MOST_K or (effort.exhaustive and (len(queries) >= TILED_FROM or long_scan)):
            frame = snapshot.generation.frame
            (frame if queries.dtype == np.float64 else frame.without_origin()).survey(queries, threads, "query")
            distances, found = exactly(
                snapshot, queries, effort.k, threads, matches, lambda share: advance(share * len(queries))
            )
            return distances, snapshot.ids_of(found) if effort.named else found
        return nearest(snapshot, effort, queries, threads, advance=advance)
