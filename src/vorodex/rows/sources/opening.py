"""From what the user gave to its `Source`. A file format is one reader and its suffixes in `_READERS`."""

import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from vorodex.rows import checks
from vorodex.rows.sources.arrays import InMemory
from vorodex.rows.sources.base import Part, Request, Source
from vorodex.rows.sources.benchmark_files import BIN_TYPES, VECS_TYPES
from vorodex.rows.sources.folders import Folder, files_in

# By name, so that h5py and pyarrow are imported only for their own files.
_READERS = {
    ".npy": "npy.open_npy",
    ".npz": "npy.open_npz",
    **dict.fromkeys([".hdf5", ".h5"], "hdf5.open_hdf5"),
    **dict.fromkeys(VECS_TYPES, "benchmark_files.Vecs"),
    **dict.fromkeys(BIN_TYPES, "benchmark_files.open_bin"),
}


def open_source(
    x: Any, vector_column: str | Sequence[str] | None = None, id_column: str | None = None, part: Part = "train"
) -> Source:
    """The rows of an array, a list, a table, a tensor, a file or a folder of files.

    `vector_column` and `id_column` settle what is not obvious in a table, or among a file's named arrays. In a
    file that holds both, `part` picks the collection ("train") or the queries ("test").
    """
    request = Request(vector_column, id_column, part)
    if isinstance(x, str | os.PathLike):
        return _open_path(Path(x), request)
    if isinstance(x, Source):
        request.refuse_columns("a source that is already open")
        return x
    request.refuse_columns("the array")
    if type(x) in (np.ndarray, np.memmap) and x.ndim == 2 and x.dtype.kind in "biuf":
        return InMemory(x) if 0 < x.shape[1] <= checks.MAX_DIM else InMemory(checks.as_matrix(x))
    return InMemory(checks.as_matrix(x))


def _open_path(path: Path, request: Request) -> Source:
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if path.is_dir():
        source: Source = Folder(path, [_open_file(file, request) for file in _data_files(path)])
    else:
        source = _open_file(path, request)
    if not any(len(part) for part in source.parts):
        raise ValueError(f"{path} is empty: it has no rows")
    return source


def _data_files(folder: Path) -> list[Path]:
    files = [path for path in files_in(folder) if _reader(path)]
    if not files:
        raise ValueError(f"the folder {folder} has no file ending in {', '.join(_READERS)}")
    for path in files:
        if _reader(path) != _reader(files[0]):
            raise ValueError(f"the files in a folder must be of one format, but it has {files[0]} and {path}")
    return files


def _reader(path: Path) -> str | None:
    return _READERS.get(path.suffix.lower())


def _open_file(path: Path, request: Request) -> Source:
    if (reader := _reader(path)) is None:
        raise ValueError(f"cannot read rows from {path}: it must be a file ending in {', '.join(_READERS)}")
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty")
    module, function = reader.split(".")
    return getattr(import_module(f"{__package__}.{module}"), function)(path, request)
