"""`KMeans`, the scikit-learn estimator."""

import inspect
import math
import warnings
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from vorodex.cluster.fitting import Fit, fit
from vorodex.cluster.settings import Plan
from vorodex.progress import progress
from vorodex.routing.exact import all_distances, true_nearest
from vorodex.rows import checks
from vorodex.rows.frame import Frame, to_floats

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
    n_init : int, optional
        Fits from different starts, of which the one with the lowest error is kept.
    batch_size, step : optional
        Rows in a batch, and the first step of the running averages. By default they follow from the job's size.
    average : "last-pass" or "slow"
        Whether a centroid ends as the mean of its rows in the last pass, or as a slowly fading mean of all passes.
    compute_labels : bool
        Whether `fit` ends with the pass that sets `labels_` and `inertia_`.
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
        compute_labels: bool = True,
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
        self.compute_labels = compute_labels
        self.threads = threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centroids of the rows of `X`. `y` is ignored."""
        x = checks.as_matrix(X)
        k, threads = checks.whole_number("n_clusters", self.n_clusters), checks.thread_count(self.threads)
        weights = _checked_weights(sample_weight, len(x))
        counted = len(x) if weights is None else int(np.count_nonzero(weights))
        if counted < k:
            which = "" if counted == len(x) else " of nonzero weight"
            raise ValueError(f"n_clusters={k} needs at least as many rows{which}, but n_samples={counted}")
        plan, rng = self._plan(counted, k, x.shape[1]), checks.generator(self.random_state)
        frame = Frame.around(x, checks.one_of("metric", self.metric, ("l2", "cosine")))
        hashes, init = frame.survey(x, threads), self._start(frame, k, threads)
        tries = 1 if self.n_init is None else checks.whole_number("n_init", self.n_init)
        scaled = None if weights is None else np.maximum(weights / weights.max(), 1e-20 * (weights > 0)).astype("f4")

        best: dict[str, Any] = {}
        for _ in range(tries):
            with progress("Clustering", 1, self.verbose) as advance:
                result = fit(frame.rows(x), hashes, k, plan, rng, threads, init, scaled, advance)
            found = {"cluster_centers_": _centres(result, frame, x), "_frame": frame}
            found["n_iter_"] = math.ceil(result.history[-1].epochs - 1e-9) if result.history else 1
            if self.compute_labels or tries > 1:
                found["labels_"], errors = self._nearest(x, frame, found["cluster_centers_"], result.labels)
                found["inertia_"] = _total(errors, weights, frame)
            if not best or found["inertia_"] < best["inertia_"]:
                best = found
        if result.distinct is not None and len(result.distinct) < k:
            message = f"there are only {len(result.distinct)} distinct rows for {k} clusters; the others stay empty"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)

        validate_data(self, X if hasattr(X, "columns") else x, skip_check_array=True)
        for stale in ("labels_", "inertia_"):
            vars(self).pop(stale, None)
        vars(self).update(best)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The nearest centroid of each row."""
        return self._nearest(self._checked(X), self._frame, self.cluster_centers_)[0]

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def transform(self, X: Any) -> np.ndarray:
        """The Euclidean distance, not squared, from each row to each centroid."""
        x, frame = self._checked(X), self._frame
        centres = frame.rows(checks.as_matrix(self.cluster_centers_, dim=x.shape[1]))
        distances = all_distances(frame.rows(x), centres, checks.thread_count(self.threads))
        np.sqrt(distances, out=distances)
        distances /= frame.scale
        return distances.astype(np.float64 if x.dtype == np.float64 else np.float32, copy=False)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the nearest centroids."""
        x = self._checked(X)
        errors = self._nearest(x, self._frame, self.cluster_centers_)[1]
        return -_total(errors, _checked_weights(sample_weight, len(x)), self._frame)

    def set_params(self, **params: Any) -> Self:
        _refuse_unknown(params)
        return super().set_params(**params)  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _plan(self, rows: int, k: int, dim: int) -> Plan:
        epochs = None if self.epochs is None else checks.real_number("epochs", self.epochs, above=0)
        batch_size = None if self.batch_size is None else checks.whole_number("batch_size", self.batch_size)
        step = None if self.step is None else checks.real_number("step", self.step, above=0, at_most=1)
        average = checks.one_of("average", self.average, ("last-pass", "slow"))
        if checks.one_of("algorithm", self.algorithm, ("emeans", "lloyd")) == "emeans":
            return Plan.emeans(rows, k, dim, epochs, batch_size, step, average)
        if batch_size or step or average == "slow":
            raise ValueError("batch_size, step and average are settings of algorithm='emeans', not of 'lloyd'")
        return Plan.lloyd(rows, epochs)

    def _start(self, frame: Frame, k: int, threads: int) -> str | np.ndarray:
        if self.init is None or isinstance(self.init, str):
            return checks.one_of("init", "random" if self.init is None else self.init, ("random", "k-means++"))
        seeds = checks.as_matrix(self.init, "the centroids in init", len(frame.origin))
        if len(seeds) != k:
            raise ValueError(f"init has {len(seeds)} centroids, but n_clusters={k}")
        frame.survey(seeds, threads, "init's centroid")
        return to_floats(frame.rows(seeds))

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        x = checks.as_matrix(X)
        validate_data(self, X if hasattr(X, "columns") else x, reset=False, skip_check_array=True)
        self._frame.survey(x, checks.thread_count(self.threads))
        return x

    def _nearest(
        self, x: np.ndarray, frame: Frame, centres: np.ndarray, hints: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        threads, base = checks.thread_count(self.threads), frame.rows(checks.as_matrix(centres, dim=x.shape[1]))
        with progress("Labelling", 1, self.verbose) as advance:
            errors, labels = true_nearest(frame.rows(x), [base], 1, threads, hints=hints, advance=advance)
        return labels[:, 0].astype(np.int32), errors[:, 0]


def _refuse_unknown(settings: dict[str, Any]) -> None:
    if settings:
        known = _settings()
        for name in settings.keys() - known:
            raise TypeError(f"KMeans has no setting {name!r}: {_INSTEAD.get(name, 'it has ' + ', '.join(known))}")


@cache
def _settings() -> list[str]:
    return list(inspect.signature(KMeans.__init__).parameters)[1:]


def _checked_weights(sample_weight: Any, count: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape not in ((), (count,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {count} rows")
    weights = np.broadcast_to(weights, count)
    for row in np.flatnonzero(~np.isfinite(weights) | (weights < 0))[:1]:
        raise ValueError(f"sample_weight must be finite and not negative, but row {row} has {weights[row]}")
    if count and not weights.any():
        raise ValueError("sample_weight is zero for all rows; at least one weight must be above zero")
    return weights


def _centres(result: Fit, frame: Frame, x: np.ndarray) -> np.ndarray:
    centres = frame.restore(result.centroids)
    if result.distinct is not None:  # the rows themselves, to the last digit
        centres = x[np.resize(result.distinct, len(centres))].astype(np.float64)
    if frame.unit:
        lengths = np.linalg.norm(centres, axis=1, keepdims=True)
        centres = np.divide(centres, lengths, out=np.full_like(centres, x.shape[1] ** -0.5), where=lengths > 0)
    return centres.astype(np.float64 if x.dtype == np.float64 else np.float32)


def _total(errors: np.ndarray, weights: np.ndarray | None, frame: Frame) -> float:
    return float((errors if weights is None else errors * weights).sum(dtype=np.float64)) / frame.scale**2
