"""Columns of values beside the rows, kept in Arrow. A row's attributes never change: an update stores it anew."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vorodex.rows.checks import without_tensors

_ARROW_ERRORS = (pa.ArrowException, OverflowError, TypeError, UnicodeError)
_USUAL: dict[type, pa.DataType] = {str: pa.large_string(), int: pa.int64(), float: pa.float64()}


def as_table(attributes: Any, count: int) -> pa.Table:
    """A dict of columns, a table, or a dict for each of `count` rows. For one row, a value may stand for its column."""
    if isinstance(attributes, Mapping):
        named = [(name, [given] if count == 1 and np.isscalar(given) else given) for name, given in attributes.items()]
    elif isinstance(attributes, list | tuple) and all(isinstance(row, Mapping) for row in attributes):
        if len(attributes) != count:
            raise ValueError(f"there are {len(attributes):,} dicts of attributes for {count:,} rows")
        names = dict.fromkeys(name for row in attributes for name in row)
        named = [(name, [row.get(name) for row in attributes]) for name in names]
    elif hasattr(attributes, "columns") and hasattr(attributes, "items"):
        named = list(attributes.items())
    elif hasattr(attributes, "__arrow_c_stream__"):
        table = pa.table(attributes)
        named = list(zip(table.schema.names, table.columns, strict=True))
    else:
        given = type(attributes).__name__
        raise TypeError(f"attributes must be a dict of columns, a table, or a list of dicts, not {given}")
    columns: dict[str, pa.Array] = {}
    for name, values in named:
        if not isinstance(name, str) or name in columns:
            raise ValueError(f"attribute names must be distinct strings, but one is {name!r}")
        columns[name] = _as_column(name, values)
        if len(columns[name]) != count:
            raise ValueError(f"attribute {name!r} has {len(columns[name]):,} values for {count:,} rows")
    return pa.table(columns) if columns else _blank(count)


def _as_column(name: str, values: Any) -> pa.Array:
    if (host := without_tensors(values)) is not values:
        values = array if (array := np.atleast_1d(host)).ndim == 1 else array.tolist()
    if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__len__"):
        raise TypeError(f"attribute {name!r} must be a sequence with a value for each row, not {values!r}")
    try:
        if type(values) is list and len(kinds := set(map(type, values))) == 1 and (kind := _USUAL.get(kinds.pop())):
            return pa.array(values, kind)  # inferring the type takes longer than the rest of a single write
        column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    except _ARROW_ERRORS as error:
        raise TypeError(f"attribute {name!r} must hold values of one type: {error}") from None
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string(column.type) or pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())  # the plain kind holds at most 2 GB
    if is_tags(column.type) and pa.types.is_string_view(column.type.value_type):  # as Polars gives tags
        column = column.cast(pa.large_list(pa.large_string()))
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    return column if type(values) is list else pa.concat_arrays([column])  # a copy: Arrow shares NumPy's memory


def _blank(count: int) -> pa.Table:
    return pa.table({"": pa.nulls(count)}).select([])


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` with the columns of `schema`; those that it lacks are null."""
    if table.schema == schema:
        return table
    columns = []
    for column in schema:
        try:
            known = column.name in table.schema.names
            columns.append(table[column.name].cast(column.type) if known else pa.nulls(len(table), column.type))
        except _ARROW_ERRORS as error:
            raise TypeError(f"attribute {column.name!r} cannot become {column.type}: {error}") from None
    return pa.table(columns, schema=schema)


class Postings:
    """The rows that hold each distinct value, or tag, of a column."""

    def __init__(self, column: pa.Array) -> None:
        owners, self._tags = np.arange(len(column)), is_tags(column.type)
        if self._tags:
            column, owners = pc.list_flatten(column), np.repeat(owners, pc.list_value_length(column).fill_null(0))
        if column.type in (pa.float32(), pa.float64()):
            column = pc.add(column, pa.scalar(0, column.type))  # makes -0.0 the same as 0.0
        coded = pc.dictionary_encode(column)
        codes = coded.indices.fill_null(len(coded.dictionary)).to_numpy().astype(np.int64)
        self._values, self._rows = coded.dictionary, (np.sort(codes << 31 | owners) & 2**31 - 1).astype(np.int32)
        self._starts = np.concatenate([[0], np.bincount(codes, minlength=len(coded.dictionary)).cumsum()])

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {value: code for code, value in enumerate(self._values.to_pylist())}

    def rows(self, values: list[Any] | pa.Array) -> np.ndarray:
        """The ascending rows that hold any of these: plain Python values, or an array of the column's type."""
        if isinstance(values, list):
            codes = [self._codes[value] for value in values if value in self._codes]
        else:
            codes = pc.indices_nonzero(pc.is_in(self._values, values)).to_pylist()
        runs = [self._rows[self._starts[code] : self._starts[code + 1]] for code in codes]
        if len(runs) == 1 and not self._tags:
            return runs[0]
        rows = np.sort(np.concatenate([self._rows[:0], *runs]))
        return rows[np.diff(rows, prepend=-1) > 0]


class Piece:
    """The attributes of a run of rows."""

    def __init__(self, count: int, table: Callable[[], pa.Table], stored: np.ndarray | None = None) -> None:
        self.count, self._read, self._stored = count, table, stored
        self._postings: dict[str, Postings] = {}

    @classmethod
    def of(cls, table: pa.Table) -> "Piece":
        return cls(len(table), lambda: table)

    @classmethod
    def from_bytes(cls, count: int, stored: np.ndarray, verify: Callable[[], None]) -> "Piece":
        def read() -> pa.Table:
            verify()
            return pa.ipc.open_stream(pa.py_buffer(stored)).read_all()

        return cls(count, read, stored)

    @cached_property
    def table(self) -> pa.Table:
        return self._read()

    def to_bytes(self) -> np.ndarray:
        """Always the same array, so that a later save knows it."""
        if self._stored is None:
            self._stored = serialised(self.table)
        return self._stored

    def postings(self, name: str) -> Postings:
        if name not in self._postings:
            self._postings[name] = Postings(self.table[name].combine_chunks())
        return self._postings[name]


def is_tags(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def serialised(table: pa.Table) -> np.ndarray:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


class Attributes(NamedTuple):
    """Pieces in row order, of falling size. A piece may lack columns, which are then null."""

    schema: pa.Schema
    pieces: tuple[Piece, ...]

    @classmethod
    def blank(cls, count: int) -> "Attributes":
        return cls(pa.schema([]), (Piece.of(_blank(count)),))

    def widened(self, other: pa.Schema) -> pa.Schema:
        """The schema that holds both, or an error that names the column."""
        if other == self.schema:
            return other
        try:
            wider = pa.unify_schemas([self.schema, other], promote_options="permissive")
        except _ARROW_ERRORS as error:
            raise TypeError(f"attributes must keep their types: {error}") from None
        for column in (*self.schema, *other):
            if column.type == pa.large_string() != wider.field(column.name).type:
                raise TypeError(f"attributes must keep their types: {column.name!r} would mix text and bytes")
        return wider

    def appended(self, table: pa.Table | None, count: int) -> "Attributes":
        table = _blank(count) if table is None else table
        schema, pieces = self.widened(table.schema), list(self.pieces)
        if schema != self.schema and any(schema.field(old.name).type != old.type for old in self.schema):
            pieces = [Piece.of(conformed(piece.table, schema)) for piece in pieces]
        tables = [conformed(table, schema)]
        # Merging in eights keeps the pieces few, and a row from being copied more than a few times.
        while len(pieces) >= 8 and pieces[-8].count <= 4 * count:
            tables[:0] = [conformed(piece.table, schema) for piece in pieces[-8:]]
            count += sum(piece.count for piece in pieces[-8:])
            del pieces[-8:]
        merged = tables[0] if len(tables) == 1 else _joined(tables, schema)
        return Attributes(schema, (*pieces, Piece.of(merged)))

    def take(self, rows: np.ndarray) -> pa.Table:
        """The attributes of these rows; nulls for -1."""
        if not self.schema.names:
            return _blank(len(rows))
        starts = np.cumsum([0, *(piece.count for piece in self.pieces)])
        owners = np.searchsorted(starts, rows, side="right") - 1
        places, tables, at = np.zeros(len(rows), np.int64), [self.schema.empty_table()], 0
        for number in np.unique(owners[rows >= 0]):
            own, table = np.flatnonzero(owners == number), self.pieces[number].table
            tables.append(
                conformed(table.take(rows[own] - starts[number]) if table.columns else _blank(len(own)), self.schema)
            )
            places[own], at = np.arange(at, at + len(own)), at + len(own)
        if len(tables) == 2 and at == len(rows):
            return tables[1]
        return _joined(tables, self.schema).take(pa.array(places, mask=rows < 0))

    def reordered(self, rows: np.ndarray) -> "Attributes":
        return Attributes(self.schema, (Piece.of(_joined([self.take(rows)], self.schema)),))

    def updated(self, rows: np.ndarray, changes: pa.Table | None) -> pa.Table:
        """The attributes of these rows, with the columns of `changes` in place of theirs."""
        if changes is None:
            return self.take(rows)
        if set(changes.schema.names).issuperset(self.schema.names):
            return changes
        kept = self.take(rows)
        return pa.table({name: table[name] for table in (kept, changes) for name in table.schema.names})


def _joined(tables: list[pa.Table], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables(tables).combine_chunks() if schema.names else _blank(sum(map(len, tables)))
