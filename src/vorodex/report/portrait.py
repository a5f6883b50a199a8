"""The page of `vorodex eval --html`: the readings, and pictures of the lists."""

from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from vorodex.cluster.estimator import KMeans
from vorodex.report.evaluation import HEADINGS, Reading, table
from vorodex.report.page import Plane, render
from vorodex.report.trial import Trial, sample

TRAINING_ROWS = 32  # for each list, and at least MAP_ROWS
TRAINING_PASSES = 5
MAP_ROWS = 4000
MAP_LISTS = 4000
REGIONS = 8


def page(name: str, facts: dict[str, object], trial: Trial, k: int, readings: list[Reading]) -> str:
    data = {
        "name": name,
        "facts": {fact: str(value) for fact, value in facts.items()},
        "k": k,
        "readings": [reading._asdict() for reading in readings],
        "table": [HEADINGS, *table(readings)],
        "sizes": trial.index.list_sizes.tolist(),
    }
    if nlist := trial.index.nlist:
        originals = trial.originals
        x = originals.get(originals.ids[sample(len(originals), max(MAP_ROWS, TRAINING_ROWS * nlist))])
        data |= {"training": _training(trial, x), "map": _map(trial, x[sample(len(x), MAP_ROWS)])}
    return render("portrait", f"{name}: Vorodex eval", data)


def _training(trial: Trial, x: np.ndarray) -> dict[str, Any]:
    """An index keeps no record of its training, so as many clusters are trained again."""
    index = trial.index
    model = KMeans(
        min(index.nlist, len(x)),
        metric="cosine" if index.metric == "cosine" else "l2",
        init="random",
        epochs=TRAINING_PASSES,
        compute_labels=False,
        threads=index.threads,
        random_state=0,
        verbose=index.verbose,
    ).fit(x)
    curve = [(record.rows / len(x), float(record.error)) for record in model.history_]
    return {"rows": len(x), "clusters": model.n_clusters, "curve": curve}


def _map(trial: Trial, x: np.ndarray) -> dict[str, Any]:
    """Rows and centroids on the rows' first two principal components."""
    index, lists = trial.index, sample(trial.index.nlist, MAP_LISTS)
    centroids = index.centroids[lists]
    nearest = index.search(centroids, 1).ids[:, 0]
    points = np.vstack([x, centroids]).astype(np.float64)
    if index.metric == "cosine":
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
    flat, share = np.zeros((len(points), 2)), 1.0
    if np.ptp(x, axis=0).any():
        axes = PCA(min(2, *x.shape), random_state=0).fit(points[: len(x)])
        flat[:, : axes.n_components_], share = axes.transform(points), float(axes.explained_variance_ratio_.sum())
    distinct = len(np.unique(centroids, axis=0))
    regions = KMeans(min(REGIONS, distinct), threads=index.threads, random_state=0).fit_predict(points[len(x) :])
    placed = Plane(flat)(flat)
    return {
        "rows": placed[: len(x)],
        "centroids": placed[len(x) :],
        "lists": lists.tolist(),
        "regions": regions.tolist(),
        "nearest": list(map(str, nearest)),  # JavaScript would round ids above 2^53
        "variance": share,
    }
