"""Every entry of the instruction table: run for real where this machine can, and cross-compiled where it cannot."""

import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from llvmlite import ir
from numba.core.codegen import get_host_cpu_features

from vorodex.simd.cpus import CPU, CPUS

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX2 = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+popcnt"
AVX512 = AVX2 + ",+avx512f,+avx512bw,+avx512vl,+avx512dq"
TARGETS = {  # triple, CPU, features, and instructions that must appear
    "AVX-512 VBMI": (X86, "icelake-server", AVX512 + ",+avx512vnni,+avx512vbmi", ["vpdpbusd", "vpcompressd"]),
    "AVX-512 VNNI": (X86, "cascadelake", AVX512 + ",+avx512vnni", ["vpdpbusd", "vpcompressd"]),
    "AVX-512": (X86, "skylake-avx512", AVX512, ["vpmaddubsw", "vpcompressd"]),
    "AVX2 VNNI": (X86, "haswell", AVX2 + ",+avxvnni", ["vpdpbusd", "vperm"]),
    "AVX2": (X86, "haswell", AVX2, ["vpmaddubsw", "vperm"]),
    "NEON": (ARM, "neoverse-n1", "+neon,+dotprod", ["sdot", "tbl"]),
    "plain vectors": (X86, "generic", "", ["mul"]),
}
by_name = pytest.mark.parametrize("cpu", CPUS, ids=lambda cpu: cpu.name)


@by_name
def test_instructions_compile(cpu):
    triple, name, features, instructions = TARGETS[cpu.name]
    lanes, raw = ir.VectorType(ir.IntType(32), cpu.lanes), ir.VectorType(ir.IntType(8), 4 * cpu.lanes)
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(lanes, [lanes, raw, raw]), "use")
    builder = ir.IRBuilder(function.append_basic_block())
    sums = cpu.dot(builder, *function.args)
    builder.ret(cpu.compress(builder, sums, builder.icmp_signed("<", sums, function.args[0])))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(name, features)
    assembly = machine.emit_assembly(llvm.parse_assembly(str(module)))
    assert all(instruction in assembly for instruction in instructions), assembly


@by_name
def test_kernels_run(cpu):
    _, name, features, _ = TARGETS[cpu.name]
    if cpu == CPU:
        pytest.skip("the other tests run on it")
    if not set(filter(None, features.split(","))) <= set(get_host_cpu_features().split(",")):
        pytest.skip("this machine lacks it")
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    files = [str(file) for file in Path(__file__).parent.glob("test_kernels*.py")]
    script = f"import pytest, vorodex.simd as s; assert s.CPU.name == {cpu.name!r}; exit(pytest.main({files}))"
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
