"""How kernels see memory: arrays arrive as bare pointers, and groups of them as structs.

Numba's own arrays carry shapes, reference counts and a second type when read-only. Pointers compile once and
quickly, and cost nothing to pass, which a ten-microsecond query needs.
"""

import math
import mmap
import operator
import struct
import sys
from typing import Annotated, Any, ClassVar, Self, get_args, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import (
    NativeValue,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

from vorodex.simd.emit import I8, I32, I64, call, intrinsic

ALIGNMENT = 64
_FIRST_FIELD = object.__basicsize__  # where NumPy's ABI keeps an array's address, and CPython a class's only slot


class Pointer(types.CPointer):
    pass


register_model(Pointer)(models.PointerModel)

Floats = Annotated[Any, Pointer(types.float32)]
Doubles = Annotated[Any, Pointer(types.float64)]
Ints = Annotated[Any, Pointer(types.int32)]
Shorts = Annotated[Any, Pointer(types.int16)]
Longs = Annotated[Any, Pointer(types.int64)]
Bytes = Annotated[Any, Pointer(types.uint8)]
SignedBytes = Annotated[Any, Pointer(types.int8)]


def _load_field(builder: ir.IRBuilder, base: ir.Value, offset: int, kind: ir.Type) -> ir.Value:
    return builder.load(builder.gep(builder.bitcast(base, I8.as_pointer()), [I64(offset)]), typ=kind)


@unbox(Pointer)
def _unbox_pointer(kind: Any, array: Any, c: Any) -> Any:
    return NativeValue(_load_field(c.builder, array, _FIRST_FIELD, c.context.get_value_type(kind)))


@infer_global(operator.add)
class _PointerSum(AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        return args[0](args[0], types.intp) if isinstance(args[0], Pointer) else None


@lower_builtin(operator.add, Pointer, types.intp)
def _advance(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [args[1]])


@intrinsic
def location(_: Any, pointer: Any) -> Any:
    """An address as a number that an array can hold."""
    return types.int64(pointer), lambda context, builder, signature, args: builder.ptrtoint(args[0], I64)


@intrinsic
def bytes_at(_: Any, location: Any) -> Any:
    return Pointer(types.uint8)(types.int64), lambda c, builder, s, args: builder.inttoptr(args[0], I8.as_pointer())


@intrinsic
def view(_: Any, pointer: Any, dtype: Any) -> Any:
    """The same address, as a pointer to `dtype`."""
    result = Pointer(dtype.instance_type)
    return result(pointer, dtype), lambda context, builder, s, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@intrinsic
def scratch(_: Any, count: Any, dtype: Any) -> Any:
    """Uninitialised room on the stack until the function returns. For a row or so: stacks are small."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        room = builder.alloca(context.get_value_type(dtype.instance_type), args[0])
        room.align = ALIGNMENT
        return room

    return Pointer(dtype.instance_type)(types.intp, dtype), emit


@intrinsic
def prefetch(_: Any, pointer: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void(pointer, types.intp), emit


@intrinsic
def request(_: Any, pointer: Any, size: Any) -> Any:
    """Have the system start to read these bytes of a mapped file, and nothing around them. Does not wait."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if sys.platform != "win32":
            start = builder.ptrtoint(args[0], I64)
            page = builder.and_(start, I64(-mmap.PAGESIZE))
            span = builder.add(builder.sub(start, page), args[1])
            call(builder, "posix_madvise", I32, builder.inttoptr(page, I8.as_pointer()), span, I32(mmap.MADV_WILLNEED))

    return types.void(pointer, types.intp), emit


@intrinsic
def scalar(_: Any, value: Any) -> Any:
    """The same integer, hidden from LLVM, which would vectorise a loop of table lookups into something slower."""
    kind = ir.FunctionType(I64, [I64])
    return types.int64(types.int64), lambda context, builder, s, args: builder.asm(kind, "", "=r,0", args, False)


@intrinsic
def exchange(_: Any, pointer: Any, value: Any) -> Any:
    """Atomically store a value, and return the one that was there."""
    signature = pointer.dtype(pointer, pointer.dtype)
    return signature, lambda context, builder, s, args: builder.atomic_rmw("xchg", *args, "monotonic")


class StructType(types.Type):
    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(name)

    def offset(self, field: str) -> int:
        return 8 * list(self.fields).index(field)


register_model(StructType)(models.OpaqueModel)


@infer_getattr
class _StructFields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: Any, field: str) -> Any:
        return kind.fields.get(field)


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, kind: Any, base: Any, field: str) -> Any:
    return _load_field(builder, base, kind.offset(field), context.get_value_type(kind.fields[field]))


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, field: str) -> None:
    kind = signature.args[0]
    value = context.cast(builder, args[1], signature.args[1], kind.fields[field])
    builder.store(value, builder.bitcast(builder.gep(args[0], [I64(kind.offset(field))]), value.type.as_pointer()))


@unbox(StructType)
def _unbox_struct(kind: Any, instance: Any, c: Any) -> Any:
    table = _load_field(c.builder, instance, _FIRST_FIELD, I8.as_pointer())
    return NativeValue(_load_field(c.builder, table, _FIRST_FIELD, I8.as_pointer()))


def numba_type(annotation: Any) -> Any:
    """What an annotation means in a kernel. Note that `float` is float32."""
    plain = {int: types.intp, float: types.float32, bool: types.boolean, type(None): types.void}
    if annotation in plain:
        return plain[annotation]
    return getattr(annotation, "kind_in_kernels", None) or get_args(annotation)[1]


def array_dtype(kind: Any) -> np.dtype[Any] | None:
    return np.dtype(kind.dtype.name) if isinstance(kind, Pointer) else None


def check_array(array: Any, dtype: np.dtype[Any]) -> None:
    """A pointer carries no type or strides, so they are checked on the way in."""
    if not (isinstance(array, np.ndarray) and array.dtype == dtype and array.flags.c_contiguous):
        raise TypeError(f"a kernel needs a contiguous {dtype} array, not {array!r}")


class Struct:
    """Annotated fields that kernels read by name. It keeps its arrays alive; a field left out is zero or null.

    Python's copy of a field is fixed at construction. What a kernel assigns to one, only kernels see.
    """

    __slots__ = ("_table",)
    kind_in_kernels: ClassVar[StructType]
    _layout: ClassVar[struct.Struct]
    _dtypes: ClassVar[dict[str, np.dtype[Any] | None]]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        fields = {name: numba_type(hints[name]) for name in cls.__annotations__}
        cls.kind_in_kernels = StructType(cls.__name__, fields)
        cls._layout = struct.Struct("".join("f4x" if kind == types.float32 else "q" for kind in fields.values()))
        cls._dtypes = {name: array_dtype(kind) for name, kind in fields.items()}

    def __init__(self, **fields: Any) -> None:
        if not fields.keys() <= self._dtypes.keys():
            raise TypeError(f"{type(self).__name__} has no field {fields.keys() - self._dtypes.keys()}")
        words = []
        for name, dtype in self._dtypes.items():
            value = self.__dict__[name] = fields.get(name)
            if value is None:
                value = 0
            elif dtype is not None:
                check_array(value, dtype)
                value = value.ctypes.data
            elif isinstance(value, Struct):
                value = value.__dict__["_address"]
            words.append(value)
        self._table = np.frombuffer(bytearray(self._layout.pack(*words)), np.int64)
        self.__dict__["_address"] = self._table.ctypes.data

    def replace(self, **fields: Any) -> Self:
        return type(self)(**{**{name: self.__dict__[name] for name in self._dtypes}, **fields})

    def __reduce__(self) -> Any:
        raise TypeError(f"{type(self).__name__} holds addresses, so it cannot be copied or pickled")


@intrinsic
def given(_: Any, pointer: Any) -> Any:
    """Whether a pointer or struct field was set."""
    return types.boolean(pointer), lambda context, builder, s, args: builder.icmp_unsigned(
        "!=", builder.ptrtoint(args[0], I64), I64(0)
    )


def aligned(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, with room after them for one vector read."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 2 * ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)
