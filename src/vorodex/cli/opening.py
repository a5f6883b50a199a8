"""Opening the files and the indexes that commands are given."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vorodex
from vorodex.cli import terminal

if TYPE_CHECKING:
    from vorodex.rows.sources import Kept, Part, Source


def open_rows(
    path: Path,
    vector_column: list[str] | None,
    id_column: str | None,
    part: "Part" = "train",
    kept: "Kept | None" = None,
) -> "Source":
    from vorodex.rows.sources import open_source

    if is_index(path):
        raise ValueError(f"{path} is an index, but a file of vectors is needed in its place")
    return open_source(
        path,
        vector_column[0] if vector_column and len(vector_column) == 1 else vector_column or None,
        id_column,
        part,
        kept,
    )


def kept_by(index: Any) -> "Kept | None":
    """The names by which an index reads tables."""
    return getattr(index, "_kept", None)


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


def compare_metrics(file: Path, metric: str | None, index: "vorodex.Index") -> None:
    if metric not in (None, index.metric):
        warnings.warn(f"{file} names the metric {metric}, but the index uses {index.metric}", stacklevel=1)
