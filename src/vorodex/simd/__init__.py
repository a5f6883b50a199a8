"""The small language that kernels are written in, and the only code that knows LLVM."""

from vorodex.simd.cpus import CPU

__all__ = ["CPU"]
