"""Moving centroids towards the rows of a batch."""

from vorodex.kernels.floats import add_scaled, clear, f32, normalise, rescale
from vorodex.kernels.rows import Rows, prefetch_row, read_centred
from vorodex.simd.compiler import kernel
from vorodex.simd.memory import Doubles, Floats, Ints, Struct, scratch
from vorodex.simd.vector import LANES, fma, load, splat, store, total

MASS, ERROR, REMOVAL = range(3)


class Tally(Struct):
    """What a batch says of each cluster."""

    totals: Doubles  # [MASS, ERROR, REMOVAL][cluster]: weight, squared distance, and what the runner-up would add
    rivals: Ints  # a recent runner-up
    members: Ints  # the batch's rows, grouped by cluster
    starts: Ints


class Averages(Struct):
    """Per-cluster rows that `pull` updates, and its coefficients."""

    centroids: Floats
    gains: Floats  # what a cluster's summed residuals are multiplied by
    closing: Floats  # a second set of centroids, with gains of its own
    closing_gains: Floats
    axes: Floats  # the direction in which each cluster is longest
    spreads: Floats  # the running sum of squares along it


@kernel
def tally(found: Ints, distances: Floats, weights: Floats, weighted: bool, count: int, k: int, out: Tally) -> None:
    """Sum up the two nearest centroids of each of `count` rows."""
    totals, starts = out.totals, out.starts
    for j in range(3 * k):
        totals[j] = 0
    for j in range(k + 2):
        starts[j] = 0
    for i in range(count):
        label, weight = found[2 * i], weights[i] if weighted else f32(1)
        starts[label + 2] += 1
        totals[MASS * k + label] += weight
        totals[ERROR * k + label] += weight * distances[2 * i]
        if found[2 * i + 1] >= 0:
            totals[REMOVAL * k + label] += weight * (distances[2 * i + 1] - distances[2 * i])
            out.rivals[label] = found[2 * i + 1]
    for j in range(k):
        starts[j + 2] += starts[j + 1]
    for i in range(count):
        out.members[starts[found[2 * i] + 1]] = i
        starts[found[2 * i] + 1] += 1


@kernel
def pull(
    rows: Rows,
    weights: Floats,
    weighted: bool,
    batch: Tally,
    state: Averages,
    step: float,
    closing: bool,
    turning: bool,
    start: int,
    stop: int,
) -> None:
    """Update clusters[start:stop]. One thread sums a whole cluster, so the result is the same on any number."""
    width, last = rows.width, batch.starts[stop] - 1
    row, residuals, turn = scratch(width, f32), scratch(width, f32), scratch(width, f32)
    for j in range(start, stop):
        centroid, axis, mass = state.centroids + j * width, state.axes + j * width, f32(0)
        clear(residuals, width)
        clear(turn, width)
        for at in range(batch.starts[j], batch.starts[j + 1]):
            prefetch_row(rows, batch.members[min(at + 12, last)])
            read_centred(rows, batch.members[at], row)
            weight, along = weights[batch.members[at]] if weighted else f32(1), splat(0.0)
            mass += weight
            for i in range(0, width, LANES):
                residual = load(row, i) - load(centroid, i)
                store(row, i, residual)
                store(residuals, i, fma(residual, splat(weight), load(residuals, i)))
                if turning:
                    along = fma(residual, load(axis, i), along)
            if turning:  # Oja's rule
                add_scaled(turn, turn, weight * total(along), row, width)
        if turning:
            state.spreads[j] *= f32(1) - step
        if mass == 0:
            continue
        if turning:
            rescale(turn, step, width)
            add_scaled(axis, turn, state.spreads[j], axis, width)
            state.spreads[j] = normalise(axis, width)
            if not state.spreads[j]:  # start again from the last residual
                add_scaled(axis, axis, f32(1), row, width)
                normalise(axis, width)
        if closing:
            other, gain = state.closing + j * width, state.closing_gains[j]
            for i in range(0, width, LANES):
                apart = fma(load(centroid, i) - load(other, i), splat(mass), load(residuals, i))
                store(other, i, fma(apart, splat(gain), load(other, i)))
        add_scaled(centroid, centroid, state.gains[j], residuals, width)
