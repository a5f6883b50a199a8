import itertools

import numpy as np
import pytest
from index_data import (
    LISTED,
    assert_finds,
    assert_same,
    build,
    clumps,
    copies_of,
    kinds,
    metrics,
    recall_of,
    sizes,
    true_distances,
    work_of,
)

from vorodex import Index

pytestmark = pytest.mark.usefixtures("through_lists")


@pytest.mark.parametrize(("nprobe", "ids", "distances"), [(1, [2, 3], [1, 13]), (2, [2, 4], [1, 5])])
def test_worked_example(nprobe, ids, distances):
    with pytest.warns(UserWarning, match="few for 2 lists"):
        index = build([[9, 1], [8, 2], [3, 6], [1, 8], [4, 3]], kind="flat", centroids=[[7, 2], [2, 7]])
    hits = index.search([3, 5], k=2, nprobe=nprobe)
    assert (hits.ids.tolist(), hits.distances.tolist()) == (ids, distances)
    assert (index.centroids.tolist(), index.list_sizes.tolist()) == ([[7, 2], [2, 7]], [3, 2])


@kinds
@sizes
@metrics
def test_search_before_and_after_saving_and_pickling(kind, size, metric, tmp_path):
    x, queries = clumps(size), clumps(200, seed=1)
    index = build(x, kind=kind, metric=metric)
    assert (len(index), index.dim, index.kind, index.metric, index.nlist > 0) == (
        size,
        24,
        kind,
        metric,
        size == LISTED,
    )
    assert_finds(index, queries, x, least=0.93)
    hits = index.search(queries)
    for copy in copies_of(index, tmp_path):
        assert_same(copy.search(queries, threads=1), hits)
        for i in range(3):  # the first call for a setting takes another path than later ones
            assert copy.search(queries[i]).ids.tolist() == hits.ids[i].tolist()
            assert copy.search(queries[i : i + 1]).distances.tolist() == hits.distances[i : i + 1].tolist()
            assert recall_of(copy.search(queries[i], exact=True), queries[i], x, metric=metric) == 1
        np.testing.assert_array_equal(copy.get(range(size)), x)


@kinds
@metrics
def test_the_recall_asked_for_is_met(kind, metric):
    x, queries = clumps(10_000, 32), clumps(500, 32, seed=1)
    x *= np.random.default_rng(0).lognormal(0, 0.5 * (metric == "ip"), (len(x), 1)).astype(np.float32)
    index = build(x, kind=kind, metric=metric)
    for k, recall, slack in (10, 0.8, 0.02), (10, 0.95, 0.01), (10, 0.99, 0.005), (100, 0.95, 0.01), (1, 0.95, 0.03):
        assert recall_of(index.search(queries, k, recall=recall), queries, x, metric=metric) >= recall - slack
    assert work_of(lambda: index.search(queries, recall=0.8))[1] < 0.2 * len(queries) * len(x)


@kinds
@metrics
def test_more_probes_lead_to_recall_one(kind, metric):
    x, queries = clumps(5000, 64), clumps(100, 64, seed=1)
    index = build(x, kind=kind, metric=metric)
    probes = [1, 4, 16, index.nlist - 1, index.nlist, 10**6]
    recalls = [recall_of(index.search(queries, nprobe=nprobe), queries, x, metric=metric) for nprobe in probes]
    assert recalls == sorted(recalls) and recalls[0] < 0.95
    assert recalls[-3] > 0.99 and recalls[-2] == 1


def test_a_batch_is_searched_exactly_where_that_is_cheaper_unless_nprobe_is_given(monkeypatch):
    monkeypatch.undo()  # `through_lists`
    x, queries = np.split(np.random.default_rng(0).normal(size=(LISTED + 500, 64)).astype(np.float32), [LISTED])
    index = build(x, kind="flat")
    assert recall_of(index.search(queries), queries, x) == 1
    assert recall_of(index.search(queries, nprobe=index.nlist // 2), queries, x) < 0.95


@kinds
def test_spilling_finds_more_and_no_id_twice(kind):
    x, queries = clumps(LISTED), clumps(200, seed=1)
    indexes = [build(x, kind=kind, spill=spill) for spill in (1, 2, 3)]
    recalls = [recall_of(index.search(queries, nprobe=1), queries, x) for index in indexes]
    assert recalls[0] < recalls[1] < recalls[2]
    assert_finds(indexes[2], queries, x, k=200)


@kinds
@pytest.mark.parametrize("k", [700, 2500, 3100])
def test_large_k(kind, k):
    x = clumps(LISTED)
    index = build(x, kind=kind)
    for queries in x[0], x[:3], x[:20]:
        assert_finds(index, queries, x, k=k)
        assert recall_of(index.search(queries, k, nprobe=1), queries, x) > 0.5


@kinds
def test_given_centroids_and_list_counts_stay_until_retraining(kind):
    x = clumps(6000)
    with pytest.warns(UserWarning, match="10 rows are few for 40 lists"):
        counted = build(x[:10], kind=kind, nlist=40)
    assert_finds(counted, x[:20], x[:10])
    given = Index(24, kind=kind, centroids=x[:40])
    given.add(x[:10])
    for index in counted, given:
        assert index.nlist == 40
        for part in np.split(x[10:], [100, 2000]):
            index.add(part)
        assert index.nlist == 40
        assert_finds(index, x[:100], x)
    np.testing.assert_array_equal(given.centroids, x[:40])
    given.retrain()
    assert given.nlist == build(x, kind=kind).nlist


@kinds
@sizes
@pytest.mark.parametrize("dtype", ["float16", "uint8", "int8"])
def test_rows_kept_in_a_narrow_type(kind, size, dtype, tmp_path):
    x = np.rint(clumps(size) * 5 + 60)
    asked, natural = build(x, kind=kind, dtype=dtype), build(x.astype(dtype), kind=kind)
    for index in (natural, *copies_of(asked, tmp_path)):
        assert index.dtype == index.get(0).dtype == dtype
        assert_finds(index, x[:50] + 0.25, x)
    wide = np.full((1, 24), 1e5 + 0.5, np.float32)
    with pytest.raises(ValueError, match=f"do not fit dtype='{dtype}'"):
        asked.add(wide)
    natural.add(wide)
    assert (len(asked), natural.dtype) == (size, np.float32)
    np.testing.assert_array_equal(natural.get(range(size + 1)), np.vstack([x, wide]))


def test_flat_takes_little_more_memory_than_its_rows():
    x = clumps(10_000, 128)
    assert x.nbytes < build(x, kind="flat").nbytes <= 1.1 * x.nbytes


@kinds
def test_tuning_meets_the_recall_on_other_queries_and_lasts(kind, tmp_path):
    x, queries = clumps(8000), np.random.default_rng(5).normal(size=(1000, 24)).astype(np.float32)
    index = build(x, kind=kind)
    index.tune(queries[:600])
    for copy in copies_of(index, tmp_path):
        assert recall_of(copy.search(queries[600:]), queries[600:], x) >= 0.94
    copy.retrain()
    assert recall_of(copy.search(queries[600:]), queries[600:], x) >= 0.94
    index.tune(None)
    assert_same(index.search(queries), build(x, kind=kind).search(queries))
    with pytest.raises(ValueError, match="at least 20"):
        index.tune(queries[:3])


def test_a_seed_gives_one_index_on_any_number_of_threads():
    x = clumps(6000)
    assert_same(*(build(x, threads=threads).search(x[:100], nprobe=2) for threads in (1, 3)))


@kinds
@sizes
@metrics
def test_range_search(kind, size, metric):
    x, queries = clumps(size), clumps(100, seed=1)
    index, table = build(x[:-50], kind=kind, metric=metric), true_distances(queries, x, metric)
    index.add(x[-50:])
    index.remove(range(10))
    table[:, :10] = np.inf
    radius = float(np.quantile(table, 0.005))
    inside, outside = table < radius - 1e-5 * abs(radius), table > radius + 1e-5 * abs(radius)
    for settings, least in ({}, 0.92), ({"exact": True}, 1), ({"nprobe": 8}, 0.8):
        found = np.zeros_like(inside)
        for i, hits in enumerate(index.range_search(queries, radius, **settings)):
            found[i, hits.ids] = True
            assert found[i].sum() == len(hits.ids) and (np.diff(hits.distances) >= 0).all()
            np.testing.assert_allclose(hits.distances, table[i, hits.ids], rtol=1e-4, atol=1e-6)
        assert not (found & outside).any() and found[inside].mean() >= least
    assert sorted(index.range_search(queries[0], 1e30).ids) == list(range(10, size))
    assert sorted(index.range_search(queries[0], 1e30, among=[3, 11, size - 1]).ids) == [11, size - 1]
    assert not len(index.range_search(queries[0], -1e30).ids)


@kinds
@sizes
@metrics
def test_neighbors(kind, size, metric):
    x, names = clumps(size), np.array([f"{i:05}" for i in range(size)])
    index = build(x[:-50], ids=names[:-50], kind=kind, metric=metric)
    index.add(x[-50:], ids=names[-50:])
    index.remove(names[0])
    table = true_distances(x[1:300], x[1:], metric)
    np.fill_diagonal(table, np.inf)
    for settings, least in ({}, 0.92), ({"exact": True}, 1):
        ids, hits = index.neighbors(5, **settings)
        assert ids.tolist() == names[1:].tolist() and hits.ids.shape == (size - 1, 5)
        own = np.take_along_axis(table, hits.ids[:299].astype(int) - 1, 1)
        np.testing.assert_allclose(hits.distances[:299], own, rtol=1e-4, atol=1e-6)
        assert (own <= np.sort(table)[:, 4:5] + 1e-5).mean() >= least


@kinds
@sizes
@pytest.mark.parametrize(("metric", "radius"), [("l2", 0.1), ("cosine", 1e-3)])
def test_duplicates(kind, size, metric, radius):
    x, sources = clumps(size), np.arange(size)
    sources[size // 2 :] = np.random.default_rng(0).integers(0, size // 2, size // 2)
    x = x[sources] + 0.01 * np.random.default_rng(1).normal(size=x.shape).astype(np.float32)
    index = build(x[:-50], kind=kind, metric=metric)
    index.add(x[-50:])
    ids, groups = index.duplicates(radius, exact=True)
    assert (ids.tolist(), groups.tolist()) == (list(range(size)), sources.tolist())
    groups = index.duplicates(radius)[1]
    assert (groups == groups[sources])[size // 2 :].mean() >= 0.95
    assert len(set(groups[: size // 2])) == size // 2


def test_duplicates_follow_chains_but_not_through_removed_rows():
    index = build([[0], [1], [2], [9]])
    assert index.duplicates(1)[1].tolist() == [0, 0, 0, 1]
    index.remove(1)
    assert index.duplicates(1)[1].tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="at least 0"):
        index.duplicates(-1)
    with pytest.raises(ValueError, match="'l2' or 'cosine'"):
        build([[1]], metric="ip").duplicates(1)


@kinds
@metrics
def test_every_call_on_an_empty_index(kind, metric, tmp_path):
    for index, queries in itertools.product(copies_of(Index(24, kind=kind, metric=metric), tmp_path), (1, 20)):
        assert_finds(index, clumps(queries), [])
        assert not index.search(clumps(queries), where={"a": 1}, nprobe=1).found.any()
        assert [len(hits.ids) for hits in index.range_search(clumps(queries), 1.0)] == [0] * queries
        assert index.neighbors(3)[1].ids.shape == (0, 3)
        assert metric == "ip" or len(index.duplicates(1)[1]) == 0
        index.retrain()
        assert (len(index), index.remove([1]), 1 in index, index.health().rows) == (0, 0, False, 0)
        assert index.get([]).shape == index.centroids.shape == (0, 24)
    assert build(clumps(5)).search(clumps(0)).ids.shape == (0, 10)


def test_scanned_grows_with_the_effort_up_to_every_row():
    index, queries = build(clumps(LISTED), kind="flat"), clumps(20, seed=1)
    few, more, every = (index.scanned(queries, nprobe=nprobe) for nprobe in (1, 5, index.nlist))
    assert (few >= 10).all() and (few < more).all() and (more < LISTED).all() and (every == LISTED).all()


def test_a_flat_index_of_many_lists_routes_through_its_groups(monkeypatch):
    monkeypatch.setattr("vorodex.index.effort.MOST_COMPARED", 100)
    x, queries = clumps(40_000), clumps(300, seed=1)
    index = build(x, kind="flat", nlist=1300)
    assert recall_of(index.search(queries), queries, x) >= 0.935
    groups = index._snapshot.generation.partition.groups.count
    index.search(queries[0], nprobe=2)
    assert all(effort.groups < groups / 2 for effort in index._snapshot.efforts.values() if effort.probes == 2)
    assert any(effort.probes == 2 for effort in index._snapshot.efforts.values())
