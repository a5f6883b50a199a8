"""The files that results are written as. A format is one writer and its suffix in `WRITERS`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    import numpy as np

PIECE_ROWS = 1 << 16


@dataclass(frozen=True)
class Result:
    """One result in two shapes: named columns of numbers or strings for tables, and an array for .npy."""

    columns: "dict[str, np.ndarray]"
    array: "np.ndarray"

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def table(self) -> Any:
        import pyarrow as pa

        return pa.table({name: _arrow(column) for name, column in self.columns.items()})


def _arrow(column: "np.ndarray") -> Any:
    import pyarrow as pa

    if column.dtype.kind in "OU":
        return pa.array(column.astype(object), pa.large_string())
    numbers = column.astype(column.dtype.newbyteorder("="), order="C", copy=False)
    # `pa.array` would first import pandas, if that is installed, which takes longer than a small search.
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, pa.py_buffer(numbers)])


def write_csv(result: Result, file: BinaryIO) -> None:
    """Text that a spreadsheet would run gets an apostrophe in front. So does an apostrophe, so it can be undone."""
    from pyarrow import csv

    table = result.table()
    for place, column in enumerate(table.columns):
        if column.type == "large_string":
            from pyarrow.compute import replace_substring_regex

            table = table.set_column(place, table.field(place), replace_substring_regex(column, _RUNS, r"'\0"))
    file.write(",".join(result.columns).encode() + b"\n")
    csv.write_csv(table, file, csv.WriteOptions(include_header=False, batch_size=PIECE_ROWS))


def _write_jsonl(result: Result, file: BinaryIO) -> None:
    line = "{" + ", ".join(f"{json.dumps(name)}: %s" for name in result.columns) + "}\n"
    quoted = json.JSONEncoder(ensure_ascii=False).encode
    for batch in result.table().to_batches(PIECE_ROWS):
        cells = [
            map(quoted, column.to_pylist()) if column.type == "large_string" else column.cast("string").to_pylist()
            for column in batch.columns
        ]
        file.write("".join(map(line.__mod__, zip(*cells, strict=True))).encode())


def _write_parquet(result: Result, file: BinaryIO) -> None:
    from pyarrow import parquet

    parquet.write_table(result.table(), file)


def _write_npy(result: Result, file: BinaryIO) -> None:
    import numpy as np

    array = result.array
    if array.dtype == object:  # string ids, padded with None
        array = np.where(np.equal(array, np.array(None)), "", array).astype(str)
    np.save(file, array, allow_pickle=False)


_RUNS = r"^(\s*[-=+@\x{FF0D}\x{FF1D}\x{FF0B}\x{FF20}]|['\t\r\n])"  # also in their full-width forms
WRITERS: dict[str, Callable[[Result, BinaryIO], None]] = {
    ".csv": write_csv,
    ".jsonl": _write_jsonl,
    ".parquet": _write_parquet,
    ".npy": _write_npy,
}
