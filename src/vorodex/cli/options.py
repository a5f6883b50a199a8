"""The options that commands share, and what they stand for. Defaults and checks of settings are the library's."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

Rows = Annotated[
    Path,
    Argument(
        metavar="FILE", help="Vectors: .npy, .npz, HDF5, Parquet, Arrow, JSON Lines, CSV, .fvecs, .fbin, or a folder."
    ),
]
VectorColumn = Annotated[
    list[str] | None, Option(metavar="NAME", help="The column of vectors; or of a dimension, repeated or as 'dim_*'.")
]
IdColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column of ids, or '' for none. Default: as before, or 'id'.")
]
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
