"""Centroids in the user's coordinates: fitting them as `Options` ask, and labelling rows with them."""

import math
import warnings
from typing import NamedTuple

import numpy as np

from vorodex.cluster.balancing import cap_sizes, size_limit
from vorodex.cluster.budget import Budget
from vorodex.cluster.checkpoint import Checkpoint
from vorodex.cluster.fitting import fit
from vorodex.cluster.options import Options
from vorodex.cluster.training import Record
from vorodex.kernels.rows import Rows
from vorodex.progress import progress
from vorodex.routing.exact import true_nearest
from vorodex.rows import checks
from vorodex.rows.frame import Frame, to_floats

RESTORED_VALUES = 1 << 18  # at a time, in float64


class Model(NamedTuple):
    frame: Frame
    centres: np.ndarray
    history: list[Record]
    passes: int
    rows: int  # that it was fitted on
    shares: np.ndarray  # of their weight in each cluster, roughly
    mean_weight: float
    distinct: int | None = None  # the number of distinct rows, if there are no more than clusters
    labels: np.ndarray | None = None
    inertia: float = math.inf


def fit_model(x: np.ndarray, weights: np.ndarray | None, options: Options, random_state: object) -> Model:
    """With fewer distinct rows than clusters, the centres are those rows, repeated."""
    k, dim = options.k, x.shape[1]
    counted = len(x) if weights is None else int(np.count_nonzero(weights))
    budget = Budget.of(x, k, weights is not None, bool(options.balance), options.memory)
    threads = min(options.threads, budget.threads)
    options = options._replace(threads=threads)
    plan, frame = options.plan(counted, dim, budget), Frame.around(x, options.metric)
    init = _seeds(options.start(counted, dim), frame, k, threads)
    seed, hashes = int(checks.generator(random_state).integers(2**63)), frame.survey(x, threads)
    if fault := frame.blurring(x):  # clusters wider than the blur are still right
        warnings.warn(fault, stacklevel=3)
    mean_weight = 1.0 if weights is None else float((weights / counted).sum())
    relative = relative_weights(weights, mean_weight)
    checkpoint = None
    if options.checkpoint:
        given_seed = int(random_state) if isinstance(random_state, int | np.integer) else None
        facts: list[object] = [hashes, relative, frame.origin, frame.scale, frame.unit, k, plan, init, given_seed]
        checkpoint = Checkpoint(options.checkpoint, facts, seed)
    rng = np.random.default_rng(checkpoint.seed if checkpoint else seed)

    def attempt() -> Model:
        with progress("Clustering", 1, options.verbose) as advance:
            centroids, hints, history, distinct, shares = fit(
                frame.rows(x), hashes, k, plan, rng, threads, init, relative, advance, budget, checkpoint
            )
        centres = to_centres(centroids, frame, x.dtype, None if distinct is None else x[np.resize(distinct, k)])
        del centroids
        passes = max(1, math.ceil(history[-1].rows / counted - 1e-9)) if history else 1
        found = None if distinct is None else len(distinct)
        model = Model(frame, centres, in_user_units(history, frame), passes, counted, shares, mean_weight, found)
        return labelled(model, x, weights, options, hints) if options.labelled or options.tries > 1 else model

    best = min((attempt() for _ in range(options.tries)), key=lambda model: model.inertia)
    if checkpoint:
        checkpoint.remove()
    return best if options.labelled else best._replace(labels=None)


def labelled(
    model: Model, x: np.ndarray, weights: np.ndarray | None, options: Options, hints: np.ndarray | None = None
) -> Model:
    frame, threads = model.frame, options.threads
    labels, errors = nearest(x, frame, model.centres, threads, options.verbose, hints)
    if options.balance:
        limit = size_limit(len(x), options.k, options.balance)
        cap_sizes(frame.rows(x), centre_rows(model.centres, frame), labels, errors, limit, threads)
    return model._replace(labels=labels, inertia=total_error(errors, weights, frame))


def nearest(
    x: np.ndarray, frame: Frame, centres: np.ndarray, threads: int, verbose: bool, hints: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, and its squared distance in the frame."""
    with progress("Labelling", 1, verbose) as advance:
        parts = [centre_rows(centres, frame)]
        errors, labels = true_nearest(frame.rows(x), parts, 1, threads, hints=hints, advance=advance)
    return labels[:, 0].astype(np.int32), errors[:, 0]


def centre_rows(centres: np.ndarray, frame: Frame) -> Rows:
    return frame.rows(checks.as_matrix(centres, "the centroids", len(frame.origin)))


def total_error(errors: np.ndarray, weights: np.ndarray | None, frame: Frame) -> float:
    return float((errors if weights is None else errors * weights).sum(dtype=np.float64)) / frame.scale**2


def relative_weights(weights: np.ndarray | None, unit: float) -> np.ndarray | None:
    """Weights that float32 can sum, and that are zero only where they were."""
    return None if weights is None else (np.clip(weights / unit, 1e-20, 1e12) * (weights > 0)).astype(np.float32)


def in_user_units(history: list[Record], frame: Frame) -> list[Record]:
    return [Record(rows, error / frame.scale**2, empty, seconds) for rows, error, empty, seconds in history]


def to_centres(centroids: np.ndarray, frame: Frame, dtype: np.dtype, exact: np.ndarray | None = None) -> np.ndarray:
    """Centred, padded centroids as the user gets them. If they are rows, `exact` has those to the last digit."""
    dim = len(frame.origin)
    centres = np.empty((len(centroids), dim), np.float64 if dtype == np.float64 else np.float32)
    for start in range(0, len(centres), RESTORED_VALUES // dim):
        part = slice(start, start + RESTORED_VALUES // dim)
        values = frame.restore(centroids[part]) if exact is None else exact[part].astype(np.float64)
        if frame.unit:
            lengths = np.linalg.norm(values, axis=1, keepdims=True)
            values = np.divide(values, lengths, out=np.full_like(values, dim**-0.5), where=lengths > 0)
        centres[part] = values
    return centres


def _seeds(init: object, frame: Frame, k: int, threads: int) -> str | np.ndarray:
    if isinstance(init, str):
        return init
    seeds = checks.as_matrix(init, "the centroids in init", len(frame.origin))
    if len(seeds) != k:
        raise ValueError(f"init has {len(seeds)} centroids, but n_clusters={k}")
    frame.survey(seeds, threads, "init's centroid")
    return to_floats(frame.rows(seeds))
