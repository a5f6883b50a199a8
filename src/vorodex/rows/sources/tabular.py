"""A table as a source: its vectors, its ids, and the other columns as attributes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from vorodex.rows.names import ID_NAMES, id_like_column, listed, named_like
from vorodex.rows.sources.base import Kept, NoRows, Request, Source
from vorodex.rows.tables import cells, choice, vectors
from vorodex.rows.tables.base import BadRow, Table, plain
from vorodex.rows.tables.frames import InMemory


class Tabular(Source):
    _CACHED = (*Source._CACHED, "_others")

    def __init__(self, table: Table, request: Request) -> None:
        first = table.head()
        if not (first.num_columns and len(first)):
            raise NoRows(f"{table.name} is empty: it has no rows")
        table.check_names(first.column_names)
        head = dict(zip(first.column_names, map(plain, first.columns), strict=True))
        self._count: int | None = None
        kept = Kept(texts=request.kept.texts) if table.generated_names else request.kept
        indexes, given, id_column = _pandas_indexes(first.schema), request.vector_column, request.id_column
        if id_column is None:
            ranges = (str(index["name"]) for index in indexes if isinstance(index, dict))
            id_column = choice.kept_id([*head, *ranges], kept.ids)
        self._table, self._range = table, _range_of_ids(first.schema, table, id_column)
        named = (
            choice.kept_vectors(head, kept.vectors)
            if given is None
            else choice.given_vectors(table, head, given, id_column)
        )
        self._id = None if self._range else choice.id_column(table, head, id_column, named)
        rest = {name: column for name, column in head.items() if name != self._id and name not in indexes}
        chosen = named or choice.obvious_vectors(table, rest, isinstance(table, InMemory))
        self.columns = choice.in_kept_order(table, chosen, kept.vectors, given is not None)
        self._in_one_column = len(self.columns) == 1 and vectors.are_in(head[self.columns[0]])
        sample = self._rows(first.select(self.columns), 0, None)
        # Text has no one type: a later row may hold a fraction.
        super().__init__(table.name, sample.shape[1], sample.dtype if table.has_schema else np.dtype(np.float64))
        if not (named or self._in_one_column) and (odd := id_like_column(sample)) is not None:
            doubt = f"the column {self.columns[odd]!r} of {table.name} looks like ids or row numbers"
            if not isinstance(table, InMemory):
                raise ValueError(f"{doubt}: name it with --id-column, or name the dimensions with --vector-column")
            warnings.warn(f"{doubt}, but is taken for a dimension: drop it, or name it as id_column", stacklevel=4)
        ids = self._id or (self._range and self._range["name"])
        self.kept = kept if table.generated_names else Kept(tuple(self.columns), ids or id_column, kept.texts)
        self.decimal_mark = table.decimal_mark if table.untyped else None
        used = {self._id, *self.columns}
        self._attributes = [name for name in head if name not in used]
        self.layout = f"vectors in {listed(self.columns)}" + f"; ids in {ids!r}" * bool(ids)
        self.layout += f"; attributes in {listed(self._attributes)}" * bool(self._attributes)

    def __len__(self) -> int:
        if self._count is None:
            self._count = self._table.count()
        return self._count

    def matrix(self, memory: int | None = None) -> np.ndarray:
        if isinstance(self._table, InMemory) and (memory is None or self.nbytes <= memory):
            with self._naming_rows():
                if (ready := self._table.array(self.columns)) is not None:
                    return self._readable(ready)
        if memory is None and self._count is None and not self._table.has_schema:  # counting would be a second pass
            blocks = list(self._blocks(self._block_rows))
            self._count = sum(map(len, blocks))
            return np.concatenate(blocks, out=np.empty((self._count, self.dim), self.dtype))
        return super().matrix(memory)

    def read_ids(self) -> np.ndarray | None:
        if self._range:
            return np.arange(self._range["start"], self._range["stop"], self._range["step"])
        if self._id is None:
            return None
        # Text is parsed whole in any case, but other formats can leave the attributes on the disk.
        table = self._table.read({*self.columns, *self._attributes}) if self._table.has_schema else self._others
        with self._naming_rows():
            return cells.as_ids(plain(table[self._id]), self._table.untyped, self._id)

    def read_cells(self) -> Any:
        table = self._others.drop_columns([self._id] if self._id else [])
        self._table.check_names(table.column_names)
        return pa.table(list(map(plain, table.columns)), table.column_names) if table.num_columns else None

    @cached_property
    def _others(self) -> pa.Table:
        table = self._table.read(without=set(self.columns))
        if table.num_columns:
            self._count = len(table)
        return table

    def _blocks(self, rows: int) -> Iterator[np.ndarray]:
        start = 0
        for batch in self._table.batches(self.columns, max(rows, self._block_rows // 4)):
            if len(batch):
                yield self._rows(batch, start, self.dim)
                start += len(batch)

    def _rows(self, batch: pa.Table, start: int, dim: int | None) -> np.ndarray:
        with self._naming_rows(start):
            if self._in_one_column:
                return vectors.from_vectors(plain(batch.column(0)), self.columns[0], dim)
            return vectors.from_dimensions(batch, self._table.decimal_mark)

    @contextmanager
    def _naming_rows(self, start: int = 0) -> Iterator[None]:
        try:
            yield
        except BadRow as bad:
            raise ValueError(f"{self._table.name}: {self._table.place(start + bad.row)} {bad.fault}") from None


def _pandas_indexes(schema: pa.Schema) -> list[Any]:
    """The names of the columns that were a data frame's index, or the bounds of an index that was a range."""
    return list((schema.pandas_metadata or {}).get("index_columns", ()))


def _range_of_ids(schema: pa.Schema, table: Table, given: str | None) -> dict[str, Any] | None:
    """pandas stores no column for an index of evenly spaced numbers, even if they are the ids."""
    for index in _pandas_indexes(schema):
        if isinstance(index, dict) and isinstance(name := index["name"], str) and name not in schema.names:
            wanted = named_like([name], ID_NAMES) if given is None else name == given
            if wanted and len(range(index["start"], index["stop"], index["step"])) == table.count():
                return index
    return None
