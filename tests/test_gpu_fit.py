"""Whole fits on a GPU, or in Triton's interpreter, which is why they are so small."""

import pickle
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import torch
from gpu_device import DEVICE, ON_HARDWARE, array, tensor
from kmeans_data import blobs, clumpy, error_of, same_partition, squared_distances
from torch.utils._python_dispatch import TorchDispatchMode

from vorodex import Index, KMeans
from vorodex.cluster import checkpoint, cuda, devices, feeds, stream
from vorodex.cluster.averages import Running
from vorodex.cluster.devices import CPU, opened
from vorodex.cluster.settings import Plan
from vorodex.cluster.training import train
from vorodex.gpu import assigning, router
from vorodex.gpu.codes import FLOAT16, FLOAT32, INT8
from vorodex.rows.frame import Frame, to_floats

GPU = opened(DEVICE)
SHORT = {"epochs": 2, "batch_size": 100, "step": 0.5, "random_state": 0}


def backend_on(device, x, seeds, plan, metric="l2", weights=None):
    frame = Frame.around(x, metric)
    feed = feeds.Feed(frame.rows(x), np.arange(len(x)), plan.bounds, 1)
    return device.backend(Running(to_floats(frame.rows(seeds))), feed, weights, plan, 1)


@pytest.mark.parametrize(("metric", "average"), [("l2", "last-pass"), ("cosine", "slow")])
def test_in_float32_the_running_state_is_the_cpus(metric, average):
    x, weights = clumpy(300, 5), np.linspace(0.5, 2, 300, dtype=np.float32)
    plan = Plan(300, 2, 100, 0.5, average=average)
    states = []
    for device in (CPU, GPU):
        backend = backend_on(device, x, x[:6] + 0.1, plan, metric, weights)
        outcomes = [list(map(float, backend.step(step))) for step in plan.steps()]
        states.append({**backend.snapshot(), "outcomes": outcomes, "result": backend.finish()})
    for name in [*vars(Running(x[:1])), "labels", "outcomes", "result"]:
        np.testing.assert_allclose(states[1][name], states[0][name], 2e-3, 1e-4, err_msg=name)


def test_a_fit_in_int8_ends_near_the_cpus():
    x = clumpy(1200, 32)
    plan = Plan(1200, 3, 300, 0.5)
    backends = [backend_on(device, x, x[-12:], plan) for device in (CPU, GPU)]
    centre = Frame.around(x, "l2").centre
    errors = [error_of(x, train(backend, plan, np.random.default_rng(0))[0] + centre) for backend in backends]
    assert backends[1].router.precision == INT8
    assert errors[1] < 1.01 * errors[0] < 0.8 * error_of(x, x[-12:])


@pytest.mark.parametrize("algorithm", ["emeans", "lloyd"])
def test_a_wasted_centroid_is_revived(algorithm):
    x, truth = blobs(300, 20, 4)
    seeds = np.vstack([*(x[truth == blob][0] for blob in range(3)), np.full(20, 500)])
    settings = SHORT | {"epochs": 4} if algorithm == "emeans" else {"epochs": 4, "random_state": 0}
    model = KMeans(4, algorithm=algorithm, init=seeds, device=DEVICE, **settings).fit(x)
    assert model.history_[0].empty == 1 and len(set(model.labels_)) == 4
    assert algorithm == "lloyd" or same_partition(model.labels_, truth)  # Lloyd's splits any large cluster
    assert model.inertia_ == pytest.approx(len(x) * error_of(x, model.cluster_centers_), 1e-4)
    assert all(type(record.error) is float and type(record.empty) is int for record in model.history_)


@pytest.mark.parametrize("revival", ["count", "row"])
def test_the_papers_rules_run_too(revival):
    x = clumpy(200, 3)
    plan = Plan(200, 3, 100, 0.5, revival=revival)
    history = train(backend_on(GPU, x, np.vstack([x[:2], x[2] + 500]), plan), plan, np.random.default_rng(0))[1]
    assert (history[0].empty, history[-1].empty) == (1, 0)


def test_the_worked_example():
    x = tensor([[9, 1], [8, 2], [3, 6], [1, 8], [4, 3]])
    model = KMeans(2, algorithm="lloyd", init=[[3, 6], [1, 8]], device=DEVICE).fit(x)
    np.testing.assert_allclose(model.cluster_centers_, [[7, 2], [2, 7]], 1e-6)
    assert model.labels_.tolist() == [0, 0, 1, 1, 0]


@pytest.mark.parametrize(("apart", "precision"), [(75, FLOAT16), (1e5, FLOAT32)])
def test_the_precision_follows_the_data(apart, precision):
    """Two pairs of blobs, with the pairs far apart in one dimension."""
    x, truth = blobs(200, 24, 2)
    side = np.arange(200) % 2
    x = x / 8 + np.float32(apart * side[:, None] * (np.arange(24) == 0))
    truth, plan = 2 * truth + side, Plan(200, 2, 100, 0.5, revival=None)
    backend = backend_on(GPU, x, np.array([x[truth == blob][0] for blob in range(4)]), plan)
    train(backend, plan, np.random.default_rng(0))
    assert backend.router.precision == precision
    assert (backend.snapshot()["labels"] == truth).all()


def test_the_precision_rises_once_the_centroids_have_come_close():
    x, truth = blobs(200, 24, 2)
    x = np.float32(0.01 * x + 30 * truth[:, None] * np.linspace(0.5, 1, 24))
    plan = Plan(200, 2, 100, 1.0, revival=None)
    backend = backend_on(GPU, x, np.array([x[truth == blob][0] + 3 for blob in range(2)]), plan)
    precisions = [backend.step(step) and backend.router.precision for step in plan.steps()]
    assert precisions[0] == INT8 != precisions[-1]


@pytest.mark.parametrize(
    ("make", "metric"),
    [
        (lambda x: x, "cosine"),
        (lambda x: x * 2.0**40, "l2"),
        (lambda x: x.double() + 1.7e9, "l2"),
        (lambda x: x.bfloat16().requires_grad_(), "l2"),
    ],
)
def test_a_tensor_gives_what_its_array_gives(make, metric):
    x = make(tensor(blobs(200, 20, 3)[0]))
    rows, weights = array(x.detach().float() if x.dtype == torch.bfloat16 else x), np.arange(200) % 5
    settings = {"metric": metric, "init": "k-means++", "device": DEVICE, **SHORT, "epochs": 1}
    expected, model = (KMeans(3, **settings).fit(given, sample_weight=weights) for given in (rows, x))
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, 1e-5, 1e-6)
    assert model.cluster_centers_.dtype == rows.dtype
    assert same_partition(model.predict(x), blobs(200, 20, 3)[1])
    assert model.inertia_ == pytest.approx(-model.set_params(device="cpu").score(rows, sample_weight=weights), 1e-3)


@pytest.mark.parametrize(
    ("value", "metric", "message"),
    [
        (np.nan, "l2", "contains NaN"),
        (np.inf, "cosine", "contains inf"),
        (1e20, "l2", "is too long"),
        (0, "cosine", "is all zeros"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_unusable_row_of_a_tensor_is_named(value, metric, message):
    x = clumpy(600, 4)
    x[[301, 450]] = value
    with pytest.raises(ValueError, match=f"row 301 {message}"):
        KMeans(2, metric=metric, device=DEVICE).fit(tensor(x))


def test_tensors_of_other_shapes_and_of_few_distinct_rows():
    with pytest.raises(ValueError, match="two axes"):
        KMeans(2, device=DEVICE).fit(tensor(np.ones((4, 3, 2))))
    with pytest.warns(UserWarning, match="only 2 distinct rows"):
        model = KMeans(8, device=DEVICE).fit(tensor(np.eye(2)[np.arange(50) % 2]))
    assert model.inertia_ == 0 and set(model.labels_) == {0, 1}
    assert model.transform(tensor(np.eye(2))).min(1).tolist() == [0, 0]


def test_balance():
    x = clumpy(200, 3)
    free, capped = (KMeans(5, balance=balance, device=DEVICE, **SHORT).fit(tensor(x)) for balance in (None, 1.05))
    assert np.bincount(capped.labels_).max() <= 42 < np.bincount(free.labels_).max()
    distances = squared_distances(x, capped.cluster_centers_)[np.arange(200), capped.labels_]
    assert capped.inertia_ == pytest.approx(distances.sum(), 1e-4)


def test_rows_kept_streamed_or_spilled_give_the_same(tmp_path, monkeypatch):
    x, uploads, load = clumpy(300, 20), [], cuda.loaded
    np.save(tmp_path / "x.npy", x)
    monkeypatch.setattr(cuda, "loaded", lambda *args: uploads.append(args) or load(*args))
    model = KMeans(3, init="random", compute_labels=False, device=DEVICE, **SHORT)
    kept = model.fit(x).cluster_centers_
    assert len(uploads) == 1 + 3  # the seeds, and each batch once
    monkeypatch.setattr(cuda, "KEPT_SHARE", 0)
    assert (model.fit(x).cluster_centers_ == kept).all()
    assert len(uploads) == 4 + 1 + 6
    monkeypatch.setattr("vorodex.cluster.budget.machine_memory", lambda: 1000)
    monkeypatch.setattr(feeds.Feed, "batch", None)
    assert (model.fit(tmp_path / "x.npy").cluster_centers_ == kept).all()


@pytest.mark.skipif(not ON_HARDWARE, reason="needs a GPU")
def test_copies_that_really_overlap_change_nothing(monkeypatch):
    x, model = clumpy(600_000, 128), KMeans(32_768, epochs=3, device=DEVICE, random_state=0)
    expected = model.fit(tensor(x)).cluster_centers_
    assert (model.fit(x).cluster_centers_ == expected).all()
    monkeypatch.setattr(cuda, "KEPT_SHARE", 0)
    assert (model.fit(x).cluster_centers_ == expected).all()
    assert (model.labels_[:20_000] == model.set_params(device="cpu").predict(x[:20_000])).mean() > 0.9999


def test_the_manual():
    page = (Path(__file__).parents[1] / "docs/gpu.md").read_text("utf-8")
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    if not ON_HARDWARE:
        small = {'device="cuda")': 'device="interpreter")', ".cuda()": "", "1_000_000": "60", "16_384": "2"}
        code = reduce(lambda text, change: text.replace(*change), small.items(), code)
    exec(code, names := {})
    assert len(names["labels"]) == len(names["x"])


def test_what_the_gpu_has_no_room_for(monkeypatch):
    monkeypatch.setattr(cuda.Gpu, "_memory", lambda _: (10**6, 10**6))
    with pytest.raises(ValueError, match="a batch of 500 rows does not fit"):
        KMeans(2, algorithm="lloyd", device=DEVICE).fit(clumpy(500, 4))
    with pytest.raises(ValueError, match="400 clusters of 100 dimensions need"):
        KMeans(400, device=DEVICE).fit(clumpy(500, 100))


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(router, "GROUPED_FROM", 8)
    monkeypatch.setattr(router, "AT_HOME", 2)


def test_a_checkpoint_keeps_what_is_still_to_be_decided(tmp_path, monkeypatch, small_groups):
    x = blobs(200, 20, 8)[0]
    settings = {"init": np.vstack([x[:7], np.full(20, 500)]), "compute_labels": False, "device": DEVICE, **SHORT}
    expected, step = KMeans(8, **settings).fit(x), cuda.GpuBackend.step
    assert expected.history_[-1].empty < expected.history_[1].empty
    model = KMeans(8, checkpoint=tmp_path / "fit", **settings)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checkpoint.Checkpoint, "due", lambda _: True)
        patch.setattr(cuda.GpuBackend, "step", lambda self, planned: 1 / (2 - self._steps) and step(self, planned))
        model.fit(x)
    assert (model.fit(x).cluster_centers_ == expected.cluster_centers_).all()


def test_a_stream_goes_on_after_pickling(monkeypatch):
    monkeypatch.setattr(stream, "OPENING_ROWS", (8, 8))
    monkeypatch.setattr(stream, "FEWEST_OPENING_ROWS", 1)
    x, truth = blobs(600, 4, 3)
    model = KMeans(3, device=DEVICE, compute_labels=False, **SHORT).partial_fit(x[:100]).partial_fit(tensor(x[100:400]))
    copy = pickle.loads(pickle.dumps(model))
    assert (model.partial_fit(x[400:]).cluster_centers_ == copy.partial_fit(x[400:]).cluster_centers_).all()
    assert same_partition(model.predict(x), truth)


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_an_index_is_trained_and_listed_on_the_device(monkeypatch, metric):
    x, seen = blobs(400, 24, 4)[0], set()
    for kind, name in [(cuda.GpuBackend, "step"), (assigning.HostRouter, "nearest")]:
        method = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *args, method=method: seen.add(method.__name__) or method(*args))
    index = Index.build(x[:300], metric=metric, kind="flat", nlist=4, device=DEVICE, random_state=0)
    index.add(x[300:])
    assert seen == {"step", "nearest"}
    assert (index.search(x, 1, nprobe=1).ids == index.search(x, 1, exact=True).ids).mean() > 0.95


class Waits(TorchDispatchMode):
    """Notes the operations for which the host would have to wait on a GPU."""

    def __init__(self):
        super().__init__()
        self.seen, self.number = [], None

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        indexes = name in ("index", "index_put_")
        masks = indexes and any(index is not None and index.dtype == torch.bool for index in args[1])
        sends_a_number = name == "index_put_" and args[2] is self.number
        if masks or sends_a_number or name in ("_local_scalar_dense", "nonzero", "masked_select", "bincount"):
            self.seen.append(name)
        result = operation(*args, **kwargs or {})
        if name == "lift_fresh":  # a Python number becomes a tensor on the host
            self.number = result
        return result


def test_no_batch_after_the_first_waits(small_groups):
    x, plan = blobs(200, 20, 8)[0], Plan(200, 2, 100, 0.5)
    backend = backend_on(GPU, x, np.vstack([x[:7], np.full((1, 20), 500, np.float32)]), plan, "cosine")
    first, *others = plan.steps()
    backend.step(first)
    backend.router.probes, splits, split = 1, [], backend.state.split
    backend.state.__class__ = type("Watched", (Running,), {"split": lambda _, *args: splits.append(split(*args))})
    with Waits() as waits:
        if ON_HARDWARE:
            torch.cuda.set_sync_debug_mode("error")
        try:
            for step in others:
                outcome = backend.step(step)
                if step.revive:
                    backend.revive(None)
        finally:
            if ON_HARDWARE:
                torch.cuda.set_sync_debug_mode("default")
        assert splits and not waits.seen
        backend.state.counts[tensor([0, 1])] = float(outcome.error)
    assert waits.seen == ["_local_scalar_dense", "index_put_"]


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "mps", 0])
def test_an_unknown_device(name):
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda'"):
        KMeans(2, device=name).fit(clumpy(10, 2))


def test_nothing_falls_back_to_the_cpu(monkeypatch):
    def refused(error, message, name="cuda"):
        with pytest.raises(error, match=message):
            KMeans(2, device=name).fit(clumpy(10, 2))

    for name, result in {
        "current_device": 0,
        "device_count": 1,
        "get_device_capability": (7, 5),
        "get_device_name": "T4",
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, result=result: result)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    refused(RuntimeError, "is a T4: Ampere or later")
    refused(RuntimeError, "no device 'cuda:1'", torch.device("cuda", 1))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    refused(RuntimeError, "needs an NVIDIA GPU")
    monkeypatch.setattr(torch.version, "cuda", None)
    refused(RuntimeError, "build of PyTorch with CUDA")
    monkeypatch.setattr(devices, "find_spec", lambda _: None)
    refused(ImportError, r"vorodex\[gpu\]")


def test_the_cpu_does_without_pytorch():
    program = "import sys, vorodex; vorodex.KMeans(1).fit([[0], [1]]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
