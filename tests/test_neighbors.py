import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from vorodex import NeighborsTransformer

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(size=(5100, 8)) @ RANDOM.normal(size=(8, 40))
ROWS, QUERIES = POINTS[100:], POINTS[:100]


@parametrize_with_checks([NeighborsTransformer()])
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["euclidean", "minkowski", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("n_neighbors", [1, 4])
def test_exact_graphs_are_scikit_learns(mode, metric, n_neighbors):
    settings = {"mode": mode, "metric": metric, "n_neighbors": n_neighbors, "n_jobs": -1}
    ours, theirs = NeighborsTransformer(recall=1, **settings), KNeighborsTransformer(**settings)
    for call in (lambda each: each.fit_transform(ROWS[:300]), lambda each: each.transform(QUERIES)):
        got, expected = call(ours), call(theirs)
        assert (type(got), got.shape, got.dtype) == (type(expected), expected.shape, expected.dtype)
        np.testing.assert_array_equal(got.indices, expected.indices)
        np.testing.assert_allclose(got.data, expected.data, rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(ours.kneighbors(return_distance=False), theirs.kneighbors(return_distance=False))
    assert (ours.kneighbors_graph(QUERIES) != theirs.kneighbors_graph(QUERIES)).nnz == 0


@pytest.mark.usefixtures("through_lists")
def test_recall_is_what_was_asked_for():
    truth = KNeighborsTransformer(n_neighbors=11, mode="connectivity").fit_transform(ROWS)
    found = []
    for recall in (0.8, 0.99):
        model = NeighborsTransformer(n_neighbors=11, mode="connectivity", recall=recall, random_state=0)
        found.append((model.fit_transform(ROWS).multiply(truth).sum() - len(ROWS)) / (10 * len(ROWS)))
    assert 0.79 < found[0] < found[1] > 0.985
    assert (pickle.loads(pickle.dumps(model)).transform(QUERIES) != model.transform(QUERIES)).nnz == 0


def test_a_column_of_vectors_is_rows():
    table = pd.DataFrame({"id": range(50), "embedding": list(ROWS[:50])})
    expected = NeighborsTransformer().fit_transform(ROWS[:50]).toarray()
    for given in (table, table["embedding"]):
        np.testing.assert_array_equal(NeighborsTransformer().fit(given).transform(given).toarray(), expected)


def test_a_row_is_its_own_first_neighbour_among_copies():
    graph = NeighborsTransformer(n_neighbors=3).fit_transform(np.ones((50, 4)))
    assert graph.indices[::4].tolist() == list(range(50))
    assert graph.nnz == 200 and not graph.data.any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "manhattan"}, "metric must be one of 'euclidean'"),
        ({"mode": "distances"}, "mode must be one of"),
        ({"n_neighbors": 0}, "n_neighbors must be at least 1"),
        ({"recall": 95}, "recall must be"),
        ({"n_neighbors": 10}, "need 11 fitted rows, but n_samples=10"),
        ({"n_neighbors": 10**12}, "fitted rows, but n_samples=10"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        NeighborsTransformer(**settings).fit_transform(ROWS[:10])
