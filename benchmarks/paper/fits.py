"""Fits by any `Plan`: the paper's variants are not settings of `KMeans`."""

import numpy as np

from vorodex.cluster.fitting import fit
from vorodex.cluster.model import nearest, total_error
from vorodex.cluster.settings import Plan
from vorodex.rows.frame import Frame
from vorodex.threads import available_threads


def centroids(x: np.ndarray, k: int, plan: Plan, seed: int, init: str = "random") -> tuple[np.ndarray, int]:
    """With one seed, every plan has the same start. Also returns the number of batches."""
    frame, threads = Frame.around(x, "l2"), available_threads()
    found = fit(frame.rows(x), frame.survey(x, threads), k, plan, np.random.default_rng(seed), threads, init)
    return frame.restore(found.centroids).astype(np.float32), len(found.history)


def assigned(x: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, float]:
    """Each row's nearest centre, and the mean squared distance to it."""
    frame = Frame.around(x, "l2")
    labels, errors = nearest(x, frame, centres, available_threads(), verbose=False)
    return labels, total_error(errors, None, frame) / len(x)
