"""Rows that are already in memory: arrays, lists, tensors, data frames and Arrow values. None of those is imported."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vorodex.rows import checks
from vorodex.rows.names import HEAD_ROWS, id_like_column, is_label
from vorodex.rows.sources.arrays import InMemory
from vorodex.rows.sources.base import Kept, Request, Source


def open_value(x: Any, request: Request) -> Source:
    if is_columnar(x) and not (_is_pandas(x, "DataFrame") and _is_array(x, request)):
        from vorodex.rows.sources.tabular import Tabular

        return Tabular(_as_table(x), request)
    request.refuse_columns("the array")
    if _is_pandas(x, "DataFrame"):
        source = InMemory(checks.as_matrix(x))
        source.kept = Kept(tuple(map(str, x.columns)))
        return source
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
    if isinstance(x, list | tuple):
        return bool(x) and isinstance(x[0], Mapping)
    if type(x) is np.ndarray:
        return x.dtype.kind == "O" and x.ndim == 1 and bool(len(x)) and isinstance(x[0], list | tuple | np.ndarray)
    if _is_pandas(x, "Series"):
        return bool(len(x)) and x.dtype.kind == "O" and hasattr(x.iloc[0], "__len__")
    if _has_columns(x):
        return _is_pandas(x, "DataFrame") or hasattr(x, "__arrow_c_stream__")
    if hasattr(x, "__arrow_c_stream__") or hasattr(x, "__arrow_c_array__"):
        from vorodex.rows.tables import base, vectors

        return vectors.are_in(base.plain(_as_column(x[:1])))
    return False


def in_kept_order(x: Any, names: Sequence[str]) -> Any:
    """One row of a pandas frame, by the names of an index's dimensions if it has them all. Anything else as it is."""
    return x[list(names)] if len(names) > 1 and _is_pandas(x, "Series") and set(names) <= set(x.index) else x


def _as_table(x: Any) -> Any:
    import pyarrow as pa

    from vorodex.rows.tables.frames import ArrowTable, DataFrame

    if isinstance(x, list | tuple | np.ndarray):
        return ArrowTable.of_objects(x)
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
    if request.kept.vectors and list(request.kept.vectors) != list(map(str, frame.columns)):
        return False
    if request.kept.ids and request.kept.ids in (*frame.columns, *frame.index.names):
        return False
    if not all(isinstance(kind, np.dtype) and kind.kind in "biufc" for kind in set(frame.dtypes)):
        return False
    names = [name for name in (*frame.columns.tolist(), *frame.index.names) if isinstance(name, str)]
    return not any(map(is_label, names)) and id_like_column(frame.iloc[:HEAD_ROWS].to_numpy().real) is None


def _is_pandas(x: Any, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(x, getattr(sys.modules["pandas"], kind))
