"""How often each method gets stuck on the four trap sets."""

import numpy as np

from vorodex import KMeans
from vorodex.cluster.settings import Plan
from vorodex.report.traps import STUCK, traps

from ..data import mean_squared_error
from ..report import Report
from .fits import centroids

EPOCHS = 10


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
