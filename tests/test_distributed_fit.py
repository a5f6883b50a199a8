import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from ray_cluster import cluster, kill, kill_node, pid_of, spare_node  # noqa: F401
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from vorodex import KMeans, distributed
from vorodex.cluster import checkpoint
from vorodex.distributed.seats import seats
from vorodex.distributed.shares import Scattered, lots
from vorodex.distributed.training import backend

pytestmark = pytest.mark.usefixtures("cluster")

ROWS, DIM, K = 40_000, 24, 600


def sorted_clumps():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(40, DIM)) * 3
    return (centres[np.sort(rng.integers(40, size=ROWS))] + rng.normal(size=(ROWS, DIM))).astype(np.float32)


X = sorted_clumps()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Files of uneven sizes, sorted by cluster."""
    folder = tmp_path_factory.mktemp("rows")
    for number, rows in enumerate(np.split(np.arange(ROWS), [7, 3000, 3000, 31_000])):
        vectors = pa.FixedSizeListArray.from_arrays(X[rows].ravel(), DIM)
        table = pa.table({"id": pa.array([f"row {row}" for row in rows], pa.string()), "vector": vectors})
        pq.write_table(table, folder / f"part-{number}.parquet", row_group_size=5000)
    return folder


@pytest.fixture(scope="module")
def fitted(folder):
    return distributed.fit(KMeans(K, random_state=0), folder)


def during(monkeypatch, events):
    """Call `events[n](team)` before batch n."""
    step, count = backend.RayBackend.step, iter(range(10**6))

    def eventful(self, batch):
        events.pop(next(count), lambda team: None)(self._team)
        return step(self, batch)

    monkeypatch.setattr(backend.RayBackend, "step", eventful)


def seated(team, node):
    where = [worker.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id()) for worker in team.workers]
    return ray.get(where).index(node.node_id)


def test_error_is_that_of_one_machine(fitted):
    local = [KMeans(K, random_state=seed).fit(X) for seed in range(3)]
    assert fitted.inertia_ < 1.002 * np.mean([model.inertia_ for model in local])
    np.testing.assert_array_equal(fitted.labels_, fitted.predict(X))
    assert fitted.inertia_ == pytest.approx(-fitted.score(X))
    assert [record.rows for record in fitted.history_] == [record.rows for record in local[0].history_]
    assert fitted.n_iter_ == local[0].n_iter_ and fitted.history_[-1].empty == 0


def test_lloyd_on_uneven_workers_equals_lloyd_on_one_machine(monkeypatch):
    x, teams = X[::4].astype(np.float64) + 1.7e9, []
    during(monkeypatch, {0: lambda team: teams.append(team.cuts)})
    settings = {"algorithm": "lloyd", "init": x[125::250]}
    model, local = distributed.fit(KMeans(40, **settings), x, workers=4), KMeans(40, **settings).fit(x)
    assert len(set(np.diff(teams[0]))) > 1 and len(teams[0]) == 5
    np.testing.assert_allclose(model.cluster_centers_, local.cluster_centers_, rtol=0, atol=1e-4)
    assert model.n_iter_ == local.n_iter_


def test_killed_workers_and_nodes_cost_no_quality(fitted, folder, cluster, monkeypatch):  # noqa: F811
    last, sizes = len(fitted.history_) - 1, []
    monkeypatch.setattr(backend, "INTERVAL", 0.5)
    monkeypatch.setattr(backend, "TIME_SHARE", 0.5)
    with spare_node(cluster) as spare:
        events = {
            9: lambda team: (
                sizes.append(len(team.workers)),
                kill_node(cluster, spare, [pid_of(team.workers[seated(team, spare)])]),
            ),
            last - 1: lambda team: (sizes.append(len(team.workers)), kill(team.workers[-1])),
        }
        during(monkeypatch, events)
        model = distributed.fit(KMeans(K, random_state=0), folder)
    assert sizes == [3, 2] and len(model.history_) == last + 1
    assert model.inertia_ == pytest.approx(fitted.inertia_, rel=0.002)


def test_a_stopped_fit_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    np.save(tmp_path / "rows.npy", X[::2])
    monkeypatch.setattr(checkpoint.Checkpoint, "due", lambda self: True)
    settings = {"metric": "cosine", "epochs": 2, "memory": "20MB", "random_state": 1}
    model = KMeans(40, checkpoint=tmp_path / "progress", **settings)

    def stop(team):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        during(patch, {20: stop})
        distributed.fit(model, tmp_path / "rows.npy", workers=1)
    during(monkeypatch, {10: stop})  # fewer batches than that are left
    distributed.fit(model, tmp_path / "rows.npy")
    assert model.inertia_ < 1.01 * KMeans(40, **settings).fit(X[::2]).inertia_
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1, rtol=1e-5)
    assert not (tmp_path / "progress").exists()


def test_a_dataset_is_fitted_and_labelled(tmp_path):
    x = X[::8]
    dataset = ray.data.from_numpy([x[:100], x[100:3000], x[3000:]])
    model = distributed.fit(KMeans(40, batch_size=500, epochs=2, compute_labels=False, random_state=0), dataset)
    assert not hasattr(model, "labels_") and -model.score(x) < 1.02 * KMeans(40, random_state=0).fit(x).inertia_
    table = pq.read_table(distributed.predict(model, dataset, tmp_path / "labels"))
    assert table.to_pydict() == {"row": list(range(len(x))), "cluster": model.predict(x).tolist()}


def test_predict_writes_every_label_or_nothing(fitted, folder, tmp_path):
    files = distributed.predict(fitted, folder, tmp_path / "labels")
    assert len(files) == 3 and files == sorted((tmp_path / "labels").iterdir())
    assert pq.read_table(files).to_pydict() == {
        "id": [f"row {row}" for row in range(ROWS)],
        "cluster": fitted.labels_.tolist(),
    }
    bad = X.copy()
    bad[35_000, 3] = np.nan
    for error, message, model, rows, name in [
        (ValueError, "row 35000 contains NaN", fitted, bad, "more"),
        (ValueError, "fitted on 24", fitted, X[:, :5], "more"),
        (FileExistsError, "not an empty folder", fitted, X, "labels"),
        (NotFittedError, "not fitted", KMeans(3), X, "more"),
    ]:
        with pytest.raises(error, match=message):
            distributed.predict(model, rows, tmp_path / name)
    assert os.listdir(tmp_path) == ["labels"]


def test_workers_with_a_gpu_each(cluster):  # noqa: F811
    from gpu_device import DEVICE

    x = X[::80]
    settings = {"algorithm": "lloyd", "init": x[::50], "epochs": 2}
    with spare_node(cluster, gpus=2):
        model = distributed.fit(KMeans(10, device=DEVICE, **settings), x)
    np.testing.assert_allclose(model.cluster_centers_, KMeans(10, **settings).fit(x).cluster_centers_, atol=1e-4)


def test_few_rows_and_few_distinct_rows():
    model = distributed.fit(KMeans(2, random_state=0), [[0, 0], [0, 2], [9, 0], [9, 2]])
    assert sorted(model.cluster_centers_.tolist()) == [[0, 1], [9, 1]] and model.inertia_ == 4
    with pytest.warns(ConvergenceWarning, match="only 2 distinct rows"):
        model = distributed.fit(KMeans(50), np.vstack([np.tile(X[0], (30_000, 1)), X[-1]]))
    assert model.inertia_ == 0 and len(np.unique(model.cluster_centers_, axis=0)) == 2


def test_bad_input_says_why():
    bad = X.copy()
    bad[[30_001, 39_000], 0] = np.nan
    for error, message, model, rows, how in [
        (ValueError, "row 30001 contains NaN", KMeans(K), bad, {}),
        (ValueError, "n_clusters=9 needs at least as many rows", KMeans(9), X[:4], {}),
        (ValueError, "workers must be from 1", KMeans(K), X, {"workers": 0}),
        (ValueError, "compute_labels=False", KMeans(K, balance=1.5), X, {}),
        (ValueError, "no node of this Ray has a GPU", KMeans(K, device="cuda"), X, {}),
        (TypeError, "vorodex.KMeans", 8, X, {}),
    ]:
        with pytest.raises(error, match=message):
            distributed.fit(model, rows, **how)
        assert not hasattr(model, "cluster_centers_")


def test_seats_fit_their_nodes():
    nodes = {"a": {"CPU": 8, "GPU": 2}, "b": {"CPU": 2, "GPU": 1}}
    assert seats(nodes, None) == [("a", 8), ("b", 2)]
    assert seats(nodes, 3) == [("a", 2)] * 3
    assert sorted(seats(nodes, 20)) == [("a", 0.5)] * 16 + [("b", 0.5)] * 4
    assert sorted(seats(nodes, None, "GPU")) == [("a", 4), ("a", 4), ("b", 2)]


@pytest.mark.parametrize("weights", [[1], [5, 0.001, 2], [1] * 9])
def test_shares_hold_each_row_once_with_the_same_lot(folder, weights):
    rows = Scattered.of(folder)
    shares = rows.divided(weights)
    np.testing.assert_array_equal(np.concatenate([share.opened().matrix() for share in shares]), X)
    np.testing.assert_array_equal(np.concatenate([lots(3, share) for share in shares]), lots(3, *rows.divided([1])))
