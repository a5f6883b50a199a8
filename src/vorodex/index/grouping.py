"""Groups of rows that lie within a radius of one another.

Each row asks for the rows within the radius. A pair needs only one of its rows to ask, so in a clump of copies, or of
near copies, only the leader does, and the time stays linear.
"""

import threading
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from vorodex.index.calibration import DEFAULT_K, DEFAULT_RECALL, dials_for_recall
from vorodex.index.effort import Dials, effort_for
from vorodex.index.pairs import by_id, in_pieces
from vorodex.index.searching import within
from vorodex.index.snapshot import Snapshot
from vorodex.kernels.grouping import join

CLUMP_ROWS = 128  # the fewest
CLUMP_WIDTH = 1 / 8  # how far a row may lie from its leader, as a share of the radius as a length
SCOUTS = 1 / 32  # of the rows look for clumps, which is enough to meet nearly all

Pairs = Callable[[np.ndarray, np.ndarray], object]


def groups(
    snapshot: Snapshot, radius: float, dials_for: Callable[[np.ndarray], Dials], threads: int, verbose: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The ids in order, and the number of each one's group, counted in order of first appearance."""
    parents, asking = np.arange(snapshot.count), snapshot.is_live(np.arange(snapshot.count))

    def link(first: np.ndarray, second: np.ndarray) -> None:
        join(parents, first, second, len(second))

    for earlier, copies in _copies(snapshot, threads):
        link(earlier, copies)
        asking[copies] = False
    clumps = _clumps(snapshot, asking, radius * CLUMP_WIDTH**2, threads)
    silent = np.zeros(snapshot.count, bool)
    for leader, rows in clumps.items():
        link(np.full(len(rows), leader), rows)
        silent[rows] = True
    leaders, others = np.array(sorted(clumps), np.int64), np.flatnonzero(asking)
    dials = dials_for(others if len(others) else leaders)
    _ask(snapshot, np.union1d(others, leaders), dials, radius, link, threads, verbose)

    # Two silent rows may be a pair. Their clumps then lie so close that the rows of one must ask after all.
    roots, doubtful = _roots(parents), set[int]()

    def doubt(askers: np.ndarray, rows: np.ndarray) -> None:
        doubtful.update(np.unique(askers[silent[rows] & (roots[askers] < roots[rows])]).tolist())

    _ask(snapshot, leaders, dials, radius * (1 + CLUMP_WIDTH) ** 2, doubt, threads)
    for leader in doubtful:
        _ask(snapshot, clumps[leader], dials, radius, link, threads)
    ids, rows = by_id(snapshot)
    _, first_seen, numbers = np.unique(_roots(parents)[rows], return_index=True, return_inverse=True)
    return ids, np.argsort(np.argsort(first_seen))[numbers]


def _copies(snapshot: Snapshot, threads: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of an earlier row and a live row that is stored the same."""
    rows = snapshot.live_rows()
    hashes = snapshot.hashes(threads)[rows]
    order = np.argsort(hashes, kind="stable")
    alike = np.flatnonzero(np.diff(hashes[order]) == 0)
    for some in np.array_split(alike, 1 + len(alike) // 1024):
        earlier, later = rows[order[some]], rows[order[some + 1]]
        same = (snapshot.take("originals", earlier) == snapshot.take("originals", later)).all(axis=1)
        yield earlier[same], later[same]


def _clumps(snapshot: Snapshot, asking: np.ndarray, radius: float, threads: int) -> dict[int, np.ndarray]:
    """Leaders, each with many other rows within `radius` of it. None of these is left `asking`."""
    scouts = np.random.default_rng(0).permutation(np.flatnonzero(asking))[: int(SCOUTS * snapshot.live)]
    dials, clumps = dials_for_recall(snapshot, DEFAULT_K, DEFAULT_RECALL, threads), {}
    found: list[tuple[int, np.ndarray]] = []

    def note(askers: np.ndarray, rows: np.ndarray) -> None:
        for asker, start, size in zip(*np.unique(askers, return_index=True, return_counts=True), strict=True):
            if size >= CLUMP_ROWS:
                found.append((int(asker), np.unique(rows[start : start + size])))

    for wave in np.split(scouts, 4 ** np.arange(1, 14)):  # few at first, or many would find the same large clump
        _ask(snapshot, np.sort(wave[asking[wave]]), dials, radius, note, threads)
        for leader, rows in sorted(found, key=lambda clump: clump[0]):
            if asking[leader] and len(rows := rows[asking[rows] & (rows != leader)]):
                clumps[leader], asking[rows], asking[leader] = rows, False, False
        found.clear()
    return clumps


def _ask(
    snapshot: Snapshot, askers: np.ndarray, dials: Dials, radius: float, take: Pairs, threads: int, shown: bool = False
) -> None:
    """Hand pairs of an asker and a row within its radius to `take`, one call at a time."""
    effort, lock = effort_for(snapshot, dials, 0, radius=radius, copies=1), threading.Lock()

    def receive(piece: np.ndarray, first: int, ends: np.ndarray, distances: np.ndarray, rows: np.ndarray) -> None:
        owners = np.repeat(piece[first : first + len(ends)], np.diff(ends, prepend=0))
        near = distances <= np.float32(min(radius, 3e38))
        with lock:
            take(owners[near], rows[near])

    for piece, vectors in in_pieces(snapshot, askers, "Finding duplicates", threads, shown):
        within(snapshot, effort, vectors, threads, partial(receive, piece))


def _roots(parents: np.ndarray) -> np.ndarray:
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents.copy()
