"""`NeighborsTransformer`, which puts the index where scikit-learn expects a graph of neighbours."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from vorodex.cluster.estimator import by_names, note_columns
from vorodex.index.index import Index
from vorodex.rows import checks
from vorodex.rows.sources import open_source
from vorodex.threads import MAX_THREADS

_MODES = ("distance", "connectivity")
_METRICS = {"euclidean": "l2", "l2": "l2", "minkowski": "l2", "sqeuclidean": "l2", "cosine": "cosine"}


class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns rows into a sparse graph of their nearest fitted rows, like scikit-learn's `KNeighborsTransformer`.

    Parameters
    ----------
    n_neighbors : int
        With mode "distance" there is one more, because a fitted row is its own nearest neighbour.
    mode : "distance" or "connectivity"
        Whether an edge holds its length, or 1.
    metric : "euclidean", "sqeuclidean" or "cosine"
        As in scikit-learn, "l2" and "minkowski" mean "euclidean", which is not squared.
    recall : float
        The mean share of the true neighbours to find. With 1 the search is exact.
    threads : int, optional
        By default, all that the process may use.
    n_jobs : int, optional
        scikit-learn's way to give `threads`, where -1 is all.
    random_state : int, Generator or RandomState, optional

    Attributes
    ----------
    index_ : the `Index` of the fitted rows, whose ids are their numbers
    n_samples_fit_ : int

    Examples
    --------
    >>> NeighborsTransformer(n_neighbors=1).fit_transform([[0, 0], [3, 4], [3, 5]]).toarray().tolist()
    [[0.0, 5.0, 0.0], [0.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        mode: str = "distance",
        metric: str = "euclidean",
        recall: float = 0.95,
        threads: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.recall = recall
        self.threads = threads
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of `X`. `y` is ignored."""
        self._edges()
        checks.real_number("recall", self.recall, above=0, at_most=1)
        metric, x = checks.one_of("metric", self.metric, _METRICS), (source := open_source(X)).matrix()
        index = Index.build(x, metric=_METRICS[metric], threads=self._threads(), random_state=self.random_state)
        note_columns(self, X, x, reset=True, source=source)
        self.index_, self._rooted = index, metric not in ("sqeuclidean", "cosine")
        self.n_samples_fit_ = self._n_features_out = len(x)
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances and numbers of each row's nearest fitted rows; without `X`, of each fitted row's others."""
        check_is_fitted(self)
        k = checks.whole_number("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        if (needed := k + (X is None)) > self.n_samples_fit_:
            raise ValueError(f"these neighbours need {needed} fitted rows, but n_samples={self.n_samples_fit_}")
        if X is None:
            hits = self.index_.neighbors(k, recall=self.recall, threads=self._threads())[1]
        else:
            x = open_source(by_names(self, X, reset=False)).matrix()
            note_columns(self, X, x, reset=False)
            hits = self.index_.search(x, k, recall=self.recall, threads=self._threads())
        distances = hits.distances.astype(np.float64)
        return (np.sqrt(distances) if self._rooted else distances, hits.ids) if return_distance else hits.ids

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """What `kneighbors` finds, as a CSR matrix."""
        return self._graph(checks.one_of("mode", mode, _MODES), *self.kneighbors(X, n_neighbors))

    def transform(self, X: Any) -> Any:
        """A CSR matrix with a line for each row of `X` and a column for each fitted row, nearest first."""
        if X is None:
            raise TypeError("transform needs rows, not None; fit_transform gives the graph of the fitted rows")
        return self.kneighbors_graph(X, self._edges(), self.mode)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """The graph of the rows of `X`. Each row is its own first neighbour, even among copies of it."""
        count, others = self.fit(X).n_samples_fit_, self._edges() - 1
        distances, rows = self.kneighbors(None, others) if others else np.empty((2, count, 0), np.int64)
        return self._graph(self.mode, np.c_[np.zeros(count), distances], np.c_[np.arange(count), rows])

    def _edges(self) -> int:
        mode = checks.one_of("mode", self.mode, _MODES)
        return checks.whole_number("n_neighbors", self.n_neighbors) + (mode == "distance")

    def _threads(self) -> int | None:
        if self.threads is not None or self.n_jobs is None:
            return self.threads
        most = checks.thread_count(None)
        jobs = checks.whole_number("n_jobs", self.n_jobs, -MAX_THREADS, MAX_THREADS)
        return jobs if jobs >= 0 else max(most + 1 + jobs, 1)

    def _graph(self, mode: str, distances: np.ndarray, rows: np.ndarray) -> Any:
        weights = distances.ravel() if mode == "distance" else np.ones(rows.size)
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        graph = sparse.csr_matrix((weights, rows.ravel(), starts), shape=(len(rows), self.n_samples_fit_))
        return sparse.csr_array(graph) if get_config().get("sparse_interface") == "sparray" else graph
