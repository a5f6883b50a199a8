"""Data on which a search once lost rows, recall or time."""

import numpy as np
import pyarrow.compute as pc
import pytest
from index_data import build, clumps, work_of

import vorodex

pytestmark = pytest.mark.usefixtures("through_lists")
kinds = pytest.mark.parametrize("kind", ["fast", "flat"])


def low_rank(count, seed=0):
    basis = np.random.default_rng(99).standard_normal((8, 32))
    return (np.random.default_rng(seed).standard_normal((count, 8)) @ basis).astype(np.float32)


def recall_of(index, queries, **settings):
    limits = index.search(queries, exact=True, **settings).distances[:, -1:]
    return (index.search(queries, **settings).distances <= limits).mean()


def test_rows_that_float32_would_merge_are_refused():
    small = np.random.default_rng(0).standard_normal((300, 4))
    stamps = vorodex.Index.build(1.7e9 + small)
    for rows in small, small[0], small[:5].astype(np.float32):
        with pytest.raises(ValueError, match="too far to tell it from others"):
            stamps.add(rows)
    assert len(stamps) == 300
    with pytest.raises(ValueError, match="too far to tell it from others"):
        vorodex.Index.build(np.zeros((1, 4))).add(1.7e9 + small)
    with pytest.warns(UserWarning, match="too far to tell it from others"):
        vorodex.KMeans(2).fit(np.vstack([small, 1.7e9 + small]))


def test_timestamps_with_some_zeros_stay_whole():
    x = 1.7e9 + np.random.default_rng(0).standard_normal((600, 4))
    x[::6] = 0
    np.testing.assert_allclose(vorodex.Index.build(x).get(range(600)), x, rtol=0, atol=1e-4)


@kinds
@pytest.mark.parametrize("metric", ["ip", "l2"])
def test_ties_do_not_pile_up(kind, metric):
    x = np.sign(low_rank(20_000) + np.random.default_rng(1).standard_normal((20_000, 32)) * 9) * 0.3
    index = vorodex.Index.build(x, metric=metric, kind=kind, threads=1)
    assert len(set(index.search(np.zeros(32), exact=True).ids)) == 10
    assert max(work.best.capacity for work in index._snapshot.generation.workspaces) <= 1024


def test_recall_holds_where_the_nearest_rows_were_removed():
    index, queries = vorodex.Index.build(low_rank(30_000), random_state=0), low_rank(30, seed=1)
    index.remove(np.unique(index.search(queries, 50, exact=True).ids))
    assert recall_of(index, queries) >= 0.94


@kinds
def test_recall_holds_for_queries_far_from_the_matches(kind):
    x, queries = low_rank(40_000), low_rank(1500, seed=1)
    index = vorodex.Index.build(x, attributes={"a": x[:, 0]}, kind=kind, random_state=0)
    assert recall_of(index, queries[queries[:, 0] < -1], where=index.select(pc.field("a") > 1)) >= 0.94


@pytest.mark.parametrize("values", [np.arange(256), np.arange(-128, 128), np.arange(1, 999) / 8])
def test_rows_that_fit_a_smaller_type_take_less_room_and_stay_float32(values, tmp_path):
    x = np.random.default_rng(0).choice(values, (3000, 256)).astype(np.float32)
    vorodex.Index.build(x, kind="flat").save(tmp_path / "a.vdx")
    index = vorodex.Index.load(tmp_path / "a.vdx")
    assert index.nbytes < 0.6 * x.nbytes
    assert index.dtype == index.get(0).dtype == np.float32
    index.add(x[0] + np.float32(0.001))
    np.testing.assert_array_equal(index.get(range(3001)), np.vstack([x, x[0] + np.float32(0.001)]))


def test_attribute_oddities():
    days = np.array(["2020-01-01", "2020-01-02"], "datetime64[D]")
    index = vorodex.Index.build(np.eye(2), attributes={"a": [-0.0, 1.0], "day": days, "text": ["x", "y"]})
    assert index.search([0, 1], 1, where={"a": 0}).ids == [0]
    assert index.search([0, 1], 1, where={"day": days[0]}).ids == [0]
    with pytest.raises(TypeError, match="text and bytes"):
        index.add([1, 1], attributes={"text": [b"z"]})


def test_near_copies_are_grouped_with_linear_work():
    def work_for(copies):
        noise = 1e-4 * np.random.default_rng(0).normal(size=(copies, 24))
        index = build(np.concatenate([clumps(4000), clumps(1, seed=1) + noise]).astype(np.float32))
        groups = index.duplicates(0.01)[1]
        assert groups.tolist() == [*range(4000), *[4000] * copies]
        return work_of(lambda: index.duplicates(0.01))[1]

    assert work_for(16_000) < 6 * work_for(4000)


@pytest.mark.parametrize(("gap", "count"), [(1.05, 1), (1.25, 2)])
def test_clumps_are_joined_by_any_pair_of_their_rows(gap, count):
    left = np.zeros((2000, 4), np.float32)
    left[:, 0] = 1e-3 * np.random.default_rng(0).random(2000)
    left[7, 0] = 0.04
    groups = build(np.concatenate([left, [gap, 0, 0, 0] - left]).astype(np.float32)).duplicates(1.0, exact=True)[1]
    assert groups.max() + 1 == count


@pytest.mark.parametrize("seed", range(3))
def test_inner_products_whose_recall_rises_in_steps(seed):
    rng = np.random.default_rng(seed)
    offset = rng.normal(size=(100, 32))[rng.integers(100, size=10_500)] + 0.5 * rng.normal(size=(10_500, 32)) + 100
    for x in offset.astype(np.float32), rng.standard_cauchy((10_500, 32)).astype(np.float32):
        index = build(x[500:], metric="ip")
        limits = index.search(x[:500], exact=True).distances[:, -1:]
        assert (index.search(x[:500]).distances <= limits).mean() >= 0.935


def test_every_row_of_tight_clumps_is_listed_with_its_own():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(200, 64))[rng.integers(200, size=40_000)] + 0.01 * rng.normal(size=(40_000, 64))).astype("f4")
    index = build(x)
    assert (index.search(x, 1, nprobe=2).ids[:, 0] == np.arange(len(x))).mean() > 0.999
