"""Three small jobs against scikit-learn's KMeans, both at their defaults."""

import statistics
from collections import defaultdict

import numpy as np
import sklearn.cluster
from sklearn.datasets import load_iris, load_sample_images, make_blobs

import vorodex

from .data import mean_squared_error
from .report import Report
from .timing import seconds


def jobs() -> dict[str, tuple[np.ndarray, int]]:
    rng = np.random.default_rng(0)
    pixels = np.concatenate([image.reshape(-1, 3) for image in load_sample_images().images])
    colours = rng.choice(pixels, 1_000_000) + rng.uniform(-0.5, 0.5, (1_000_000, 3))
    blobs = make_blobs(10_000, 50, centers=30, cluster_std=6, random_state=0)[0]
    return {"iris": (load_iris().data, 3), "30 blobs": (blobs, 10), "photo colours": (colours.astype(np.float32), 64)}


def run(seeds: int, report: Report) -> None:
    estimators, rows = {"vorodex": vorodex.KMeans, "sklearn": sklearn.cluster.KMeans}, []
    for job, (x, k) in jobs().items():
        times, errors = defaultdict(list), defaultdict(list)
        vorodex.KMeans(k).fit(x)  # compiles the kernels
        for seed in range(seeds):
            for name, estimator in estimators.items():
                model = estimator(k, random_state=seed)
                times[name].append(seconds(model.fit, x))
                errors[name].append(mean_squared_error(x, model.cluster_centers_))
        ours, theirs = (1000 * statistics.median(times[name]) for name in estimators)
        excess = statistics.median(errors["vorodex"]) / statistics.median(errors["sklearn"]) - 1
        rows.append(
            {"job": f"{job}, {len(x):,} x {x.shape[1]}, k = {k}", "vorodex ms": ours, "sklearn ms": theirs}
            | {"speed-up": theirs / ours, "our error": f"{excess:+.3%}"}
        )
    report.table("Everyday jobs", rows, f"Medians of {seeds} seeds. Our error is relative to scikit-learn's.")
