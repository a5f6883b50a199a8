"""Columns as rows of numbers. A fault is a `BadRow`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vorodex.rows.tables.base import BadRow, is_text, plain
from vorodex.rows.tables.cells import NUMBER_LIKE, as_numbers, as_numpy, first_null, share_like

_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray, pa.ListViewArray, pa.LargeListViewArray)


def is_list(column: pa.Array) -> bool:
    return isinstance(column, _LISTS)


def are_in(column: pa.Array) -> bool:
    """Whether its cells are to be read as whole vectors, and not as one number each."""
    return is_list(column) or (is_text(column) and share_like(column, NUMBER_LIKE) < 0.5)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def from_dimensions(table: pa.Table, decimal_mark: str) -> np.ndarray:
    """The rows of a table with one column for each dimension."""
    columns = [
        _values(plain(column), decimal_mark, name)
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    return np.array(columns).T


def from_vectors(column: pa.Array, name: str, dim: int | None) -> np.ndarray:
    """The rows of a column of lists, or of text such as "[0.1, 0.2]". Without `dim`, the first sets it."""
    if column.null_count:
        raise BadRow(first_null(column), f"has no vector in {name!r}")
    if is_text(column):
        column = _split(column, name)
    if not is_list(column):
        raise BadRow(0, f"has a value of type {column.type} in {name!r}, not a vector")
    lengths = as_numpy(pc.list_value_length(column))
    dim = int(lengths[0]) if dim is None else dim
    for row in np.flatnonzero(lengths != dim)[:1].tolist():
        raise BadRow(row, f"has {lengths[row]:,} numbers in {name!r}, but row 0 has {dim:,}")
    values = plain(column.flatten())
    try:
        numbers = _values(pc.ascii_trim_whitespace(values) if is_text(values) else values, ".", name)
    except BadRow as bad:
        raise BadRow(bad.row // dim, bad.fault) from None
    return numbers.reshape(len(column), dim)


def unwrapped(cells: pa.Array) -> pa.Array:
    """Text without the names of types that Python prints, as in [np.float32(0.5)] and tensor([0.5], device=...)."""
    if "(" not in (cells[0].as_py() or "("):
        return cells
    cells = pc.replace_substring_regex(cells, r"np\.\w+\(([^)]*)\)", r"\1")
    return pc.replace_substring_regex(cells, r"(?s)^(?:tensor|array)\((\[.*\])[^\]]*\)$", r"\1")


def _values(cells: pa.Array, decimal_mark: str, name: str) -> np.ndarray:
    if cells.null_count:
        raise BadRow(first_null(cells), f"has a missing value or NaN in {name!r}")
    if is_text(cells):
        cells = as_numbers(cells, decimal_mark, name)
    elif cells.type == pa.bool_():
        cells = cells.cast(pa.uint8())
    elif pa.types.is_decimal(cells.type) or not len(cells):
        cells = cells.cast(pa.float64())
    elif not is_number(cells.type):
        raise BadRow(0, f"has a value of type {cells.type} in {name!r}, not a number")
    return as_numpy(cells)


def _split(cells: pa.Array, name: str) -> pa.Array:
    """Lists of text, from numbers between commas as JSON has them, or between spaces as NumPy prints them."""
    cells = unwrapped(pc.ascii_trim_whitespace(cells))
    for opening, closing in "[]", "{}", "()":
        for row in pc.indices_nonzero(pc.xor(pc.starts_with(cells, opening), pc.ends_with(cells, closing)))[:1]:
            raise BadRow(row.as_py(), f"has a vector in {name!r} that is cut short, or that lacks quotes around it")
    cells = pc.ascii_trim(cells, "[]{}() \t\r\n")
    return pc.split_pattern(cells, ",") if "," in cells[0].as_py() else pc.ascii_split_whitespace(cells)
