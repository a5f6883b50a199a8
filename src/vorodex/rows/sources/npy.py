"""NumPy's .npy and .npz files."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np

from vorodex.rows.sources.arrays import Mapped
from vorodex.rows.sources.base import Request, Source, row_shape
from vorodex.rows.sources.named import choose_arrays, described

_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field


class _Header(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype
    size: int


def open_npy(path: Path, request: Request) -> Source:
    request.refuse_columns(str(path))
    with path.open("rb") as file:
        header = _header(file, str(path))
    return Mapped(path, header.size, row_shape(str(path), header.shape, request.part), header.dtype, header.order)


def load_npy(path: Path) -> np.ndarray:
    """An array of any shape."""
    with path.open("rb") as file:
        return _load(file, str(path))


def open_npz(path: Path, request: Request) -> Source:
    with _archive(path) as archive:
        members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
        headers = {}
        for name, info in members.items():
            with archive.open(info) as file:
                headers[name] = _header(file, f"{name} in {path}")
    vectors, ids = choose_arrays(path, {name: (h.shape, h.dtype) for name, h in headers.items()}, request)
    header, member = headers[vectors], members[vectors]
    shape = row_shape(str(path), header.shape, request.part)
    source: Source = _Zipped(path, member.filename, header, shape)
    if member.compress_type == zipfile.ZIP_STORED:
        if member.file_size < header.size + shape[0] * shape[1] * header.dtype.itemsize:
            raise ValueError(f"{vectors} in {path} is truncated")
        with path.open("rb") as file:
            file.seek(member.header_offset)
            start = member.header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
        source = Mapped(path, start + header.size, shape, header.dtype, header.order)
    return described(source, path, members, vectors, ids, _load_member)


class _Zipped(Source):
    def __init__(self, path: Path, member: str, header: _Header, shape: tuple[int, int]) -> None:
        super().__init__(str(path), shape[1], header.dtype)
        self._path, self._member, self._header, self._count = path.absolute(), member, header, shape[0]

    def __len__(self) -> int:
        return self._count

    def _blocks(self, rows: int) -> Iterator[np.ndarray]:
        _, order, dtype, header_size = self._header
        if order == "F":  # no row is complete before the last column
            rows = len(self) or 1
        with _archive(self._path) as archive, archive.open(self._member) as file:
            file.read(header_size)
            for start in range(0, len(self), rows):
                size = min(rows, len(self) - start) * self.dim * dtype.itemsize
                if len(data := file.read(size)) < size:
                    raise ValueError(f"{self._member} in {self.name} is truncated")
                yield np.frombuffer(data, dtype).reshape((-1, self.dim), order=order)


def _header(file: IO[bytes], name: str) -> _Header:
    npy = np.lib.format
    if not npy.MAGIC_PREFIX.startswith(file.read(len(npy.MAGIC_PREFIX))):
        raise ValueError(f"{name} is not a .npy file; write one with numpy.save")
    file.seek(0)
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read(file)
    except OSError:
        raise
    except Exception as error:  # a broken header surfaces as whatever Python's parser made of it
        raise ValueError(f"{name} is truncated or damaged: {error}") from error
    return _Header(shape, "F" if fortran else "C", dtype, file.tell())


def _load(file: IO[bytes], name: str) -> np.ndarray:
    if _header(file, name).dtype.hasobject:
        raise ValueError(f"{name} holds pickled objects, which are not loaded; save strings with .astype(str)")
    file.seek(0)
    try:
        return np.lib.format.read_array(file)
    except ValueError as error:
        raise ValueError(f"{name} is truncated or damaged: {error}") from None


def _load_member(path: Path, name: str) -> np.ndarray:
    with _archive(path) as archive, archive.open(f"{name}.npy") as file:
        return _load(file, f"{name} in {path}")


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a .npz file: {error}") from None
