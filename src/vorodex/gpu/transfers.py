"""Copies between the host and a GPU, most of which make neither wait for the other.

Each copy has pinned memory of its own from PyTorch, which does not hand that out again until the copy is done.
"""

from functools import cache
from typing import Any

import numpy as np
import torch

from vorodex.kernels.rows import Rows, read_rows
from vorodex.rows.frame import rows_per_piece
from vorodex.threads import spread

STAGED_BYTES = 1 << 25  # one piece is gathered while the last is on its way
PINNED_BYTES = 1 << 27  # PyTorch keeps pinned memory for good, so larger copies go without, and are waited for


def sent(array: np.ndarray, device: torch.device) -> torch.Tensor:
    if array.nbytes > PINNED_BYTES:
        return torch.tensor(array, device=device)
    staged = _pinned(array.shape, getattr(torch, array.dtype.name), device)
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)


def fetched(tensor: torch.Tensor) -> np.ndarray:
    """A copy on the host. This waits for the GPU."""
    if tensor.nbytes > PINNED_BYTES:
        return tensor.to("cpu", copy=True).numpy()  # type: ignore[no-any-return]
    return _pinned(tensor.shape, tensor.dtype, tensor.device).copy_(tensor).numpy()  # type: ignore[no-any-return]


def uploaded(rows: Rows, start: int, stop: int, device: torch.device, threads: int) -> torch.Tensor:
    """rows[start:stop] as centred, padded float32. They travel while the kernels launched before them run."""
    streams, piece = torch.get_device_module(device), max(STAGED_BYTES // (4 * rows.width), 1)
    computing, copying = streams.current_stream(device), _copy_stream(device)
    with streams.stream(copying):
        # Allocated for this stream: memory that was freed on the other may still be in use there.
        values = torch.empty((stop - start, rows.width), dtype=torch.float32, device=device)
        for first in range(0, len(values), piece):
            target = values[first : first + piece]
            staged = _pinned(target.shape, torch.float32, device)
            _gather(rows, start + first, staged.numpy(), threads)
            target.copy_(staged, non_blocking=True)
    computing.wait_stream(copying)
    if values.is_cuda:
        values.record_stream(computing)
    return values


class Later:
    """Tensors on their way to the host, as they were when added."""

    def __init__(self, device: torch.device) -> None:
        streams = torch.get_device_module(device)
        self._stream, self._arrived = streams.current_stream(device), streams.Event()
        self._copies: dict[str, torch.Tensor] = {}

    def add(self, **tensors: torch.Tensor) -> None:
        self._copies |= {name: tensor.to("cpu", non_blocking=True, copy=True) for name, tensor in tensors.items()}
        self._arrived.record(self._stream)

    def get(self) -> dict[str, np.ndarray]:
        """Waits for these copies, but not for work that was launched after them."""
        self._arrived.synchronize()
        return {name: copy.numpy() for name, copy in self._copies.items()}


def _gather(rows: Rows, start: int, out: np.ndarray, threads: int) -> None:
    spread(
        lambda low, high: read_rows(rows, start + low, high - low, out[low:]), len(out), rows_per_piece(rows), threads
    )


def _pinned(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")


@cache
def _copy_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device) if device.type == "cuda" else torch.cpu.Stream()
