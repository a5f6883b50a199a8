"""Small helpers for writing LLVM IR."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
vector_of = ir.VectorType
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [a.type for a in args]), name)
    return builder.call(function, args)


def lanes_of(builder: ir.IRBuilder, value: ir.Value, lanes: Iterable[int], other: ir.Value = None) -> ir.Value:
    chosen = list(lanes)
    return builder.shuffle_vector(value, value if other is None else other, vector_of(I32, len(chosen))(chosen))


def broadcast(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    return lanes_of(builder, builder.insert_element(vector_of(value.type, 1)(None), value, I32(0)), [0] * lanes)


def split(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> list[ir.Value]:
    return [lanes_of(builder, value, range(first, first + lanes)) for first in range(0, value.type.count, lanes)]


def join(builder: ir.IRBuilder, parts: list[ir.Value]) -> ir.Value:
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [lanes_of(builder, low, both, high) for low, high in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def mask_bits(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), I64)


def store_at(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(builder.gep(pointer, [offset]), value.type.as_pointer()), align=1)


def constant_table(builder: ir.IRBuilder, name: str, rows: list[list[int]], row: ir.Value) -> ir.Value:
    """One row of a table of bytes that is compiled into the kernel."""
    kind = vector_of(I8, len(rows[0]))
    table = builder.module.globals.get(name) or cgutils.global_constant(
        builder.module, name, ir.ArrayType(kind, len(rows))([kind(values) for values in rows])
    )
    return builder.load(builder.gep(table, [I64(0), row]))
