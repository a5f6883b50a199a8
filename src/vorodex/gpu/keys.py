"""A key is a centroid's number under the bits of its squared distance, so that keys sort nearest first."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from vorodex.gpu.launching import launch_on_rows

NO_KEY = tl.constexpr(0x7F800000_FFFFFFFF)  # centroid -1, at infinity


class Nearest(NamedTuple):
    """For each row, centroids and their squared distances, nearest first; -1 and infinity past the last."""

    found: torch.Tensor
    distances: torch.Tensor


def lowest(keys: torch.Tensor, wanted: int) -> Nearest:
    """The `wanted` lowest of each row's keys. One that is there twice counts once."""
    count, width = keys.shape
    found = keys.new_empty((count, wanted), dtype=torch.int32)
    nearest = Nearest(found, torch.empty_like(found, dtype=torch.float32))
    launch_on_rows(_lowest, count, triton.next_power_of_2(width), keys, *nearest, width, wanted)
    return nearest


def distances_of(keys: torch.Tensor) -> torch.Tensor:
    return (keys >> 32).int().view(torch.float32)


@triton.jit
def key_of(bits: tl.tensor, centroid: tl.tensor) -> tl.tensor:
    """Rounding can leave a distance below zero, which counts as zero."""
    return (tl.maximum(bits, 0).to(tl.int64) << 32) | centroid.to(tl.int64)


@triton.jit(do_not_specialize=["width", "wanted", "count"])
def _lowest(
    keys: tl.tensor,
    found: tl.tensor,
    distances: tl.tensor,
    width: int,
    wanted: int,
    count: int,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, SPAN)[None, :]
    left = tl.load(keys + row[:, None] * width + column, (row[:, None] < count) & (column < width), NO_KEY)
    for turn in range(wanted):
        key = tl.min(left, 1)
        left = tl.where(left == key[:, None], NO_KEY, left)
        tl.store(found + row * wanted + turn, key.to(tl.int32), row < count)
        tl.store(distances + row * wanted + turn, (key >> 32).to(tl.int32).to(tl.float32, bitcast=True), row < count)
