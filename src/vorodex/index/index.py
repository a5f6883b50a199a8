"""`Index`, the public face of the IVF index."""

import os
import threading
import warnings
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from vorodex import storage
from vorodex.index import changes, persistence, querying, upkeep, writing
from vorodex.index.filters import RecentFilters, Selection
from vorodex.index.health import Health, health
from vorodex.index.hits import Hits
from vorodex.index.ids import as_ids, stored_rows
from vorodex.index.querying import Level
from vorodex.index.searching import quick_search
from vorodex.index.settings import FEW_ROWS_PER_LIST, checked_settings
from vorodex.index.snapshot import Snapshot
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
        self._set_up(writing.empty(settings, given), threads, verbose)

    def _set_up(self, snapshot: Snapshot, threads: int | None, verbose: bool) -> None:
        checks.thread_count(threads)
        self._snapshot, self.threads, self.verbose = snapshot, threads, verbose
        self._writer = threading.RLock()
        self._commits: dict[Path, storage.Commit] = {}  # the last one loaded from or saved to each place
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
        snapshot, key, selection = self._snapshot, (k, recall, nprobe, exact, threads), None
        efforts = snapshot.efforts
        if where is not None or among is not None:
            if isinstance(where, (list, tuple)):
                return self._search_each(queries, k, Level.of(recall, nprobe, exact), where, among, threads)
            selection = self._recent.selection(where, among, snapshot)
            use = selection.use(snapshot)
            use.patience -= 1
            if use.own and nprobe is None:
                snapshot, selection, efforts = use.own, None, use.own.efforts
            else:
                efforts = use.efforts if use.patience >= 0 or nprobe else {}
        try:
            effort = efforts.get(key)
        except TypeError:  # the checks below name the argument
            effort = None
        if effort and type(k) is int and (hits := quick_search(snapshot, effort, queries)):
            return hits
        level = Level.of(recall, nprobe, exact)
        return querying.search(
            snapshot, queries, _checked_k(k), level, selection, key, self._threads(threads), self.verbose
        )

    def _search_each(self, queries: Any, k: int, level: Level, wheres: Any, among: Any, threads: int | None) -> Hits:
        snapshot = self._snapshot
        selections = [self._selection(where, None, snapshot) for where in wheres]
        if among is not None:
            limited = {each: Selection(each, among, prepared=False) for each in set(selections)}
            selections = [limited[each] for each in selections]
        return querying.search_each(snapshot, queries, _checked_k(k), level, selections, self._threads(threads))

    def _selection(self, where: Any, among: Any, snapshot: Snapshot) -> Selection | None:
        return None if where is None and among is None else self._recent.selection(where, among, snapshot)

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
        snapshot, level, radius = self._snapshot, Level.of(recall, nprobe, exact), checks.real_number("radius", radius)
        selection = self._selection(where, among, snapshot)
        return querying.range_search(snapshot, queries, radius, level, selection, self._threads(threads))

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
        level = Level.of(recall, nprobe, exact)
        return querying.neighbors(self._snapshot, _checked_k(k), level, self._threads(threads), self.verbose)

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
        level, radius = Level.of(recall, nprobe, exact), checks.real_number("radius", radius)
        return querying.duplicates(self._snapshot, radius, level, self._threads(threads), self.verbose)

    def scanned(
        self, queries: Any, k: int = 10, *, recall: float | None = None, nprobe: int | None = None
    ) -> np.ndarray:
        """How many list entries `search` goes through for each query; all rows, where it uses no list."""
        level = Level.of(recall, nprobe, False)
        return querying.scanned(self._snapshot, queries, _checked_k(k), level, self._threads())

    # Reading

    def get(self, ids: Any) -> np.ndarray:
        """The stored rows of these ids; 1-D for a single id."""
        snapshot = self._snapshot
        rows, origin = snapshot.take("originals", stored_rows(snapshot, as_ids(ids))), snapshot.generation.frame.origin
        rows = rows + origin if origin.any() else rows.astype(self.dtype, copy=False)
        return rows[0] if np.isscalar(ids) else rows

    def attributes(self, ids: Any) -> Any:
        """A pyarrow table with a row for each id. `hits.ids` may be given as it is: its padding gets nulls."""
        from vorodex.index.attributes import Attributes

        snapshot = self._snapshot
        flat = np.ravel(np.array(ids, object) if isinstance(ids, list | tuple | str) else ids)
        rows, found = np.full(len(flat), -1), (flat != np.array(None)) & (flat != -1)
        rows[found] = stored_rows(snapshot, as_ids(flat[found]))
        return (snapshot.attributes or Attributes.blank(0)).take(rows)

    @property
    def ids(self) -> np.ndarray:
        """All stored ids, in ascending order."""
        snapshot = self._snapshot
        return np.sort(snapshot.take("ids", snapshot.live_rows()))

    def matching(self, where: Any) -> np.ndarray:
        """The ids of the rows that a filter matches, in ascending order."""
        snapshot = self._snapshot
        return np.sort(snapshot.take("ids", self._recent.selection(where, None, snapshot).live_rows(snapshot)))

    def contains(self, ids: Any) -> np.ndarray:
        """For each id, whether it is stored."""
        snapshot = self._snapshot
        return snapshot.generation.directory.rows(as_ids(ids), snapshot) >= 0

    def __len__(self) -> int:
        return self._snapshot.live

    def __contains__(self, name: object) -> bool:
        try:
            return bool(self.contains([name])[0])
        except (TypeError, ValueError):
            return False

    # Changing

    def add(self, x: Any, *, ids: Any = None, attributes: Any = None) -> np.ndarray:
        """Store rows, and return their ids. An id that exists is refused.

        `ids` are whole numbers or strings; without them rows are numbered on from the highest id ever held.
        `attributes` is a dict of columns, or a pandas or Arrow table.
        """
        with self._writer:
            self._snapshot, ids = writing.stored(
                self._snapshot, x, ids, attributes, False, self._threads(), self.verbose
            )
            return np.asarray(ids)

    def upsert(self, x: Any, *, ids: Any, attributes: Any = None) -> None:
        """Store rows in place of any with these ids. A row keeps the attributes that are not given."""
        if ids is None:
            raise TypeError("upsert needs ids")
        with self._writer:
            self._snapshot = writing.stored(self._snapshot, x, ids, attributes, True, self._threads(), self.verbose)[0]

    def update(self, ids: Any, attributes: Any) -> None:
        """Change the given attributes of stored rows, and keep their others."""
        with self._writer:
            self._snapshot = writing.updated(self._snapshot, ids, attributes, self._threads(), self.verbose)

    def remove(self, ids: Any = None, *, where: Any = None) -> int:
        """Remove the rows with these ids, or those that `where` matches. Returns how many went."""
        if (ids is None) == (where is None):
            raise ValueError("give either ids or where")
        if isinstance(where, Mapping) and not where:
            raise ValueError("where is empty, and would remove every row; to mean that, pass where=index.select()")
        with self._writer:
            old = self._snapshot
            if ids is None:
                rows = self._recent.selection(where, None, old).live_rows(old)
            else:
                rows = old.generation.directory.rows(as_ids(ids), old)
                rows = np.unique(rows[rows >= 0]) if len(rows) > 1 else rows[rows >= 0]
            if len(rows):
                self._snapshot = writing.without(old, rows, self._threads(), self.verbose)
            return len(rows)

    # Upkeep

    def tune(self, queries: Any) -> None:
        """Calibrate `recall=` on these queries from now on, for when real queries differ from the rows.

        Up to 1,024 of them are kept, and saved with the index. None goes back to calibrating on rows.
        """
        with self._writer:
            self._snapshot = writing.tuned(self._snapshot, queries, self._threads())

    def retrain(self) -> None:
        """Build the lists anew, as many as the rows now call for. Searches go on meanwhile."""
        with self._writer:
            old, threads = self._snapshot, self._threads()
            settings = old.generation.settings._replace(nlist=None)
            self._snapshot = upkeep.calibrated(changes.rebuilt(old, settings, None, threads, self.verbose), threads)

    def health(self) -> Health:
        """List sizes, drift, measured recall, and whether `retrain` would pay."""
        return health(self._snapshot, self._threads())

    # Storing

    def save(self, path: str | os.PathLike[str]) -> None:
        """Commit the index to the folder `path`, atomically. Saving to where it came from writes only the changes."""
        with self._writer:
            meta, arrays = persistence.describe(upkeep.calibrated(self._snapshot, self._threads()))
            place = Path(path).resolve()
            self._commits[place] = storage.save(place, meta, arrays, self._commits.get(place))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, threads: int | None = None, verbose: bool = False) -> Self:
        """Map a saved index. Its large arrays are read, and checked, as searches need them."""
        index, commit = cls.__new__(cls), storage.load(path)
        index._set_up(persistence.load(commit, checks.thread_count(threads)), threads, verbose)
        index._commits[commit.path] = commit
        return index

    def verify(self) -> None:
        """Check all of a loaded index against its checksums now, and raise `StorageError` if any of it is damaged."""
        self._snapshot.verify()

    def __getstate__(self) -> Any:
        with self._writer:
            self.verify()
            return self.threads, self.verbose, *persistence.describe(self._snapshot)

    def __setstate__(self, state: Any) -> None:
        threads, verbose, meta, arrays = state
        self._set_up(persistence.restore(meta, arrays, checks.thread_count(threads)), threads, verbose)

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
        shared = self._snapshot.generation
        return np.dtype(np.float32) if shared.settings.compacted else shared.base.originals.dtype

    @property
    def id_type(self) -> type:
        """`int` or `str`. An index without rows takes either."""
        return str if self._snapshot.base.ids.dtype == object else int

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
        return upkeep.list_sizes(self._snapshot)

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


def _checked_k(k: Any) -> int:
    return checks.whole_number("k", k, 1, checks.MAX_ROWS)


def _after_fork() -> None:
    """A lock that another thread held would never be released in the child."""
    for index in _INDEXES:
        index._writer = threading.RLock()
        index._snapshot.generation.directory.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
