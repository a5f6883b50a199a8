"""Rows in the precision that they are compared in."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from vorodex.gpu.launching import launch_on_rows
from vorodex.kernels.floats import padded

# With a scale for each row, int8 is finer than FP8 and float16 finer than BF16, at the same speed.
PRECISIONS = INT8, FLOAT16, FLOAT32 = torch.int8, torch.float16, torch.float32
LINE = 128  # bytes of each row that the tensor cores take at a time


class Codes(NamedTuple):
    """A row stands for `levels * step`. In float32 it is itself, and the other fields are zero."""

    levels: torch.Tensor
    steps: torch.Tensor
    norms: torch.Tensor  # squared lengths; a centroid whose norm is infinite is never found
    roundings: torch.Tensor  # squared distances from the originals

    def first(self, count: int) -> "Codes":
        return Codes(*(field[:count] for field in self))


def encode(values: torch.Tensor, dim: int, precision: torch.dtype, order: torch.Tensor | None = None) -> Codes:
    """The codes of padded float32 `values`, or of `values[order]`."""
    count = len(values if order is None else order)
    if precision == FLOAT32:
        zeros = values.new_zeros(count)
        return Codes((values if order is None else values[order])[:, :dim].contiguous(), zeros, zeros, zeros)
    width = min(max(triton.next_power_of_2(dim), 32), padded(dim, LINE // precision.itemsize))
    codes = Codes(values.new_empty((count, width), dtype=precision), *(values.new_empty(count) for _ in range(3)))
    launch_on_rows(_encode, count, width, values, order, *codes, STRIDE=values.shape[1])
    return codes


@triton.jit(do_not_specialize=["count"])
def _encode(
    values: tl.tensor,
    order: tl.tensor,
    levels: tl.tensor,
    steps: tl.tensor,
    norms: tl.tensor,
    roundings: tl.tensor,
    count: int,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, SPAN)[None, :]
    present = row < count
    source = row if order is None else tl.load(order + row, present, 0)
    x = tl.load(values + source[:, None] * STRIDE + column, present[:, None] & (column < STRIDE), 0.0)
    step = tl.maximum(tl.max(tl.abs(x), 1), 1e-30) / 127
    scaled = x / step[:, None]
    if levels.dtype.element_ty == tl.int8:
        scaled = tl.floor(scaled + 0.5)
    rounded = scaled.to(levels.dtype.element_ty)
    decoded = rounded.to(tl.float32) * step[:, None]
    tl.store(levels + row[:, None] * WIDTH + column, rounded, present[:, None] & (column < WIDTH))
    tl.store(steps + row, step, present)
    tl.store(norms + row, tl.sum(decoded * decoded, 1), present)
    tl.store(roundings + row, tl.sum((x - decoded) * (x - decoded), 1), present)
