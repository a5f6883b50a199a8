"""One shard: an `Index` in an actor, whose changes take effect only when a later call names their version."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from vorodex.distributed.serving.dealing import Hand, joined
from vorodex.index import changes, persistence, writing
from vorodex.index.attributes import Attributes
from vorodex.index.hits import Hits
from vorodex.index.index import Index
from vorodex.index.querying import Level
from vorodex.index.snapshot import Snapshot
from vorodex.storage import commit
from vorodex.storage.manifest import Manifest

if TYPE_CHECKING:
    from vorodex.distributed.serving.graph import Graph


class Facts(NamedTuple):
    """What the coordinator knows of one version of a shard."""

    version: int
    size: int
    nlist: int
    next_id: int
    id_type: type
    schema: pa.Schema


class _Change(NamedTuple):
    version: int
    snapshot: Snapshot
    gone: np.ndarray
    new: np.ndarray


class Shard:
    def __init__(self, local: str, threads: int) -> None:
        self._local, self._threads = local, threads
        self._version: int | None = None
        self._pending: _Change | None = None
        self._graph: Graph | None = None

    def build(self, dim: int, settings: dict[str, Any], *hands: Hand) -> Facts:
        self._index = Index(dim, threads=self._threads, **settings)
        x, ids, table = joined(hands)
        self._index.add(x, ids=ids, attributes=table)
        return self._ready(0, None)

    def open(self, folder: Path, saved: Manifest, version: int) -> Facts:
        self._version, found = None, commit.mapped(folder, saved)
        self._index = Index.__new__(Index)
        self._index._set_up(persistence.load(found, self._threads), self._threads, False)
        self._index._commits[folder] = found
        return self._ready(version, found.arrays)

    def _ready(self, version: int, arrays: Any) -> Facts:
        if self._local == "hnsw":
            from vorodex.distributed.serving.graph import Graph

            self._graph = Graph(self._index, self._threads, arrays)
        self._version, self._pending = version, None
        return _facts(version, self._index._snapshot)

    def serve(self, version: int, method: str, *arguments: Any) -> tuple[Any] | None:
        """The result of one of the methods below, or None if this shard does not have that version."""
        if (change := self._pending) and change.version == version:
            self._version, self._pending, self._index._snapshot = None, None, change.snapshot
            if self._graph:
                self._graph.change(change.gone, change.new)
            self._version = version
        return (getattr(self, method)(*arguments),) if version == self._version else None

    def size(self) -> int:
        return len(self._index)

    def search(self, queries: np.ndarray, k: int, level: Level, where: Any, among: Any) -> Hits:
        if self._graph and level.nprobe and where is None and among is None:
            return self._graph.search(queries, k, level.nprobe)
        recall = None if level.nprobe else level.recall
        return self._index.search(queries, k, recall=recall, nprobe=level.nprobe, where=where, among=among)

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        ids = np.random.default_rng(0).choice(self._index.ids, count, replace=False)
        return ids, self._index.get(ids)

    def find(self, ids: np.ndarray, reading: str | None) -> tuple[np.ndarray, Any]:
        """The places of the ids that are here, and what the index's method `reading` gives for those."""
        places = np.flatnonzero(self._index.contains(ids))
        return places, reading and getattr(self._index, reading)(ids[places])

    def matching(self, where: Any) -> np.ndarray:
        return self._index.matching(where)

    def prepare(self, version: int, gone: np.ndarray, schema: pa.Schema, hand: Hand) -> Facts:
        """Work out a version without the ids `gone`, with the rows of `hand`, and with all columns of `schema`."""
        self._pending, new = None, self._index._snapshot
        rows = new.generation.directory.rows(gone, new)
        if schema != _facts(version, new).schema:
            widened = (new.attributes or Attributes.blank(new.count)).appended(schema.empty_table(), 0)
            new = new.but(attributes=widened)
        if len(hand.ids):
            new = changes.without_rows(new, rows)
            new = writing.stored(new, hand.x, hand.ids, hand.table, False, self._index._means())[0]
        elif len(rows):
            new = writing.without(new, rows, self._index._means())
        self._pending = _Change(version, new, gone, hand.ids)
        return _facts(version, new)

    def write(self, folder: Path) -> Manifest:
        """Put this shard's arrays in the folder, for the coordinator to commit."""
        meta, arrays = persistence.describe(self._index._snapshot)
        arrays |= self._graph.arrays() if self._graph else {}
        commits = self._index._commits
        commits[folder] = commit.written(folder, meta, arrays, commits.get(folder))
        return commits[folder].manifest


def _facts(version: int, snapshot: Snapshot) -> Facts:
    partition, schema = snapshot.generation.partition, snapshot.attributes and snapshot.attributes.schema
    id_type = str if snapshot.base.ids.dtype == object else int
    lists = partition.count if partition else 0
    return Facts(version, snapshot.live, lists, snapshot.next_id, id_type, schema or pa.schema([]))
