"""The files that results are written as. A format is one writer and its suffix in `WRITERS`."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    import numpy as np

PIECE_ROWS = 1 << 16


@dataclass(frozen=True)
class Result:
    """One result in two shapes: named NumPy or Arrow columns for tables, and an array for .npy."""

    columns: dict[str, Any]
    array: "np.ndarray"

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def table(self) -> Any:
        import pyarrow as pa

        return pa.table({name: _arrow(column) for name, column in self.columns.items()})


def _arrow(column: Any) -> Any:
    import pyarrow as pa

    if isinstance(column, pa.ChunkedArray):
        return column
    if column.dtype.kind in "OU":
        return pa.array(column.astype(object), pa.large_string())
    numbers = column.astype(column.dtype.newbyteorder("="), order="C", copy=False)
    # `pa.array` would first import pandas, if that is installed, which takes longer than a small search.
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, pa.py_buffer(numbers)])


def write_csv(result: Result, file: BinaryIO) -> None:
    """Text that a spreadsheet would run gets an apostrophe in front. So does an apostrophe, so it can be undone."""
    import pyarrow as pa
    from pyarrow import csv

    table = result.table()
    for place, column in enumerate(table.columns):
        if pa.types.is_nested(column.type) or column.type in (pa.binary(), pa.large_binary()):
            column = pa.array([None if cell is None else _json(cell) for cell in column.to_pylist()], pa.large_string())
        if column.type == pa.large_string():
            from pyarrow.compute import replace_substring_regex

            table = table.set_column(place, table.column_names[place], replace_substring_regex(column, _RUNS, r"'\0"))
    names = (re.sub(_RUNS, r"'\g<0>", name).replace('"', '""') for name in result.columns)
    file.write(",".join(name if name.isidentifier() else f'"{name}"' for name in names).encode() + b"\n")
    csv.write_csv(table, file, csv.WriteOptions(include_header=False, batch_size=PIECE_ROWS))


def _write_jsonl(result: Result, file: BinaryIO) -> None:
    line = "{" + ", ".join(_json(name).replace("%", "%%") + ": %s" for name in result.columns) + "}\n"
    for batch in result.table().to_batches(PIECE_ROWS):
        file.write("".join(map(line.__mod__, zip(*map(_json_cells, batch.columns), strict=True))).encode())


def _json_cells(column: Any) -> Iterable[str]:
    import pyarrow as pa
    import pyarrow.compute as pc

    if not (pa.types.is_integer(column.type) or column.type in (pa.float32(), pa.float64())):
        return map(_json, column.to_pylist())
    return pc.if_else(pc.is_finite(column), column.cast(pa.string()), None).fill_null("null").to_pylist()


def _write_parquet(result: Result, file: BinaryIO) -> None:
    from pyarrow import parquet

    parquet.write_table(result.table(), file)


def _write_npy(result: Result, file: BinaryIO) -> None:
    import numpy as np

    array = result.array
    if array.dtype == object:  # string ids, padded with None
        array = np.where(np.equal(array, np.array(None)), "", array).astype(str)
    np.save(file, array, allow_pickle=False)


_json = json.JSONEncoder(ensure_ascii=False, default=str).encode
_RUNS = "^(\\s*[-=+@\uff0d\uff1d\uff0b\uff20]|['\t\r\n])"  # also in their full-width forms
WRITERS: dict[str, Callable[[Result, BinaryIO], None]] = {
    ".csv": write_csv,
    ".jsonl": _write_jsonl,
    ".parquet": _write_parquet,
    ".npy": _write_npy,
}
