"""`Index`, the public face of the IVF index."""

import os
import threading
import warnings
import weakref
from dataclasses import replace
from typing import Any, Self

import numpy as np

from vorodex import storage
from vorodex.index import changes, pairs, persistence, querying, writing
from vorodex.index.base import TRIAL_ROWS
from vorodex.index.calibration import MOST_K, dials_for_nprobe
from vorodex.index.effort import EVERY_ROW, NO_FILTER, effort_for
from vorodex.index.filters import RecentFilters, Selection
from vorodex.index.health import Health, health, list_sizes
from vorodex.index.hits import Hits
from vorodex.index.ids import Directory, as_ids, refuse_repeats
from vorodex.index.searching import quick_search
from vorodex.index.settings import FEW_ROWS_PER_LIST, checked_settings
from vorodex.index.snapshot import Calibration, Snapshot
from vorodex.rows import checks

_INDEXES: "weakref.WeakSet[Index]" = weakref.WeakSet()


class Index:
    """An IVF index of vectors. `Index(dim)` starts empty, and `Index.build(x)` from rows.

    Parameters
    ----------
    dim : int
    metric : "l2", "cosine" or "ip"
        Distances are squared Euclidean, 1 - cosine, or the negated inner product: smaller is always nearer.
    kind : "fast" or "flat"
        "fast" scans short codes and ranks the best again; "flat" scans its lists exactly, in less memory.
    nlist, centroids : optional
        The number of lists, or their centroids. They then stay until `retrain`. By default the data decide.
    spill : 1, 2 or 3, optional
        The lists that each row is in. By default 1 for "flat"; for "fast", up to 3 for the rows that gain most.
    dtype : "float32", "float16", "uint8" or "int8", optional
        How rows are kept. By default as they come if they are of one of these types, else as float32.
    threads : int, optional
        By default, all that the process may use.
    random_state : int, optional
    verbose : bool
        Show progress on stderr.

    Examples
    --------
    >>> index = Index.build([[9, 1], [8, 2], [3, 6], [1, 8], [4, 3]])
    >>> hits = index.search([3, 5], k=2)
    >>> hits.ids.tolist(), hits.distances.tolist()
    ([2, 4], [1.0, 5.0])
    """

    def __init__(
        self,
        dim: int,
        *,
        metric: str = "l2",
        kind: str = "fast",
        nlist: int | None = None,
        centroids: Any = None,
        spill: int | None = None,
        dtype: Any = None,
        threads: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        settings, given = checked_settings(dim, metric, kind, nlist, centroids, spill, dtype, random_state)
        self._set_up(threads, verbose)
        nothing = np.empty((0, settings.dim), np.float32)
        self._snapshot = writing.start(nothing, np.empty(0, np.int64), None, settings, given, 1, False)

    def _set_up(self, threads: int | None, verbose: bool) -> None:
        checks.thread_count(threads)
        self.threads, self.verbose = threads, verbose
        self._writer = threading.RLock()
        self._commit: storage.Commit | None = None
        self._recent = RecentFilters()
        _INDEXES.add(self)

    @classmethod
    def build(cls, x: Any, *, ids: Any = None, attributes: Any = None, **settings: Any) -> Self:
        """Index the rows of `x`. `ids` and `attributes` are as for `add`, and the other settings as for `Index`."""
        rows = checks.as_matrix(x)
        if not len(rows):
            raise ValueError(f"there are no rows to index (shape {rows.shape}); Index(dim) starts an empty index")
        for name in settings.keys() - (known := Index.__init__.__kwdefaults__ or {}).keys():
            raise TypeError(f"Index.build has no setting {name!r}: it has ids, attributes, {', '.join(known)}")
        index = cls(rows.shape[1], **settings)
        index.add(rows, ids=ids, attributes=attributes)
        if len(rows) < FEW_ROWS_PER_LIST * (nlist := index._snapshot.generation.settings.nlist or 0):
            advice = f"lists work best with {FEW_ROWS_PER_LIST} rows or more each"
            warnings.warn(f"{len(rows):,} rows are few for {nlist:,} lists: {advice}", stacklevel=2)
        return index

    # Searching

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        recall: float | None = None,
        nprobe: int | None = None,
        exact: bool = False,
        where: Any = None,
        among: Any = None,
        threads: int | None = None,
    ) -> Hits:
        """The `k` nearest rows of one query or of many, with exact distances.

        Give at most one of `recall` (the mean share of the true neighbours to find, by default 0.95), `nprobe`
        (the lists to scan) and `exact`. `where` is a dict, a pyarrow expression, a filter from `select`, or a
        list of these with one for each query. `among` limits the search to some ids.
        """
        snapshot, plain = self._snapshot, where is None and among is None
        if plain and type(k) is int:
            try:
                effort = snapshot.efforts.get((k, recall, nprobe, exact, threads))
            except TypeError:
                effort = None
            if effort and (hits := quick_search(snapshot, effort, queries)):
                return hits

        matrix, single = querying.as_queries(queries, snapshot)
        k, count = checks.whole_number("k", k, 1, checks.MAX_ROWS), self._threads(threads)
        level, named = querying.how_hard(recall, nprobe, exact), snapshot.base.ids.dtype != object
        if isinstance(where, list | tuple):
            return self._search_each(snapshot, matrix, single, k, level, where, among, count)
        selection = None if plain else self._recent.selection(where, among, snapshot)
        effort = querying.effort_of(snapshot, k, *level, selection, len(matrix), count, named)
        if k <= MOST_K and (snapshot.base.coded is not None or not effort.exhaustive or snapshot.count < 1 << 14):
            if plain and len(snapshot.efforts) < 1024:
                snapshot.efforts[k, recall, nprobe, exact, threads] = effort
            if hits := quick_search(snapshot, effort, queries):
                return hits
        distances, found = querying.run(snapshot, effort, matrix, count, self.verbose)
        ids = found if named else snapshot.ids_of(found)
        return Hits(ids[0], distances[0]) if single else Hits(ids, distances)

    def _search_each(
        self,
        snapshot: Snapshot,
        matrix: np.ndarray,
        single: bool,
        k: int,
        level: tuple[float, int | None],
        wheres: Any,
        among: Any,
        threads: int,
    ) -> Hits:
        if len(wheres) != len(matrix):
            raise ValueError(f"where has {len(wheres):,} filters for {len(matrix):,} queries")
        snapshot.generation.frame.survey(matrix, threads, "query")
        askers: dict[Selection | None, list[int]] = {}
        limited = None if among is None else Selection(None, among, prepared=False)
        for i, where in enumerate(wheres):
            askers.setdefault(limited if where is None else self._recent.selection(where, among, snapshot), []).append(
                i
            )
        distances, rows = np.empty((len(matrix), k), np.float32), np.empty((len(matrix), k), np.int64)
        for selection, own in askers.items():
            effort = querying.effort_of(snapshot, k, *level, selection, len(own), threads, named=False)
            distances[own], rows[own] = querying.run(snapshot, effort, matrix[own], threads)
        ids = snapshot.ids_of(rows)
        return Hits(ids[0], distances[0]) if single else Hits(ids, distances)

    def select(self, where: Any = None, *, among: Any = None) -> Selection:
        """Prepare a filter for many searches: pass the result as `where=`."""
        selection = Selection(where, among, prepared=True)
        selection.matches(self._snapshot)
        return selection

    def range_search(
        self,
        queries: Any,
        radius: float,
        *,
        recall: float | None = None,
        nprobe: int | None = None,
        exact: bool = False,
        where: Any = None,
        among: Any = None,
        threads: int | None = None,
    ) -> Any:
        """The rows within `radius`, in the units of the distances: one `Hits` for a 1-D query, else a list of them."""
        snapshot, radius, count = self._snapshot, checks.real_number("radius", radius), self._threads(threads)
        (matrix, single), (recall, nprobe) = (
            querying.as_queries(queries, snapshot),
            querying.how_hard(recall, nprobe, exact),
        )
        matches = NO_FILTER
        if where is not None or among is not None:
            matches = self._recent.selection(where, among, snapshot).matches(snapshot).marked
        dials = (
            dials_for_nprobe(snapshot, nprobe, count)
            if nprobe
            else pairs.dials_for_radius(snapshot, radius, recall, count)
        )
        if matches is not NO_FILTER and matches.count < 4096:
            dials = EVERY_ROW
        found = pairs.range_search(
            snapshot, effort_for(snapshot, dials, 0, matches, radius=radius), matrix, radius, count
        )
        return found[0] if single else found

    def neighbors(
        self,
        k: int = 10,
        *,
        recall: float | None = None,
        nprobe: int | None = None,
        exact: bool = False,
        threads: int | None = None,
    ) -> tuple[np.ndarray, Hits]:
        """The stored ids in ascending order, and for each the `k` nearest other rows."""
        snapshot, k, count = self._snapshot, checks.whole_number("k", k, 1, checks.MAX_ROWS), self._threads(threads)
        dials = querying.dials_for(snapshot, k, *querying.how_hard(recall, nprobe, exact), count)
        effort = effort_for(snapshot, dials, k + 1)
        return pairs.neighbors(snapshot, k, lambda rows: querying.run(snapshot, effort, rows, count), self.verbose)

    def duplicates(
        self,
        radius: float,
        *,
        recall: float | None = None,
        nprobe: int | None = None,
        exact: bool = False,
        threads: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The stored ids in ascending order, and a group number for each.

        Rows share a group when a chain of rows, each within `radius` of the next, joins them.
        """
        snapshot, radius, count = self._snapshot, checks.real_number("radius", radius), self._threads(threads)
        if self.metric == "ip":
            raise ValueError(
                "duplicates needs metric 'l2' or 'cosine': a row's inner product with its copy can be anything"
            )
        if radius < 0:
            raise ValueError(f"radius must be at least 0, not {radius}")
        recall, nprobe = querying.how_hard(recall, nprobe, exact)
        dials = (
            dials_for_nprobe(snapshot, nprobe, count)
            if nprobe
            else pairs.dials_for_radius(snapshot, radius, recall, count, True)
        )
        return pairs.duplicates(snapshot, dials, radius, count, self.verbose)

    # Reading

    def get(self, ids: Any) -> np.ndarray:
        """The stored rows of these ids; 1-D for a single id."""
        snapshot = self._snapshot
        rows, origin = snapshot.take("originals", _rows_of(snapshot, as_ids(ids))), snapshot.generation.frame.origin
        rows = rows + origin if origin.any() else rows
        return rows[0] if np.isscalar(ids) else rows

    def attributes(self, ids: Any) -> Any:
        """A pyarrow table with a row for each id. `hits.ids` may be given as it is: its padding gets nulls."""
        from vorodex.index.attributes import Attributes

        snapshot = self._snapshot
        flat = np.array(ids, object).ravel() if isinstance(ids, list | tuple | str) else np.ravel(ids)
        rows, found = np.full(len(flat), -1), np.not_equal(flat, None) & (flat != -1)  # type: ignore[call-overload]
        rows[found] = _rows_of(snapshot, as_ids(flat[found]))
        return (snapshot.attributes or Attributes.blank(0)).take(rows)

    def __len__(self) -> int:
        return self._snapshot.live

    def __contains__(self, name: object) -> bool:
        snapshot = self._snapshot
        try:
            return bool(snapshot.generation.directory.rows(as_ids([name]), snapshot)[0] >= 0)
        except (TypeError, ValueError):
            return False

    # Changing

    def add(self, x: Any, *, ids: Any = None, attributes: Any = None) -> np.ndarray:
        """Store rows, and return their ids. An id that exists is refused.

        `ids` are whole numbers or strings; without them rows are numbered on from the highest id ever held.
        `attributes` is a dict of columns, or a pandas or Arrow table.
        """
        return self._store(x, ids, attributes, replacing=False)

    def upsert(self, x: Any, *, ids: Any, attributes: Any = None) -> None:
        """Store rows in place of any with these ids. A row keeps the attributes that are not given."""
        if ids is None:
            raise TypeError("upsert needs ids")
        self._store(x, ids, attributes, replacing=True)

    def _store(self, x: Any, given_ids: Any, attributes: Any, replacing: bool) -> np.ndarray:
        with self._writer:
            old, threads = self._snapshot, self._threads()
            x = querying.one_or_many(x, "rows", self.dim)[0]
            ids, table = writing.ids_for(given_ids, len(x), old), writing.table_for(attributes, len(x))
            if not len(x):
                return ids
            if not old.live:
                shared = old.generation
                new = writing.start(x, ids, table, shared.settings, shared.given, threads, self.verbose, old)
                self._snapshot = writing.calibrated(new, threads)
                return ids
            old, kept, hashes = writing.checked(old, x, threads, self.verbose)
            earlier = np.empty(0, np.int64) if given_ids is None else old.generation.directory.rows(ids, old)
            stale = earlier[earlier >= 0]
            if len(stale) and not replacing:
                raise ValueError(
                    f"id {ids[earlier >= 0][:1].tolist()[0]!r} is already in the index; upsert replaces rows"
                )
            if len(stale) and old.attributes:
                table = old.attributes.updated(earlier, table)
            self._publish(writing.append(old, kept, hashes, ids, table, threads), stale)
            return ids

    def update(self, ids: Any, attributes: Any) -> None:
        """Change the given attributes of stored rows, and keep their others."""
        with self._writer:
            old, ids = self._snapshot, as_ids(ids)
            refuse_repeats(ids)
            rows, table = _rows_of(old, ids), writing.table_for({} if attributes is None else attributes, len(ids))
            table = old.attributes.updated(rows, table) if old.attributes else table
            if len(rows):
                self._publish(writing.append(old, old.take("originals", rows), None, ids, table, self._threads()), rows)

    def remove(self, ids: Any = None, *, where: Any = None) -> int:
        """Remove the rows with these ids, or those that `where` matches. Returns how many went."""
        if (ids is None) == (where is None):
            raise ValueError("give either ids or where")
        with self._writer:
            old = self._snapshot
            if ids is None:
                rows = self._recent.selection(where, None, old).live_rows(old)
            else:
                rows = old.generation.directory.rows(as_ids(ids), old)
                rows = np.unique(rows[rows >= 0]) if len(rows) > 1 else rows[rows >= 0]
            if len(rows):
                self._publish(old, rows)
            return len(rows)

    def _publish(self, snapshot: Snapshot, stale: np.ndarray) -> None:
        """Make `snapshot`, less the `stale` rows, the index; or on any failure leave all as it was."""
        before = self._snapshot
        try:
            self._snapshot = writing.settled(changes.without_rows(snapshot, stale), self._threads(), self.verbose)
        except BaseException:
            if self._snapshot is before:
                changes.mark_removed(snapshot, stale, 0)
            raise

    # Upkeep

    def tune(self, queries: Any) -> None:
        """Calibrate `recall=` on these queries from now on, for when real queries differ from the rows.

        Up to 1,500 of them are kept, and saved with the index. None goes back to calibrating on rows.
        """
        with self._writer:
            old, matrix = self._snapshot, None
            if queries is not None:
                matrix = querying.as_queries(queries, old)[0]
                if len(matrix) < 20:
                    raise ValueError(f"tune needs at least 20 queries, and some hundreds are better; got {len(matrix)}")
                old.generation.frame.survey(matrix, self._threads(), "query")
                matrix = matrix[np.linspace(0, len(matrix) - 1, min(len(matrix), TRIAL_ROWS)).astype(np.int64)]
            new = replace(old, tuning=matrix, calibration=Calibration(old.changes))
            self._snapshot = writing.calibrated(new, self._threads())

    def retrain(self) -> None:
        """Build the lists anew, as many as the rows now call for. Searches go on meanwhile."""
        with self._writer:
            old, threads = self._snapshot, self._threads()
            settings = old.generation.settings._replace(nlist=None)
            self._snapshot = writing.calibrated(changes.rebuilt(old, settings, None, threads, self.verbose), threads)

    def health(self) -> Health:
        """List sizes, drift, measured recall, and whether `retrain` would pay."""
        return health(self._snapshot, self._threads())

    # Storing

    def save(self, path: str | os.PathLike[str]) -> None:
        """Commit the index to the folder `path`, atomically. Saving to where it came from writes only the changes."""
        with self._writer:
            meta, arrays = persistence.describe(writing.calibrated(self._snapshot, self._threads()))
            self._commit = storage.save(path, meta, arrays, self._commit)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, threads: int | None = None, verbose: bool = False) -> Self:
        """Map a saved index. Its large arrays are read, and checked, as searches need them."""
        index = cls.__new__(cls)
        index._set_up(threads, verbose)
        index._commit = storage.load(path)
        index._snapshot = persistence.load(index._commit, index._threads())
        return index

    def __getstate__(self) -> Any:
        with self._writer:
            self._snapshot.verify()
            return self.threads, self.verbose, *persistence.describe(self._snapshot)

    def __setstate__(self, state: Any) -> None:
        threads, verbose, meta, arrays = state
        self._set_up(threads, verbose)
        self._snapshot = persistence.restore(meta, arrays, self._threads())

    # Facts

    @property
    def dim(self) -> int:
        return self._snapshot.generation.settings.dim

    @property
    def metric(self) -> str:
        return self._snapshot.generation.settings.metric

    @property
    def kind(self) -> str:
        return self._snapshot.generation.settings.kind

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._snapshot.base.originals.dtype

    @property
    def nlist(self) -> int:
        """0 while the index is so small that every row is ranked."""
        partition = self._snapshot.generation.partition
        return partition.count if partition else 0

    @property
    def centroids(self) -> np.ndarray:
        shared = self._snapshot.generation
        if not shared.partition:
            return np.empty((0, self.dim), np.float32)
        centroids = shared.frame._replace(centre=0 * shared.frame.centre).restore(shared.partition.learnt.centroids)
        return centroids if shared.frame.origin.any() else centroids.astype(np.float32)

    @property
    def list_sizes(self) -> np.ndarray:
        """How many rows have each list as their nearest."""
        return list_sizes(self._snapshot)

    @property
    def nbytes(self) -> int:
        """The size of rows, ids, codes, lists and centroids, in memory or mapped; attributes are not counted."""
        return self._snapshot.nbytes

    def __repr__(self) -> str:
        return (
            f"Index({len(self):,} rows, dim={self.dim}, metric={self.metric!r}, kind={self.kind!r}, nlist={self.nlist})"
        )

    def _threads(self, threads: int | None = None) -> int:
        return checks.thread_count(self.threads if threads is None else threads)


def _rows_of(snapshot: Snapshot, ids: np.ndarray) -> np.ndarray:
    rows = snapshot.generation.directory.rows(ids, snapshot)
    for absent in ids[rows < 0][:1].tolist():
        raise ValueError(f"id {absent!r} is not in the index")
    return rows


def _after_fork() -> None:
    """A lock that another thread held would never be released in the child."""
    for index in _INDEXES:
        index._writer = threading.RLock()
        index._snapshot.generation.directory = Directory()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
