"""Fitting rows that come in chunks, with no end in sight."""

import copy
from typing import Any

import numpy as np

from vorodex.cluster.averages import Running
from vorodex.cluster.devices import FedBackend, opened
from vorodex.cluster.feeds import Feed
from vorodex.cluster.inputs import surveyed_for_training
from vorodex.cluster.model import Model, centre_rows, fit_model, in_user_units, relative_weights, to_centres
from vorodex.cluster.options import Options
from vorodex.cluster.seeding import searches_all
from vorodex.cluster.settings import Plan
from vorodex.cluster.training import train
from vorodex.rows import checks
from vorodex.rows.frame import Frame, to_floats

OPENING_ROWS = (8, 64)  # per cluster: the most of these that fit in OPENING_BYTES
OPENING_BYTES, FEWEST_OPENING_ROWS = 1 << 28, 4096
BATCH_ROWS, FEWEST_BATCH_ROWS = 2, 256  # per cluster, and in all
REFIT_GROWTH, REFIT_EPOCHS = 1.15, 2


class Stream:
    """The opening rows are kept and fitted as a whole, again as they grow. Later rows are met once, in batches."""

    def __init__(self, options: Options, random_state: object, model: Model | None = None) -> None:
        """`model`, if given, is the fit to go on from."""
        for name in ("balance", "checkpoint"):
            if getattr(options, name):
                raise ValueError(f"{name} is a setting of fit, not of partial_fit")
        if options.algorithm == "lloyd":
            raise ValueError("partial_fit needs algorithm='emeans': Lloyd's algorithm takes all rows at once")
        self.options, self.model, self.rng = options._replace(labelled=False), model, checks.generator(random_state)
        self.batch_size = options.batch_size or max(BATCH_ROWS * options.k, FEWEST_BATCH_ROWS)
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._count = 0
        self._state = None if model is None else self._running(model)
        self._backend: FedBackend | None = None

    def take(self, x: np.ndarray, weights: np.ndarray | None) -> Model:
        """The model after these rows. Up to a batch of them may wait for more."""
        frame = self.model.frame if self.model else Frame.around(x, self.options.metric)
        surveyed_for_training(x, frame, self.options.threads, 3)
        chunk = (x, np.ones(len(x))) if weights is None else (x[weights > 0], weights[weights > 0])
        count = self._count + len(chunk[0])
        if self.model is None or self._state is None:
            fitted, enough = self.model.rows if self.model else 0, count >= self._opening_rows(x)
            if enough or count >= REFIT_GROWTH * fitted or fitted < self.options.k:
                self.model = self._refit(*_joined([*self._waiting, chunk]), enough)
                if enough:
                    self._state, self._waiting, self._count = self._running(self.model), [], 0
                    return self.model
        elif count >= self.batch_size:
            chunk = self._train(self.model, self._state, *_joined([*self._waiting, chunk]))
            self._waiting, count = [], len(chunk[0])
        self._waiting.append((chunk[0].copy(), chunk[1]))  # the caller may use its array again
        self._count = count
        assert self.model is not None
        return self.model

    def __getstate__(self) -> dict[str, Any]:
        state = copy.copy(self._state)
        if self._backend and state:  # a GPU has the newer copy
            saved = self._backend.snapshot()
            vars(state).update({name: saved[name].astype(array.dtype) for name, array in vars(state).items()})
        return {**vars(self), "_state": state, "_backend": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._state is not None:  # joblib may have mapped the arrays read-only
            vars(self._state).update({name: np.array(array) for name, array in vars(self._state).items()})

    def _opening_rows(self, x: np.ndarray) -> int:
        fewest, most = (per_cluster * self.options.k for per_cluster in OPENING_ROWS)
        return max(min(OPENING_BYTES // x[0].nbytes, most), fewest, FEWEST_OPENING_ROWS)

    def _refit(self, x: np.ndarray, weights: np.ndarray, thoroughly: bool) -> Model:
        options, last = self.options, None if thoroughly else self.model
        if (
            last
            and last.distinct is None
            and len(x) < 2 * last.rows
            and not searches_all(len(x), options.k, x.shape[1])
        ):
            options = options._replace(init=last.centres, epochs=REFIT_EPOCHS, tries=1)
        return fit_model(x, None if (weights == 1).all() else weights, options, self.rng)

    def _running(self, model: Model) -> Running:
        state = Running(to_floats(centre_rows(model.centres, model.frame)))
        state.assume(model.shares, self.batch_size, model.rows)
        return state

    def _train(self, model: Model, state: Running, x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows that fill no batch."""
        plan, threads = Plan.stream(len(x) // self.batch_size, self.batch_size, model.rows), self.options.threads
        order, rest = np.split(self.rng.permutation(len(x)), [plan.rows])
        feed = Feed(model.frame.rows(x), order, plan.bounds, threads, keep=False)
        relative = relative_weights(weights[order], model.mean_weight)
        self._backend = self._backend or opened(self.options.device).backend(state, feed, relative, plan, threads)
        self._backend.load(feed, relative)
        centroids, history = train(self._backend, plan, self.rng)
        self.model = model._replace(
            centres=to_centres(centroids, model.frame, model.centres.dtype),
            history=in_user_units(history, model.frame),
            rows=model.rows + plan.rows,
            distinct=None,
        )
        return x[rest], weights[rest]


def _joined(chunks: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    chunks = [chunk for chunk in chunks if len(chunk[0])]
    if len(chunks) == 1:
        return chunks[0]
    return checks.as_matrix(np.concatenate([x for x, _ in chunks])), np.concatenate([w for _, w in chunks])
