"""What a batch says of each cluster, and moving the centroids by it."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from vorodex.gpu.keys import Nearest
from vorodex.gpu.launching import launch, launch_on_rows, whole_rows
from vorodex.gpu.nearest import sorted_by


class Sums(NamedTuple):
    totals: torch.Tensor  # float64: rows, weight, squared distance, and what the runner-up would add; by cluster
    rivals: torch.Tensor  # a recent runner-up, or -1
    residuals: torch.Tensor
    turns: torch.Tensor | None  # residuals, each times its length along the axis; with no axis yet, one to start from


def summed(
    values: torch.Tensor,
    nearest: Nearest,
    centroids: torch.Tensor,
    weights: torch.Tensor | None = None,
    axes: torch.Tensor | None = None,
) -> Sums:
    """From the two nearest centroids of each row. One program sums a cluster, in order, so every run gives the same."""
    k, width = centroids.shape
    sums = Sums(
        values.new_empty((4, k), dtype=torch.float64),
        values.new_empty(k, dtype=torch.int32),
        torch.empty_like(centroids),
        None if axes is None else torch.empty_like(centroids),
    )
    members, starts = sorted_by(nearest.found[:, 0], k)
    launch(_sum, k, values, weights, *nearest, members, starts, centroids, axes, *sums, k, **whole_rows(width))
    return sums


def pull(state: Any, sums: Sums, step: float, closing: bool) -> None:
    """Update the rows of a running `state` whose gains are set, as `kernels.accumulate.pull` does."""
    means = (state.centroids, state.gains, state.closing if closing else None, state.closing_gains)
    launch_on_rows(_pull, *state.centroids.shape, *means, state.axes, state.spreads, state.rivals, *sums, step)


@triton.jit(do_not_specialize=["k"], do_not_specialize_on_alignment=["weights"])
def _sum(
    values: tl.tensor,
    weights: tl.tensor,
    found: tl.tensor,
    distances: tl.tensor,
    members: tl.tensor,
    starts: tl.tensor,
    centroids: tl.tensor,
    axes: tl.tensor,
    totals: tl.tensor,
    rivals: tl.tensor,
    residuals: tl.tensor,
    turns: tl.tensor,
    k: int,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    cluster, column = tl.program_id(0).to(tl.int64), tl.arange(0, SPAN)
    low, high = tl.load(starts + cluster), tl.load(starts + cluster + 1)
    own, inside = cluster * WIDTH + column, column < WIDTH
    centroid = tl.load(centroids + own, inside, 0.0)
    if axes is not None:
        axis = tl.load(axes + own, inside, 0.0)
    residual, mass = tl.zeros((ROWS, SPAN), tl.float32), tl.zeros((ROWS,), tl.float64)
    turn, error, removal = residual, mass, mass
    for first in range(low, high, ROWS):
        present = first + tl.arange(0, ROWS) < high
        row = tl.load(members + first + tl.arange(0, ROWS), present, 0)
        weight = tl.where(present, 1.0, 0.0) if weights is None else tl.load(weights + row, present, 0.0)
        nearest, runner_up = tl.load(distances + 2 * row), tl.load(distances + 2 * row + 1)
        mass += weight.to(tl.float64)
        error += weight.to(tl.float64) * nearest
        removal += weight.to(tl.float64) * tl.where(runner_up < float("inf"), runner_up - nearest, 0.0)
        x = tl.load(values + row[:, None] * WIDTH + column[None, :], present[:, None] & inside[None, :], 0.0)
        gaps = x - centroid[None, :]
        weighted = gaps * weight[:, None]
        residual += weighted
        if axes is not None:  # Oja's rule
            turn += weighted * tl.sum(gaps * axis[None, :], 1)[:, None]

    last = tl.load(members + high - 1, high > low, 0)
    tl.store(totals + cluster, (high - low).to(tl.float64))
    tl.store(totals + cluster + k, tl.sum(mass))
    tl.store(totals + cluster + k + k, tl.sum(error))
    tl.store(totals + cluster + k + k + k, tl.sum(removal))
    tl.store(rivals + cluster, tl.load(found + 2 * last + 1, high > low, -1))
    tl.store(residuals + own, tl.sum(residual, 0), inside)
    if axes is not None:
        start = tl.where(high > low, tl.load(values + last * WIDTH + column, inside, 0.0) - centroid, 0.0)
        tl.store(turns + own, tl.where(tl.max(tl.abs(axis)) > 0, tl.sum(turn, 0), start), inside)


@triton.jit(do_not_specialize=["k"])
def _pull(
    centroids: tl.tensor,
    gains: tl.tensor,
    closing: tl.tensor,
    closing_gains: tl.tensor,
    axes: tl.tensor,
    spreads: tl.tensor,
    rivals: tl.tensor,
    totals: tl.tensor,
    new_rivals: tl.tensor,
    residuals: tl.tensor,
    turns: tl.tensor,
    step: float,
    k: int,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    cluster = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    column, present = tl.arange(0, SPAN)[None, :], cluster < k
    own, inside = cluster * WIDTH + column, present & (column < WIDTH)
    centroid, residual = tl.load(centroids + own, inside, 0.0), tl.load(residuals + own, inside, 0.0)
    if closing is not None:
        other, mass = tl.load(closing + own, inside, 0.0), tl.load(totals + k + cluster, present, 0.0).to(tl.float32)
        apart = (centroid - other) * mass + residual
        other += apart * tl.load(closing_gains + cluster, present, 0.0).to(tl.float32)
    centroid += residual * tl.load(gains + cluster, present, 0.0).to(tl.float32)
    if turns is not None:
        axis, spread = tl.load(axes + own, inside, 0.0), tl.load(spreads + cluster, present, 0.0).to(tl.float32)
        turned = step * tl.load(turns + own, inside, 0.0) + (1 - step) * spread * axis
        peak = tl.maximum(tl.max(tl.abs(turned), 1, keep_dims=True), 1e-30)  # so that no square overflows
        turned /= peak
        length = tl.sqrt(tl.sum(turned * turned, 1, keep_dims=True))
        had_axis = tl.max(tl.abs(axis), 1, keep_dims=True) > 0

    tl.debug_barrier()  # several threads may read what one of them is about to write
    tl.store(centroids + own, centroid, inside)
    rival = tl.load(new_rivals + cluster, present, -1)
    tl.store(rivals + cluster, rival, rival >= 0)
    if closing is not None:
        tl.store(closing + own, other, inside)
    if turns is not None:
        tl.store(axes + own, turned / tl.where(length > 0, length, 1.0), inside)
        tl.store(spreads + cluster, tl.where(had_axis, peak * length, 0.0), present)
