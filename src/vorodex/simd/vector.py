"""Vectors as a Numba type: 64 bytes on every CPU, which LLVM cuts into as many registers as it takes.

Operators work lane by lane, and a scalar operand stands for a vector of it. Comparisons give a mask.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from vorodex.simd.cpus import CPU
from vorodex.simd.emit import I32, broadcast, call, intrinsic, join, mask_bits, split, store_at, vector_of

LANES = 16


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, vector_of(manager.lookup(kind.dtype).get_value_type(), kind.lanes))


FLOATS, INTS = Vector(types.float32, LANES), Vector(types.int32, LANES)
FloatVector = Annotated[Any, FLOATS]
IntVector = Annotated[Any, INTS]


def _emits(signature: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic's answer, for an `emit(builder, result type, *arguments)` that needs no more."""
    return signature, lambda context, builder, _, args: emit(
        builder, context.get_value_type(signature.return_type), *args
    )


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    return broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)


def _loader(size: int) -> Any:
    @intrinsic
    def load(_: Any, pointer: Any, offset: Any) -> Any:
        return _emits(
            Vector(pointer.dtype, 8 * size // pointer.dtype.bitwidth)(pointer, types.intp),
            lambda builder, kind, base, at: builder.load(builder.gep(base, [at]), typ=kind, align=1),
        )

    return load


load = _loader(64)
load_tile = _loader(4 * CPU.tile_lanes)


@intrinsic
def store(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    """Write a vector. Integer lanes are narrowed to the pointer's type."""

    def emit(builder: Any, _: Any, base: Any, at: Any, value: Any) -> None:
        if vector.dtype.bitwidth > pointer.dtype.bitwidth:
            value = builder.trunc(value, vector_of(ir.IntType(pointer.dtype.bitwidth), vector.lanes))
        store_at(builder, base, at, value)

    return _emits(types.void(pointer, types.intp, vector), emit)


@intrinsic
def load_numbers(_: Any, pointer: Any, offset: Any, count: Any) -> Any:
    """The first `count` of 16 values, then zeros, as float32; float64 stays so, and uint16 holds float16."""
    result = Vector(types.float64, LANES) if pointer.dtype == types.float64 else FLOATS

    def emit(builder: Any, floats: Any, base: Any, at: Any, wanted: Any) -> Any:
        raw = vector_of(base.type.pointee, LANES)
        mask = builder.icmp_signed("<", _lane_numbers(), broadcast(builder, builder.trunc(wanted, I32), LANES))
        name = f"llvm.masked.load.v{LANES}{raw.element.intrinsic_name}.p0"
        values = call(builder, name, raw, builder.gep(base, [at]), mask, raw(None))
        if pointer.dtype == types.uint16:
            return _from_half(builder, values)
        if isinstance(pointer.dtype, types.Integer):
            return (builder.sitofp if pointer.dtype.signed else builder.uitofp)(values, floats)
        return values

    return _emits(result(pointer, types.intp, types.intp), emit)


def _from_half(builder: Any, halves: Any) -> Any:
    floats, ints = vector_of(ir.FloatType(), LANES), vector_of(I32, LANES)
    if CPU.features:
        return builder.fpext(builder.bitcast(halves, vector_of(ir.HalfType(), LANES)), floats)
    # Without the instruction LLVM would call a runtime library that Numba does not link.
    bits = builder.sext(halves, ints)
    moved = builder.and_(builder.shl(bits, ints([13] * LANES)), ints([-0x70000001] * LANES))
    finite = builder.fmul(builder.bitcast(moved, floats), floats([2.0**112] * LANES))
    exponent = ints([0x7C00] * LANES)
    special = builder.icmp_signed("==", builder.and_(bits, exponent), exponent)
    return builder.select(special, floats([float("inf")] * LANES), finite)


def _lane_numbers() -> Any:
    return vector_of(I32, LANES)(list(range(LANES)))


@intrinsic
def lane_numbers(_: Any) -> Any:
    return _emits(INTS(), lambda builder, kind: _lane_numbers())


@intrinsic
def fill(_: Any, like: Any, value: Any) -> Any:
    """A vector of the same type as `like`, with `value` in every lane."""
    return like(like, like.dtype), lambda context, builder, s, args: broadcast(builder, args[1], like.lanes)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """16 lanes of `value`, as float32 or int32."""
    result = FLOATS if isinstance(value, types.Float) else INTS
    return _emits(result(result.dtype), lambda builder, kind, scalar: broadcast(builder, scalar, LANES))


@intrinsic
def quad(_: Any, pointer: Any, offset: Any, like: Any) -> Any:
    """Four bytes, repeated to the length of the byte vector `like`."""

    def emit(builder: Any, kind: Any, base: Any, at: Any, _: Any) -> Any:
        word = builder.load(builder.gep(base, [at]), typ=I32, align=1)
        return builder.bitcast(broadcast(builder, word, like.lanes // 4), kind)

    return _emits(Vector(pointer.dtype, like.lanes)(pointer, types.intp, like), emit)


@intrinsic
def dot4(_: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane the dot product of four bytes and four signed bytes. See `Cpu` for their ranges."""

    def emit(builder: Any, _: Any, *args: Any) -> Any:
        parts = (split(builder, arg, CPU.lanes * width) for arg, width in zip(args, (1, 4, 4), strict=True))
        return join(builder, [CPU.dot(builder, *register) for register in zip(*parts, strict=True)])

    return _emits(sums(sums, unsigned, signed), emit)


@intrinsic
def append(_: Any, pointer: Any, offset: Any, vector: Any, mask: Any) -> Any:
    """Write the masked lanes side by side and return the offset after them. Overwrites up to 16 values."""

    def emit(builder: Any, _: Any, base: Any, at: Any, values: Any, chosen: Any) -> Any:
        registers = split(builder, builder.bitcast(values, vector_of(I32, LANES)), CPU.lanes)
        for register, part in zip(registers, split(builder, chosen, CPU.lanes), strict=True):
            store_at(builder, base, at, CPU.compress(builder, register, part))
            at = builder.add(at, builder.ctpop(mask_bits(builder, part)))
        return at

    return _emits(types.intp(pointer, types.intp, vector, mask), emit)


@intrinsic
def to_floats(_: Any, vector: Any) -> Any:
    convert = "fptrunc" if vector.dtype == types.float64 else "sitofp"
    result = Vector(types.float32, vector.lanes)
    return _emits(result(vector), lambda builder, kind, value: getattr(builder, convert)(value, kind))


@intrinsic
def to_ints(_: Any, vector: Any) -> Any:
    """Rounds towards zero."""
    return _emits(INTS(vector), lambda builder, kind, value: builder.fptosi(value, kind))


@intrinsic
def reinterpret(_: Any, value: Any) -> Any:
    """The bits of float32 as int32 and the reverse, for a vector or a scalar."""
    result = {FLOATS: INTS, INTS: FLOATS, types.float32: types.int32, types.int32: types.float32}[value]
    return _emits(result(value), lambda builder, kind, bits: builder.bitcast(bits, kind))


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    result = yes if isinstance(yes, Vector) else no

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = (_as_vector(context, builder, args[i], signature.args[i], result) for i in (1, 2))
        return builder.select(args[0], *chosen)

    return result(mask, yes, no), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the CPU can. Nothing is fused unless asked, so equal rows stay equal."""
    name = f"llvm.fmuladd.v{a.lanes}f32"
    return _emits(a(a, a, a), lambda builder, kind, *args: call(builder, name, kind, *args))


@intrinsic
def root(_: Any, vector: Any) -> Any:
    return _emits(FLOATS(vector), lambda builder, kind, value: call(builder, "llvm.sqrt.v16f32", kind, value))


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    return _emits(types.intp(mask), lambda builder, kind, value: mask_bits(builder, value))


@intrinsic
def count(_: Any, mask: Any) -> Any:
    return _emits(types.intp(mask), lambda builder, kind, value: builder.ctpop(mask_bits(builder, value)))


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    return _emits(types.intp(types.intp), lambda builder, kind, word: builder.cttz(word, cgutils.false_bit))


def _reduction(integer: str, floating: str) -> Any:
    @intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        def emit(builder: Any, kind: Any, value: Any) -> Any:
            if vector == INTS:
                return call(builder, f"llvm.vector.reduce.{integer}.v16i32", kind, value)
            # Halved by hand, so that sums are added in one order wherever this is compiled.
            while value.type.count > 1:
                value = _FLOAT_STEPS[floating](builder, *split(builder, value, value.type.count // 2))
            return builder.extract_element(value, I32(0))

        return _emits(vector.dtype(vector), emit)

    return reduce


def _extreme(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        compare = builder.icmp_signed if isinstance(a.type.element, ir.IntType) else builder.fcmp_ordered
        return builder.select(compare(symbol, a, b), a, b)

    return emit


_FLOAT_STEPS = {"add": ir.IRBuilder.fadd, "min": _extreme("<"), "max": _extreme(">")}
total, least, greatest = _reduction("add", "add"), _reduction("smin", "min"), _reduction("smax", "max")


def _define(function: Any, integer: Callable[..., Any], floating: Any = None, gives_mask: bool = False) -> None:
    """Teach Numba a function of two vectors, or of a vector and then a scalar."""

    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            if len(args) != 2 or not isinstance(args[0], Vector):
                return None
            result = Vector(types.boolean, args[0].lanes) if gives_mask else args[0]
            return result(args[0], args[0] if isinstance(args[1], Vector) else args[0].dtype)

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = signature.args[0]
        emit = floating or integer if isinstance(vector.dtype, types.Float) else integer
        return emit(builder, args[0], _as_vector(context, builder, args[1], signature.args[1], vector))


def _comparison(symbol: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return (lambda builder, a, b: builder.icmp_signed(symbol, a, b)), (
        lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)
    )


_B = ir.IRBuilder
for _function, _integer, _floating in (
    (operator.add, _B.add, _B.fadd),
    (operator.iadd, _B.add, _B.fadd),
    (operator.sub, _B.sub, _B.fsub),
    (operator.mul, _B.mul, _B.fmul),
    (operator.truediv, _B.sdiv, _B.fdiv),
    (operator.and_, _B.and_, None),
    (operator.or_, _B.or_, None),
    (operator.lshift, _B.shl, None),
    (operator.rshift, _B.ashr, None),
    (min, _extreme("<"), None),
    (max, _extreme(">"), None),
):
    _define(_function, _integer, _floating)
for _function, _symbol in ((operator.lt, "<"), (operator.le, "<="), (operator.eq, "=="), (operator.ge, ">=")):
    _define(_function, *_comparison(_symbol), gives_mask=True)
