"""`Index`, the public face of the IVF index."""

import os
import threading
import warnings
import weakref
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from vorodex import storage
from vorodex.cluster.budget import byte_count, copy_limit
from vorodex.cluster.devices import device_for, opened
from vorodex.index import persistence, querying, upkeep, writing
from vorodex.index.filters import RecentFilters, Selection
from vorodex.index.health import Health, health
from vorodex.index.hits import Hits
from vorodex.index.ids import as_ids, check_removal, stored_rows
from vorodex.index.means import COPIES, Means, check_memory
from vorodex.index.querying import Level
from vorodex.index.searching import quick_search
from vorodex.index.settings import FEW_ROWS_PER_LIST, checked_settings
from vorodex.index.snapshot import Snapshot
from vorodex.rows import checks
from vorodex.rows.sources import Kept, Source, as_array, open_source, opened_if_named

_INDEXES: "weakref.WeakSet[Index]" = weakref.WeakSet()


class Index:
    """An IVF index of vectors. `Index(dim)` starts empty, and `Index.build(x)` from rows.

    Parameters
    ----------
    dim : int
    metric : "l2", "cosine" or "ip"
        Distances are squared Euclidean, 1 - cosine, or the negated inner product: smaller is always nearer.
    kind : "fast", "flat" or "pq"
        "fast" scans short codes and ranks the best again; "flat" scans its lists exactly, in less memory;
        "pq" keeps nothing but product codes, so its distances are estimates.
    nlist, centroids : optional
        The number of lists, or their centroids. They then stay until `retrain`. By default the data decide.
    spill : 1, 2 or 3, optional
        The lists that each row is in. By default 1; for "fast", up to 3 for the rows that gain most.
    code_bytes : int, optional
        For "pq", the length of a row's code. By default a byte for eight dimensions.
    dtype : "float32", "float16", "uint8" or "int8", optional
        How rows are kept. By default as they come if they are of one of these types, else as float32.
    device : str, optional
        "cuda" trains the lists and assigns the rows on a GPU. Searches run on the CPU.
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
        code_bytes: int | None = None,
        dtype: Any = None,
        device: Any = None,
        threads: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        settings, given = checked_settings(dim, metric, kind, nlist, centroids, spill, code_bytes, dtype, random_state)
        self._set_up(writing.empty(settings, given), threads, verbose, device)

    def _set_up(self, snapshot: Snapshot, threads: int | None, verbose: bool, device: Any = None) -> None:
        checks.thread_count(threads)
        self._device = opened(device)
        self._snapshot, self.threads, self.verbose = snapshot, threads, verbose
        self._writer = threading.RLock()
        self._commits: dict[Path, storage.Commit] = {}  # the last one loaded from or saved to each place
        self._recent = RecentFilters()
        _INDEXES.add(self)

    @classmethod
    def build(
        cls,
        x: Any,
        *,
        ids: Any = None,
        attributes: Any = None,
        path: str | os.PathLike[str] | None = None,
        memory: int | str | None = None,
        vector_column: Any = None,
        id_column: str | None = None,
        **settings: Any,
    ) -> Self:
        """Index the rows of `x`: an array, a table, a file or a folder of files.

        `ids` and `attributes` are as for `add`; they and the metric default to the file's or the table's own. With
        `path` the index is saved there. `memory`, such as "2GB", bounds what a build takes; the rest goes through
        temporary files. The other settings are those of `Index`.
        """
        known = {**Index.build.__kwdefaults__, **(Index.__init__.__kwdefaults__ or {})}  # type: ignore[dict-item]
        for name in settings.keys() - known.keys():
            raise TypeError(f"Index.build has no setting {name!r}: it has {', '.join(known)}")
        source, limit = (
            open_source(x, vector_column, id_column),
            None if memory is None else byte_count("memory", memory),
        )
        ids = source.ids if ids is None else ids  # first, since reading them counts the rows of a text file
        if not len(source):
            raise ValueError(f"there are no rows to index (shape {(0, source.dim)}); Index(dim) starts an empty index")
        settings["device"] = device_for(x, settings.get("device"))
        settings.setdefault("metric", source.metric or "l2")
        index = cls(source.dim, **settings)
        shared, place = index._snapshot.generation, None if path is None else Path(path).resolve()
        shared.settings = shared.settings._replace(memory=limit)
        check_memory(shared.settings, len(source))
        if place:
            storage.check_destination(place)
        index._store(source, ids, attributes, False, place and place.parent)
        if len(source) < FEW_ROWS_PER_LIST * (nlist := shared.settings.nlist or 0):
            advice = f"lists work best with {FEW_ROWS_PER_LIST} rows or more each"
            warnings.warn(f"{len(source):,} rows are few for {nlist:,} lists: {advice}", stacklevel=2)
        if place:
            index.save(place)
            saved = index._commits[place]  # its files take the place of memory, or of temporary files
            index._snapshot = persistence.restore(saved.meta, saved.arrays, index._threads())
        return index

    def _opened(self, x: Any, ids: Any, attributes: Any) -> tuple[Any, Any, Any]:
        """The rows of a file or a table, with its own ids and attributes unless others are given."""
        if type(x) is np.ndarray or not isinstance(source := opened_if_named(x, self._kept), Source):
            return self._by_name(x), ids, attributes
        rows = source.matrix(copy_limit(self._snapshot.generation.settings.memory) // COPIES)
        return rows, source.ids if ids is None else ids, source.attributes if attributes is None else attributes

    def _store(self, x: Any, ids: Any, attributes: Any, replacing: bool, folder: Path | None = None) -> np.ndarray:
        with self._writer:
            source = x if type(x) is np.ndarray else opened_if_named(x, self._kept)
            x, ids, attributes = self._opened(source, ids, attributes)
            if replacing and ids is None:
                raise TypeError("upsert needs ids")
            snapshot, ids = writing.stored(self._snapshot, x, ids, attributes, replacing, self._means(folder))
            if isinstance(source, Source):
                old, names = snapshot.generation.settings, source.kept
                id_column = names.ids if old.id_column is None else old.id_column
                snapshot.generation.settings = old._replace(columns=old.columns or names.vectors, id_column=id_column)
            self._snapshot = snapshot
            return np.asarray(ids)

    @property
    def _kept(self) -> Kept:
        settings, attributes = self._snapshot.generation.settings, self._snapshot.attributes
        texts = [column.name for column in attributes.schema if column.type == "large_string"] if attributes else ()
        return Kept(settings.columns, settings.id_column, texts)

    def _by_name(self, x: Any) -> Any:
        """Queries or rows that have the names of the index's dimensions, as an array in the index's order."""
        return x if type(x) is np.ndarray or not self._snapshot.generation.settings.columns else as_array(x, self._kept)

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
                k, threads = _checked_k(k), self._threads(threads)
                level = Level.for_k(snapshot, k, recall, nprobe, exact, threads)
                return self._search_each(queries, k, level, where, among, threads)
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
        k, threads = _checked_k(k), self._threads(threads)
        level = Level.for_k(snapshot, k, recall, nprobe, exact, threads)
        return querying.search(snapshot, self._by_name(queries), k, level, selection, key, threads, self.verbose)

    def _search_each(self, queries: Any, k: int, level: Level, wheres: Any, among: Any, threads: int) -> Hits:
        snapshot = self._snapshot
        selections = [self._selection(where, None, snapshot) for where in wheres]
        if among is not None:
            limited = {each: Selection(each, among, prepared=False) for each in set(selections)}
            selections = [limited[each] for each in selections]
        return querying.search_each(snapshot, self._by_name(queries), k, level, selections, threads)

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
        snapshot, radius = self._snapshot, checks.real_number("radius", radius)
        level, selection = Level.of(snapshot, recall, nprobe, exact), self._selection(where, among, snapshot)
        return querying.range_search(snapshot, self._by_name(queries), radius, level, selection, self._threads(threads))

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
        snapshot, k, threads = self._snapshot, _checked_k(k), self._threads(threads)
        level = Level.for_k(snapshot, k, recall, nprobe, exact, threads)
        return querying.neighbors(snapshot, k, level, threads, self.verbose)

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
        level, radius = Level.of(self._snapshot, recall, nprobe, exact), checks.real_number("radius", radius)
        return querying.duplicates(self._snapshot, radius, level, self._threads(threads), self.verbose)

    def scanned(
        self, queries: Any, k: int = 10, *, recall: float | None = None, nprobe: int | None = None
    ) -> np.ndarray:
        """How many list entries `search` goes through for each query; all rows, where it uses no list."""
        snapshot, k, threads = self._snapshot, _checked_k(k), self._threads()
        return querying.scanned(
            snapshot, self._by_name(queries), k, Level.for_k(snapshot, k, recall, nprobe, False, threads), threads
        )

    # Reading

    def get(self, ids: Any) -> np.ndarray:
        """The stored rows of these ids, or for "pq" their decoded rows; 1-D for a single id."""
        snapshot, grid = self._snapshot, getattr(ids, "ndim", 1) == 2  # as in a batch's hits
        rows = snapshot.vectors(stored_rows(snapshot, as_ids(ids.ravel() if grid else ids)), self._threads())
        origin = snapshot.generation.frame.origin
        rows = rows + origin if origin.any() else rows.astype(self.dtype, copy=False)
        return rows[0] if np.isscalar(ids) else rows.reshape(*ids.shape, self.dim) if grid else rows

    def attributes(self, ids: Any) -> Any:
        """A pyarrow table with a row for each id. `hits.ids` may be given as it is: its padding gets nulls."""
        from vorodex.index.attributes import Attributes

        snapshot = self._snapshot
        flat = np.ravel(np.array(ids, object) if isinstance(ids, list | tuple | str) else checks.without_tensors(ids))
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
        `attributes` is a dict of columns, a table, or a list with a dict for each row.
        """
        return self._store(x, ids, attributes, False)

    def upsert(self, x: Any, *, ids: Any = None, attributes: Any = None) -> None:
        """Store rows in place of any with these ids. A row keeps the attributes that are not given."""
        self._store(x, ids, attributes, True)

    def update(self, ids: Any, attributes: Any) -> None:
        """Change the given attributes of stored rows, and keep their others."""
        with self._writer:
            self._snapshot = writing.updated(self._snapshot, ids, attributes, self._means())

    def remove(self, ids: Any = None, *, where: Any = None) -> int:
        """Remove the rows with these ids, or those that `where` matches. Returns how many went."""
        check_removal(ids, where)
        with self._writer:
            old = self._snapshot
            if ids is None:
                rows = self._recent.selection(where, None, old).live_rows(old)
            else:
                rows = old.generation.directory.rows(as_ids(ids), old)
                rows = np.unique(rows[rows >= 0]) if len(rows) > 1 else rows[rows >= 0]
            if len(rows):
                self._snapshot = writing.without(old, rows, self._means())
            return len(rows)

    # Upkeep

    def tune(self, queries: Any) -> None:
        """Calibrate `recall=` on these queries from now on, for when real queries differ from the rows.

        Up to 1,024 of them are kept, and saved with the index. None goes back to calibrating on rows.
        """
        with self._writer:
            self._snapshot = writing.tuned(self._snapshot, self._by_name(queries), self._threads())

    def retrain(self, x: Any = None, *, ids: Any = None) -> None:
        """Build the lists anew, as many as the rows now call for. Searches go on meanwhile.

        A "pq" index needs all of its rows again as `x`: with their `ids`, or in the order of `index.ids`.
        """
        if x is not None:
            x, ids, _ = self._opened(x, ids, ())
        with self._writer:
            self._snapshot = writing.retrained(self._snapshot, x, ids, self._means())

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
            commits = {place: commit.bare() for place, commit in self._commits.items()}
            return self.threads, self.verbose, commits, *persistence.describe(self._snapshot)

    def __setstate__(self, state: Any) -> None:
        threads, verbose, commits, meta, arrays = state
        self._set_up(persistence.restore(meta, arrays, checks.thread_count(threads)), threads, verbose)
        self._commits = commits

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
    def code_bytes(self) -> int | None:
        return self._snapshot.generation.settings.code_bytes or None

    @property
    def dtype(self) -> np.dtype[Any]:
        shared = self._snapshot.generation
        return np.dtype(np.float32) if shared.settings.compacted or shared.quantiser else shared.base.originals.dtype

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
        centroids = shared.frame._replace(centre=0 * shared.frame.centre).restore(shared.partition.centroids.points)
        return centroids if shared.frame.origin.any() else centroids.astype(np.float32)

    @property
    def nprobe(self) -> NoReturn:
        raise AttributeError("the effort is given with each call: index.search(queries, k, nprobe=32), or recall=0.95")

    @nprobe.setter
    def nprobe(self, _: int) -> None:
        self.nprobe  # noqa: B018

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

    def _means(self, folder: Path | None = None) -> Means:
        return Means(self._threads(), self.verbose, self._device, folder)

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
