"""Sources whose rows are one NumPy array: in memory, or mapped from a file."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from vorodex.rows.sources.base import Source


class Indexable(Source):
    def __init__(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(name, shape[1], dtype)
        self._count = shape[0]

    @abstractmethod
    def _array(self) -> np.ndarray: ...

    def __len__(self) -> int:
        return self._count

    def matrix(self, memory: int | None = None) -> np.ndarray:
        array = self._array()
        readable = array.dtype == self.dtype and array.flags.c_contiguous and array.flags.aligned
        return array if readable else super().matrix(memory)

    def _blocks(self, rows: int) -> Iterator[np.ndarray]:
        rows *= max(1, self._block_rows // rows)
        for start in range(0, len(self), rows):
            yield self._picked(slice(start, start + rows))

    def _picked(self, rows: slice) -> np.ndarray:
        """A file is mapped anew for each block, so that the pages already read leave this process's memory."""
        return self._array()[rows]


class InMemory(Indexable):
    def __init__(self, array: np.ndarray, name: str = "the array") -> None:
        super().__init__(name, array.shape, array.dtype)
        self._rows = array

    def _array(self) -> np.ndarray:
        return self._rows


class Mapped(Indexable):
    """An array that lies in a file as it would in memory."""

    def __init__(
        self, path: Path, offset: int, shape: tuple[int, int], dtype: np.dtype, order: Literal["C", "F"] = "C"
    ) -> None:
        super().__init__(str(path), shape, dtype)
        whole = (path.stat().st_size - offset) // (shape[1] * dtype.itemsize)
        if whole < shape[0]:
            place = f"it ends in row {whole:,} of {shape[0]:,}" if order == "C" else f"it lacks part of {shape}"
            raise ValueError(f"{path} is truncated: {place}")
        self._path, self._offset, self._stored, self._order = path.absolute(), offset, dtype, order

    def _array(self) -> np.ndarray:
        return np.memmap(self._path, self._stored, "r", self._offset, (len(self), self.dim), self._order)
