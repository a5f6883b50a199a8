"""Four sets in the plane on which Lloyd's algorithm gets stuck, rebuilt from descriptions of the paper's."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from vorodex import KMeans
from vorodex.cluster.settings import Plan

from ..data import mean_squared_error
from ..report import Report
from .fits import centroids

EPOCHS = 10
STUCK = 1.01  # times the lowest error that any run found


def blobs(centres: Sequence[tuple[float, float]], sizes: Sequence[int], widths: Sequence[float]) -> np.ndarray:
    rng = np.random.default_rng(0)
    parts = [rng.normal(*blob[:2], (blob[2], 2)) for blob in zip(centres, widths, sizes, strict=True)]
    return np.vstack(parts).astype(np.float32)


def traps() -> dict[str, tuple[np.ndarray, int]]:
    grid = list(product((-5, 0, 5), repeat=2))
    return {
        "large and small blob": (blobs([(0, 0), (8, 0)], [900, 100], [1.2, 0.4]), 8),
        "3 x 3 grid, heavy corners": (blobs(grid, [150 if x and y else 80 for x, y in grid], [0.7] * 9), 9),
        "four around a heavy centre": (blobs(grid[1::2] + grid[4:5], [150] * 4 + [400], [0.7] * 5), 5),
        "five in a line": (blobs([(5 * i, 0) for i in range(5)], [200] * 5, [0.7] * 5), 5),
    }


def run(starts: int, report: Report) -> None:
    rows = []
    for name, (x, k) in traps().items():
        plans = {
            "Lloyd": Plan.lloyd(len(x)),
            "paper's e-means": Plan.paper(len(x), k, 2, EPOCHS),
            "our e-means": Plan.emeans(len(x), k, 2, EPOCHS),
        }
        found = {method: [centroids(x, k, plan, seed)[0] for seed in range(starts)] for method, plan in plans.items()}
        found["KMeans(k)"] = [KMeans(k, random_state=seed).fit(x).cluster_centers_ for seed in range(starts)]
        errors = {method: np.array([mean_squared_error(x, c) for c in runs]) for method, runs in found.items()}
        limit = STUCK * min(map(min, errors.values()))
        rows.append({"set": name, "k": k} | {method: f"{np.mean(e > limit):.1%}" for method, e in errors.items()})
    note = (
        f"Share of {starts} starts that end over {STUCK - 1:.0%} above the lowest error found. Lloyd runs to the end "
        f"and e-means for {EPOCHS} passes, from the same random rows. KMeans(k) chooses its own start."
    )
    report.table("The 2-D traps", rows, note)
