"""Centroids in the user's coordinates: fitting them as `Options` ask, and labelling rows with them."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vorodex.cluster.balancing import cap_sizes, size_limit
from vorodex.cluster.budget import Budget
from vorodex.cluster.checkpoint import Checkpoint
from vorodex.cluster.devices import CPU, Device, opened
from vorodex.cluster.fitting import fit
from vorodex.cluster.inputs import framed, surveyed_for_training
from vorodex.cluster.options import Options, checked_weights
from vorodex.cluster.training import Record
from vorodex.kernels.rows import Rows
from vorodex.progress import progress
from vorodex.rows import checks
from vorodex.rows.frame import Frame, to_floats
from vorodex.threads import spread

RESTORED_VALUES = 1 << 17  # at a time on each thread, in float64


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


def fit_rows(
    x: np.ndarray, sample_weight: object, options: Options, random_state: object, category: type[Warning] = UserWarning
) -> Model:
    """`fit_model`, with its weights checked, and a word for the user if there are too few rows."""
    weights, k = checked_weights(sample_weight, len(x)), options.k
    if (counted := _counted(x, weights)) < k:
        which = "" if counted == len(x) else " of nonzero weight"
        raise ValueError(f"n_clusters={k} needs at least as many rows{which}, but n_samples={counted}")
    model = fit_model(x, weights, options, random_state)
    if model.distinct is not None and model.distinct < k:
        message = f"there are only {model.distinct} distinct rows for {k} clusters, so centroids repeat"
        warnings.warn(message, category, stacklevel=3)
    return model


def fit_model(
    x: np.ndarray,
    weights: np.ndarray | None,
    options: Options,
    random_state: object,
    watch: Callable[[np.ndarray], None] | None = None,
) -> Model:
    """With fewer distinct rows than clusters, the centres are those rows, repeated.

    `watch` is shown the running centres before the first batch and after each.
    """
    k, dim, counted, device = options.k, x.shape[1], _counted(x, weights), opened(options.device)
    budget = Budget.of(x, k, weights is not None, bool(options.balance), options.memory)
    budget = budget._replace(batch_rows=min(budget.batch_rows, device.batch_rows(k, dim)))
    threads = min(options.threads, budget.threads)
    options = options._replace(threads=threads)
    plan, frame = options.plan(counted, dim, budget), Frame.around(x, options.metric)
    init = checked_seeds(options.start(counted, dim), frame, k, threads)
    seed, hashes = int(checks.generator(random_state).integers(2**63)), surveyed_for_training(x, frame, threads, 4)
    mean_weight = 1.0 if weights is None else float((weights / counted).sum())
    relative = relative_weights(weights, mean_weight)
    checkpoint = None
    if options.checkpoint:
        given_seed = int(random_state) if isinstance(random_state, int | np.integer) else None
        facts: list[object] = [hashes, relative, frame.origin, frame.scale, frame.unit, k, plan, init, given_seed]
        checkpoint = Checkpoint(options.checkpoint, [*facts, device is CPU], seed)
    rng = np.random.default_rng(checkpoint.seed if checkpoint else seed)

    show = (lambda centroids: watch(frame.restore(centroids))) if watch else None

    def attempt() -> Model:
        with progress("Clustering", 1, options.verbose) as advance:
            centroids, hints, history, distinct, shares = fit(
                framed(x, frame),
                hashes,
                k,
                plan,
                rng,
                threads,
                init,
                relative,
                advance,
                budget,
                checkpoint,
                device,
                show,
            )
        exact = None if distinct is None else x[np.resize(distinct, k)]
        centres = to_centres(centroids, frame, x.dtype, exact, threads)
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
    frame, threads, device = model.frame, options.threads, opened(options.device)
    labels, errors = nearest(x, frame, model.centres, threads, options.verbose, hints, device)
    if options.balance:
        limit = size_limit(len(x), options.k, options.balance)
        cap_sizes(framed(x, frame), centre_rows(model.centres, frame), labels, errors, limit, threads, device)
    return model._replace(labels=labels, inertia=total_error(errors, weights, frame))


def nearest(
    x: np.ndarray,
    frame: Frame,
    centres: np.ndarray,
    threads: int,
    verbose: bool,
    hints: np.ndarray | None = None,
    device: Device = CPU,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, and its squared distance in the frame."""
    with progress("Labelling", 1, verbose) as advance:
        errors, labels = device.true_nearest(framed(x, frame), centre_rows(centres, frame), 1, threads, hints, advance)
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


def to_centres(
    centroids: np.ndarray, frame: Frame, dtype: np.dtype, exact: np.ndarray | None = None, threads: int = 1
) -> np.ndarray:
    """Centred, padded centroids as the user gets them. If they are rows, `exact` has those to the last digit."""
    dim = len(frame.origin)
    centres = np.empty((len(centroids), dim), np.float64 if dtype == np.float64 else np.float32)

    def restore(start: int, stop: int) -> None:
        part = slice(start, stop)
        values = frame.restore(centroids[part]) if exact is None else exact[part].astype(np.float64)
        if frame.unit:
            lengths = np.linalg.norm(values, axis=1, keepdims=True)
            values = np.divide(values, lengths, out=np.full_like(values, dim**-0.5), where=lengths > 0)
        centres[part] = values

    spread(restore, len(centres), RESTORED_VALUES // dim, threads)
    return centres


def checked_seeds(init: object, frame: Frame, k: int, threads: int) -> str | np.ndarray:
    if isinstance(init, str):
        return init
    seeds = checks.as_matrix(init, "the centroids in init", len(frame.origin))
    if len(seeds) != k:
        raise ValueError(f"init has {len(seeds)} centroids, but n_clusters={k}")
    frame.survey(seeds, threads, "init's centroid")
    return to_floats(frame.rows(seeds))


def _counted(x: np.ndarray, weights: np.ndarray | None) -> int:
    return len(x) if weights is None else int(np.count_nonzero(weights))
