"""One array in one immutable file: its bytes in C order, then a checksum for each chunk of rows."""

import math
import mmap
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from vorodex.storage import disk
from vorodex.storage.errors import StorageError

FILE_NAME = re.compile(r"[0-9a-f]{16}\.array")
DTYPES = frozenset(
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
)
CHUNK_BYTES = 4 << 10  # a page: checking one row of a file that is not in memory then reads little more than the row
SMALL_BYTES = 256 << 10  # up to here an array is read and checked on loading, and holds no file open
WRITE_BYTES = 4 << 20
ALIGNMENT = 64
CHECKSUM = np.dtype("<u8")


@dataclass(frozen=True)
class Layout:
    """Where an array is and what it looks like: its entry in the manifest."""

    file: str
    dtype: str
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise TypeError(f"only arrays of plain numbers can be stored, not {self.dtype}")
        if not FILE_NAME.fullmatch(self.file) or not all(type(size) is int and size >= 0 for size in self.shape):
            raise ValueError(f"impossible entry {self}")

    @classmethod
    def new(cls, array: np.ndarray) -> Self:
        return cls(f"{secrets.token_hex(8)}.array", array.dtype.name, array.shape)

    @property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(self.dtype).newbyteorder("<")

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.stored_dtype.itemsize

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.stored_dtype.itemsize

    @property
    def chunk_rows(self) -> int:
        return -(-CHUNK_BYTES // max(self.row_bytes, 1))

    @property
    def chunk_bytes(self) -> int:
        return max(self.chunk_rows * self.row_bytes, 1)

    @property
    def chunks(self) -> int:
        return -(-self.data_bytes // self.chunk_bytes)

    @property
    def file_bytes(self) -> int:
        return self.data_bytes + self.chunks * CHECKSUM.itemsize

    @property
    def seed(self) -> int:
        """Checksums are seeded by the file's name, so that a whole file under the wrong name fails them too."""
        return int(self.file[:16], 16)


class Mapped(mmap.mmap):
    """A mapped array file that knows which of its chunks are still unchecked.

    It is the base of every view of the array, so the checksums can be found from any of them.
    """

    path: Path
    layout: Layout
    unchecked: np.ndarray
    verified: bool
    _chunk_rows: int

    @classmethod
    def open(cls, path: Path, layout: Layout) -> Self:
        with path.open("rb") as file:
            mapped = cls(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapped.path, mapped.layout, mapped._chunk_rows = path, layout, layout.chunk_rows
        mapped.unchecked, mapped.verified = np.ones(layout.chunks, bool), False
        return mapped

    def verify(self, rows: ArrayLike | slice | None = None) -> None:
        # No lock: flags only ever clear, after the check, so a race costs at most a chunk checked twice.
        if self.verified:
            return
        layout = self.layout
        size, seed, data = layout.chunk_bytes, layout.seed, memoryview(self)[: layout.data_bytes]
        if rows is None:
            chunks = np.flatnonzero(self.unchecked)
        elif isinstance(rows, slice):
            first = rows.start // self._chunk_rows
            chunks = first + np.flatnonzero(self.unchecked[first : -(-rows.stop // self._chunk_rows)])
        else:
            chunks = np.asarray(rows, np.intp).ravel() // self._chunk_rows
            chunks = chunks[self.unchecked[chunks]]
            if not chunks.size:
                return
            chunks = np.array(sorted(set((chunks % len(self.unchecked)).tolist())))  # np.unique starts slowly
            for start in (chunks * size).tolist() if hasattr(self, "madvise") else ():  # or each would be read in turn
                self.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, size + start % mmap.PAGESIZE)
        expected = np.frombuffer(self, CHECKSUM, offset=len(data))[chunks]
        for chunk, checksum in zip(chunks.tolist(), expected.tolist(), strict=True):
            start = chunk * size
            if xxh3_64_intdigest(data[start : start + size], seed) != checksum:
                raise StorageError(f"{self.path} is damaged: the chunk at byte {start:,} fails its checksum")
        self.unchecked[chunks] = False
        self.verified = not self.unchecked.any()


def mapping_of(array: np.ndarray) -> Mapped | None:
    """The stored file that an array is a view of, if any."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, Mapped) else None


def write(folder: Path, layout: Layout, array: np.ndarray) -> None:
    if (source := mapping_of(array)) is not None:
        source.verify()  # or damage would get a fresh checksum
    disk.write_new(folder / layout.file, _pieces(layout, np.atleast_1d(array)))


def read(folder: Path, layout: Layout, just_written: bool = False) -> np.ndarray:
    """A read-only, aligned array. Only its size is checked, unless it is small."""
    path = folder / layout.file
    if (size := path.stat().st_size) != layout.file_bytes:
        fault = "truncated" if size < layout.file_bytes else "damaged"
        raise StorageError(f"{path} is {fault}: it has {size:,} bytes instead of {layout.file_bytes:,}")
    if not size:  # an empty file cannot be mapped
        return _aligned_copy(b"", layout)
    mapped = Mapped.open(path, layout)
    mapped.verified = just_written
    if size > SMALL_BYTES:
        return np.ndarray(layout.shape, layout.dtype, mapped)
    mapped.verify()
    with mapped:
        return _aligned_copy(mapped[: layout.data_bytes], layout)


def _pieces(layout: Layout, array: np.ndarray) -> Iterator[bytes | memoryview]:
    size, seed = layout.chunk_bytes, layout.seed
    step = layout.chunk_rows * max(WRITE_BYTES // size, 1)
    checksums: list[int] = []
    for first in range(0, len(array) if array.size else 0, step):
        piece = np.ascontiguousarray(array[first : first + step], layout.stored_dtype).reshape(-1).view(np.uint8).data
        checksums += (xxh3_64_intdigest(piece[start : start + size], seed) for start in range(0, len(piece), size))
        yield piece
    yield np.array(checksums, CHECKSUM).tobytes()


def _aligned_copy(data: bytes, layout: Layout) -> np.ndarray:
    room = np.empty(len(data) + ALIGNMENT, np.uint8)
    start = -room.ctypes.data % ALIGNMENT
    room[start : start + len(data)] = np.frombuffer(data, np.uint8)
    room.flags.writeable = False
    return np.ndarray(layout.shape, layout.dtype, room, start)
