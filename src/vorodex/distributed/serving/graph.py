"""An HNSW graph beside a shard's `Index`, which still holds the ids, the attributes and the rows as they were given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from usearch.index import Index as Hnsw

from vorodex.distributed.serving.atlas import as_points
from vorodex.distributed.serving.dealing import keys_of
from vorodex.distributed.serving.merging import no_hits
from vorodex.index.hits import Hits
from vorodex.index.index import Index

PIECE_VALUES = 1 << 22


class Graph:
    def __init__(self, index: Index, threads: int, saved: Mapping[str, np.ndarray] | None = None) -> None:
        self._index, self._threads = index, threads
        self._hnsw: Any = Hnsw(ndim=index.dim, metric="ip" if index.metric == "ip" else "l2sq", dtype="f32")
        self._names: dict[int, str] = {}  # of the keys that are hashes of string ids
        self._saved = None if saved is None else {name: saved[name] for name in ("graph", "graph_origin")}
        self._origin = np.zeros(index.dim) if saved is None else saved["graph_origin"]
        if saved is None:
            self.change(index.ids[:0], index.ids)
        else:
            self._hnsw.load(saved["graph"].tobytes())
            self._keys(index.ids)

    def change(self, gone: np.ndarray, new: np.ndarray) -> None:
        """Follow the index, which has lost and gained these ids."""
        self._saved = None
        if len(gone):
            self._hnsw.remove(keys := self._keys(gone))
            for key in keys.tolist() if self._names else ():
                self._names.pop(key, None)
        if len(new) == len(self._index):
            self._hnsw.clear()
            self._origin = self._index._snapshot.generation.frame.origin.copy()
        piece = PIECE_VALUES // self._index.dim
        for ids in np.split(new, range(piece, len(new), piece)) if len(new) else ():
            self._hnsw.add(self._keys(ids), self._points(self._index.get(ids)), threads=self._threads)

    def search(self, queries: np.ndarray, k: int, breadth: int) -> Hits:
        self._hnsw.expansion_search = breadth
        hits = no_hits(len(queries), k, self._index.id_type)
        piece = max(1, PIECE_VALUES // (k * self._index.dim))
        for start in range(0, len(queries), piece):
            some = queries[start : start + piece]
            matches = self._hnsw.search(self._points(some), k, threads=self._threads)
            keys = np.atleast_2d(matches.keys)
            counts = getattr(matches, "counts", np.array([keys.size]))  # one query has none
            query, rank = np.nonzero(np.arange(keys.shape[1]) < counts[:, None])
            ids = self._ids(keys[query, rank])
            hits.ids[start + query, rank] = ids
            hits.distances[start + query, rank] = self._distances(some[query], self._index.get(ids))
        return hits

    def arrays(self) -> dict[str, np.ndarray]:
        """The same arrays until the graph changes, so that a save knows them."""
        self._saved = self._saved or {"graph": np.frombuffer(self._hnsw.save(), np.uint8), "graph_origin": self._origin}
        return self._saved

    def _points(self, x: np.ndarray) -> np.ndarray:
        points = as_points(x, "cosine") if self._index.metric == "cosine" else x
        return np.ascontiguousarray(points - self._origin if self._origin.any() else points, np.float32)

    def _distances(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self._index.metric == "ip":
            return np.asarray(-np.einsum("ij,ij->i", queries, rows, dtype=np.float64))
        apart = self._points(queries) - self._points(rows)
        return np.asarray(np.einsum("ij,ij->i", apart, apart) / (2 if self._index.metric == "cosine" else 1))

    def _keys(self, ids: np.ndarray) -> np.ndarray:
        keys = keys_of(ids)
        if ids.dtype == object:
            self._names.update(zip(keys.tolist(), ids, strict=True))
        return keys.astype(np.uint64)

    def _ids(self, keys: np.ndarray) -> np.ndarray:
        return np.array([self._names[key] for key in keys.tolist()], object) if self._names else keys.astype(np.int64)
