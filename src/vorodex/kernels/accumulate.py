"""Moving centroids towards the rows of a batch."""

from vorodex.kernels.floats import add_scaled, clear, f32, normalise, rescale
from vorodex.kernels.rows import Rows, prefetch_row, read_centred
from vorodex.simd.compiler import inline, kernel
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


@inline
def _sum_up(
    rows: Rows,
    weights: Floats,
    weighted: bool,
    batch: Tally,
    state: Averages,
    turning: bool,
    j: int,
    last: int,
    row: Floats,
    residuals: Floats,
    turn: Floats,
) -> float:
    """Sum cluster j's residuals and their turn of its axis, leave the last in `row`, and return their weight."""
    width, mass = rows.width, f32(0)
    centroid, axis = state.centroids + j * width, state.axes + j * width
    clear(residuals, width)
    if turning:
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
    return mass


@inline
def _move(
    state: Averages,
    width: int,
    step: float,
    closing: bool,
    turning: bool,
    j: int,
    mass: float,
    fresh_axis: Floats,
    residuals: Floats,
    turn: Floats,
) -> None:
    centroid, axis = state.centroids + j * width, state.axes + j * width
    if turning:
        state.spreads[j] *= f32(1) - step
    if mass == 0:
        return
    if turning:
        rescale(turn, step, width)
        add_scaled(axis, turn, state.spreads[j], axis, width)
        state.spreads[j] = normalise(axis, width)
        if not state.spreads[j]:
            add_scaled(axis, axis, f32(1), fresh_axis, width)
            normalise(axis, width)
    if closing:
        other, gain = state.closing + j * width, state.closing_gains[j]
        for i in range(0, width, LANES):
            apart = fma(load(centroid, i) - load(other, i), splat(mass), load(residuals, i))
            store(other, i, fma(apart, splat(gain), load(other, i)))
    add_scaled(centroid, centroid, state.gains[j], residuals, width)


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
        mass = _sum_up(rows, weights, weighted, batch, state, turning, j, last, row, residuals, turn)
        _move(state, width, step, closing, turning, j, mass, row, residuals, turn)


# `pull` in three parts, for a batch whose rows are on several machines. A cluster's sums are its summed residuals
# and, if `turning`, then its turn.


@kernel
def sum_up(
    rows: Rows, batch: Tally, state: Averages, turning: bool, clusters: Ints, sums: Floats, start: int, stop: int
) -> None:
    """Write the sums of the ascending clusters[start:stop] to sums[start:stop]."""
    width, last = rows.width, batch.starts[clusters[stop - 1] + 1] - 1
    row, size = scratch(width, f32), 2 * width if turning else width
    for i in range(start, stop):
        _sum_up(
            rows, row, False, batch, state, turning, clusters[i], last, row, sums + i * size, sums + i * size + width
        )


@kernel
def add_sums(sums: Floats, size: int, more: Floats, places: Ints, start: int, stop: int) -> None:
    for i in range(start, stop):
        add_scaled(sums + places[i] * size, sums + places[i] * size, f32(1), more + i * size, size)


@kernel
def apply_sums(
    state: Averages,
    width: int,
    step: float,
    closing: bool,
    turning: bool,
    masses: Doubles,
    sums: Floats,
    first: int,
    start: int,
    stop: int,
) -> None:
    """Update the clusters from `first` + `start` on by masses[start:stop] and sums[start:stop]."""
    for i in range(start, stop):
        residuals = sums + i * (2 * width if turning else width)
        _move(state, width, step, closing, turning, first + i, f32(masses[i]), residuals, residuals, residuals + width)
