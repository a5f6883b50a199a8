"""The options that commands share, and what they stand for. Defaults and checks of settings are the library's."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

import vorodex
from vorodex.cli import terminal

if TYPE_CHECKING:
    from vorodex.rows.sources import Part, Source

Rows = Annotated[
    Path,
    Argument(
        metavar="FILE", help="Vectors: .npy, .npz, HDF5, Parquet, Arrow, JSON Lines, CSV, .fvecs, .fbin, or a folder."
    ),
]
VectorColumn = Annotated[
    list[str] | None, Option(metavar="NAME", help="The column of vectors; or of a dimension, repeated or as 'dim_*'.")
]
IdColumn = Annotated[str | None, Option(metavar="NAME", help="The column of ids, or '' for none. Default: 'id'.")]
SavedIndex = Annotated[Path, Argument(metavar="INDEX", help="A folder written by 'vorodex build'.")]
Threads = Annotated[int | None, Option(help="Threads to use. Default: all cores.")]
Ids = Annotated[
    Path | None, Option(help="A .npy file of integers or strings, or a .txt file with a string on each line.")
]
Attributes = Annotated[Path | None, Option(help="A table with a line for each row: CSV, JSON Lines, Parquet or Arrow.")]
Where = Annotated[str | None, Option(help="""A filter in JSON, such as '{"lang": "en", "year": [2025, 2026]}'.""")]
Device = Annotated[str | None, Option(help="cpu (default), or a GPU: cuda, cuda:1, ...")]
Memory = Annotated[str | None, Option(help="Most working memory to use, such as 2GB.")]
Seed = Annotated[int | None, Option(help="Makes the result repeatable.")]


def given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def open_rows(path: Path, vector_column: list[str] | None, id_column: str | None, part: "Part" = "train") -> "Source":
    from vorodex.rows.sources import open_source

    if is_index(path):
        raise ValueError(f"{path} is an index, but a file of vectors is needed in its place")
    return open_source(
        path, vector_column[0] if vector_column and len(vector_column) == 1 else vector_column or None, id_column, part
    )


def is_index(path: Path) -> bool:
    """Whether a FILE_OR_INDEX is meant as an index, even a damaged one."""
    if not path.is_dir():
        return False
    from vorodex.storage import holds_index

    return path.suffix == ".vdx" or holds_index(path)


def is_sharded(path: Path) -> bool:
    from vorodex.storage import holds_index, manifest

    return holds_index(path) and "shards" in manifest.read(path).meta


def load_index(path: Path, threads: int | None = None) -> "vorodex.Index":
    if is_sharded(path):
        raise ValueError(f"{path} is sharded, so it works only with search, add, remove, check and info")
    return vorodex.Index.load(path, threads=threads, verbose=terminal.shows_progress())


def parsed_filter(where: str | None) -> dict[str, Any] | None:
    if where is None:
        return None
    advice = """--where must be a JSON object that names a column, such as '{"lang": "en"}'"""
    try:
        columns = json.loads(where)
    except ValueError as error:
        raise BadParameter(f"{advice}: {error}") from None
    if not isinstance(columns, dict) or not columns:
        raise BadParameter(f"{advice}, not {where}")
    return columns


def compare_metrics(file: Path, metric: str | None, index: "vorodex.Index") -> None:
    if metric not in (None, index.metric):
        warnings.warn(f"{file} names the metric {metric}, but the index uses {index.metric}", stacklevel=1)
