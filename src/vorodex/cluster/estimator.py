"""`KMeans`, the scikit-learn estimator."""

import inspect
import os
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from vorodex.cluster.devices import Device
from vorodex.cluster.inputs import placed, surveyed
from vorodex.cluster.model import Model, centre_rows, fit_rows, labelled, nearest, total_error
from vorodex.cluster.options import Options, checked_weights
from vorodex.cluster.stream import Stream
from vorodex.routing.exact import all_distances
from vorodex.rows import checks
from vorodex.rows.sources import Source, opened_if_named

_INSTEAD = {
    "max_iter": "use epochs, the number of passes over the rows",
    "tol": "use epochs: e-means runs a set number of passes, and algorithm='lloyd' stops when no row moves",
}


def _explaining_unknown_settings(init: Callable[..., None]) -> Callable[..., None]:
    """An estimator's constructor may not declare extra keywords, so they are caught around it."""

    @wraps(init)
    def checked(*args: Any, **settings: Any) -> None:
        _refuse_unknown(settings)
        init(*args, **settings)

    return checked


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means clustering by e-means.

    Parameters
    ----------
    n_clusters : int
    algorithm : "emeans" or "lloyd"
        Lloyd's algorithm is the same loop with one batch of all rows and a step of 1. It stops when no row moves.
    metric : "l2" or "cosine"
        With "cosine", rows and centroids have length 1 (spherical k-means).
    epochs : float, optional
        Passes over the rows; may be fractional. For "lloyd", the most passes, by default 300.
    init : "random", "k-means++" or array of shape (n_clusters, n_features), optional
        By default random rows or, where that is nearly free, the best of several local searches on a sample.
    n_init : int, optional
        Fits from different starts, of which the one with the lowest error is kept. "auto" is 1.
    batch_size, step : optional
        Rows in a batch, and the first step of the running averages. By default they follow from the job's size.
    average : "last-pass" or "slow"
        Whether a centroid ends as the mean of its rows in the last pass, or as a slowly fading mean of all passes.
    balance : float, optional
        No cluster in `labels_` has more rows than this multiple of the mean. `predict` still gives the nearest.
    compute_labels : bool
        Whether `fit` ends with the pass that sets `labels_` and `inertia_`.
    checkpoint : path, optional
        A file that keeps the progress. The same fit, started again, goes on from it; it is removed at the end.
    memory : int or str such as "2GB", optional
        The most working memory. A file larger than this is read in order, through a temporary file.
    device : "cpu", "cuda" or a numbered GPU such as "cuda:1", optional
        By default the CPU or, for a CUDA tensor, its own GPU. Results are NumPy arrays either way.
    threads : int, optional
        By default, all that the process may use. The result does not depend on it.
    random_state : int, Generator or RandomState, optional
    verbose : bool
        Show progress on stderr.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : the nearest centroid of each row
    inertia_ : the weighted sum of squared distances to those centroids
    n_iter_ : passes made, rounded up
    history_ : for each batch, the `rows` met so far, its mean squared `error`, `empty` clusters and `seconds`

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 2], [9, 0], [9, 2]])
    >>> sorted(model.cluster_centers_.tolist()), model.inertia_
    ([[0.0, 1.0], [9.0, 1.0]], 4.0)
    """

    @_explaining_unknown_settings
    def __init__(
        self,
        n_clusters: int = 8,
        *,
        algorithm: str = "emeans",
        metric: str = "l2",
        epochs: float | None = None,
        init: Any = None,
        n_init: int | None = None,
        batch_size: int | None = None,
        step: float | None = None,
        average: str = "last-pass",
        balance: float | None = None,
        compute_labels: bool = True,
        checkpoint: str | os.PathLike[str] | None = None,
        memory: int | str | None = None,
        device: Any = None,
        threads: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.algorithm = algorithm
        self.metric = metric
        self.epochs = epochs
        self.init = init
        self.n_init = n_init
        self.batch_size = batch_size
        self.step = step
        self.average = average
        self.balance = balance
        self.compute_labels = compute_labels
        self.checkpoint = checkpoint
        self.memory = memory
        self.device = device
        self.threads = threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centroids of the rows of `X`: an array, a table, a tensor, a file or a folder. `y` is ignored."""
        x, options = self._placed(source := by_names(self, X, reset=True))
        model = fit_rows(x, sample_weight, options, self.random_state, ConvergenceWarning)
        note_columns(self, X, x, reset=True, source=source)
        return self._adopt(model, None)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Go on with one more chunk, of any size, of a stream in no particular order. `labels_` are the chunk's."""
        fitted = hasattr(self, "_model")
        x, options = self._placed(source := by_names(self, X, reset=not fitted))
        if not len(x):
            raise ValueError(f"partial_fit needs at least one row, not shape {x.shape}")
        weights = checked_weights(sample_weight, len(x))
        if fitted:
            note_columns(self, X, x, reset=False)
            if (options.k, options.metric == "cosine") != (len(self._model.centres), self._model.frame.unit):
                raise ValueError("n_clusters and metric cannot change between calls of partial_fit: call fit")
        start = self._model._replace(centres=self.cluster_centers_) if fitted else None
        stream = (fitted and self._stream) or Stream(options, self.random_state, start)
        model = stream.take(x[:], weights)  # a stream keeps its rows on the host
        note_columns(self, X, x, reset=not fitted, source=source)
        return self._adopt(labelled(model, x, weights, options) if options.labelled else model, stream)

    def predict(self, X: Any) -> np.ndarray:
        """The nearest centroid of each row."""
        return self._nearest(*self._checked(X))[0]

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        self.fit(X, sample_weight=sample_weight)
        if self.compute_labels:
            return self.labels_
        x, options = self._placed(X)
        return labelled(self._model, x, None, options).labels  # type: ignore[return-value]

    def transform(self, X: Any) -> np.ndarray:
        """The Euclidean distance, not squared, from each row to each centroid."""
        x, frame = self._checked(X)[0][:], self._model.frame  # on the host, where the table is wanted
        centres = centre_rows(self.cluster_centers_, frame)
        distances = all_distances(frame.rows(x), centres, checks.thread_count(self.threads))
        np.sqrt(distances, out=distances)
        distances /= frame.scale
        return distances.astype(np.float64 if x.dtype == np.float64 else np.float32, copy=False)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the nearest centroids."""
        x, device = self._checked(X)
        return -total_error(self._nearest(x, device)[1], checked_weights(sample_weight, len(x)), self._model.frame)

    def set_params(self, **params: Any) -> Self:
        _refuse_unknown(params)
        return super().set_params(**params)  # type: ignore[no-any-return]

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        settings = str(super().__repr__(N_CHAR_MAX))
        if not hasattr(self, "_model"):
            return settings
        facts = f"fitted on {self._model.rows:,} rows of {self.n_features_in_:,} dimensions"
        return f"{settings}  # {facts}" + (f", inertia {self.inertia_:.6g}" if hasattr(self, "inertia_") else "")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _adopt(self, model: Model, stream: Stream | None) -> Self:
        self._model, self._stream = model._replace(labels=None), stream
        self.cluster_centers_, self.history_, self.n_iter_ = model.centres, model.history, model.passes
        for stale in ("labels_", "inertia_"):
            self.__dict__.pop(stale, None)
        if model.labels is not None:
            self.labels_, self.inertia_ = model.labels, model.inertia
        return self

    def _placed(self, X: Any) -> tuple[np.ndarray, Options]:
        options = Options.checked(self)
        x, device = placed(X, self.device, options.memory)
        return x, options._replace(device=device.name)

    def _checked(self, X: Any) -> tuple[np.ndarray, Device]:
        check_is_fitted(self)
        x, device = placed(by_names(self, X, reset=False), self.device, Options.checked(self).memory)
        note_columns(self, X, x, reset=False)
        surveyed(x, self._model.frame, checks.thread_count(self.threads))
        return x, device

    def _nearest(self, x: np.ndarray, device: Device) -> tuple[np.ndarray, np.ndarray]:
        threads = checks.thread_count(self.threads)
        return nearest(x, self._model.frame, self.cluster_centers_, threads, self.verbose, device=device)


def by_names(estimator: BaseEstimator, X: Any, reset: bool) -> Any:
    """A file or a table as a `Source` that, unless `reset`, has the columns of the fit in their order."""
    return opened_if_named(X, None if reset else estimator._kept)


def note_columns(estimator: BaseEstimator, X: Any, x: np.ndarray, reset: bool, source: Any = None) -> None:
    """Record or check the width of `x`, the matrix read from `X`, and the names of its columns if each has one."""
    named = hasattr(X, "columns") and getattr(X, "shape", None) == x.shape
    validate_data(estimator, X if named else x, reset=reset, skip_check_array=True)
    if reset:
        estimator._kept = source.kept if isinstance(source, Source) else None


def _refuse_unknown(settings: dict[str, Any]) -> None:
    if settings:
        known = _settings()
        for name in settings.keys() - known:
            raise TypeError(f"KMeans has no setting {name!r}: {_INSTEAD.get(name, 'it has ' + ', '.join(known))}")


@cache
def _settings() -> list[str]:
    return list(inspect.signature(KMeans.__init__).parameters)[1:]
