"""From what the user gave to its `Source`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from vorodex.rows import checks
from vorodex.rows.formats import ARRAYS, TABLES, loaded, require_file
from vorodex.rows.sources.base import Kept, NoRows, Part, Request, Source
from vorodex.rows.sources.folders import Folder, files_in, refuse_left_out
from vorodex.rows.sources.values import in_kept_order, is_columnar, open_value

_READERS = ARRAYS | TABLES


def open_source(
    x: Any,
    vector_column: str | Sequence[str] | None = None,
    id_column: str | None = None,
    part: Part = "train",
    kept: Kept | None = None,
) -> Source:
    """The rows of an array, a list, a table, a tensor, a file or a folder of files.

    `vector_column` and `id_column` settle what is not obvious in a table, or among a file's named arrays. In a
    file that holds both, `part` picks the collection ("train") or the queries ("test"). `kept` is that of the
    index which the rows are for.
    """
    request = Request(vector_column, id_column, part, kept or Kept())
    if isinstance(x, Source):
        request.refuse_columns("a source that is already open")
        return x
    if not isinstance(x, str | os.PathLike):
        return open_value(x, request)
    path = Path(x)
    if isinstance(x, str) and path.suffix.lower() not in _READERS and not os.path.exists(x):
        raise FileNotFoundError(f"there is no file or folder {x[:200]!r}; if it is text, embed it as a vector first")
    require_file(path)
    return _open_folder(path, request) if path.is_dir() else _open_file(path, request)


def opened_if_named(x: Any, kept: Kept | None, part: Part = "train") -> Any:
    """A file or a table as a `Source`. Anything else as it is."""
    named = isinstance(x, str | os.PathLike | Source) or is_columnar(x)
    return open_source(x, part=part, kept=kept) if named else x


def as_array(x: Any, kept: Kept | None = None) -> Any:
    """For NumPy to read: the vectors of a file or table, the values of a tensor, or else `x` itself."""
    if isinstance(source := opened_if_named(x, kept, "test"), Source):
        return source.matrix()
    return checks.without_tensors(in_kept_order(x, kept.vectors) if kept else x)


def _open_folder(folder: Path, request: Request) -> Source:
    found = list(files_in(folder))
    files = [path for path in found if path.suffix.lower() in _READERS]
    if not files:
        raise ValueError(f"the folder {folder} has no file ending in {', '.join(_READERS)}")
    for path in files:
        if _READERS[path.suffix.lower()] != _READERS[files[0].suffix.lower()]:
            raise ValueError(f"the files in a folder must be of one format, but it has {files[0]} and {path}")
    refuse_left_out(files, [path for path in found if path.suffix.lower() not in _READERS], _READERS)
    parts = []
    for path in files:
        with suppress(NoRows):  # parallel writers leave such parts
            parts.append(_open_file(path, request))
    if not parts:
        raise NoRows(f"{folder} is empty: its files have no rows")
    return Folder(folder, parts)


def _open_file(path: Path, request: Request) -> Source:
    if (suffix := path.suffix.lower()) not in _READERS:
        raise ValueError(f"cannot read rows from {path}: it must be a file ending in {', '.join(_READERS)}")
    require_file(path)
    if suffix in TABLES:
        from vorodex.rows.sources.tabular import Tabular

        return Tabular(loaded(TABLES[suffix])(path), request)
    if not len(source := loaded(ARRAYS[suffix])(path, request)):
        raise NoRows(f"{path} is empty: it has no rows")
    return source
