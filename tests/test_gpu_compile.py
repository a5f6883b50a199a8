"""The kernels as the host code launches them, compiled for real GPUs. The interpreter shows none of this."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import vorodex

SHARED_BYTES = 99 << 10  # the least that a GPU since Ampere gives a program
TENSOR_CORES = {
    (80, "int8"): r"mma\.sync\S+\.s8\.s8",
    (80, "float16"): r"mma\.sync\S+\.f32\.f16\.f16",
    (90, "int8"): r"wgmma\.mma_async\S+\.s8\.s8",
    (90, "float16"): r"wgmma\.mma_async\S+\.f32\.f16\.f16",
}


def launch_everything():
    import numpy as np
    import torch

    from vorodex.cluster.averages import Running
    from vorodex.cluster.cuda import _on_device
    from vorodex.gpu import codes, exact, nearest, sums, tensors
    from vorodex.rows.frame import Frame

    probed = torch.zeros((2, 3), dtype=torch.int32)
    for dim, precision, wanted, grouped in [
        (128, codes.INT8, 2, False),
        (768, codes.INT8, 20, True),
        (32, codes.FLOAT16, 2, True),
        (3, codes.FLOAT32, 2, True),
    ]:
        values = torch.zeros(2, max(dim, 16))
        rows = codes.encode(values, dim, precision)
        if grouped:
            nearest.keys_in_groups(rows, nearest.Lists.of(values, dim, precision, probed, 1), probed, wanted)
        else:
            found = nearest.among_all(rows, codes.encode_centroids(values, dim, precision), wanted)
    exact.Exact(torch.zeros(2, 768), 768).begin(torch.zeros(2, 768), 1)
    with suppress(ValueError):  # no kernel runs, so the lengths that it checks are whatever was in memory
        tensors.TensorMatrix(torch.zeros(2, 100)).survey(Frame.plain(100))
    for dim, weights in [(128, None), (16_384, torch.ones(2))]:
        state = _on_device(Running(np.zeros((2, dim), np.float32)), torch.device("cpu"))
        axes = None if weights is None else state.axes
        sums.pull(state, sums.summed(state.centroids, found, state.centroids, weights, axes), 0.5, axes is not None)


def compile_everything(architecture):
    """Triton's own launcher, with a driver that names a GPU, told to stop after compiling."""
    from types import SimpleNamespace

    import triton
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    triton.runtime.driver.set_active(driver)
    run, compiled = triton.JITFunction.run, []

    def compiling(kernel, *args, warmup, **settings):
        made = run(kernel, *args, warmup=True, **settings)
        compiled.append([kernel.__name__, str(args[0].dtype)[6:], made.metadata.shared, made.asm["ptx"]])

    triton.JITFunction.run = compiling
    launch_everything()
    return compiled


@pytest.mark.parametrize("architecture", [80, 90])
def test_the_kernels_compile_and_use_the_tensor_cores(architecture):
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(
        [sys.executable, __file__, str(architecture)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    compiled = json.loads(done.stdout)
    sources = "".join(path.read_text() for path in (Path(vorodex.__file__).parent / "gpu").glob("*.py"))
    assert {name for name, *_ in compiled} == set(re.findall(r"@triton\.jit\(.*\)\ndef (\w+)", sources))
    for name, precision, shared, ptx in compiled:
        assert f".target sm_{architecture}" in ptx
        assert shared <= SHARED_BYTES
        if name == "_nearest" and precision != "float32":
            assert re.search(TENSOR_CORES[architecture, precision], ptx)
            assert "cp.async" in ptx  # loads overlap the products


if __name__ == "__main__":
    json.dump(compile_everything(int(sys.argv[1])), sys.stdout)
