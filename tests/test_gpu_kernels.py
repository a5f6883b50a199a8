"""The Triton kernels against NumPy, and against the CPU's."""

import numpy as np
import pytest
import torch
from gpu_device import DEVICE, ON_HARDWARE, TORCH_DEVICE, array, tensor
from kmeans_data import clumpy, squared_distances

from vorodex.cluster.devices import CPU, opened
from vorodex.gpu import assigning, router, transfers
from vorodex.gpu.codes import FLOAT16, FLOAT32, INT8, PRECISIONS, encode, encode_centroids
from vorodex.gpu.exact import Exact
from vorodex.gpu.keys import Nearest
from vorodex.gpu.nearest import among_all
from vorodex.gpu.sums import summed
from vorodex.gpu.tensors import TensorMatrix, loaded
from vorodex.rows.frame import Frame, picked, to_floats

GPU = opened(DEVICE)


def normal(count, dim, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dim), np.float32)


def values(x):
    return tensor(np.pad(x, ((0, 0), (0, -x.shape[1] % 16))))


def decoded(codes):
    levels = array(codes.levels).astype(np.float64)
    return levels if codes.levels.dtype == FLOAT32 else levels * array(codes.steps)[:, None]


def differences(x, centroids):
    return np.square(x[:, None].astype(np.float64) - centroids).sum(2)


@pytest.mark.parametrize(("precision", "share"), [(INT8, 1 / 254), (FLOAT16, 2**-11)])
@pytest.mark.parametrize("dim", [17, 769])
def test_codes(precision, share, dim):
    x = normal(6, dim) * np.float32([0, 1, 1e13, 1e-12, 1, 1])[:, None]
    order = np.array([5, 2, 2, 0, 3])
    codes, x = encode(values(x), dim, precision, tensor(order)), x[order]
    rows = decoded(codes)
    assert not rows[:, dim:].any()
    assert (np.abs(rows[:, :dim] - x) <= 1.001 * share * np.abs(x).max(1, keepdims=True)).all()
    np.testing.assert_allclose(array(codes.norms), np.square(rows).sum(1), 1e-5)
    np.testing.assert_allclose(array(codes.roundings), np.square(rows[:, :dim] - x).sum(1), 1e-2)


@pytest.mark.parametrize(
    ("precision", "dim", "k", "wanted"),
    [
        (INT8, 20, 300, 2),
        (INT8, 128, 129, 20),
        (INT8, 300, 260, 1),
        (FLOAT16, 64, 300, 2),
        (FLOAT16, 130, 140, 6),
        (FLOAT32, 3, 100, 2),
        (FLOAT32, 17, 40, 6),
    ],
)
def test_the_nearest_are_those_of_the_codes(precision, dim, k, wanted):
    rows = encode(values(normal(150, dim)), dim, precision)
    centroids = encode_centroids(values(normal(k, dim, 1)), dim, precision)
    found, distances = map(array, among_all(rows, centroids, wanted))
    table = squared_distances(decoded(rows), decoded(centroids)[:k])
    np.testing.assert_allclose(distances, np.take_along_axis(table, found, 1), 2e-5, 1e-6)
    np.testing.assert_allclose(distances[:, :2], np.sort(table)[:, : min(wanted, 2)], 2e-5, 1e-6)
    assert (np.diff(distances) >= 0).all() and (np.diff(np.sort(found)) > 0).all()
    assert (found[:, :, None] == table.argsort()[:, None, :wanted]).any(2).mean() > 0.95


@pytest.mark.parametrize("precision", PRECISIONS)
def test_too_few_centroids_give_padding_and_no_distance_is_negative(precision):
    codes = encode_centroids(values(1000 + normal(3, 20)), 20, precision)
    found, distances = map(array, among_all(codes.first(3), codes, 5))
    assert (np.sort(found[:, :3]) == [0, 1, 2]).all() and (found[:, 3:] == -1).all()
    assert (distances[:, :3] >= 0).all() and np.isinf(distances[:, 3:]).all()


def test_exact_search_sees_what_float16_cannot():
    """Half of the rows and centroids lie far out, closer to each other than rounding moves them."""
    x, centroids = normal(100, 24), normal(80, 24, 1)
    x[::2] += 30_000
    centroids[::2] += 30_000
    centroids[71] = centroids[7]
    table = differences(x, centroids)
    rough = among_all(encode(values(x), 24, FLOAT16), encode_centroids(values(centroids), 24, FLOAT16), 6).found
    assert not (array(rough) == table.argmin(1)[:, None]).any(1).all()
    found, distances = map(array, Exact(values(centroids), 24).begin(values(x), 1)())
    assert (found[:, 0] == table.argmin(1)).all()
    np.testing.assert_allclose(distances[:, 0], table.min(1), 1e-5)


def test_exact_search_looks_past_a_full_lane():
    """Three centroids in one lane look alike in float16, so the lane may keep the wrong two."""
    centroids = 3 * normal(96, 32)
    x = centroids[0] + 0.01 * normal(60, 32, 1)
    centroids[[32, 64]] = centroids[0] + 1e-4 * normal(2, 32, 2)
    found = array(Exact(values(centroids), 32).begin(values(x), 1)().found)
    assert (found[:, 0] == differences(x, centroids).argmin(1)).all()


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(router, "GROUPED_FROM", 200)
    monkeypatch.setattr(router, "AT_HOME", 40)


@pytest.mark.parametrize(("precision", "dim"), [(INT8, 24), (FLOAT32, 2)])
def test_groups(small_groups, precision, dim):
    x, centroids = np.split(clumpy(540, dim), [300])
    grouped = router.Router(values(centroids), dim, precision, True)
    rows = grouped.encode(values(x))
    best, errors = grouped.nearest(rows, 2), array(grouped.trial(rows))
    assert errors[0] == pytest.approx(errors[6]) and (np.diff(errors[1:]) <= 0).all()
    grouped.probes = 6
    assert (array(grouped.nearest(rows, 2).found) == array(best.found)).all()
    grouped.probes = 1
    assert float(grouped.nearest(rows, 2).distances[:, 0].sum()) == pytest.approx(errors[1], 1e-5)
    assert errors[1] < 1.2 * errors[0]
    assert (array(grouped.nearest(rows, 2, best.found[:, 0]).found) == array(best.found))[:, 0].all()


def test_calibration_takes_the_fewest_groups_that_are_enough():
    grouped = router.Router(values(normal(8 * 1024, 2)), 2, FLOAT32, False)
    for errors, probes in [([100, 150, 101, 100.1, 100], 3), ([100, *[120] * 8, 100], 0)]:
        grouped.calibrate(np.array(errors), 0.002)
        assert grouped.probes == probes


@pytest.mark.parametrize(("dim", "count"), [(20, 400), (3000, 20)])
def test_sums(dim, count):
    rng, k = np.random.default_rng(0), 5
    x, centroids, axes = normal(count, dim), normal(k, dim, 1), np.eye(k, dim, dtype=np.float32)
    axes[3] = 0
    labels, weights = rng.permutation(count) % 4, rng.uniform(0.5, 2, count).astype(np.float32)
    found = np.stack([labels, np.where(labels == 2, -1, 4)], 1).astype(np.int32)
    distances = np.where(found < 0, np.inf, np.sort(rng.random((count, 2)))).astype(np.float32)
    nearest = Nearest(tensor(found), tensor(distances))
    sums = summed(values(x), nearest, values(centroids), tensor(weights), values(axes))

    own, residuals = labels == np.arange(k)[:, None], x - centroids[labels]
    share, removal = own * weights, np.where(labels == 2, 0, np.diff(distances)[:, 0])
    totals = [own.sum(1), share.sum(1), share @ distances[:, 0], share @ removal]
    np.testing.assert_allclose(array(sums.totals), totals, 1e-5)
    assert array(sums.rivals).tolist() == [4, 4, -1, 4, -1]
    np.testing.assert_allclose(array(sums.residuals)[:, :dim], share @ residuals, 1e-5, 1e-4)
    turns = (share * (axes @ residuals.T)) @ residuals
    turns[3] = residuals[labels == 3][-1]
    np.testing.assert_allclose(array(sums.turns)[:, :dim], turns, 1e-5, 1e-3)


@pytest.mark.parametrize(
    ("dtype", "metric", "shift", "factor"),
    [("f4", "l2", 0, 2.0**40), ("f2", "cosine", 0, 1000), ("f8", "l2", 1.7e9, 1), ("u1", "l2", 128, 20)],
)
def test_host_rows_and_tensors_read_as_on_the_cpu(monkeypatch, dtype, metric, shift, factor):
    monkeypatch.setattr(transfers, "STAGED_BYTES", 1000)
    x = (shift + factor * normal(50, 19).astype(np.float64)).astype(dtype)
    frame, order = Frame.around(x, metric), np.random.default_rng(0).permutation(50)
    expected = to_floats(frame.rows(x, order), 5, 45)
    for rows in (frame.rows(x), TensorMatrix(tensor(x.T).T).rows(frame)):
        np.testing.assert_allclose(array(loaded(picked(rows, order), TORCH_DEVICE, 2, 5, 45)), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("limit", [0, 1000])
def test_copies_with_and_without_pinned_memory(monkeypatch, limit):
    monkeypatch.setattr(transfers, "PINNED_BYTES", limit)
    x = np.arange(10)
    there = transfers.sent(x, TORCH_DEVICE)
    back = transfers.fetched(there)
    there += 1
    assert x.tolist() == back.tolist() == list(range(10))


def test_only_equal_rows_hash_alike():
    signs = np.where(np.arange(1024)[:, None] >> np.arange(10) & 1, 1, -1).astype(np.float32)
    x = np.vstack([signs, np.zeros((1, 10)), -np.zeros((1, 10)), signs[:5]])
    hashes = TensorMatrix(tensor(x, torch.float32)).survey(Frame.plain(10))
    assert len(set(hashes)) == 1025 and (hashes[-5:] == hashes[:5]).all()


@pytest.mark.parametrize("coded", [True, False])
def test_the_stand_in_for_the_cpus_router(monkeypatch, small_groups, coded):
    monkeypatch.setattr(assigning, "piece_rows", lambda width: 70)
    x, centroids = np.split(clumpy(440, 24), [200])
    frame = Frame.around(x, "l2")
    theirs, ours = (device.router(frame.rows(centroids), coded, 1, grouped=True) for device in (CPU, GPU))
    centroids += 0.5
    results = []
    for each in (theirs, ours):
        each.refresh()
        each.calibrate(frame.rows(x), 0, 200, None, 0.0004)
        results.append(each.nearest(frame.rows(x), 30, 200, 3, np.full(170, -1, np.int32)))
    assert (results[0][0] == results[1][0]).mean() > 0.95
    np.testing.assert_allclose(results[1][1], results[0][1], 0.03 if coded else 0.01)


@pytest.mark.skipif(not ON_HARDWARE, reason="needs a GPU")
def test_offsets_past_two_billion_values():
    x = torch.randn(2**31 // 128 + 1000, 128, device=TORCH_DEVICE)
    centroids = x[-200:].clone()
    nearest = among_all(encode(x, 128, INT8), encode_centroids(centroids, 128, INT8), 2)
    assert array(nearest.found[-200:, 0]).tolist() == list(range(200))
    sums = summed(x, nearest, centroids)
    expected = (x[nearest.found[:, 0] == 7] - centroids[7]).sum(0)
    np.testing.assert_allclose(array(sums.residuals[7]), array(expected), 1e-3, 1)
