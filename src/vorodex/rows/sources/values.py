"""Rows that are already in memory: arrays, lists, tensors, data frames and Arrow values. None of those is imported."""

import sys
from typing import Any

import numpy as np

from vorodex.rows import checks
from vorodex.rows.names import HEAD_ROWS, id_like_column, is_label
from vorodex.rows.sources.arrays import InMemory
from vorodex.rows.sources.base import Request, Source


def open_value(x: Any, request: Request) -> Source:
    if is_columnar(x) and not (_is_pandas(x, "DataFrame") and _is_array(x, request)):
        from vorodex.rows.sources.tabular import Tabular

        return Tabular(_as_table(x), request)
    request.refuse_columns("the array")
    x = checks.without_tensors(x)
    if (
        type(x) in (np.ndarray, np.memmap)
        and x.ndim == 2
        and x.dtype.kind in "biuf"
        and 0 < x.shape[1] <= checks.MAX_DIM
    ):
        return InMemory(x)  # which converts it piece by piece, if at all
    return InMemory(checks.as_matrix(x))


def is_columnar(x: Any) -> bool:
    """Whether `x` is a table, or one column that has a vector in each cell."""
    if type(x) in (np.ndarray, list):
        return False
    if _is_pandas(x, "Series"):
        return bool(len(x)) and x.dtype.kind == "O" and hasattr(x.iloc[0], "__len__")
    if _has_columns(x):
        return _is_pandas(x, "DataFrame") or hasattr(x, "__arrow_c_stream__")
    if hasattr(x, "__arrow_c_stream__") or hasattr(x, "__arrow_c_array__"):
        from vorodex.rows.tables import base, vectors

        return vectors.are_in(base.plain(_as_column(x[:1])))
    return False


def _as_table(x: Any) -> Any:
    import pyarrow as pa

    from vorodex.rows.tables.frames import ArrowTable, DataFrame

    if _is_pandas(x, "Series"):
        return DataFrame(x.to_frame(x.name or "vector"))
    if _is_pandas(x, "DataFrame"):
        return DataFrame(x)
    return ArrowTable(pa.table(x if _has_columns(x) else {"vector": _as_column(x)}))


def _has_columns(x: Any) -> bool:
    return hasattr(type(x), "columns") or hasattr(type(x), "schema")


def _as_column(x: Any) -> Any:
    import pyarrow as pa

    return x if isinstance(x, pa.Array | pa.ChunkedArray) else pa.chunked_array(x)


def _is_array(frame: Any, request: Request) -> bool:
    """Whether a pandas frame has nothing but dimensions, so that the slower way through Arrow would add nothing."""
    if request.vector_column is not None or request.id_column is not None:
        return False
    if not all(isinstance(kind, np.dtype) and kind.kind in "biufc" for kind in set(frame.dtypes)):
        return False
    names = [name for name in (*frame.columns.tolist(), *frame.index.names) if isinstance(name, str)]
    return not any(map(is_label, names)) and id_like_column(frame.iloc[:HEAD_ROWS].to_numpy().real) is None


def _is_pandas(x: Any, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(x, getattr(sys.modules["pandas"], kind))
