"""`Source`, what all formats have in common."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from vorodex.rows import checks

Part = Literal["train", "test"]

BLOCK_BYTES = 8 << 20  # read at a time, unless the caller says otherwise


class NoRows(ValueError):
    """A whole file, but with no rows."""


class Kept(NamedTuple):
    """What an index keeps of the tables that filled it, so that later ones are read in the same way."""

    vectors: Sequence[str] = ()
    ids: str | None = None  # "" if the user asked for none
    texts: Collection[str] = ()  # attributes that stay text, even in a file where they are all digits


class Request(NamedTuple):
    """Which of the things in a file or table are wanted."""

    vector_column: str | Sequence[str] | None = None
    id_column: str | None = None
    part: Part = "train"
    kept: Kept = Kept()

    def refuse_columns(self, name: str) -> None:
        for column in (self.vector_column, self.id_column):
            if column:
                raise ValueError(f"there is no column {column!r} in {name}: it holds one array, with no names")


class Source(ABC):
    """Rows that can be read in order, as C-contiguous arrays of `dtype`, a type that kernels read.

    The arrays may be read-only, and their values are not checked. A source of a file holds no open file, so it
    can be pickled and sent to any process that sees the same path.
    """

    metric: str | None = None  # the one that the file names, in Vorodex's spelling if there is one
    layout: str | None = None  # for people: where the vectors and ids were found, if there was a choice
    has_queries = False  # whether the file also holds a part "test"
    columns: Sequence[str] = ()  # of a table, that hold the vectors
    kept = Kept()  # the names that were used, where the file or table has any
    decimal_mark: str | None = None  # only if the cells are text of unknown type, as in CSV
    load_ids: Callable[[], np.ndarray] | None = None
    _CACHED: tuple[str, ...] = ("ids", "attributes")

    def __init__(self, name: str, dim: int, dtype: np.dtype) -> None:
        if dtype.kind not in "biuf":
            raise ValueError(f"{name} holds values of type {dtype}; real numbers are needed")
        if not 1 <= dim <= checks.MAX_DIM:
            raise ValueError(f"{name} has rows of {dim:,} dimensions; 1 to {checks.MAX_DIM:,} are needed")
        self.name, self.dim, self.dtype = name, dim, checks.readable_type(dtype)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _blocks(self, rows: int) -> Iterator[np.ndarray]:
        """All rows in order, in any type and layout, and about this many at a time where the format allows."""

    def read_ids(self) -> np.ndarray | None:
        return self.load_ids() if self.load_ids else None

    def read_cells(self) -> Any:
        """The attributes as they are stored: in CSV, all text."""
        return None

    def read_attributes(self) -> Any:
        if (table := self.read_cells()) is None:
            return None
        from vorodex.rows.tables.cells import as_attributes

        return as_attributes(table, self.decimal_mark, self.kept.texts)

    @cached_property
    def ids(self) -> np.ndarray | None:
        """The whole numbers or strings of the id column, if there is one."""
        return self.read_ids()

    @cached_property
    def attributes(self) -> Any:
        """A pyarrow table of the columns that are neither vectors nor ids, if there are any."""
        return self.read_attributes()

    @property
    def parts(self) -> "list[Source]":
        """A source for each file, in row order."""
        return [self]

    @property
    def nbytes(self) -> int:
        return len(self) * self.dim * self.dtype.itemsize

    def pieces(self, rows: int) -> Iterator[np.ndarray]:
        """All rows in order, at most this many at a time. Any piece may be shorter, but none is empty."""
        rows = checks.whole_number("rows", rows)
        for block in self._blocks(rows):
            for start in range(0, len(block), rows):
                yield self._readable(block[start : start + rows])

    def matrix(self, memory: int | None = None) -> np.ndarray:
        """All rows: the array or map itself if kernels can read it, else a copy.

        A copy of more than `memory` bytes is a map of a temporary file, which goes when the array does.
        """
        if memory is not None and self.nbytes > memory:
            with tempfile.TemporaryFile(prefix="vorodex-") as spool:
                for piece in self.pieces(self._block_rows):
                    spool.write(piece.data)
                spool.flush()
                return np.memmap(spool, self.dtype, "r", shape=(len(self), self.dim))
        matrix, start = np.empty((len(self), self.dim), self.dtype), 0
        for block in self._blocks(self._block_rows):
            start += len(block)
            if start <= len(matrix):
                matrix[start - len(block) : start] = block
        if start != len(matrix):
            raise ValueError(f"{self.name} changed while it was read")
        return matrix

    @property
    def _block_rows(self) -> int:
        return BLOCK_BYTES // (self.dim * self.dtype.itemsize)

    def _readable(self, block: np.ndarray) -> np.ndarray:
        return np.require(block, self.dtype, ["C", "A", "E"])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._CACHED}

    def __repr__(self) -> str:
        return f"<Source of {self.name}: {self.dim:,} dimensions, {self.dtype}>"


def row_shape(name: str, shape: tuple[int, ...], part: Part) -> tuple[int, int]:
    """The rows and dimensions of an array in a file."""
    if part == "test" and len(shape) == 1:  # one query
        return 1, shape[0]
    if len(shape) != 2:
        raise ValueError(f"{name} holds an array of shape {shape}; two axes are needed, rows by dimensions")
    return shape[0], shape[1]
