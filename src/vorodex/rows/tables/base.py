"""`Table`, what all table formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa

from vorodex.rows.checks import MAX_DIM

MAX_COLUMNS = MAX_DIM + 1024


class BadRow(Exception):
    """A fault in a row of one batch. Whoever knows where the batch starts makes an error of it."""

    def __init__(self, row: int, fault: str) -> None:
        self.row, self.fault = row, fault


class Table(ABC):
    has_schema = True  # whether the types, and the number of rows, are known without reading the rows
    untyped = False  # whether every cell is read as text
    decimal_mark = "."  # in such text
    generated_names = False  # whether the columns are named by their places, for want of a header

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def head(self) -> pa.Table:
        """Every column of the first rows: at most `HEAD_ROWS`, and none only if there are none."""

    @abstractmethod
    def batches(self, names: Sequence[str], rows: int) -> Iterator[pa.Table]:
        """These columns, about this many rows at a time where the format allows. They may be read as numbers."""

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def read(self, without: Collection[str] = ()) -> pa.Table:
        """All rows of all other columns."""

    def place(self, row: int) -> str:
        return f"row {row:,}"

    def check_names(self, names: Sequence[str]) -> None:
        check_width(self.name, len(names))
        seen: set[str] = set()
        for name in names:
            if name in seen:
                raise ValueError(f"{self.name} has more than one column named {name!r}")
            seen.add(name)


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"{name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}, and {MAX_DIM:,} dimensions")


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """One below the other. A column that some lack is null there, and one that is text in any is text in all."""
    if len(tables) == 1:
        return tables[0]
    text = {field.name for table in tables for field in table.schema if field.type == pa.large_string()}
    schemas = [[f.with_type(pa.large_string()) if f.name in text else f for f in table.schema] for table in tables]
    pieces = [table.cast(pa.schema(schema)) if schema else table for table, schema in zip(tables, schemas, strict=True)]
    return pa.concat_tables(pieces, promote_options="permissive")


def flattened(table: pa.Table) -> pa.Table:
    """With a column such as meta.lang for each nested field."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def plain(column: Any) -> pa.Array:
    """One array, in a type that Arrow's functions take: no dictionary, extension or view, and one kind of text."""
    if isinstance(column, pa.ChunkedArray):
        chunks = [plain(chunk) for chunk in column.chunks or [pa.nulls(0, column.type)]]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if isinstance(column, pa.DictionaryArray):
        column = plain(column.dictionary).take(column.indices)
    if getattr(column.type, "value_type", None) == pa.string_view():  # Polars' tags
        return column.cast(pa.large_list(pa.large_string()))
    return column.cast(pa.large_string()) if column.type in (pa.string(), pa.string_view()) else column


def is_text(column: pa.Array) -> bool:
    return bool(column.type == pa.large_string())
