"""Which rows a `where=` matches."""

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


def matching_rows(attributes: Attributes, where: Any, first: int) -> np.ndarray:
    """The ascending rows from `first` on, removed ones included, that a dict or a pyarrow expression matches."""
    schema, found, start = attributes.schema, [np.empty(0, np.int32)], 0
    if isinstance(where, Mapping):
        wanted = {name: _values(schema, name, values) for name, values in where.items()}
    elif not isinstance(where, pc.Expression):
        raise TypeError(f"where must be a dict, a pyarrow expression or a prepared filter, not {where!r}")
    for piece in attributes.pieces:
        if start + piece.count > first or not first:
            rows = _by_values(piece, wanted) if isinstance(where, Mapping) else _by_expression(piece, schema, where)
            found.append(rows[np.searchsorted(rows, first - start) :] + np.int32(start))
        start += piece.count
    return np.concatenate(found)


def _columns(schema: pa.Schema) -> str:
    return f"the attributes are {', '.join(map(repr, schema.names))}" if schema.names else "this index has none"


def _values(schema: pa.Schema, name: Any, given: Any) -> pa.Array:
    """The values that a column is compared with, in its own type; those that it cannot hold are left out."""
    if name not in schema.names:
        raise ValueError(f"there is no attribute {name!r}: {_columns(schema)}")
    kind = schema.field(name).type
    kind = kind.value_type if is_tags(kind) else kind
    many = isinstance(given, list | tuple | set | frozenset | range) or np.ndim(given) == 1
    listed = list(given) if many else [given]
    if any(value is None for value in listed):
        raise TypeError(f"None matches nothing; to find missing values use pyarrow.compute.field({name!r}).is_null()")
    if not listed or pa.types.is_null(kind):
        return pa.array([], kind)
    family = next((family for family, test in _FAMILIES.items() if test(kind)), None)
    try:
        values = pa.array(listed)
    except (pa.ArrowException, OverflowError):
        values = None
    if values is None or not family or not _FAMILIES[family](values.type):
        raise TypeError(
            f"attribute {name!r} holds {family or 'values'} ({kind}), which cannot be compared with {given!r}"
        )
    if values.type == kind:
        return values
    converted = values.cast(kind, safe=False)
    return (
        converted
        if pa.types.is_floating(kind)
        else converted.filter(pc.equal(converted.cast(values.type, safe=False), values))
    )


def _by_values(piece: Piece, wanted: dict[str, pa.Array]) -> np.ndarray:
    found = None
    for name, values in wanted.items():
        if name not in piece.table.schema.names or not len(values):
            return np.empty(0, np.int32)
        known, starts, owners = piece.postings(name)
        codes = pc.indices_nonzero(pc.is_in(known, values)).to_pylist()
        rows = np.concatenate([owners[:0], *(owners[starts[code] : starts[code + 1]] for code in codes)])
        if len(codes) > 1 or is_tags(piece.table.schema.field(name).type):
            rows.sort()
            rows = rows[np.diff(rows, prepend=-1) > 0]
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
