"""The attributes of a folder's files, as one table."""

from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from vorodex.rows.tables.base import joined
from vorodex.rows.tables.cells import typed

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def joined_parts(
    name: str, tables: list[pa.Table | None], counts: list[int], keys: list[dict[str, str]], text: bool
) -> pa.Table:
    """Each file has its table, if any, its number of rows, and the values that the names of its folders give.

    With `text`, all cells are text that is yet to be typed, and those values stay so too.
    """
    blank = (pa.table({"": pa.nulls(count)}).select([]) for count in counts)
    try:
        whole = joined([nothing if table is None else table for table, nothing in zip(tables, blank, strict=True)])
    except pa.ArrowException as error:
        raise ValueError(f"the files in {name} give a column different types: {error}") from None
    for key in dict.fromkeys(key for own in keys for key in own if key not in whole.column_names):
        values = [None if own.get(key, _HIVE_NULL) == _HIVE_NULL else unquote(own[key]) for own in keys]
        column = pa.array(values, pa.large_string())
        column = column if text else typed(column, ".")
        whole = whole.append_column(key, column.take(np.repeat(np.arange(len(counts)), counts)))
    return whole
