"""Rows that the user already has on a GPU, and that stay there."""

import dataclasses
from typing import Any, Self

import numpy as np
import torch
import triton
import triton.language as tl

from vorodex.gpu.launching import launch_on_rows
from vorodex.gpu.transfers import fetched, sent, uploaded
from vorodex.kernels.floats import LONGEST, padded
from vorodex.rows.frame import Frame

PIECE_VALUES = 1 << 26


class TensorMatrix:
    """A 2-D tensor that looks enough like a checked array. Indexing it copies those rows to the host."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.shape, self.size = tensor.detach(), tuple(tensor.shape), tensor.numel()
        self.itemsize, self.nbytes = tensor.itemsize, tensor.nbytes
        self.dtype = np.dtype(np.float32 if tensor.dtype == torch.float32 or tensor.itemsize <= 2 else np.float64)

    def __len__(self) -> int:
        return len(self.tensor)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return fetched(self.tensor[rows].to(getattr(torch, self.dtype.name)).contiguous())

    def rows(self, frame: Frame) -> "TensorRows":
        dim, wide = self.shape[1], self.dtype == np.float64 or frame.origin.any()
        origin = sent(frame.origin, self.tensor.device) if wide else None
        return TensorRows(self.tensor, len(self), dim, padded(dim), origin, frame.scale, frame.unit, frame.centre)

    def survey(self, frame: Frame) -> np.ndarray:
        """`Frame.survey`, on the GPU."""
        rows = self.rows(frame).replace(centre=None)
        hashes = torch.empty(rows.count, dtype=torch.int64, device=self.tensor.device)
        norms, piece = torch.empty_like(hashes, dtype=torch.float32), piece_rows(rows.width)
        for start in range(0, rows.count, piece):
            values = rows.read(start, min(start + piece, rows.count))
            launch_on_rows(_survey, len(values), rows.width, values, hashes[start:], norms[start:])
        for fault in torch.nonzero(~(norms < float(LONGEST)))[:1, 0].tolist():
            frame.refuse(self[fault], f"row {fault}")
        return fetched(hashes)


@dataclasses.dataclass(frozen=True)
class TensorRows:
    """Stands in for `Rows` where they are only picked, cut into batches and `loaded`."""

    tensor: torch.Tensor
    count: int
    dim: int
    width: int
    origin: torch.Tensor | None
    scale: float
    unit: bool
    centre: np.ndarray | None
    order: np.ndarray | None = None

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def read(self, start: int, stop: int) -> torch.Tensor:
        x, device = self.tensor, self.tensor.device
        x = x[start:stop] if self.order is None else x.index_select(0, sent(self.order[start:stop], device))
        values = torch.empty((len(x), self.width), dtype=torch.float32, device=device)
        values[:, : self.dim] = x if self.origin is None else x - self.origin
        values[:, self.dim :] = 0
        if self.scale != 1:
            values *= self.scale
        if self.unit:  # by the peak first, so that no square overflows; a row of zeros becomes NaN, and is refused
            values /= torch.linalg.vector_norm(values, torch.inf, dim=1, keepdim=True)
            values /= torch.linalg.vector_norm(values, dim=1, keepdim=True)
        if self.centre is not None:
            values -= sent(self.centre, device)
        return values


def loaded(rows: Any, device: torch.device, threads: int, start: int = 0, stop: int | None = None) -> torch.Tensor:
    """rows[start:stop] on the device as centred, padded float32, wherever they are now."""
    stop = rows.count if stop is None else stop
    return rows.read(start, stop) if isinstance(rows, TensorRows) else uploaded(rows, start, stop, device, threads)


def piece_rows(width: int) -> int:
    """Enough to fill a GPU, and few enough that their candidates take little of its memory."""
    return PIECE_VALUES // max(width, 256)


@triton.jit(do_not_specialize=["count"], do_not_specialize_on_alignment=["hashes", "norms"])
def _survey(
    values: tl.tensor,
    hashes: tl.tensor,
    norms: tl.tensor,
    count: int,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, SPAN)[None, :]
    x = tl.load(values + row[:, None] * WIDTH + column, (row[:, None] < count) & (column < WIDTH), 0.0)
    word = tl.where(x == 0, 0, x.to(tl.int32, bitcast=True)).to(tl.int64) * SPAN + column  # -0.0 equals 0.0
    for _ in tl.static_range(3):
        word = (word ^ (word >> 31)) * 0x2545F4914F6CDD1D
    tl.store(hashes + row, tl.sum(word, 1), row < count)
    tl.store(norms + row, tl.sum(x * x, 1), row < count)
