"""Rows in the precision that they are compared in."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from vorodex.gpu.launching import launch_on_rows
from vorodex.kernels.floats import padded

# With a scale for each row, int8 is finer than FP8 and float16 finer than BF16, at the same speed.
PRECISIONS = INT8, FLOAT16, FLOAT32 = torch.int8, torch.float16, torch.float32
PANEL = 128  # slots
LINE = 128  # bytes of each row that the tensor cores take at a time


class Codes(NamedTuple):
    """A row stands for `levels * step`. In float32 it is itself, and its other fields are zero."""

    levels: torch.Tensor
    steps: torch.Tensor
    norms: torch.Tensor  # squared lengths; infinite in an empty slot, which is never found
    roundings: torch.Tensor  # squared distances from the originals

    def first(self, count: int) -> "Codes":
        return Codes(*(field[:count] for field in self))


def encode(values: torch.Tensor, dim: int, precision: torch.dtype, order: torch.Tensor | None = None) -> Codes:
    """The codes of padded float32 `values`, or of `values[order]`, where a number past the end is an empty slot."""
    count = len(values if order is None else order)
    if precision == FLOAT32:
        zeros = values.new_zeros(count)
        if order is None:
            return Codes(values[:, :dim].contiguous(), zeros, zeros, zeros)
        levels = values[:, :dim].index_select(0, order.clamp(max=len(values) - 1))
        return Codes(levels, zeros, zeros.masked_fill(order >= len(values), torch.inf), zeros)
    width = min(max(triton.next_power_of_2(dim), 32), padded(dim, LINE // precision.itemsize))
    codes = Codes(values.new_empty((count, width), dtype=precision), *(values.new_empty(count) for _ in range(3)))
    launch_on_rows(_encode, count, width, values, order, *codes, len(values), STRIDE=values.shape[1])
    return codes


def encode_centroids(values: torch.Tensor, dim: int, precision: torch.dtype) -> Codes:
    """In whole panels, so that kernels read them without masks."""
    return encode(values, dim, precision, torch.arange(padded(len(values), PANEL), device=values.device))


@triton.jit(do_not_specialize=["sources", "count"])
def _encode(
    values: tl.tensor,
    order: tl.tensor,
    levels: tl.tensor,
    steps: tl.tensor,
    norms: tl.tensor,
    roundings: tl.tensor,
    sources: int,
    count: int,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, SPAN)[None, :]
    present = row < count
    source = row if order is None else tl.load(order + row, present, 0)
    filled = source < sources
    x = tl.load(values + source[:, None] * STRIDE + column, filled[:, None] & (column < STRIDE), 0.0)
    step = tl.maximum(tl.max(tl.abs(x), 1), 1e-30) / 127
    scaled = x / step[:, None]
    if levels.dtype.element_ty == tl.int8:
        scaled = tl.floor(scaled + 0.5)
    rounded = scaled.to(levels.dtype.element_ty)
    decoded = rounded.to(tl.float32) * step[:, None]
    tl.store(levels + row[:, None] * WIDTH + column, rounded, present[:, None] & (column < WIDTH))
    tl.store(steps + row, step, present)
    tl.store(norms + row, tl.where(filled, tl.sum(decoded * decoded, 1), float("inf")), present)
    tl.store(roundings + row, tl.sum((x - decoded) * (x - decoded), 1), present)
