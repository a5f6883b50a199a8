"""`ShardedIndex`, which stands for an `Index` whose rows are spread over actors."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from vorodex import storage
from vorodex.distributed.runtime import connect, results
from vorodex.distributed.serving import dealing
from vorodex.distributed.serving.atlas import Atlas
from vorodex.distributed.serving.calibration import EXACT, Reach, calibrate, stricter
from vorodex.distributed.serving.crew import Crew
from vorodex.distributed.serving.dealing import Hand
from vorodex.distributed.serving.merging import merge_into, no_hits
from vorodex.distributed.shares import Scattered
from vorodex.index.attributes import Attributes, Piece, as_table, conformed
from vorodex.index.calibration import DEFAULT_K, DEFAULT_RECALL, MOST_K, MOST_RECALL, level_of
from vorodex.index.hits import Hits
from vorodex.index.ids import all_found, already_stored, as_ids, check_removal, ids_for
from vorodex.index.index import Index
from vorodex.index.querying import Level, one_or_many
from vorodex.index.upkeep import REVIEW_AFTER
from vorodex.progress import progress
from vorodex.rows import checks
from vorodex.rows.sources import Kept, as_array, opened_if_named
from vorodex.storage import StorageError, commit, manifest
from vorodex.threads import available_threads

FORMAT = 1
MAX_SHARDS = 1024
_NO_IDS = np.empty(0, np.int64)


class ShardedIndex:
    """An index in shards, each a Ray actor. Make one with `build` or `load`; its calls mean what they do on `Index`.

    A row lives in the shard of its nearest centroid, and a query asks only the shards of its nearest centroids.
    """

    # So that setting `nprobe`, as one does in Faiss, fails.
    __slots__ = (
        "_atlas",
        "_blank",
        "_columns",
        "_crew",
        "_empty",
        "_reaches",
        "_wear",
        "dim",
        "kind",
        "local",
        "metric",
        "shards",
    )

    def __init__(self, crew: Crew, atlas: Atlas, settings: dict[str, Any]) -> None:
        self._crew, self._atlas = crew, atlas
        self.dim, self.metric, self.shards = atlas.centroids.shape[1], atlas.metric, atlas.shards
        self.kind: str = settings["kind"]
        self.local: str = settings["local"]
        self._columns = settings.get("columns", ((), None))  # that held the vectors and the ids in the first table
        self._wear: int = settings.get("wear", 0)  # rows changed since the last calibration
        self._reaches = {(k, r): Reach(bar, Level(*level), n) for k, r, bar, level, n in settings.get("reaches", ())}
        self._empty = Index(self.dim)  # reads and checks arguments as any index does
        self._blank = self._empty._snapshot

    @classmethod
    def build(
        cls,
        source: Any,
        *,
        shards: int,
        path: str | os.PathLike[str] | None = None,
        local: str = "ivf",
        ids: Any = None,
        attributes: Any = None,
        vector_column: Any = None,
        id_column: str | None = None,
        metric: str | None = None,
        kind: str | None = None,
        nlist: int | None = None,
        spill: int | None = None,
        dtype: Any = None,
        threads: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> Self:
        """Index a file, a folder, a Ray Dataset or rows in memory, and save it to `path` if that is given.

        `local` is what a shard searches: "ivf" or "hnsw". `nlist` counts the lists of all shards, and `threads` those
        of each. The other settings are those of `Index.build`.
        """
        shards = checks.whole_number("shards", shards, 1, MAX_SHARDS)
        _check_local(local, threads)
        kinds = ("flat",) if local == "hnsw" else ("fast", "flat")
        kind = checks.one_of(f"with local={local!r}, kind", kinds[0] if kind is None else kind, kinds)
        nlist = None if nlist is None else -(-checks.whole_number("nlist", nlist) // shards)
        if path is not None:
            storage.check_destination(Path(path))
        connect()
        rows = Scattered.of(source, vector_column=vector_column, id_column=id_column)
        if not rows.rows:
            raise ValueError("there are no rows to index")
        metric, seed = metric or rows.metric or "l2", int(checks.generator(random_state).integers(2**53))
        settings: dict[str, Any] = dict(metric=metric, kind=kind, nlist=nlist, spill=spill, dtype=dtype)
        Index(rows.dim, **settings)  # refuses bad settings before any work starts
        ids = None if ids is None else ids_for(ids, rows.rows, 0, False)
        table = None if attributes is None else as_table(attributes, rows.rows)
        crew = Crew(shards, local, threads)
        try:
            with progress("Building shards", 1, verbose) as advance:
                atlas, hands = dealing.dealt(rows, ids, table, shards, metric, seed)
                crew.build(rows.dim, settings | {"random_state": seed}, hands, advance)
            index = cls(crew, results([atlas])[0], {"kind": kind, "local": local, "columns": rows.kept[:2]})
            index._change({}, {}, dealing.widest(facts.schema for facts in crew.facts))
            index._reach(DEFAULT_K, DEFAULT_RECALL)
            if path is not None:
                index.save(path)
        except BaseException:
            crew.close()
            raise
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
    ) -> Hits:
        """The `k` nearest rows of one query or of many. `recall` is that of the whole answer.

        With `nprobe`, the shards of that many nearest centroids each scan that many lists. A filter asks all shards.
        """
        matrix, single = self._checked(queries, "queries", "query")
        k, level = checks.whole_number("k", k, 1, checks.MAX_ROWS), Level.of(self._blank, recall, nprobe, exact)
        asked, reach = self._route(matrix, k, level, where is not None or among is not None)
        hits = self._gather(matrix, k, asked, reach, where, among)
        if where is None and among is None and reach.level != EXACT:
            short = np.flatnonzero(~hits.found[:, min(k, sum(self.shard_sizes)) - 1])  # their shards have too few rows
            if len(short):
                everywhere, reach = self._route(matrix[short], k, Level(level.recall, None), True)
                hits.ids[short], hits.distances[short] = self._gather(matrix[short], k, everywhere, reach, None, None)
        return Hits(hits.ids[0], hits.distances[0]) if single else hits

    def shards_asked(
        self, queries: Any, k: int = 10, *, recall: float | None = None, nprobe: int | None = None
    ) -> np.ndarray:
        """For each query and shard, whether `search` sends the query there."""
        k, level = checks.whole_number("k", k), Level.of(self._blank, recall, nprobe, False)
        return self._route(self._checked(queries, "queries", "query")[0], k, level, False)[0]

    def _route(self, queries: np.ndarray, k: int, level: Level, filtered: bool) -> tuple[np.ndarray, Reach]:
        everywhere = np.ones((len(queries), self.shards), bool)
        if level.nprobe:
            if level.nprobe >= self.nlist:
                return everywhere, Reach(0, EXACT)
            asked = everywhere if filtered else self._atlas.voting(queries, level.nprobe, available_threads())
            return asked, Reach(0, level)
        if filtered:  # the matches may all lie far from the query
            return everywhere, Reach(0, stricter(level.recall))
        reach = self._reach(k, level.recall)
        if not reach.least_claim:
            return everywhere, reach
        return self._atlas.claims(queries, available_threads()) >= reach.least_claim, reach

    def _reach(self, k: int, recall: float) -> Reach:
        if recall > MOST_RECALL or k > MOST_K or 4 * max(k, DEFAULT_K) > sum(self.shard_sizes):
            return Reach(0, EXACT)
        reaches, key = self._reaches, level_of(k, recall)
        if key not in reaches:
            reaches[key] = calibrate(self._crew, self._atlas, *key, self.local == "hnsw", available_threads())
        return reaches[key]

    def _gather(self, queries: np.ndarray, k: int, asked: np.ndarray, reach: Reach, where: Any, among: Any) -> Hits:
        askers = {shard: np.flatnonzero(asked[:, shard]) for shard in np.flatnonzero(asked.any(axis=0)).tolist()}
        calls = {shard: (queries[own], max(k, reach.depth), reach.level, where, among) for shard, own in askers.items()}
        answers, hits = self._crew.ask("search", calls), no_hits(len(queries), k, self.id_type)
        for shard, answer in answers.items():
            if answer.found.any():  # an empty shard may pad with the other type of id
                merge_into(hits, askers[shard], answer)
        return hits

    # Reading

    def get(self, ids: Any) -> np.ndarray:
        """The stored rows of these ids; 1-D for a single id."""
        grid = getattr(ids, "ndim", 1) == 2  # as in a batch's hits
        places, pieces = self._find(names := as_ids(ids.ravel() if grid else ids), "get")
        rows = np.concatenate(list(pieces.values()) or [np.empty((0, self.dim), np.float32)])
        rows = rows[all_found(names, _numbers(places, len(names)))]
        return rows[0] if np.isscalar(ids) else rows.reshape(*ids.shape, self.dim) if grid else rows

    def attributes(self, ids: Any) -> pa.Table:
        """A pyarrow table with a row for each id. `hits.ids` may be given as it is: its padding gets nulls."""
        flat = np.ravel(np.array(ids, object) if isinstance(ids, list | tuple | str) else ids)
        rows, found = np.full(len(flat), -1), Hits(flat, flat).found & (flat != -1)
        places, tables = self._find(names := as_ids(flat[found]), "attributes")
        rows[found] = all_found(names, _numbers(places, len(names)))
        return self._joined(places, tables).take(rows)

    @property
    def ids(self) -> np.ndarray:
        """All stored ids, in ascending order."""
        return np.sort(np.concatenate(list(self._crew.ask_stocked("matching", {}).values()) or [_NO_IDS]))

    def contains(self, ids: Any) -> np.ndarray:
        """For each id, whether it is stored."""
        ids = as_ids(ids)
        return _numbers(self._find(ids, None)[0], len(ids)) >= 0

    def __len__(self) -> int:
        self._crew.ask("size", {})
        return sum(self.shard_sizes)

    def __contains__(self, name: object) -> bool:
        try:
            return bool(self.contains([name])[0])
        except TypeError:
            return False

    def _find(self, ids: np.ndarray, reading: str | None) -> tuple[dict[int, np.ndarray], dict[int, Any]]:
        """For each shard that has some of the ids, their places among them, and what it read."""
        answers = {shard: it for shard, it in self._crew.ask_stocked("find", ids, reading).items() if len(it[0])}
        return {shard: it[0] for shard, it in answers.items()}, {shard: it[1] for shard, it in answers.items()}

    def _joined(self, places: dict[int, np.ndarray], tables: dict[int, pa.Table]) -> Attributes:
        return Attributes(self._crew.facts[0].schema, tuple(Piece.of(tables[shard]) for shard in places))

    # Changing

    def add(self, x: Any, *, ids: Any = None, attributes: Any = None) -> np.ndarray:
        """Store rows, and return their ids. An id that exists is refused."""
        return self._store(*self._empty._opened(opened_if_named(x, self._kept), ids, attributes), False)

    def upsert(self, x: Any, *, ids: Any = None, attributes: Any = None) -> None:
        """Store rows in place of any with these ids, in whichever shards. They keep the attributes not given."""
        x, ids, attributes = self._empty._opened(opened_if_named(x, self._kept), ids, attributes)
        if ids is None:
            raise TypeError("upsert needs ids")
        self._store(x, ids, attributes, True)

    def remove(self, ids: Any = None, *, where: Any = None) -> int:
        """Remove the rows with these ids, or those that `where` matches. Returns how many went."""
        check_removal(ids, where)
        with self._crew.writer:
            if ids is None:
                gone = {shard: own for shard, own in self._crew.ask_stocked("matching", where).items() if len(own)}
            else:
                ids = np.unique(as_ids(ids))
                gone = {shard: ids[places] for shard, places in self._find(ids, None)[0].items()}
            self._change(gone, {}, self._crew.facts[0].schema)
        return sum(map(len, gone.values()))

    def _store(self, x: Any, given: Any, attributes: Any, replacing: bool) -> np.ndarray:
        x = self._checked(x, "rows", "row")[0]
        table = None if attributes is None else as_table(attributes, len(x))
        homes = self._atlas.homes_of(x, available_threads())
        with self._crew.writer:
            next_id = max(facts.next_id for facts in self._crew.facts)
            ids = ids_for(given, len(x), next_id, len(self) > 0 and self.id_type is str)
            if not len(ids):
                return ids
            places, tables = ({}, {}) if given is None else self._find(ids, "attributes" if replacing else None)
            if places and not replacing:
                raise already_stored(ids.item(min(own[0] for own in places.values())))
            earlier = self._joined(places, tables)
            if places:
                table = earlier.updated(_numbers(places, len(ids)), table)
            schema = earlier.schema if table is None else earlier.widened(table.schema)
            whole = Hand(x, ids, None if table is None else conformed(table, schema))
            hands = {shard: whole.only(np.flatnonzero(homes == shard)) for shard in np.unique(homes).tolist()}
            self._change({shard: ids[own] for shard, own in places.items()}, hands, schema)
        return ids

    def _change(self, gone: dict[int, np.ndarray], hands: dict[int, Hand], schema: pa.Schema) -> None:
        """All shards keep one schema, so that a filter means the same in each."""
        nothing, crew = Hand(_NO_IDS, _NO_IDS, None), self._crew
        shards = {*gone, *hands, *(shard for shard, facts in enumerate(crew.facts) if facts.schema != schema)}
        if shards:
            crew.change({shard: (gone.get(shard, _NO_IDS), schema, hands.get(shard, nothing)) for shard in shards})
        self._wear += sum(map(len, gone.values())) + sum(len(hand.ids) for hand in hands.values())
        if self._wear > REVIEW_AFTER * sum(self.shard_sizes):
            self._wear, self._reaches = 0, {}

    @property
    def _kept(self) -> Kept:
        vectors, ids = self._columns
        return Kept(
            vectors, ids, [column.name for column in self._crew.facts[0].schema if column.type == "large_string"]
        )

    def _checked(self, x: Any, plural: str, noun: str) -> tuple[np.ndarray, bool]:
        matrix, single = one_or_many(x if type(x) is np.ndarray else as_array(x, self._kept), plural, self.dim)
        self._atlas.check(matrix, available_threads(), noun)
        return matrix, single

    # Storing

    def save(self, path: str | os.PathLike[str]) -> None:
        """Commit all shards, or none, to a folder that all nodes share. Only what has changed is written again."""
        with self._crew.writer:
            self._reach(DEFAULT_K, DEFAULT_RECALL)
            reaches = [[*key, *reach] for key, reach in dict(self._reaches).items()]
            facts: dict[str, Any] = {"metric": self.metric, "kind": self.kind, "local": self.local, "wear": self._wear}
            facts["columns"] = self._columns
            arrays = {"centroids": self._atlas.centroids, "homes": self._atlas.homes}
            self._crew.save(Path(path).resolve(), {"sharded_format": FORMAT, **facts, "reaches": reaches}, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, threads: int | None = None) -> Self:
        """Start an actor for each saved shard. `threads` are those of each."""
        return commit.current(path, lambda folder, saved: cls._opened(folder, saved, threads))

    @classmethod
    def _opened(cls, folder: Path, saved: manifest.Manifest, threads: int | None) -> Self:
        meta = saved.meta
        if (version := meta.get("sharded_format")) != FORMAT:
            cause = f"has sharded format {version}, newer than this release reads: upgrade"
            raise StorageError(f"{folder} {cause if version else 'is not a sharded index: use Index.load'}")
        _check_local(meta["local"], threads)
        layouts = {name: saved.arrays[name] for name in ("centroids", "homes")}
        own = commit.mapped(folder, manifest.Manifest(saved.id, meta, layouts))
        own.verify("centroids")
        own.verify("homes")
        connect()
        crew = Crew(len(meta["shards"]), meta["local"], threads)
        try:
            crew.load(own, saved)
        except BaseException:
            crew.close()
            raise
        return cls(crew, Atlas(own.arrays["centroids"], own.arrays["homes"], len(crew.facts), meta["metric"]), meta)

    def close(self) -> None:
        """End the actors, and with them any unsaved writes. They also end when the index is garbage."""
        self._crew.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Facts

    @property
    def shard_sizes(self) -> list[int]:
        return [facts.size for facts in self._crew.facts]

    @property
    def nlist(self) -> int:
        """The lists of all shards. With an `nprobe` of this many, the search is exact."""
        return sum(max(facts.nlist, 1) for facts in self._crew.facts)

    @property
    def id_type(self) -> type:
        return max(self._crew.facts, key=lambda facts: facts.size).id_type

    def __repr__(self) -> str:
        rows = sum(self.shard_sizes)
        return f"ShardedIndex({rows:,} rows, dim={self.dim}, metric={self.metric!r}, shards={self.shards})"


def _check_local(local: Any, threads: Any) -> None:
    checks.thread_count(threads)
    if checks.one_of("local", local, ("ivf", "hnsw")) == "hnsw" and find_spec("usearch") is None:
        raise ImportError("local='hnsw' needs USearch: pip install 'vorodex[hnsw]'")


def _numbers(places: dict[int, np.ndarray], count: int) -> np.ndarray:
    """Where each of `count` ids is among all that the shards found, or -1."""
    numbers, found = np.full(count, -1), np.concatenate([_NO_IDS, *places.values()])
    numbers[found] = np.arange(len(found))
    return numbers
