"""Each kernel against a plain NumPy statement of what it computes. test_cpus.py repeats this file on other CPUs."""

import numpy as np
import pytest

from vorodex.cluster.averages import Running
from vorodex.cluster.seeding import plus_plus
from vorodex.kernels import accumulate, seeding
from vorodex.kernels.heap import NO_ITEM
from vorodex.kernels.panels import PANEL
from vorodex.kernels.rows import HEADER
from vorodex.routing.exact import all_distances, true_nearest
from vorodex.routing.router import Router
from vorodex.rows.frame import Frame, encode, to_floats
from vorodex.simd import CPU

DIMS = [1, 3, 17, 100]


def normal(count, dim, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dim)).astype(np.float32)


def rows_of(x):
    return Frame.plain(x.shape[1]).rows(x)


def squared_distances(a, b):
    return np.square(a[:, None].astype(np.float64) - b).sum(2)


def rounded(x, limit):
    step = np.abs(x).max(1, keepdims=True) / limit
    return np.floor(x / step + 0.5) * step


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int8", "float64"])
@pytest.mark.parametrize("unit", [False, True])
def test_read_rows(dim, dtype, unit):
    x = np.random.default_rng(0).uniform(1 if dtype == "uint8" else -120, 255 if dtype == "uint8" else 120, (9, dim))
    x = np.where(np.abs(x) < 1, 1, x).astype(dtype)
    frame = Frame.plain(dim, unit)._replace(scale=0.25)
    frame.centre[:dim] = 0.5
    expected = x.astype(np.float64) / 4
    expected = expected / (np.linalg.norm(expected, axis=1, keepdims=True) if unit else 1) - 0.5
    values = to_floats(frame.rows(x))
    np.testing.assert_allclose(values[:, :dim], expected, atol=1e-5)
    assert not values[:, dim:].any()


def test_read_every_float16():
    x = np.arange(1 << 16).astype(np.uint16).view(np.float16).reshape(-1, 16)
    values, finite = to_floats(rows_of(x)), np.isfinite(x)
    assert (values[finite] == x[finite]).all()
    assert not np.isfinite(values[~finite]).any()


@pytest.mark.parametrize("dim", DIMS)
def test_encode_rows(dim):
    x = normal(50, dim)
    coded, expected = encode(rows_of(x), 1), rounded(x, 127)
    step, norm, error = coded.data[:, :HEADER].view(np.float32).T
    np.testing.assert_allclose((coded.data[:, HEADER : HEADER + dim] - 128.0) * step[:, None], expected, atol=1e-6)
    np.testing.assert_allclose(to_floats(coded)[:, :dim], expected, atol=1e-6)
    np.testing.assert_allclose(norm, np.square(expected).sum(1), rtol=1e-5)
    np.testing.assert_allclose(error, np.linalg.norm(x - expected, axis=1), atol=1e-5)


@pytest.mark.parametrize("dim", DIMS)
def test_survey_hashes_equal_rows_alike(dim):
    x = np.random.default_rng(0).integers(-1, 2, (3000, dim)).astype(np.float32)
    x[::2] *= -1  # makes some zeros negative
    x[1500:] = x[:1500] + 0
    hashes = Frame.plain(dim).survey(x, 1)
    same_values = np.unique(x + 0, axis=0, return_inverse=True)[1].ravel()
    assert len(set(zip(hashes, same_values, strict=True))) == len(set(hashes)) == len(set(same_values))


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize("count", [1, 5, 130])
def test_nearest(dim, coded, count):
    x, centroids = normal(37, dim), normal(count, dim, 1)
    found, distances = Router(rows_of(centroids), coded, 1).nearest(rows_of(x), 0, len(x), 2)
    table = squared_distances(*((rounded(x, 127), rounded(centroids, CPU.signed_limit)) if coded else (x, centroids)))
    real = min(count, 2)
    expected = np.sort(table)[:, :real]
    np.testing.assert_allclose(distances[:, :real], expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(table, found[:, :real], 1), expected, rtol=1e-4, atol=1e-5)
    assert (found[:, real:] == -1).all()


def test_extreme_bytes_do_not_saturate():
    signs = np.repeat([[1], [-1]], 64, axis=1).astype(np.float32)
    distances = Router(rows_of(signs), True, 1).nearest(rows_of(signs), 0, 2, 2)[1]
    np.testing.assert_allclose(distances, [[0, 256], [0, 256]], atol=1e-2)


def test_nearest_within_probed_panels():
    x, centroids = normal(200, 8), normal(700, 8, 1)
    router = Router(rows_of(centroids), False, 1, grouped=True)
    groups, router.probes = router.groups, 2
    members = groups.panels.members.reshape(-1, PANEL)
    assert (members.ravel()[groups.homes] == np.arange(700)).all()
    assert np.count_nonzero(members >= 0) > 1.5 * 700  # guests fill the spare slots
    assert all(len(set(panel[panel >= 0])) == np.count_nonzero(panel >= 0) for panel in members)
    means = np.array([centroids[groups.homes // PANEL == panel].mean(0) for panel in range(len(members))])
    probed = members[squared_distances(x, means).argsort()[:, :2]].reshape(len(x), -1)
    table = squared_distances(x, centroids)
    within = np.where(probed >= 0, np.take_along_axis(table, probed, 1), np.inf).min(1)
    np.testing.assert_allclose(router.nearest(rows_of(x), 0, len(x), 1)[1][:, 0], within, rtol=1e-4)
    assert all(len(set(row)) == 4 for row in router.nearest(rows_of(x), 0, len(x), 4)[0])  # no guest twice
    truth = table.argmin(1).astype(np.int32)
    assert (router.nearest(rows_of(x), 0, len(x), 1, previous=truth)[0][:, 0] == truth).all()


def test_no_panel_is_left_empty():
    centroids = normal(600, 8)
    router = Router(rows_of(centroids), False, 1, grouped=True)
    router.groups.means[0, :8], router.probes = 100, 1  # no centroid asks for this panel
    router.refresh()
    assert router.nearest(rows_of(np.full((1, 8), 100, np.float32)), 0, 1, 1)[0] >= 0
    assert (router.groups.panels.members[::PANEL] >= 0).all()


def test_coded_guests_score_as_at_home():
    x, centroids = normal(200, 20), normal(600, 20, 1)
    router = Router(rows_of(centroids), True, 1, grouped=True)
    centroids[:] = centroids[::-1] * 1.5
    router.refresh()
    router.probes = 3
    found, distances = router.nearest(rows_of(x), 0, len(x), 2)
    table = squared_distances(rounded(x, 127), rounded(centroids, CPU.signed_limit))
    np.testing.assert_allclose(distances, np.take_along_axis(table, found, 1), rtol=1e-4)


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize("by_product", [False, True])
@pytest.mark.parametrize("count", [2, 70])
def test_true_nearest(dim, by_product, count):
    # Clumps far tighter than int8 can tell apart, so the bound has to send them to the exact check.
    x = normal(6, dim)[np.arange(300) % 6] + 0.01 * normal(300, dim, 1)
    queries = x[:count] + 0.01 * normal(count, dim, 2)
    table = -2 * queries.astype(np.float64) @ x.T if by_product else squared_distances(queries, x)
    scores, items = true_nearest(rows_of(queries), [rows_of(x[:101]), rows_of(x[101:])], 7, 1, by_product)
    tolerance = {"rtol": 1e-5, "atol": 1e-6 * by_product}
    np.testing.assert_allclose(scores, np.sort(table)[:, :7], **tolerance)
    np.testing.assert_allclose(np.take_along_axis(table, items, 1), scores, **tolerance)


def test_true_nearest_breaks_ties_low_and_pads():
    x = np.ones((3, 5), np.float32)
    assert (true_nearest(rows_of(normal(9, 5)), [rows_of(x)], 4, 1)[1] == [0, 1, 2, NO_ITEM]).all()
    assert not true_nearest(rows_of(normal(9, 5)), [rows_of(x)], 1, 1, hints=np.full(9, 2, np.int32))[1].any()


def test_all_distances():
    x, others = normal(7, 19), normal(70, 19, 1)
    np.testing.assert_allclose(all_distances(rows_of(x), rows_of(others), 1), squared_distances(x, others), rtol=1e-5)


def test_tally_and_pull():
    rng, k, step = np.random.default_rng(0), 5, 0.25
    x, weights = normal(90, 32), rng.uniform(0.5, 2, 90).astype(np.float32)
    found = np.stack([np.arange(90) % 4, np.full(90, 4)], 1).astype(np.int32)
    distances = np.sort(rng.random((90, 2), np.float32))
    state = Running(normal(k, 32, 1))
    state.closing[:], state.axes[:] = normal(k, 32, 2), np.eye(k, 32)
    state.gains[:], state.closing_gains[:], state.spreads[:] = rng.random((3, k))
    centroids, closing, axes, spreads = (a.copy() for a in (state.centroids, state.closing, state.axes, state.spreads))

    tally = accumulate.Tally(
        totals=np.empty((3, k)), rivals=state.rivals, members=np.empty(90, np.int32), starts=np.empty(k + 2, np.int32)
    )
    accumulate.tally(found, distances, weights, True, 90, k, tally)
    fields = ("centroids", "gains", "closing", "closing_gains", "axes", "spreads")
    averages = accumulate.Averages(**{name: getattr(state, name) for name in fields})
    accumulate.pull(rows_of(x), weights, True, tally, averages, step, True, True, 0, k)

    share = (found[:, 0] == np.arange(k)[:, None]) * weights
    mass, residuals = share.sum(1), x - centroids[found[:, 0]]
    np.testing.assert_allclose(tally.totals, [mass, share @ distances[:, 0], share @ np.diff(distances)[:, 0]], 1e-5)
    np.testing.assert_allclose(state.centroids, centroids + state.gains[:, None] * (share @ residuals), atol=1e-4)
    towards = share @ x - mass[:, None] * closing
    np.testing.assert_allclose(state.closing, closing + state.closing_gains[:, None] * towards, atol=1e-4)
    turned = (1 - step) * spreads[:, None] * axes + step * (share * (axes @ residuals.T)) @ residuals
    np.testing.assert_allclose(state.axes * state.spreads[:, None], turned, atol=1e-4)


def test_plus_plus():
    x, k, trials = normal(200, 16), 8, 4
    draws = np.random.default_rng(1).random((k, trials))
    table, chosen = squared_distances(x, x), [int(draws[0, 0] * len(x))]
    for row in draws[1:]:
        gaps = table[chosen].min(0)
        candidates = np.searchsorted(gaps.cumsum(), row * gaps.sum(), side="right")
        chosen.append(candidates[np.minimum(table[candidates], gaps).sum(1).argmin()])
    assert (plus_plus(rows_of(x), None, k, np.random.default_rng(1)) == x[chosen]).all()


def test_settle_leaves_no_move_that_lowers_the_error():
    x, k = normal(60, 16), 4
    weights = np.random.default_rng(0).uniform(0.5, 2, 60).astype(np.float32)
    centroids, labels = x[:k].copy(), np.zeros(60, np.int32)
    state = seeding.Settling(
        rows=x, width=16, weights=weights, k=k, centroids=centroids, masses=np.empty(k), labels=labels
    )
    reported = seeding.settle(state, 60, 100)

    def means(labels):
        return np.array([np.average(x[labels == j], 0, weights[labels == j]) for j in range(k)])

    def error(labels):
        return weights @ np.square(x - means(labels)[labels]).sum(1)

    np.testing.assert_allclose(centroids, means(labels), atol=1e-5)
    assert reported == pytest.approx(error(labels) / 60, rel=1e-4)
    moves = [np.where(np.arange(60) == row, to, labels) for row in range(60) for to in range(k)]
    assert min(map(error, moves)) >= error(labels) * (1 - 1e-5)
