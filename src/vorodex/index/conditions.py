"""Which rows a `where=` matches."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vorodex.index.attributes import Attributes, Piece, conformed, is_tags

_FAMILIES = {
    "numbers": lambda kind: pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind),
    "text": lambda kind: pa.types.is_string(kind) or pa.types.is_large_string(kind),
    "bytes": lambda kind: pa.types.is_binary(kind) or pa.types.is_large_binary(kind),
    "booleans": pa.types.is_boolean,
    "dates and times": pa.types.is_temporal,
}
# Python values that compare as Arrow's would, and some fifty times sooner.
_PLAIN_TYPES: dict[int, type] = {pa.large_string().id: str, pa.string().id: str, pa.bool_().id: bool} | {
    pa.type_for_alias(f"{sign}int{bits}").id: int for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_NO_ROWS = np.empty(0, np.int32)


def matching_rows(attributes: Attributes, where: Any, first: int) -> np.ndarray:
    """The ascending rows from `first` on, removed ones included, that a dict of lists or an expression matches."""
    schema, start = attributes.schema, 0
    found: list[np.ndarray] = []
    if isinstance(where, Mapping):
        wanted = {name: _values(schema, name, values) for name, values in where.items()}
    elif not isinstance(where, pc.Expression):
        raise TypeError(
            f"where must be a dict, a pyarrow expression or a prepared filter, not {type(where).__name__}; "
            "write a comparison as pyarrow.compute.field('year') > 2022, and a mask as among=ids[mask]"
        )
    for piece in attributes.pieces:
        if start + piece.count > first or not first:
            rows = _by_values(piece, wanted) if isinstance(where, Mapping) else _by_expression(piece, schema, where)
            rows = rows[rows.searchsorted(np.int32(first - start)) :] if first > start else rows
            found += [rows + np.int32(start) if start else rows] * bool(len(rows))
        start += piece.count
    return found[0] if len(found) == 1 else np.concatenate([_NO_ROWS, *found])


def _columns(schema: pa.Schema) -> str:
    return f"the attributes are {', '.join(map(repr, schema.names))}" if schema.names else "this index has none"


def _values(schema: pa.Schema, name: Any, listed: list[Any]) -> list[Any] | pa.Array:
    """The values that a column is compared with, in its own type; those that it cannot hold are left out."""
    if name not in schema.names:
        raise ValueError(f"there is no attribute {name!r}: {_columns(schema)}")
    kind = schema.field(name).type
    kind = kind.value_type if is_tags(kind) else kind
    if any(value is None for value in listed):
        raise TypeError(f"None matches nothing; to find missing values use pyarrow.compute.field({name!r}).is_null()")
    if any(isinstance(value, Mapping) for value in listed):
        raise TypeError(f"a dict can only list values; write a comparison as where=pyarrow.compute.field({name!r}) > 0")
    if not listed or pa.types.is_null(kind):
        return []
    if {type(value) for value in listed} == {_PLAIN_TYPES.get(kind.id)}:
        return listed
    family = next((family for family, test in _FAMILIES.items() if test(kind)), None)
    try:
        values = pa.array(np.array(listed) if isinstance(listed[0], np.datetime64) else listed)
    except (pa.ArrowException, OverflowError, TypeError):
        values = None
    if values is not None and family == "dates and times" and _FAMILIES["text"](values.type):
        with contextlib.suppress(pa.ArrowException):
            values = values.cast(kind)  # from ISO 8601
    if values is None or not family or not _FAMILIES[family](values.type):
        shown = listed[0] if len(listed) == 1 else listed
        raise TypeError(
            f"attribute {name!r} holds {family or 'values'} ({kind}), which cannot be compared with {shown!r}"
        )
    if values.type == kind:
        return values
    converted = values.cast(kind, safe=False)
    if pa.types.is_floating(kind):
        return converted
    return converted.filter(pc.equal(converted.cast(values.type, safe=False), values))


def _by_values(piece: Piece, wanted: dict[str, Any]) -> np.ndarray:
    found = None
    for name, values in wanted.items():
        if name not in piece.table.schema.names or not len(values):
            return _NO_ROWS
        rows = piece.postings(name).rows(values)
        found = rows if found is None else found[np.isin(found, rows, kind="table")]
    return np.arange(piece.count, dtype=np.int32) if found is None else found


def _by_expression(piece: Piece, schema: pa.Schema, where: pc.Expression) -> np.ndarray:
    table = conformed(piece.table, schema).append_column("__row", pa.array(np.arange(piece.count, dtype=np.int32)))
    try:
        return np.sort(table.filter(where)["__row"].to_numpy())
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise TypeError(f"where={where} does not fit the attributes' types: {str(error).splitlines()[0]}") from None
    except pa.ArrowInvalid as error:
        raise ValueError(f"where={where} fails ({str(error).split(' in ')[0]}): {_columns(schema)}") from None
