"""Settings that libraries read once, as they load. Nothing here may import NumPy."""

import os
from pathlib import Path

HOME = Path(os.environ.get("VORODEX_DATA", "~/.cache/vorodex-data")).expanduser()
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt",
    "FAISS_SIMD_LEVEL": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def prepare(avx2: bool) -> None:
    """Give the peers the fastest BLAS kernels: the OpenBLAS in Faiss's wheel takes newer CPUs for old ones."""
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    cpuinfo = Path("/proc/cpuinfo")
    if avx2:
        os.environ.update(AVX2)
    elif cpuinfo.exists() and "avx512bw" in cpuinfo.read_text():
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
