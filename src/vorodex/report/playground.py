"""The playground: fits by the library, recorded batch by batch for a page that only plays them back."""

import math
from typing import Any

import numpy as np

from vorodex.cluster.estimator import KMeans
from vorodex.cluster.model import fit_model, nearest, total_error
from vorodex.cluster.options import Options
from vorodex.progress import progress
from vorodex.report.page import Plane, render
from vorodex.report.traps import STUCK, traps
from vorodex.report.trial import sample
from vorodex.rows.frame import Frame
from vorodex.rows.sources import Source

MOST_ROWS = 5000
ALGORITHMS = ("lloyd", "emeans")

Sets = dict[str, tuple[np.ndarray, int]]


def trap_sets() -> Sets:
    """The grid comes first, as the easiest to read."""
    return dict(sorted(traps().items(), key=lambda named: -named[1][1]))


def own_set(name: str, source: Source, k: int) -> Sets:
    if source.dim != 2:
        raise ValueError(
            f"{source.name} has {source.dim:,} dimensions, and the playground draws 2: "
            "choose two columns of a table with --vector-column, or see 'vorodex eval --html'"
        )
    x = source.matrix()
    Frame.around(x, "l2").survey(x, 1)  # while a bad row has the number that it has in the file
    if len(x) > MOST_ROWS:
        name, x = f"{name}, {MOST_ROWS:,} of its {len(x):,} rows", x[sample(len(x), MOST_ROWS)]
    if (distinct := len(np.unique(x, axis=0))) <= k:
        raise ValueError(f"{k} clusters need more than {k} distinct rows to choose among, but there are {distinct}")
    return {name: (x, k)}


def page(sets: Sets, seeds: int, verbose: bool = False) -> str:
    shown = []
    with progress("Clustering", len(sets) * seeds, verbose) as advance:
        for name, (x, k) in sets.items():
            plane, runs = Plane(x), []
            for seed in range(seeds):
                runs.append({algorithm: _run(x, k, algorithm, seed, plane) for algorithm in ALGORITHMS})
                advance(1)
            lists = KMeans(min(math.isqrt(len(x)), len(np.unique(x, axis=0))), random_state=0).fit(x)
            shown.append({"name": name, "k": k, "rows": plane(x), "runs": runs, "cells": plane(lists.cluster_centers_)})
    return render("playground", "Vorodex playground", {"sets": shown, "stuck": STUCK})


def _run(x: np.ndarray, k: int, algorithm: str, seed: int, plane: Plane) -> dict[str, Any]:
    """The start, the centroids after each batch, and the result; each with its passes and its error on all rows."""
    steps: list[np.ndarray] = []
    options = Options.of(k, algorithm=algorithm, init="random", compute_labels=False, threads=1)
    model = fit_model(x, None, options, seed, steps.append)
    steps[-1] = model.centres  # e-means ends with the means of its last pass
    errors = [total_error(nearest(x, model.frame, step, 1, False)[1], None, model.frame) / len(x) for step in steps]
    passes = [0, *(record.rows / len(x) for record in model.history)]
    return {"centroids": plane(np.array(steps)), "passes": passes, "errors": errors}
