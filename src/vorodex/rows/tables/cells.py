"""What text in cells stands for."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vorodex.rows.tables.base import BadRow, is_text, plain

# Wider than what is read as a number, so that a column of "1,200" or "5 %" is refused and not passed over as text.
NUMBER_LIKE = (
    "^[-+\u2212('$€£ \u00a0]*"
    "(\\d+([ ,.'\u2019\u00a0\u202f]\\d{3})*([.,]\\d*)?|[.,]\\d+)([eE][-+]?\\d+)?"
    "[-%)$€£ \u00a0]*$|^[-+]?(?i:nan|inf)$"
)
VECTOR_LIKE = r"^\s*((tensor|array)\()?[\[{]\s*(np\.\w+\()?[-+]?\.?\d"
NUMBERS_LIKE = r"^[\s(\[]*(np\.\w+\()?[-+]?\.?\d[-+.\deE]*\)?[,;|\s]+(np\.\w+\()?[-+]?\.?\d"  # more than one
_WHOLE = r"^(0|-?[1-9]\d*)$"
_WHOLE_WITH_POINT = r"^(0|-?[1-9]\d{0,14})[.,]0$"
_NO_NUMBER = r"^(?i:nan|#?n/?a|null|none)$"
_PLAIN_NUMBER = r"^[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"  # "007" is not one


def trimmed(column: pa.ChunkedArray) -> pa.Array:
    """Without the spaces around each cell, and null where that leaves nothing."""
    cells = pc.utf8_trim_whitespace(plain(column))
    return _null_where(cells, pc.invert(pc.binary_length(cells).cast(pa.bool_())))


def share_like(cells: pa.Array, pattern: str) -> float:
    """Of the cells that are not null."""
    return float(pc.match_substring_regex(cells, pattern).true_count / max(len(cells) - cells.null_count, 1))


def present(cells: pa.Array) -> pa.Array:
    """Without the nulls, and the words that stand for a missing number."""
    return cells.filter(pc.invert(pc.match_substring_regex(cells, _NO_NUMBER))) if is_text(cells) else cells.drop_null()


def has_fractions(cells: pa.Array) -> bool:
    if is_text(cells):
        numbers = cells.filter(pc.match_substring_regex(cells, r"^[-+]?\d*[.,]?\d+([eE][-+]?\d+)?$"))
        cells = pc.replace_substring(numbers, ",", ".")
    elif not (pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type)):
        return False
    values = as_numpy(cells.drop_null().cast(pa.float64()))
    return bool((np.floor(values) < values).any())


def as_numbers(cells: pa.Array, decimal_mark: str, name: str) -> pa.Array:
    given, cells = cells, _with_points(cells, decimal_mark)
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64())
    low, high = 0, len(cells)  # the first fault is between these
    while high - low > 1:
        middle = (low + high) // 2
        try:
            cells[low:middle].cast(pa.float64())
            low = middle
        except pa.ArrowInvalid:
            high = middle
    raise BadRow(
        low, f"has {given[low].as_py()[:40]!r} in {name!r}, which is not a plain number like 1234{decimal_mark}5"
    )


def typed(cells: pa.Array, decimal_mark: str) -> pa.Array:
    """In the type that all cells fit without losing a digit, else as text."""
    if cells.null_count == len(cells):
        return pa.nulls(len(cells))
    known = _null_where(cells, pc.match_substring_regex(cells, _NO_NUMBER))  # among words, "NA" is one
    if share_like(known, _WHOLE) == 1:
        return _first_cast(known, pa.int64()) or cells
    if share_like(numbers := _with_points(known, decimal_mark), _PLAIN_NUMBER) == 1:
        return numbers.cast(pa.float64())
    if share_like(cells, "^(?i:true|false)$") == 1:
        return cells.cast(pa.bool_())
    if share_like(cells, r"^\d{4}-\d\d-\d\d") == 1:
        return _first_cast(cells, pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")) or cells
    return cells


def as_attributes(table: pa.Table, decimal_mark: str | None, texts: Collection[str]) -> pa.Table:
    """A decimal mark says that the cells are text of unknown type. The columns in `texts` then stay text."""
    columns = zip(table.column_names, map(plain, table.columns), strict=True)
    return pa.table({name: typed(c, decimal_mark) if decimal_mark and name not in texts else c for name, c in columns})


def as_ids(cells: pa.Array, untyped: bool, name: str) -> np.ndarray:
    """Whole numbers or strings. Text of unknown type is numbers only if all of it is, written the one usual way."""
    if cells.null_count:
        raise BadRow(first_null(cells), f"has no id in {name!r}")
    if untyped and share_like(cells, _WHOLE) == 1:
        cells = _first_cast(cells, pa.int64()) or cells
    elif untyped and share_like(cells, _WHOLE_WITH_POINT) == 1:  # as a column that was once floats is saved
        cells = _first_cast(pc.utf8_slice_codeunits(cells, 0, -2), pa.int64()) or cells
    elif pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        cells = _first_cast(cells, pa.int64()) or cells  # which refuses fractions, and floats too large to be exact
    if is_text(cells):
        return np.array(cells.to_pylist(), object)
    if not pa.types.is_integer(cells.type):
        raise BadRow(0, f"has an id of type {cells.type} in {name!r}, but ids are whole numbers or strings")
    return as_numpy(cells)


def as_numpy(values: pa.Array) -> np.ndarray:
    """A read-only view of numbers with no nulls. `to_numpy` would first import pandas, if that is installed."""
    return np.frombuffer(
        values.buffers()[1] or b"", dtype := numpy_type(values.type), len(values), values.offset * dtype.itemsize
    )


def numpy_type(kind: pa.DataType) -> np.dtype:
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return np.dtype(f"{letter}{kind.byte_width}")


def first_null(cells: pa.Array) -> int:
    return int(pc.indices_nonzero(cells.is_null())[0].as_py())


def _null_where(cells: pa.Array, absent: pa.Array) -> pa.Array:
    return pc.if_else(absent, pa.nulls(len(cells), cells.type), cells) if absent.true_count else cells


def _with_points(cells: pa.Array, decimal_mark: str) -> pa.Array:
    """Beside another decimal mark, a point is no part of a number."""
    if decimal_mark == ".":
        return cells
    return pc.replace_substring(pc.replace_substring(cells, ".", "!"), decimal_mark, ".")


def _first_cast(cells: pa.Array, *kinds: pa.DataType) -> pa.Array | None:
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            return cells.cast(kind)
    return None
