"""Rows in users' files. A format is one reader and its suffixes in `_READERS`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

Part = Literal["train", "test"]

_ANN_BENCHMARKS_METRICS = {"euclidean": "l2", "angular": "cosine", "dot": "ip"}


@dataclass(frozen=True)
class RowFile:
    """What a file holds."""

    rows: np.ndarray
    metric: str | None = None  # the one the file names, in Vorodex's spelling if it has one


def open_rows(path: str | os.PathLike[str], part: Part = "train") -> np.ndarray:
    """The rows of a file as a 2-D array of their own type, mapped rather than read where the format allows.

    In a file that holds both, `part` picks the collection ("train") or the queries ("test").
    """
    return open_file(path, part).rows


def open_file(path: str | os.PathLike[str], part: Part = "train") -> RowFile:
    """Like `open_rows`, with whatever else the file says about its rows."""
    opened = _read(Path(path), part)
    rows = opened.rows
    if part == "test" and rows.ndim == 1:  # one query
        rows = rows[np.newaxis]
    if rows.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds values of type {rows.dtype}; real numbers are needed")
    if rows.ndim != 2:
        raise ValueError(f"{path} holds an array of shape {rows.shape}; two axes are needed, rows by dimensions")
    if not rows.size:
        raise ValueError(f"{path} is empty: its array has shape {rows.shape}")
    return replace(opened, rows=rows)


def open_ids(path: str | os.PathLike[str]) -> np.ndarray:
    """The array in a .npy file, or the lines of a .txt file, for the index to accept or refuse as ids."""
    path = Path(path)
    if path.suffix.lower() == ".txt":
        try:
            return np.array(path.read_text("utf-8-sig").removesuffix("\n").split("\n"), object)
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text: {error}") from None
    if path.suffix.lower() != ".npy":
        raise ValueError(f"cannot read ids from {path}: it must be a file ending in .npy or .txt")
    return _read(path, "train").rows


def open_attributes(path: str | os.PathLike[str]) -> Any:
    """The pyarrow table in a file. In CSV, an empty cell is a missing value."""
    from pyarrow import ArrowInvalid, csv, json, parquet

    only_empty = csv.ConvertOptions(null_values=[""], strings_can_be_null=True)
    # In a table of one column, an empty line is an empty cell.
    lines = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
    readers: dict[str, Callable[[Any], Any]] = {
        ".csv": lambda file: csv.read_csv(file, parse_options=lines, convert_options=only_empty),
        ".jsonl": json.read_json,
        ".parquet": lambda file: parquet.ParquetFile(file).read(),
    }
    if (reader := readers.get(Path(path).suffix.lower())) is None:
        raise ValueError(f"cannot read attributes from {path}: it must be a file ending in {', '.join(readers)}")
    try:
        table = reader(str(Path(path).resolve()))
    except ArrowInvalid as error:
        raise ValueError(f"cannot read attributes from {path}: {error}") from None
    for name, column in zip(table.column_names, table.columns, strict=True):
        if reader is readers[".csv"] and (not name or name != name.strip() or ";" in name or "\t" in name):
            cause = f"a column is named {name!r}, but the first line must name every column, with only commas between"
            raise ValueError(f"cannot read attributes from {path}: {cause}")
        if column.type == "double" and reader is not readers[".parquet"]:
            values = np.abs(column.drop_null().to_numpy())
            if len(values) and 2**63 <= values.max() < 1e40 and (values == np.floor(values)).all():
                cause = f"{name!r} holds whole numbers beyond int64, which would lose digits"
                raise ValueError(f"cannot read attributes from {path}: {cause}; give them as text, in JSON Lines")
    return table


def _read(path: Path, part: Part) -> RowFile:
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    reader = _READERS.get(path.suffix.lower())
    if reader is None or path.is_dir():
        raise ValueError(f"cannot read rows from {path}: it must be a file ending in {', '.join(_READERS)}")
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty")
    return reader(path, part)


def _read_npy(path: Path, part: Part) -> RowFile:
    with path.open("rb") as file:
        if file.read(len(np.lib.format.MAGIC_PREFIX)) != np.lib.format.MAGIC_PREFIX:
            raise ValueError(f"{path} is not a .npy file; write one with numpy.save")
    try:
        return RowFile(np.lib.format.open_memmap(path, mode="r"))
    except OSError:
        raise
    except Exception as error:  # a broken header surfaces as whatever Python's parser made of it
        raise ValueError(f"{path} is truncated, damaged or not an array of numbers: {error}") from error


def _read_hdf5(path: Path, part: Part) -> RowFile:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            dataset = file.get(part)
            if not isinstance(dataset, h5py.Dataset):
                raise ValueError(f"{path} has no dataset {part!r}, as ann-benchmarks files do; it has {list(file)}")
            named = file.attrs.get("distance")
            named = named.decode(errors="replace") if isinstance(named, bytes) else named
            metric = None if named is None else _ANN_BENCHMARKS_METRICS.get(str(named), str(named))
            # Chunked, compressed and unwritten datasets have no offset; one linked from elsewhere has another file's.
            offset = dataset.id.get_offset() if dataset.file == file and dataset.id.get_storage_size() else None
            if offset is None or dataset.dtype.kind not in "iuf":
                return RowFile(np.asarray(dataset[()]), metric)
            return RowFile(np.memmap(path, dataset.dtype, "r", offset, dataset.shape), metric)
    except PermissionError:
        raise
    except (OSError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is truncated, damaged or not an HDF5 file: {error}") from error


_READERS: dict[str, Callable[[Path, Part], RowFile]] = {".npy": _read_npy, ".hdf5": _read_hdf5, ".h5": _read_hdf5}
