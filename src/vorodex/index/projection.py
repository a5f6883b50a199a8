"""The few directions that codes are kept in."""

import numpy as np

from vorodex.kernels.floats import padded
from vorodex.kernels.scan import Matrix
from vorodex.simd.memory import aligned

MOST_DIMS = 320
KEPT_SHARE = 0.76  # of the residuals' variance


def choose_projection(residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Orthonormal rows that span the residuals' leading principal components, each with a like share of them."""
    width = residuals.shape[1]
    lengths = np.linalg.norm(residuals, axis=1, keepdims=True)
    directions = residuals / np.maximum(lengths, np.float32(1e-30))  # so that a few long rows do not decide
    if width <= MOST_DIMS:
        variances, axes = np.linalg.eigh(directions.T @ directions)
    else:
        basis = rng.standard_normal((width, MOST_DIMS), np.float32)
        for _ in range(2):
            basis = np.linalg.qr(directions.T @ (directions @ basis))[0]
        within = directions @ basis
        variances, turn = np.linalg.eigh(within.T @ within)
        axes = basis @ turn
    shares = np.cumsum(variances[::-1]) / max(np.count_nonzero(lengths), 1)
    dims = _code_dims(shares)
    leading = axes[:, ::-1][:, :dims]
    rotation = np.linalg.qr(rng.standard_normal((dims, leading.shape[1]), np.float32))[0]
    return np.asarray(rotation @ leading.T)


def _code_dims(shares: np.ndarray) -> int:
    """Longer codes cost more to scan, and shorter ones more rows to rank again; the sum is flat around here."""
    return int(min(max(padded(int(np.searchsorted(shares, KEPT_SHARE)) + 1), 64), 256))


def to_bytes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The data and steps of a `Matrix` that holds these padded rows."""
    count, width = values.shape
    steps, levels = aligned(padded(count), np.float32), np.full((padded(count), width), 128, np.uint8)
    steps[:count] = np.maximum(np.abs(values).max(axis=1) / 127, 1e-30)
    levels[:count] = np.rint(values / steps[:count, None]) + 128
    return interleaved(levels), steps


def interleaved(levels: np.ndarray) -> np.ndarray:
    data = aligned((len(levels) // 16, levels.shape[1] // 4, 16, 4), np.uint8)
    data[:] = levels.reshape(len(data), 16, -1, 4).swapaxes(1, 2)
    return data


def levels_of(data: np.ndarray) -> np.ndarray:
    return data.swapaxes(1, 2).reshape(16 * len(data), -1)


def as_matrix(data: np.ndarray, steps: np.ndarray) -> Matrix:
    return Matrix(data=data, count=len(steps), width=4 * data.shape[1], steps=steps)


def decoded(data: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.asarray((levels_of(data) - np.float32(128)) * steps[:, None])
