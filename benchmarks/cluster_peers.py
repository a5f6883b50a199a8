"""The k-means peers. Each trains on all rows with every core, and returns its centroids."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .environment import CORES
from .timing import seconds


def _lloyd(x: np.ndarray, k: int, passes: float) -> tuple[np.ndarray, float]:
    """The centroids, and the mean seconds of one pass."""
    import faiss

    model: Any = faiss.Kmeans(
        x.shape[1], k, niter=int(passes), max_points_per_centroid=len(x) // k + 1, min_points_per_centroid=1
    )
    model.train(x)
    return np.asarray(model.centroids), model.iteration_stats[-1]["time"] / passes


def lloyd(x: np.ndarray, k: int, passes: float) -> np.ndarray:
    return _lloyd(x, k, passes)[0]


def lloyd_seconds_from_two_passes(x: np.ndarray, k: int, passes: float) -> float:
    """Every pass of Lloyd does the same work. The set-up is counted once."""
    per_pass: list[float] = []
    return seconds(lambda: per_pass.append(_lloyd(x, k, 2)[1])) + (passes - 2) * per_pass[0]


def emeans(x: np.ndarray, k: int, passes: float) -> np.ndarray:
    from faiss.contrib.e_means import NumpyEmeans

    return NumpyEmeans(x.shape[1], k, nepochs=passes, capture_assignments=False).train(x)[0]


def emeans_labels(x: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """The call behind `NumpyEmeans.assign`."""
    import faiss

    return faiss.knn(x, centroids, 1)[1].ravel()


def superkmeans(x: np.ndarray, k: int, passes: float, quantizer: str) -> np.ndarray:
    from superkmeans import SuperKMeans

    return SuperKMeans(
        k,
        x.shape[1],
        hierarchical=False,
        quantizer=quantizer,
        iters=int(passes),
        sampling_fraction=1.0,
        max_points_per_cluster=len(x) // k + 1,
        early_termination=False,
        full_precision_final_centroids=True,
        n_threads=CORES,
    ).train(x)


def qgkmeans(x: np.ndarray, k: int, passes: float) -> np.ndarray:
    """Its final assignment of the rows, about one more pass, cannot be turned off."""
    from rabitqlib import QGKMeans

    model = QGKMeans(x.shape[1], k, niter=int(passes), min_points_per_centroid=1, num_threads=CORES)
    model.train(x)
    return np.asarray(model.centroids)


@dataclass(frozen=True)
class Trainer:
    module: str
    fit: Callable[[np.ndarray, int, float], np.ndarray]
    passes: int
    whole_passes: bool = True


TRAINERS = {
    "lloyd": Trainer("faiss", lloyd, 25),
    "emeans": Trainer("faiss", emeans, 5, whole_passes=False),
    "superkmeans": Trainer("superkmeans", partial(superkmeans, quantizer="f32"), 25),
    "superkmeans-sq8": Trainer("superkmeans", partial(superkmeans, quantizer="sq8"), 25),
    "superkmeans-rabitq": Trainer("superkmeans", partial(superkmeans, quantizer="rabitq"), 25),
    "qgkmeans": Trainer("rabitqlib", qgkmeans, 25),
}
