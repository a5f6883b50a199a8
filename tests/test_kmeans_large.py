"""Streams, files larger than memory, and checkpoints."""

import pickle
import tracemalloc

import numpy as np
import pytest
from kmeans_data import blobs, clumpy, error_of, same_partition
from sklearn.cluster import MiniBatchKMeans

from vorodex import KMeans
from vorodex.cluster import checkpoint, cpu, feeds
from vorodex.cluster.budget import byte_count


def streamed(model, x, chunk):
    buffer = np.empty((chunk, x.shape[1]), x.dtype)  # used again for each chunk, as readers do
    for start in range(0, len(x), chunk):
        part = buffer[: len(x) - start]
        part[:] = x[start : start + chunk]
        model.partial_fit(part)
    return model


def peak_bytes(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("chunk", [37, 1000, 15_000])
def test_one_pass_over_a_stream_ends_near_fit(chunk):
    x, k = clumpy(40_000, 32), 100
    found = error_of(x, streamed(KMeans(k, compute_labels=False, random_state=0), x, chunk).cluster_centers_)
    assert found < 1.02 * KMeans(k, random_state=0).fit(x).inertia_ / len(x)
    assert found < error_of(x, streamed(MiniBatchKMeans(k, n_init=1, random_state=0), x, 2000).cluster_centers_)


def test_a_stream_of_single_rows_is_usable_from_the_first():
    x, truth = blobs(200, 3, 5)
    model = KMeans(5, random_state=0).partial_fit(x[:1])
    assert (model.cluster_centers_ == x[0]).all()
    assert same_partition(streamed(model, x[1:], 1).predict(x), truth)
    assert model.labels_ == model.predict(x[-1:])


def test_a_stream_goes_on_after_pickling_and_after_a_bad_chunk():
    x = clumpy(20_000, 20)
    model = streamed(KMeans(50, random_state=0), x[:10_000], 700)
    copy = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="row 0 contains NaN"):
        model.partial_fit(x[:900] * np.nan)
    with pytest.raises(ValueError, match="expecting 20 features"):
        model.partial_fit(x[:900, :5])
    assert (streamed(model, x[10_000:], 700).cluster_centers_ == streamed(copy, x[10_000:], 700).cluster_centers_).all()


def test_a_stream_goes_on_from_fit_and_finds_a_new_blob():
    x, truth = blobs(20_000, 20, 8)
    model = KMeans(8, random_state=0).fit(x[truth != 7][:3000])
    assert same_partition(streamed(model, x, 500).predict(x), truth)


def test_a_stream_weighs_its_rows():
    x, model = clumpy(12_000, 4), KMeans(1, random_state=0)
    weights = np.where(x[:, 0] > 0, 5.0, x[:, 1] > 0)
    for start in range(0, len(x), 1500):
        model.partial_fit(x[start : start + 1500], sample_weight=weights[start : start + 1500])
    np.testing.assert_allclose(model.cluster_centers_[0], np.average(x, 0, weights), atol=0.03)


@pytest.mark.parametrize("settings", [{"balance": 1.5}, {"checkpoint": "fit.npz"}, {"algorithm": "lloyd"}])
def test_settings_that_a_stream_cannot_honour(settings):
    with pytest.raises(ValueError, match="partial_fit"):
        KMeans(2, **settings).partial_fit(clumpy(10, 2))


@pytest.mark.parametrize(("text", "count"), [(4096, 4096), ("2GB", 2 * 10**9), ("1.5 mib", 3 << 19), ("80", 80)])
def test_byte_counts(text, count):
    assert byte_count("memory", text) == count


@pytest.mark.parametrize(
    ("dtype", "dim", "count", "metric"),
    [("f4", 128, 40_000, "l2"), ("f2", 256, 40_000, "cosine"), ("i1", 400, 40_000, "l2"), ("f8", 16, 130_000, "l2")],
)
def test_a_file_larger_than_memory_gives_the_same_result(tmp_path, monkeypatch, dtype, dim, count, metric):
    x = (20 * clumpy(count, dim)).clip(-127, 127).astype(dtype)
    np.save(tmp_path / "x.npy", x)
    settings = {"metric": metric, "epochs": 1.6, "batch_size": 1500, "init": "random", "threads": 1, "random_state": 0}
    weights = np.arange(count) % 9 if dtype == "f2" else None
    expected, sweeps = KMeans(40, **settings).fit(x, sample_weight=weights), []
    spill = feeds.SpilledFeed._spill
    monkeypatch.setattr(feeds.SpilledFeed, "_spill", lambda *args: sweeps.append(spill(*args)))
    model, peak = peak_bytes(lambda: KMeans(40, memory="12MB", **settings).fit(tmp_path / "x.npy", None, weights))
    assert (model.cluster_centers_ == expected.cluster_centers_).all()
    assert peak < 12e6 < x.nbytes
    assert len(sweeps) == 1


def test_a_file_sorted_by_cluster_is_as_good_as_a_shuffled_one(tmp_path):
    x = clumpy(60_000, 64)
    expected = KMeans(100, random_state=0).fit(x)
    np.save(tmp_path / "x.npy", x[np.argsort(expected.labels_)])
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    model, again = (KMeans(100, memory="8MB", threads=n, random_state=1).fit(mapped) for n in (1, 8))
    assert (model.cluster_centers_ == again.cluster_centers_).all()
    assert model.inertia_ < 1.01 * expected.inertia_


def test_what_cannot_stay_within_memory_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", clumpy(30_000, 64))
    with pytest.raises(ValueError, match=r"a batch of 30,000 rows.*use algorithm='emeans'"):
        KMeans(8, algorithm="lloyd", memory="6MB", threads=1).fit(tmp_path / "x.npy")


def test_a_folder_of_rows_that_need_converting_stays_within_memory(tmp_path):
    x = (1000 * clumpy(30_000, 64)).astype(np.int32)
    for number, part in enumerate(np.split(x, 3)):
        np.save(tmp_path / f"part-{number}.npy", part)
    settings = {"epochs": 2, "batch_size": 1500, "init": "random", "threads": 1, "random_state": 0}
    expected = KMeans(40, **settings).fit(x)
    model, peak = peak_bytes(lambda: KMeans(40, memory="12MB", **settings).fit(tmp_path))
    assert (model.cluster_centers_ == expected.cluster_centers_).all()
    assert (model.predict(tmp_path) == expected.labels_).all()
    assert peak < 12e6 < 8 * x.size


@pytest.mark.parametrize(("dtype", "k"), [("f4", 256), ("u1", 2048)])
def test_memory_beyond_the_input(dtype, k):
    x = np.tile((20 * clumpy(25_000, 256) + 128).clip(0, 255).astype(dtype), (4, 1))
    KMeans(600, epochs=1).fit(x[:5000])  # loads the kernels
    assert peak_bytes(lambda: KMeans(k, epochs=2, threads=2).fit(x))[1] < 0.35 * 4 * x.size


def stop_after(batches, monkeypatch, model, x):
    """Interrupt a fit that saves after every batch. Returns the list that later batches are noted in."""
    step, steps = cpu.CpuBackend.step, []

    def stopping(backend, planned):
        steps.append(planned)
        if len(steps) == batches + 1:
            raise KeyboardInterrupt
        return step(backend, planned)

    monkeypatch.setattr(checkpoint.Checkpoint, "due", lambda _: len(steps) <= batches)
    monkeypatch.setattr(cpu.CpuBackend, "step", stopping)
    with pytest.raises(KeyboardInterrupt):
        model.fit(x)
    return steps


@pytest.mark.parametrize("settings", [{"epochs": 2.5}, {"algorithm": "lloyd", "epochs": 9}])
def test_a_checkpoint_leads_to_the_same_result(tmp_path, monkeypatch, settings):
    x, path = clumpy(20_000, 32), tmp_path / "fit.npz"
    expected = KMeans(1000, random_state=0, **settings).fit(x)
    model = KMeans(1000, random_state=0, checkpoint=path, **settings)
    steps = stop_after(5, monkeypatch, model, x)
    assert (model.fit(x).cluster_centers_ == expected.cluster_centers_).all()
    assert [record[:3] for record in model.history_] == [record[:3] for record in expected.history_]
    assert len(steps) == len(expected.history_) + 1  # only the interrupted batch was begun twice
    assert not list(tmp_path.iterdir())


def test_an_unseeded_fit_goes_on_too(tmp_path, monkeypatch):
    x, model = clumpy(5000, 8), KMeans(20, epochs=3, checkpoint=str(tmp_path / "fit"))
    stop_after(3, monkeypatch, model, x)
    saved = (tmp_path / "fit").read_bytes()
    first = model.fit(x).cluster_centers_
    (tmp_path / "fit").write_bytes(saved)
    assert (model.fit(x).cluster_centers_ == first).all()


def test_only_its_own_checkpoint_is_taken(tmp_path, monkeypatch):
    x, path = clumpy(5000, 8), tmp_path / "fit.npz"
    stop_after(2, monkeypatch, KMeans(20, epochs=3, checkpoint=path), x)
    saved = path.read_bytes()
    for k, rows in [(21, x), (20, x[::-1])]:
        with pytest.raises(ValueError, match="other rows or settings"):
            KMeans(k, epochs=3, checkpoint=path).fit(rows)
    middle = len(saved) // 2
    for content in (b"", b"my notes", saved[:middle], saved[:middle] + b"damage" + saved[middle + 6 :]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a checkpoint, or is damaged"):
            KMeans(20, epochs=3, checkpoint=path).fit(x)
        assert path.read_bytes() == content
    with pytest.raises(FileNotFoundError, match="no folder"):
        KMeans(20, checkpoint=tmp_path / "missing" / "fit.npz").fit(x)
