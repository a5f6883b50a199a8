"""Four sets in the plane on which Lloyd's algorithm gets stuck, rebuilt from descriptions of the e-means paper's."""

from collections.abc import Sequence
from itertools import product

import numpy as np

STUCK = 1.01  # times the lowest error that any run found


def traps() -> dict[str, tuple[np.ndarray, int]]:
    """The rows of each set, and its number of clusters."""
    grid = list(product((-5, 0, 5), repeat=2))
    return {
        "large and small blob": (_blobs([(0, 0), (8, 0)], [900, 100], [1.2, 0.4]), 8),
        "3 x 3 grid, heavy corners": (_blobs(grid, [150 if x and y else 80 for x, y in grid], [0.7] * 9), 9),
        "four around a heavy centre": (_blobs(grid[1::2] + grid[4:5], [150] * 4 + [400], [0.7] * 5), 5),
        "five in a line": (_blobs([(5 * i, 0) for i in range(5)], [200] * 5, [0.7] * 5), 5),
    }


def _blobs(centres: Sequence[Sequence[float]], sizes: Sequence[int], widths: Sequence[float]) -> np.ndarray:
    rng = np.random.default_rng(0)
    parts = [rng.normal(*blob[:2], (blob[2], 2)) for blob in zip(centres, widths, sizes, strict=True)]
    return np.vstack(parts).astype(np.float32)
