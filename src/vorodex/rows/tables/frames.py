"""Tables in memory: Arrow's, and pandas' data frames."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from vorodex.rows.names import HEAD_ROWS
from vorodex.rows.tables.base import Table, flattened
from vorodex.rows.tables.vectors import from_vectors, is_list


class InMemory(Table):
    def __init__(self, table: Any) -> None:
        super().__init__("the table")
        self._table = table

    def count(self) -> int:
        return len(self._table)

    @abstractmethod
    def array(self, names: Sequence[str]) -> np.ndarray | None:
        """The vectors in these columns, if they need no converting."""


class ArrowTable(InMemory):
    @classmethod
    def of_objects(cls, rows: Any) -> "ArrowTable":
        """From a vector, or a dict, for each row."""
        with _of_one_type():
            column = pa.array(list(rows))
        return cls(
            flattened(
                pa.Table.from_struct_array(column) if pa.types.is_struct(column.type) else pa.table({"vector": column})
            )
        )

    def head(self) -> pa.Table:
        return self._table.slice(0, HEAD_ROWS)

    def batches(self, names: Sequence[str], rows: int) -> Iterator[pa.Table]:
        table = self._table.select(names)
        return (table.slice(start, rows) for start in range(0, len(table), rows))

    def read(self, without: Collection[str] = ()) -> pa.Table:
        return self._table.select([name for name in self._table.column_names if name not in without])

    def array(self, names: Sequence[str]) -> np.ndarray | None:
        chunks = self._table[names[0]].chunks
        return from_vectors(chunks[0], names[0], None) if len(chunks) == 1 and is_list(chunks[0]) else None


class DataFrame(InMemory):
    """Converts to Arrow only the rows and columns that are asked for. An index counts if it has a name."""

    def __init__(self, frame: Any) -> None:
        super().__init__(frame.rename(columns=str))
        self.check_names(self._table.columns.tolist())
        self._indexed = all(name is not None and name not in frame.columns for name in frame.index.names)

    def head(self) -> pa.Table:
        return _converted(self._table.iloc[:HEAD_ROWS], self._indexed)

    def batches(self, names: Sequence[str], rows: int) -> Iterator[pa.Table]:
        frame = self._table[list(names)]
        return (_converted(frame.iloc[start : start + rows], False) for start in range(0, len(frame), rows))

    def read(self, without: Collection[str] = ()) -> pa.Table:
        return _converted(self._table.drop(columns=list(without)), self._indexed)

    def array(self, names: Sequence[str]) -> np.ndarray | None:
        frame = self._table[list(names)]
        plain = all(isinstance(kind, np.dtype) and kind.kind in "iuf" for kind in set(frame.dtypes))
        return frame.to_numpy() if plain else None


def _converted(frame: Any, indexed: bool) -> pa.Table:
    with _of_one_type():
        return pa.Table.from_pandas(frame, preserve_index=indexed)


@contextmanager
def _of_one_type() -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise TypeError(f"each column of a table must hold values of one type: {error}") from None
