"""Learning a rotation and codewords for the directions of residuals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from vorodex.cluster.fitting import fit
from vorodex.cluster.settings import Plan
from vorodex.index import projection
from vorodex.kernels.floats import padded
from vorodex.kernels.quantised import CODEWORDS, GAIN_MASK
from vorodex.rows.frame import Frame
from vorodex.threads import spread

TRAINING_ROWS, TURNING_ROWS = 1 << 16, 1 << 14
TURNING_WORK = 2e11  # products
MOST_TURNS = 24
EPOCHS = 5


class Codebooks(NamedTuple):
    """The arrays as they are stored."""

    rotation: np.ndarray
    rotation_steps: np.ndarray
    codewords: np.ndarray  # [slice][value][codeword]
    codeword_steps: np.ndarray
    gains: np.ndarray  # the lengths that a residual is rounded to


class _Attempt(NamedTuple):
    error: float
    rotation: np.ndarray
    words: np.ndarray  # [slice][codeword][padded value]
    decoded: np.ndarray  # the turned rows, as their codewords


def learn_codebooks(
    directions: np.ndarray,
    radius: float,
    dim: int,
    slices: int,
    rng: np.random.Generator,
    threads: int,
    advance: Callable[[float], None],
) -> Codebooks:
    """From shuffled, padded unit rows, for residuals of about this `radius`.

    Codewords and rotation are improved in turns (Ge and others, 2013), from the better of two starts: the values
    as they come, which suits histograms and pixels, or the principal components, dealt out evenly.
    """
    few, length, seed = directions[:TURNING_ROWS], -(-dim // slices), int(rng.integers(2**53))
    turns = min(int(TURNING_WORK / (len(few) + 8 * dim) / dim**2), MOST_TURNS)
    with threadpool_limits(1, "blas"):  # so that the result does not depend on the threads
        variances, axes = np.linalg.eigh(few[:, :dim].T @ few[:, :dim])
        starts = np.zeros((2, slices * length, few.shape[1]), np.float32)
        starts[0, np.arange(dim) * slices * length // dim, np.arange(dim)] = 1
        starts[1, _dealt(variances[::-1], slices, length), :dim] = axes.T[::-1]
        best = min((_train(few, start, slices, None, 2, seed, threads) for start in starts), key=lambda one: one.error)
        for _ in range(turns):
            left, _, right = np.linalg.svd(best.decoded.T @ few[:, :dim], full_matrices=False)
            best.rotation[:, :dim] = left @ right
            best = _train(few, best.rotation, slices, best.words, 0, seed, threads)
            advance(1 / (turns + 4))
        matrix = projection.to_bytes(best.rotation)
        as_stored = projection.decoded(*matrix)[: slices * length]
        best = _train(directions, as_stored, slices, best.words, EPOCHS, seed, threads)
    advance(4 / (turns + 4))
    words = best.words[:, :, :length].swapaxes(1, 2)
    steps = np.maximum(np.abs(words).max(axis=(1, 2)) / 127, np.float32(1e-30))
    levels = np.rint(words / steps[:, None, None]).astype(np.int8, order="C")
    return Codebooks(*matrix, levels, steps, _gains(radius))


def _gains(radius: float) -> np.ndarray:
    """Zero, then 1% apart around the radius and 6% far from it. At 6% throughout, recall is 0.02 to 0.1 lower."""
    levels = np.arange(GAIN_MASK) - GAIN_MASK // 2
    octaves = levels.clip(-512, 512) / 64 + (levels - levels.clip(-512, 512)) / 12
    return np.append(0, np.minimum(radius * 2**octaves, 1e30)).astype(np.float32)


def _dealt(variances: np.ndarray, slices: int, length: int) -> np.ndarray:
    """A place for each of the falling variances, such that their products are alike in all slices."""
    logs, places = np.zeros(slices), []
    for turn, start in enumerate(range(0, len(variances), slices)):
        own = np.log(np.maximum(variances[start : start + slices], 1e-12))
        takers = np.argsort(logs, kind="stable")[: len(own)]
        logs[takers] += own
        places.append(takers * length + turn)
    return np.concatenate(places)


def _train(
    rows: np.ndarray,
    rotation: np.ndarray,
    slices: int,
    start: np.ndarray | None,
    epochs: float,
    seed: int,
    threads: int,
) -> _Attempt:
    """Cluster each slice of the turned rows; without `epochs`, by one pass of Lloyd's method."""
    turned, length = np.empty((len(rows), len(rotation)), np.float32), len(rotation) // slices
    spread(lambda low, high: np.matmul(rows[low:high], rotation.T, out=turned[low:high]), len(rows), 2048, threads)
    words, errors = np.empty((slices, CODEWORDS, padded(length)), np.float32), np.zeros(slices)
    frame = Frame.plain(length)
    plan = Plan.emeans(len(rows), CODEWORDS, length, epochs) if epochs else Plan.lloyd(len(rows), 1)

    def work(number: int, _: int) -> None:
        own = turned[:, number * length : (number + 1) * length]
        x, init = np.ascontiguousarray(own), "random" if start is None else start[number]
        found = fit(frame.rows(x), frame.survey(x, 1), CODEWORDS, plan, np.random.default_rng([seed, number]), 1, init)
        words[number] = found.centroids
        if found.distinct is None:  # or else every value is a codeword
            own[:] = found.centroids[found.labels, :length]
            errors[number] = np.square(own - x).sum(dtype=np.float64) / len(x)

    spread(work, slices, 1, threads)
    return _Attempt(float(errors.sum()), rotation, words, turned)
