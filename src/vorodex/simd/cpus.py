"""The table of instructions for each kind of CPU. Everything that is not listed here is left to LLVM."""

from collections.abc import Callable
from typing import NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import config
from numba.core.codegen import get_host_cpu_features

from vorodex.simd.emit import I8, I16, I32, call, constant_table, lanes_of, mask_bits, vector_of

Dot = Callable[[ir.IRBuilder, ir.Value, ir.Value, ir.Value], ir.Value]
Compress = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]
LookUp = Callable[[ir.IRBuilder, list[ir.Value], ir.Value], ir.Value]


class Cpu(NamedTuple):
    name: str
    features: frozenset[str]
    lanes: int  # 32-bit lanes in a register
    tile_lanes: int  # width of the four-row tile whose sums fit in the registers
    dot: Dot  # adds the products of four unsigned and four signed bytes to each lane
    compress: Compress  # moves the masked lanes of a register to its front
    signed_limit: int = 127  # the largest signed byte with which `dot` cannot saturate
    unsigned_shift: int = 0  # what `dot` takes off each unsigned byte
    look_up: LookUp | None = None  # 64 bytes in a table of four times 64, where that beats doing them one by one


def _vnni(name: str) -> Dot:
    return lambda builder, sums, unsigned, signed: call(builder, name, sums.type, sums, unsigned, signed)


def _pairwise(bytes_to_words: str, words_to_lanes: str) -> Dot:
    def dot(builder: ir.IRBuilder, sums: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
        words = vector_of(I16, 2 * sums.type.count)
        pairs = call(builder, bytes_to_words, words, unsigned, signed)
        return builder.add(sums, call(builder, words_to_lanes, sums.type, pairs, words([1] * words.count)))

    return dot


def _sdot(builder: ir.IRBuilder, sums: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    shifted = builder.xor(unsigned, unsigned.type([-128] * 16))
    return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, shifted, signed)


def _widened(builder: ir.IRBuilder, sums: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    words = vector_of(I16, unsigned.type.count)
    products = builder.mul(builder.zext(unsigned, words), builder.sext(signed, words))
    for first in range(4):
        sums = builder.add(sums, builder.sext(lanes_of(builder, products, range(first, words.count, 4)), sums.type))
    return sums


def _vpcompress(builder: ir.IRBuilder, values: ir.Value, mask: ir.Value) -> ir.Value:
    return call(builder, "llvm.x86.avx512.mask.compress.v16i32", values.type, values, values, mask)


def _chosen_lanes(lanes: int) -> list[list[int]]:
    """For each mask, its set lanes followed by the others."""
    return [sorted(range(lanes), key=lambda lane: not mask >> lane & 1) for mask in range(1 << lanes)]


def _vpermd(builder: ir.IRBuilder, values: ir.Value, mask: ir.Value) -> ir.Value:
    order = constant_table(builder, "compress8", _chosen_lanes(8), mask_bits(builder, mask))
    return call(builder, "llvm.x86.avx2.permd", values.type, values, builder.zext(order, values.type))


def _tbl(builder: ir.IRBuilder, values: ir.Value, mask: ir.Value) -> ir.Value:
    table = [[4 * lane + byte for lane in lanes for byte in range(4)] for lanes in _chosen_lanes(4)]
    order, raw = constant_table(builder, "compress4", table, mask_bits(builder, mask)), vector_of(I8, 16)
    moved = call(builder, "llvm.aarch64.neon.tbl1.v16i8", raw, builder.bitcast(values, raw), order)
    return builder.bitcast(moved, values.type)


def _any_compress(builder: ir.IRBuilder, values: ir.Value, mask: ir.Value) -> ir.Value:
    return call(builder, "llvm.experimental.vector.compress.v4i32", vector_of(I32, 4), values, mask, values)


def _vpermi2b(builder: ir.IRBuilder, table: list[ir.Value], places: ir.Value) -> ir.Value:
    name = "llvm.x86.avx512.vpermi2var.qi.512"
    low, high = (call(builder, name, places.type, table[i], places, table[i + 1]) for i in (0, 2))
    return builder.select(builder.icmp_signed("<", places, places.type(None)), high, low)


def _needs(features: str) -> frozenset[str]:
    return frozenset(f"+{feature}" for feature in features.split())


_MADD_512 = _pairwise("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512")
_MADD_256 = _pairwise("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd")
_VNNI_512 = _vnni("llvm.x86.avx512.vpdpbusd.512")

# Fastest first.
CPUS = (
    Cpu("AVX-512 VBMI", _needs("avx512bw avx512vnni avx512vbmi"), 16, 64, _VNNI_512, _vpcompress, look_up=_vpermi2b),
    Cpu("AVX-512 VNNI", _needs("avx512bw avx512vnni"), 16, 64, _VNNI_512, _vpcompress),
    Cpu("AVX-512", _needs("avx512bw"), 16, 64, _MADD_512, _vpcompress, signed_limit=63),
    Cpu("AVX2 VNNI", _needs("avx2 avxvnni"), 8, 16, _vnni("llvm.x86.avx512.vpdpbusd.256"), _vpermd),
    Cpu("AVX2", _needs("avx2"), 8, 16, _MADD_256, _vpermd, signed_limit=63),
    Cpu("NEON", _needs("dotprod"), 4, 16, _sdot, _tbl, unsigned_shift=128),
    Cpu("plain vectors", _needs(""), 4, 16, _widened, _any_compress),
)


def _detect() -> Cpu:
    """The best entry for the CPU that Numba compiles for, which NUMBA_CPU_FEATURES may force."""
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    if config.CPU_NAME is None and llvm.get_process_triple().startswith("arm64-apple"):
        features += ",+dotprod"  # LLVM lists no features on macOS; every Apple CPU has this one
    return next(cpu for cpu in CPUS if cpu.features <= set(features.split(",")))


CPU = _detect()
