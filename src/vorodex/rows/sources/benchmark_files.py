"""The files of the TEXMEX sets (.fvecs, .bvecs, .ivecs) and of big-ann-benchmarks (.fbin, .u8bin, .i8bin)."""

from pathlib import Path

import numpy as np

from vorodex.rows.sources.arrays import Indexable, Mapped
from vorodex.rows.sources.base import Request, Source

VECS_TYPES = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
BIN_TYPES = {".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1"}


def open_bin(path: Path, request: Request) -> Source:
    """The numbers of rows and of dimensions, as two uint32, and then the rows."""
    request.refuse_columns(str(path))
    dtype, (count, dim) = np.dtype(BIN_TYPES[path.suffix.lower()]), _leading_numbers(path, 2)
    source = Mapped(path, 8, (count, dim), dtype)
    if extra := path.stat().st_size - 8 - count * dim * dtype.itemsize:
        raise ValueError(f"{path} is {extra:,} bytes longer than the {count:,} rows of {dim:,} that its header states")
    return source


class Vecs(Indexable):
    """Each row follows its own number of dimensions, an int32."""

    def __init__(self, path: Path, request: Request) -> None:
        request.refuse_columns(str(path))
        dtype, (dim,) = np.dtype(VECS_TYPES[path.suffix.lower()]), _leading_numbers(path, 1)
        count, rest = divmod(path.stat().st_size, 4 + dim * dtype.itemsize)
        super().__init__(str(path), (count, dim), dtype)
        self._path, self._record = path.absolute(), np.dtype([("dim", "<i4"), ("values", dtype, (dim,))])
        if rest:
            for _ in self._blocks(self._block_rows):  # a ragged row is the other cause
                pass
            raise ValueError(f"{path} is truncated: it ends in row {count:,}")

    def _array(self) -> np.ndarray:
        return self._records()["values"]

    def _picked(self, rows: slice) -> np.ndarray:
        records = self._records()[rows]
        for odd in np.flatnonzero(records["dim"] != self.dim)[:1]:
            found = f"row {rows.start + odd:,} has {records['dim'][odd]:,} dimensions"
            raise ValueError(f"{self.name} is ragged or damaged: {found}, but row 0 has {self.dim:,}")
        return records["values"]

    def _records(self) -> np.ndarray:
        return np.memmap(self._path, self._record, "r", shape=len(self))


def _leading_numbers(path: Path, count: int) -> list[int]:
    numbers = np.fromfile(path, "<u4", count)
    if len(numbers) < count:
        raise ValueError(f"{path} is truncated: it ends in its header")
    return numbers.tolist()
