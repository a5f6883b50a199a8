"""Awkward and bad input, on each way that a fit can go."""

import numpy as np
import pytest
import scipy.sparse
from kmeans_data import blobs, clumpy, error_of, same_partition, squared_distances
from sklearn.exceptions import ConvergenceWarning

from vorodex import KMeans
from vorodex.cluster import cpu

each_way = pytest.mark.parametrize(
    "settings",
    [{}, {"epochs": 8}, {"algorithm": "lloyd", "init": "k-means++"}],
    ids=["search", "emeans", "lloyd"],
)


@pytest.fixture(autouse=True)
def int8_however_small(monkeypatch):
    monkeypatch.setattr(cpu, "CODED_FROM", 0)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
@pytest.mark.parametrize("method", ["fit", "partial_fit", "predict", "transform", "score"])
def test_names_the_first_bad_row_and_changes_nothing(value, word, method):
    x = clumpy(100, 5)
    model = KMeans(3, random_state=0).fit(x)
    before = dict(vars(model))
    x[[41, 77], 2] = value
    with pytest.raises(ValueError, match=f"row 41 contains {word}"):
        getattr(model, method)(x)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is kept for name, kept in before.items())


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((4, 3, 2)), r"two axes.*\(4, 3, 2\)"),
        (np.zeros(9), "two axes.*Reshape"),
        (np.zeros((0, 3)), "n_clusters=2.*n_samples=0"),
        (np.zeros((1, 3)), "n_clusters=2.*n_samples=1"),
        ([["a", "b"], ["c", "d"]], "numbers, not text"),
        (np.ones((4, 2), complex), "real numbers, not complex"),
        ([[1, 2], [3]], "same length"),
        (scipy.sparse.eye(5, format="csr"), "toarray"),
    ],
)
def test_bad_rows(x, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KMeans(2).fit(x)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_clusters": 0}, "n_clusters must be at least 1, not 0"),
        ({"n_clusters": 2.5}, "whole number.*2.5"),
        ({"metric": "ip"}, "'l2', 'cosine', not 'ip'"),
        ({"algorithm": "elkan"}, "'emeans', 'lloyd', not 'elkan'"),
        ({"init": "search"}, "'random', 'k-means.*not 'search'"),
        ({"init": np.zeros((3, 5))}, "init has 3 centroids, but n_clusters=8"),
        ({"init": np.zeros((8, 4))}, "4 dimensions, but 5"),
        ({"init": np.full((8, 5), np.nan)}, "init's centroid 0 contains NaN"),
        ({"epochs": 0}, "epochs must be.*above 0"),
        ({"step": 1.5}, "at most 1, not 1.5"),
        ({"balance": 0.5}, "at least 1, not 0.5"),
        ({"memory": "lots"}, "'500MB'.*not 'lots'"),
        ({"memory": "1KB", "threads": 1}, "memory must be at least 4MB"),
        ({"checkpoint": 3}, "path of a file, not 3"),
        ({"checkpoint": "fit.npz", "n_init": 2}, "n_init=1, not 2"),
        ({"algorithm": "lloyd", "step": 0.5}, "settings of algorithm='emeans'"),
        ({"max_iter": 10}, "use epochs"),
        ({"tol": 1e-4}, "use epochs"),
        ({"colour": 1}, "no setting 'colour': it has n_clusters, algorithm"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KMeans(**settings).fit(clumpy(50, 5))
    with pytest.raises((ValueError, TypeError), match=message):
        KMeans().set_params(**settings).fit(clumpy(50, 5))


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 1], r"shape \(2,\).*4 rows"), ([1, -1, 1, 1], "row 1 has -1"), ([0, 0, 0, 1], "nonzero weight")],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(clumpy(4, 2), sample_weight=weights)


def test_wrong_width():
    with pytest.raises(ValueError, match=r"4 features.*expecting 5"):
        KMeans(2).fit(clumpy(50, 5)).predict(np.zeros((1, 4)))


@each_way
def test_same_values_in_any_form(settings):
    x = np.clip(np.round(10 * clumpy(600, 20) + 60), 0, 127)
    locked = x.copy()
    locked.flags.writeable = False
    forms = [x.astype(kind) for kind in ("f8", "f2", "i8", "i4", "u1", "i1", ">f4")]
    forms += [np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2], locked, x.tolist()]
    expected = KMeans(7, random_state=0, **settings).fit(x)
    for form in forms:
        model = KMeans(7, random_state=0, **settings).fit(form)
        assert (model.cluster_centers_.astype(np.float32) == expected.cluster_centers_).all()
        assert (model.labels_ == expected.labels_).all()
        assert (np.asarray(form) == x).all()


@each_way
@pytest.mark.parametrize("dim", [1, 2, 3, 17, 100, 769, 4096])
def test_widths(settings, dim):
    x, truth = blobs(300, dim, 4)
    assert same_partition(KMeans(4, random_state=0, **settings).fit(x).labels_, truth)


@each_way
@pytest.mark.parametrize("dim", [2, 24])
@pytest.mark.parametrize(("offset", "dtype"), [(1e6, np.float32), (1.7e9, np.float64)])
def test_small_differences_on_a_large_offset(settings, dim, offset, dtype):
    x, truth = blobs(900, dim, 5)
    x = (x.astype(np.float64) / 20 + offset).astype(dtype)
    model = KMeans(5, random_state=0, **settings).fit(x)
    assert same_partition(model.labels_, truth)
    assert model.inertia_ / len(x) == pytest.approx(error_of(x, model.cluster_centers_), rel=1e-3)
    assert not model.transform(model.cluster_centers_).diagonal().any()


@each_way
def test_any_scale(settings):
    x = np.round(clumpy(900, 24) * 64) / 64
    x = np.clip(x, -3.75, 3.75)
    expected = KMeans(9, random_state=0, **settings).fit(x)
    for scale, dtype in [(2.0**40, "f4"), (2.0**-40, "f4"), (2.0**14, "f2")]:
        model = KMeans(9, random_state=0, **settings).fit((x * scale).astype(dtype))
        assert (model.labels_ == expected.labels_).all()
        assert model.inertia_ == pytest.approx(expected.inertia_ * scale**2, rel=1e-5)


@pytest.mark.parametrize("trouble", ["dimensions", "switches", "row"])
def test_error_as_low_as_in_float32(trouble, monkeypatch):
    x = clumpy(8000, 48)
    if trouble == "dimensions":
        x[:, :2] *= 1000
    elif trouble == "switches":  # large, yet the small dimensions decide
        x[:, :2] = 1000 * np.sign(x[:, :2])
    else:
        x[123] *= 10_000

    def error():
        return np.mean([KMeans(150, random_state=seed).fit(x).inertia_ for seed in range(2)])

    found = error()
    monkeypatch.setattr(cpu, "CODED_FROM", np.inf)
    assert found < 1.02 * error()
    if trouble == "row":
        assert found < 1.02 * KMeans(149, random_state=0).fit(np.delete(x, 123, 0)).inertia_


def test_rows_far_outside_the_training_range():
    model = KMeans(20, random_state=0).fit(clumpy(2000, 24))
    far = 1000 * clumpy(200, 24, seed=1)
    table = squared_distances(far, model.cluster_centers_)
    np.testing.assert_allclose(table[np.arange(200), model.predict(far)], table.min(1), rtol=1e-6)


@each_way
@pytest.mark.parametrize("distinct", [1, 2])
def test_fewer_distinct_rows_than_clusters(settings, distinct):
    x = clumpy(distinct, 20)[np.arange(1000) % distinct]
    with pytest.warns(ConvergenceWarning, match=f"only {distinct} distinct rows for 8 clusters"):
        model = KMeans(8, **settings).fit(x)
    assert np.isfinite(model.cluster_centers_).all()
    assert (model.inertia_, model.history_) == (0, [])


@each_way
def test_many_copies_of_one_row(settings):
    x = np.vstack([np.ones((10_000, 20), np.float32), clumpy(200, 20)])
    assert len(set(KMeans(16, random_state=0, **settings).fit(x).labels_)) == 16


@each_way
@pytest.mark.parametrize("k", [1, 39, 40])
def test_one_cluster_or_one_for_each_row(settings, k):
    x = clumpy(40, 20)
    model = KMeans(k, random_state=0, **settings).fit(x)
    assert len(set(model.labels_)) == k
    if k == 1:
        np.testing.assert_allclose(model.cluster_centers_[0], x.mean(0), atol=2e-3)


def test_cosine_with_negative_similarities_and_zero_rows():
    x = np.abs(clumpy(500, 24))
    model = KMeans(6, metric="cosine", random_state=0).fit(x)
    assert (model.predict(-5 * x) == (-x @ model.cluster_centers_.T).argmax(1)).all()
    x[17] = 0
    for method in (model.fit, model.predict):
        with pytest.raises(ValueError, match="row 17 is all zeros"):
            method(x)
