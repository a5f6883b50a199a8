"""The recall that product codes can reach at all.

It is measured while the rows are at hand. Later it is followed by a simulation: blur the distances of a trial's
results by their codes' errors, and see how many of the first k stay. A power ties the simulation to what was
measured, so the two agree until the index changes; then it sees rows grow denser, or lie farther from their anchors.
"""

import math

import numpy as np

from vorodex.index.calibration import best_found, trial_of, without_own
from vorodex.index.snapshot import Snapshot
from vorodex.routing.exact import true_nearest

MEASURED_K = (1, 10, 100)
DEPTH = 400  # results that a blurred neighbour may come from
MOST = 0.9995
LATER_MISSES = 0.15  # rows that the codes were not trained on are missed this much more often


def measured_powers(snapshot: Snapshot, x: np.ndarray, order: np.ndarray, threads: int) -> tuple[float, ...]:
    """For a new index of the narrowed rows `x`, whose stored rows are x[order]."""
    frame, by_product = snapshot.generation.frame, snapshot.generation.settings.metric == "ip"
    own = snapshot.base.held_out if len(snapshot.base.held_out) >= 64 else np.arange(512)
    queries, most = x[order[own]], MEASURED_K[-1] + 1
    scores, true = true_nearest(frame.narrowed_rows(queries), [frame.narrowed_rows(x)], most, threads, by_product)
    limits = without_own(order[own], scores, true)[0]
    found = order[without_own(own, *best_found(snapshot, queries, most, threads))[1]]
    distances = np.empty(found.shape, np.float32)
    for i, rows in enumerate(found):  # by distance, not by row, so that ties count
        pair = frame.narrowed_rows(queries[i : i + 1]), [frame.narrowed_rows(x, rows)]
        scores, places = true_nearest(*pair, len(rows), 1, by_product)
        distances[i, places[0]] = scores[0]
    recalls = [(distances[:, :k] <= limits[:, k - 1 : k]).mean(axis=1) for k in MEASURED_K]
    sure = np.array([own.mean() - own.std() / math.sqrt(len(own)) for own in recalls])
    return tuple((np.log(sure.clip(1e-3, 1)) / np.log(_simulated(snapshot, threads))).tolist())


def reach(snapshot: Snapshot, k: int, threads: int) -> float:
    kept, fitted = snapshot.calibration.kept, snapshot.generation.fitted
    if k >= snapshot.live:
        return 1.0
    if "reach" not in kept:
        later = max(1 - fitted.trained / snapshot.live, 0)
        # The power is trusted only for the part of the error that was there when it was measured.
        known = fitted.code_error / max(snapshot.code_error, 1e-30) if snapshot.code_excess > 0 else 1
        powers = known * np.array(fitted.reach_powers) + 1 - known
        kept["reach"] = _simulated(snapshot, threads) ** (powers * (1 + LATER_MISSES * later))
    return float(np.interp(math.log(k), np.log(MEASURED_K), kept["reach"]))


def _simulated(snapshot: Snapshot, threads: int) -> np.ndarray:
    shared, (queries, own) = snapshot.generation, trial_of(snapshot)
    distances, rows = without_own(own, *best_found(snapshot, queries, DEPTH + 1, threads))
    scores = distances.astype(np.float64) / shared.halve / shared.unscale**2
    assert shared.quantiser
    gains = shared.quantiser.gains_of(snapshot.take("originals", np.maximum(rows, 0).ravel())).reshape(rows.shape)
    if shared.settings.metric == "ip":
        levers = np.linalg.norm(queries.astype(np.float64), axis=1, keepdims=True) / shared.unscale
    else:
        levers = np.sqrt(np.where(rows >= 0, scores, 0))
    blur = 2 * levers * gains * math.sqrt(snapshot.code_error / shared.settings.dim)
    places = np.argsort(scores + blur * np.random.default_rng(0).standard_normal(rows.shape), axis=1, kind="stable")
    return np.array([min((places[:, :k] < k).mean(), MOST) for k in MEASURED_K])
