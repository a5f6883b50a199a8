"""`fit`: the steps of a fit on one machine, each done by the workers that hold the rows."""

import copy
import math
import warnings
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from vorodex.cluster.budget import Budget
from vorodex.cluster.checkpoint import Checkpoint
from vorodex.cluster.model import Model, checked_seeds, fit_rows, in_user_units, to_centres
from vorodex.cluster.options import Options
from vorodex.cluster.seeding import sample_size
from vorodex.cluster.settings import Plan
from vorodex.cluster.training import train
from vorodex.distributed.runtime import connect, results
from vorodex.distributed.shares import Scattered, Share
from vorodex.distributed.training.backend import RayBackend
from vorodex.distributed.training.team import Team, needed_resource
from vorodex.progress import progress
from vorodex.rows import checks
from vorodex.rows.frame import SAMPLE, Frame, to_floats

if TYPE_CHECKING:
    from vorodex.cluster.estimator import KMeans

MAX_WORKERS = 1024  # each sends a message to each in every batch


def fit(model: "KMeans", source: Any, *, workers: int | None = None, vector_column: Any = None) -> "KMeans":
    """Fit `model` on a file, a folder or a Ray Dataset, and return it.

    By default there is a worker on each node, with its free CPUs, or with `device="cuda"` one for each GPU. The
    model's `threads` and `memory` are those of each worker.
    """
    from sklearn.exceptions import ConvergenceWarning

    from vorodex.cluster.estimator import KMeans, note_columns

    if not isinstance(model, KMeans):
        raise TypeError(f"model must be a vorodex.KMeans, not {type(model).__name__}")
    options = Options.checked(model)
    workers = None if workers is None else checks.whole_number("workers", workers, 1, MAX_WORKERS)
    needed_resource(options.device)
    if options.balance and options.labelled:
        raise ValueError(
            "balance caps the sizes in labels_, which needs all rows on one machine: "
            "with compute_labels=False it still steers the centroids towards even sizes"
        )
    connect()
    rows = Scattered.of(source, vector_column=vector_column)
    seed = int(checks.generator(model.random_state).integers(2**63))
    plan = options.plan(rows.rows, rows.dim, Budget(batch_rows=rows.rows)) if rows.rows > options.k else None
    if plan is None or not plan.epochs:  # too few rows to share
        whole = Share([(part, 0, part.rows) for part in rows.parts], 0, rows.name, rows.dim, rows.dtype)
        task = _fit_alone.remote(whole, options._replace(device="cpu", verbose=False), seed)
        fitted = copy.deepcopy(results([task])[0])  # Ray's arrays are read-only
    else:
        with closing(Team(rows, options, workers, model.threads)) as team:
            fitted = _fit_shared(team, options, plan, seed, model.random_state)
    if fitted.distinct is not None and fitted.distinct < options.k:
        message = f"the workers found only {fitted.distinct} distinct rows, so the {options.k} centroids repeat"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    note_columns(model, fitted.centres, fitted.centres, reset=True)
    return model._adopt(fitted, None)


@ray.remote
def _fit_alone(share: Share, options: Options, seed: int) -> Model:
    with warnings.catch_warnings(action="ignore"):
        return fit_rows(share.opened().matrix(), None, options, seed)


def _fit_shared(team: Team, options: Options, plan: Plan, seed: int, random_state: Any) -> Model:
    rows, k = team.rows, options.k
    frame = team.gathered("every", (-(-rows.rows // SAMPLE),), "frame")
    init = checked_seeds(options.start(rows.rows, rows.dim), frame, k, options.threads)
    checksums, faults = zip(*team.each("survey", frame), strict=True)
    team.frame = frame
    for fault in list(filter(None, faults))[:1]:
        warnings.warn(fault, stacklevel=3)
    checkpoint = None
    if options.checkpoint:
        given_seed = int(random_state) if isinstance(random_state, int | np.integer) else None
        facts = [sum(checksums) % 2**64, frame.origin, frame.scale, frame.unit, k, plan, init, given_seed]
        checkpoint = Checkpoint(options.checkpoint, facts, seed)
    rng = np.random.default_rng(checkpoint.seed if checkpoint else seed)
    attempts = (_attempt(team, frame, options, plan, init, rng, checkpoint) for _ in range(options.tries))
    best = min(attempts, key=lambda model: model.inertia)
    if checkpoint:
        checkpoint.remove()
    return best


def _attempt(
    team: Team,
    frame: Frame,
    options: Options,
    plan: Plan,
    init: str | np.ndarray,
    rng: np.random.Generator,
    checkpoint: Checkpoint | None,
) -> Model:
    rows, k, seed = team.rows, options.k, int(rng.integers(2**63))
    distinct = _distinct_rows(team, k + 1, seed)
    if len(distinct) < k or (len(distinct) == k and isinstance(init, str)):
        exact, shares = distinct[np.arange(k) % len(distinct)], (np.arange(k) < len(distinct)) / len(distinct)
        model = Model(frame, to_centres(exact, frame, rows.dtype, exact), [], 1, rows.rows, shares, 1.0, len(distinct))
    else:
        if not isinstance(init, str):
            seeds = init
        elif init == "random":
            seeds = to_floats(frame.rows(distinct[:k]))
        else:
            chance = sample_size(init, rows.rows, k, rows.dim) / rows.rows
            seeds = team.gathered("draw", (seed, chance, False), "seeds", init, seed)
        backend = RayBackend(team, plan, seeds, seed)
        with progress("Clustering", 1, options.verbose) as advance:
            centroids, history = train(backend, plan, rng, advance, checkpoint)
        centres = to_centres(centroids, frame, rows.dtype, None, options.threads)
        passes, shares = math.ceil(history[-1].rows / rows.rows - 1e-9), backend.counts / backend.counts.sum()
        model = Model(frame, centres, in_user_units(history, frame), passes, rows.rows, shares, 1.0)
    if not options.labelled and options.tries == 1:
        return model
    labels, errors = zip(*team.each("label", ray.put(model.centres)), strict=True)
    return model._replace(labels=np.concatenate(labels) if options.labelled else None, inertia=sum(errors))


def _distinct_rows(team: Team, wanted: int, seed: int) -> np.ndarray:
    """So many random rows that all differ, or as many as there are."""
    chance = (wanted + wanted // 8 + 64) / team.rows.rows
    while len(found := team.gathered("draw", (seed, chance, True), "distinct")) < wanted and chance < 1:
        chance *= 8
    return np.asarray(found)
