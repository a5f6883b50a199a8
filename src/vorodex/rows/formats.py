"""The readers of files, by suffix. They are given by name, so that h5py and pyarrow load only for their own files."""

from importlib import import_module
from pathlib import Path
from typing import Any

ARRAYS = {
    ".npy": "sources.npy.open_npy",
    ".npz": "sources.npy.open_npz",
    **dict.fromkeys([".hdf5", ".h5"], "sources.hdf5.open_hdf5"),
    **dict.fromkeys([".fvecs", ".bvecs", ".ivecs"], "sources.benchmark_files.Vecs"),
    **dict.fromkeys([".fbin", ".u8bin", ".i8bin"], "sources.benchmark_files.open_bin"),
}
TABLES = {
    **dict.fromkeys([".csv", ".tsv"], "tables.delimited.Delimited"),
    **dict.fromkeys([".jsonl", ".ndjson"], "tables.jsonl.JsonLines"),
    ".parquet": "tables.arrow.Parquet",
    **dict.fromkeys([".arrow", ".feather"], "tables.arrow.Ipc"),
}


def loaded(reader: str) -> Any:
    module, name = reader.rsplit(".", 1)
    return getattr(import_module(f"{__package__}.{module}"), name)


def require_file(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if path.is_file() and not path.stat().st_size:
        raise ValueError(f"{path} is empty")
