"""Ids and attributes that come in files of their own, in the order of the rows."""

from collections.abc import Collection
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from vorodex.rows.formats import TABLES, loaded, require_file
from vorodex.rows.names import ID_NAMES, named_like
from vorodex.rows.sources import Source
from vorodex.rows.sources.npy import load_npy


def read_ids(path: Path) -> np.ndarray:
    """The array in a .npy file, or the lines of a .txt file, for the index to accept or refuse as ids."""
    if path.suffix.lower() not in (".npy", ".txt"):
        raise ValueError(f"cannot read ids from {path}: it must be a file ending in .npy or .txt")
    require_file(path)
    if path.suffix.lower() == ".npy":
        return load_npy(path)
    from vorodex.rows.tables.text import lines_of

    return np.array([name for line in lines_of(path) if (name := line.strip())], object)


def with_attributes(source: Source, path: Path, ids: np.ndarray | None) -> Any:
    """The attributes of a source whose rows have these ids, and those in a file."""
    table = read_attributes(path, len(source), source.kept.texts)
    usual = (*ID_NAMES, (source.kept.ids or "id").casefold())
    for name in named_like(table.column_names, usual) if ids is not None else ():
        ours, theirs = (list(map(_as_text, values)) for values in (np.asarray(ids).tolist(), table[name].to_pylist()))
        if ours == theirs:
            table = table.drop_columns(name)
        elif len(ours) == len(theirs) and not set(ours).isdisjoint(theirs):
            row = next(row for row, own in enumerate(ours) if own != theirs[row])
            found = f"row {row:,} has {theirs[row]!r} in {name!r}, but its vector has the id {ours[row]!r}"
            raise ValueError(f"{path} has other ids than {source.name}, or has them in another order: {found}")
    for name in source.attributes.column_names if source.attributes else ():
        if name in table.column_names:
            raise ValueError(f"{source.name} and {path} both have a column {name!r}")
        table = table.append_column(name, source.attributes[name])
    return table


def _as_text(name: Any) -> str:
    return str(int(name) if isinstance(name, float) and name.is_integer() else name)


def read_attributes(path: Path, count: int, texts: Collection[str] = ()) -> Any:
    """The pyarrow table in a file, which must have `count` rows."""
    import pyarrow.compute as pc

    from vorodex.rows.tables.cells import as_attributes
    from vorodex.rows.tables.delimited import Delimited

    if (reader := TABLES.get(path.suffix.lower())) is None:
        raise ValueError(f"cannot read attributes from {path}: it must be a file ending in {', '.join(TABLES)}")
    require_file(path)
    file = Delimited(path, of_attributes=True) if loaded(reader) is Delimited else loaded(reader)(path)
    table, advice = file.read(), ""
    if isinstance(file, Delimited) and len(table) != count:
        advice = f", taking line {file.dialect.skipped} for its header"
        if table.num_columns:
            # Blank rows are rows of nulls only as far as the count needs them.
            filled = pc.indices_nonzero(reduce(pc.or_, map(pc.is_valid, table.columns)))
            if len(filled) == count:
                table = table.take(filled)
            elif not len(filled) or filled[-1].as_py() < count:
                table = table.slice(0, count)
            elif len(filled) < len(table):
                advice += f"; {len(table) - len(filled):,} of them are blank"
    if len(table) != count:
        raise ValueError(f"there are {count:,} vectors, but {path} has {len(table):,} rows{advice}")
    file.check_names(table.column_names)
    return as_attributes(table, file.decimal_mark if file.untyped else None, texts)
