"""The estimator's contract, the worked examples and the training schedule."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
import sklearn.cluster
from kmeans_data import blobs, clumpy, error_of, squared_distances
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from vorodex import KMeans
from vorodex.cluster.fitting import fit
from vorodex.cluster.options import Options
from vorodex.cluster.settings import Plan, paper_batch_size, paper_first_step
from vorodex.rows.frame import Frame

# The failure that scikit-learn lists for its own k-means: repeating rows changes the random start.
EXPECTED_FAILURES = {"check_sample_weight_equivalence_on_dense_data": "weights are not the same as repeated rows"}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([KMeans(), KMeans(epochs=5)], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_lloyd_worked_example():
    x = np.array([(9, 1), (8, 2), (3, 6), (1, 8), (4, 3)])
    model = KMeans(2, algorithm="lloyd", init=x[[2, 3]]).fit(x)
    np.testing.assert_allclose(model.cluster_centers_, [(7, 2), (2, 7)], atol=1e-6)
    assert model.labels_.tolist() == [0, 0, 1, 1, 0]


def test_the_papers_formulas():
    assert paper_batch_size(10**6, 16_384, 5, 96) == 65_536
    assert paper_first_step(10**6, 16_384, 5, 65_536) == pytest.approx(0.34, abs=0.01)
    assert paper_batch_size(10**7, 65_536, 5, 96) == 1_048_576 // 8


def test_the_papers_low_dimension_rules():
    plans = {dim: Plan.paper(10**6, 16_384, dim) for dim in (2, 3, 16, 17)}
    assert [plan.batch_size for plan in plans.values()] == [8192, 8192, 8192, 65_536]
    assert [plan.revival for plan in plans.values()] == [None, "count", "count", "count"]


@pytest.mark.parametrize("epochs", [0.01, 0.5, 1, 1.3, 2.75])
def test_fractional_passes(epochs):
    steps = list(Plan.emeans(10_000, 10, 32, epochs, batch_size=1000).steps())
    assert sum(step.stop - step.start for step in steps) == pytest.approx(10_000 * epochs, abs=2)
    closing = [row for step in steps if step.closing for row in range(step.start, step.stop)]
    assert len(closing) == len(set(closing)) == pytest.approx(10_000 * min(epochs, 1), abs=2)
    assert all(a.size > b.size > 0.1 * steps[0].size for a, b in pairwise(steps))
    model = KMeans(10, epochs=epochs, random_state=0).fit(clumpy(10_000, 8))
    assert model.history_[-1].rows == pytest.approx(10_000 * epochs, abs=2)
    assert model.n_iter_ == np.ceil(epochs)


def test_steps_follow_the_papers_running_sums():
    x, k = clumpy(1200, 5), 6
    plan, frame = Plan(len(x), 2, 200, 0.5, average=None, revival=None, hold=1), Frame.plain(5)
    seeds = np.pad(x[:k], ((0, 0), (0, 11)))
    found = fit(frame.rows(x), frame.survey(x, 1), k, plan, np.random.default_rng(0), 1, seeds).centroids
    shuffled, counts, sums = x[np.random.default_rng(0).permutation(len(x))], np.full((k, 1), 1e-10), 1e-10 * x[:k]
    for t, planned in enumerate(plan.steps()):
        batch, step = shuffled[planned.start :][:200], 0.5 * (0.55 + 0.45 * np.cos(np.pi * t / 12))
        members = squared_distances(batch, sums / counts).argmin(1) == np.arange(k)[:, None]
        counts = (1 - step) * counts + step * members.sum(1, keepdims=True)
        sums = (1 - step) * sums + step * members @ batch
    np.testing.assert_allclose(found[:, :5], sums / counts, atol=1e-4)


def test_splitting_rescues_clusters_that_a_random_row_does_not():
    x, k = clumpy(12_000, 24), 200
    frame, empty = Frame.around(x, "l2"), {}
    for rule in (None, "row", "count"):
        plan = Plan.paper(len(x), k, 64, 5)._replace(revival=rule)
        found = fit(frame.rows(x), frame.survey(x, 1), k, plan, np.random.default_rng(0), 1).centroids
        sizes = np.bincount(squared_distances(x, frame.restore(found)).argmin(1), minlength=k)
        empty[rule] = np.count_nonzero(sizes <= 2)
    assert empty["count"] < min(empty["row"], empty[None]) / 4


@pytest.mark.parametrize(("count", "dim", "k"), [(500, 4, 5), (12_000, 64, 100)])
def test_lloyd_agrees_with_scikit_learn(count, dim, k):
    x = clumpy(count, dim)
    ours = KMeans(k, algorithm="lloyd", init=x[:k]).fit(x)
    theirs = sklearn.cluster.KMeans(k, init=x[:k], n_init=1, tol=0).fit(x.astype(np.float64))
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-4)
    assert (ours.labels_ == theirs.labels_).mean() > 0.99
    assert ours.n_iter_ < 300


def test_lloyd_refills_an_empty_cluster():
    x = blobs(300, 2, 3)[0]
    model = KMeans(3, algorithm="lloyd", init=[x[0], x[1], [1e4, 1e4]], random_state=0).fit(x)
    assert len(set(model.labels_)) == 3


@pytest.mark.parametrize(("count", "dim", "k"), [(20_000, 3, 64), (20_000, 48, 100), (30_000, 32, 1000)])
def test_defaults_beat_25_passes_of_lloyd(count, dim, k):
    x = clumpy(count, dim)
    model = KMeans(k, random_state=0).fit(x)
    assert model.inertia_ < KMeans(k, algorithm="lloyd", epochs=25, random_state=0).fit(x).inertia_
    assert len(set(model.labels_)) >= 0.995 * k
    table = squared_distances(x, model.cluster_centers_)
    np.testing.assert_allclose(table[np.arange(count), model.labels_], table.min(1), rtol=1e-5, atol=1e-7)
    assert model.inertia_ == pytest.approx(table.min(1).sum(), rel=1e-5)


@pytest.mark.parametrize(("count", "k"), [(600, 12), (30_000, 40), (30_000, 200)])
def test_finds_every_separate_blob(count, k):
    x, truth = blobs(count, 20, k)
    for seed in range(3):
        assert len(set(zip(KMeans(k, random_state=seed).fit(x).labels_, truth, strict=True))) == k


def test_iris_ends_at_its_optimum():
    for seed in range(10):
        assert KMeans(3, random_state=seed).fit(load_iris().data).inertia_ == pytest.approx(78.8514, abs=1e-3)


@pytest.mark.parametrize("settings", [{}, {"algorithm": "lloyd", "epochs": 3}, {"metric": "cosine", "balance": 1.2}])
@pytest.mark.parametrize("dim", [8, 64])
def test_same_result_on_any_number_of_threads(settings, dim):
    x = clumpy(20_000, dim)
    one, three = (KMeans(700, threads=n, random_state=3, **{"epochs": 2, **settings}).fit(x) for n in (1, 3))
    assert (one.cluster_centers_ == three.cluster_centers_).all()
    assert (one.labels_ == three.labels_).all()


@pytest.mark.parametrize("init", ["random", "k-means++"])
def test_n_init_keeps_the_best(init):
    x = clumpy(2000, 4)
    found = [KMeans(30, epochs=1, init=init, n_init=n, random_state=0).fit(x).inertia_ for n in range(1, 9)]
    assert found == sorted(found, reverse=True)
    assert found[-1] < found[0]
    assert not hasattr(KMeans(30, n_init=2, compute_labels=False).fit(x), "labels_")


@pytest.mark.parametrize("settings", [{}, {"epochs": 10}, {"algorithm": "lloyd", "init": "k-means++"}])
def test_weights_pull_the_means_and_zero_weights_do_not_count(settings):
    x, truth = blobs(3000, 6, 5)
    weights = np.random.default_rng(0).exponential(1e20, len(x)) * (truth != 4)
    model = KMeans(4, random_state=0, **settings).fit(x, sample_weight=weights)
    means = np.array([np.average(x[truth == j], 0, weights[truth == j]) for j in range(4)])
    assert squared_distances(means, model.cluster_centers_).min(1).max() < 1e-6
    assert model.inertia_ == pytest.approx(weights @ squared_distances(x, means).min(1), rel=1e-4)
    assert model.score(x, sample_weight=weights) == pytest.approx(-model.inertia_)


def test_slow_average_fits_the_training_rows_less_closely():
    x = clumpy(12_000, 32)
    train, unseen = x[:6000], x[6000:]
    last, slow = (KMeans(200, average=name, epochs=8, random_state=0).fit(train) for name in ("last-pass", "slow"))
    assert last.inertia_ < slow.inertia_ < 1.02 * last.inertia_
    assert slow.score(unseen) == pytest.approx(last.score(unseen), rel=0.01)


@pytest.mark.parametrize(("count", "k"), [(400, 5), (20_000, 600)])
def test_cosine_ignores_length(count, k):
    x = clumpy(count, 40)
    lengths = 2.0 ** np.random.default_rng(0).integers(-8, 8, (count, 1))
    model = KMeans(k, metric="cosine", random_state=0).fit((x * lengths).astype(np.float32))
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1, rtol=1e-6)
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    cosines = unit @ model.cluster_centers_.T
    np.testing.assert_allclose(cosines[np.arange(count), model.labels_], cosines.max(1), atol=1e-6)
    plain = KMeans(k, random_state=0).fit(unit).cluster_centers_
    assert model.inertia_ / count < 1.01 * error_of(unit, plain / np.linalg.norm(plain, axis=1, keepdims=True))


def test_transform_score_and_pickle():
    x = clumpy(500, 7)
    model = pickle.loads(pickle.dumps(KMeans(6, random_state=0).fit(x)))
    table = squared_distances(x, model.cluster_centers_)
    np.testing.assert_allclose(model.transform(x), np.sqrt(table), rtol=1e-5)
    assert model.score(x) == pytest.approx(-table.min(1).sum(), rel=1e-5)
    assert (model.predict(x) == model.labels_).all()


def test_history_is_in_the_users_units():
    x = clumpy(20_000, 24) * np.float32(2.0**30)
    model = KMeans(100, epochs=4, random_state=0).fit(x)
    first, last = model.history_[0], model.history_[-1]
    assert first.error > last.error == pytest.approx(model.inertia_ / len(x), rel=0.1)
    assert (last.rows, last.empty) == (80_000, 0)
    assert 0 < first.seconds < last.seconds


@pytest.mark.parametrize("balance", [1, 1.1, 1.5])
def test_balance_caps_the_sizes(balance):
    x, k = clumpy(20_000, 32), 64
    free, capped = KMeans(k, random_state=0).fit(x), KMeans(k, balance=balance, random_state=0).fit(x)
    limit = max(balance * len(x) / k, np.ceil(len(x) / k))
    assert np.bincount(capped.labels_).max() <= limit < np.bincount(free.labels_).max()
    table = squared_distances(x, capped.cluster_centers_)
    assert capped.inertia_ == pytest.approx(table[np.arange(len(x)), capped.labels_].sum(), rel=1e-5)
    assert (capped.predict(x) == table.argmin(1)).mean() > 0.9999
    if balance == 1.5:
        assert capped.inertia_ < 1.02 * free.inertia_


def test_balance_divides_a_tight_clump_rather_than_scatter_it():
    x = clumpy(20_000, 32)
    x[:1500] = x[0] + 0.05 * x[:1500]
    capped = KMeans(200, balance=1.5, random_state=0).fit(x)
    assert np.square(x[:1500] - capped.cluster_centers_[capped.labels_[:1500]]).sum(1).mean() < 1


@pytest.mark.parametrize("dim", [2, 32])
def test_a_rare_far_row_keeps_its_centroid(dim):
    x = clumpy(60_000, dim)
    x[77] *= 10_000
    labels = KMeans(100, batch_size=500, epochs=4, random_state=0).fit(x).labels_
    assert np.count_nonzero(labels == labels[77]) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("copies", [4000, 5000])
def test_balance_spreads_copies_of_one_row(copies):
    x = clumpy(5000, 4)
    x[:copies] = x[0]
    labels = KMeans(50, balance=1.2, compute_labels=False, random_state=0).fit_predict(x)
    assert np.bincount(labels).max() <= 120


@pytest.mark.parametrize("seed", range(3))
def test_heavy_tails_leave_no_clusters_empty(seed):
    x = np.random.default_rng(seed).standard_cauchy((8000, 8)).astype(np.float32)
    assert len(np.unique(KMeans(300, random_state=seed).fit(x).labels_)) >= 299


def test_the_repr_says_what_was_fitted():
    model = KMeans(2, random_state=0)
    assert repr(model) == "KMeans(n_clusters=2, random_state=0)"
    model.fit([[0, 0], [0, 2], [9, 0], [9, 2]])
    assert repr(model) == "KMeans(n_clusters=2, random_state=0)  # fitted on 4 rows of 2 dimensions, inertia 4"
    assert "#" not in repr(make_pipeline(model))


def test_options_without_the_estimator_have_its_defaults():
    assert Options.of(5) == Options.checked(KMeans(5)) == Options.of(5, n_init="auto")
    assert Options.of(5, metric="cosine", n_init=2) == Options.checked(KMeans(5, metric="cosine", n_init=2))
