import numpy as np
import pytest
from index_data import assert_same, build, clumps, copies_of, metrics, recall_of, topical, true_distances

from vorodex import Index
from vorodex.index.settings import CODES_FROM

ROWS = CODES_FROM + 808


def pq(x, code_bytes=12, **settings):
    return build(x, kind="pq", code_bytes=code_bytes, **settings)


def true_recall(index, queries, x, k=10, **settings):
    """For an index whose ids number the rows of `x`."""
    ids = index.ids
    table = np.full((len(queries), len(x)), np.inf)
    table[:, ids] = true_distances(queries, x[ids], index.metric)
    found = np.take_along_axis(table, index.search(queries, k, **settings).ids, 1)
    return (found <= np.partition(table, k - 1)[:, k - 1 : k]).mean()


def highest_recall(index, k=10):
    with pytest.raises(ValueError, match=r"beyond codes of \d+ bytes, which reach") as refusal:
        index.search(np.ones(index.dim), k, recall=1.0)
    return float(str(refusal.value).split("reach ")[1].split()[0])


def assert_searches_decoded_rows(index, queries, k=10, ids=None, **settings):
    """With all lists but one, the results are the nearest of the rows that `get` returns, at their distances."""
    ids = index.ids if ids is None else ids
    hits = index.search(queries, k, nprobe=index.nlist - 1, **settings)
    table = true_distances(queries, index.get(ids), index.metric)
    slack = 2e-3 * np.abs(np.median(table, axis=1, keepdims=True))
    assert (np.abs(hits.distances - np.sort(table)[:, :k]) <= slack).all()
    assert (np.abs(hits.distances - np.take_along_axis(table, ids.searchsorted(hits.ids), 1)) <= slack).all()


@pytest.fixture(scope="module")
def rows():
    return clumps(ROWS)


@pytest.fixture(scope="module")
def stored(rows):
    return pq(rows, attributes={"digit": np.arange(ROWS) % 10}).__getstate__()


@pytest.fixture
def index(stored):
    copy = Index.__new__(Index)
    copy.__setstate__(stored)
    return copy


@metrics
@pytest.mark.parametrize("dim, code_bytes, spill", [(24, 12, None), (37, 5, 2)])
def test_distances_are_those_of_the_decoded_rows(metric, dim, code_bytes, spill, tmp_path):
    x, queries = clumps(ROWS, dim) + 3, clumps(40, dim, seed=1) + 3
    index = pq(x, code_bytes, metric=metric, spill=spill)
    assert_searches_decoded_rows(index, queries)
    assert_searches_decoded_rows(index, queries[:2], k=3000)
    given = x / np.linalg.norm(x, axis=1, keepdims=True) if metric == "cosine" else x
    assert np.square(index.get(index.ids) - given).sum() < 0.25 * np.square(given - given.mean(axis=0)).sum()
    for copy in copies_of(index, tmp_path):
        assert_same(copy.search(queries), index.search(queries))
        assert copy.nbytes == index.nbytes < ROWS * (code_bytes + (36 if spill else 24))


def test_the_default_code_is_a_32nd_of_the_row():
    assert Index(768, kind="pq").code_bytes == 96 and Index(3, kind="pq").code_bytes == 1


@pytest.mark.parametrize("size", [1, 10, 100, 3000])
def test_too_few_rows_to_train_codes_are_kept_as_they_are(size):
    x, queries = clumps(size), clumps(20, seed=1)
    assert recall_of(pq(x).search(queries, recall=0.99), queries, x) > 0.95


@pytest.mark.parametrize("k", [1, 10, 50])
def test_recall_is_met_up_to_what_the_codes_reach_and_refused_beyond(index, rows, k):
    queries, most = clumps(1000, seed=1), highest_recall(index, k)
    assert most == pytest.approx(true_recall(index, queries, rows, k, nprobe=index.nlist), abs=0.04)
    for recall in (0.5, most - 0.05, most):
        assert true_recall(index, queries, rows, k, recall=recall) >= recall - 0.015
    assert true_recall(index, queries, rows, k) >= 0.93 * most


def test_what_needs_the_originals_is_refused(index):
    for call in (index.search, index.range_search):
        with pytest.raises(ValueError, match="keeps no originals"):
            call(np.ones(24), 1, exact=True)
    with pytest.raises(ValueError, match=r"retrain\(x"):
        index.retrain()
    for settings, message in [
        ({"kind": "pq", "code_bytes": 25}, "code_bytes must be from 1 to 24"),
        ({"kind": "pq", "dtype": "float16"}, "keeps none"),
        ({"code_bytes": 4}, "is for kind='pq'"),
    ]:
        with pytest.raises(ValueError, match=message):
            Index(24, **settings)
    with pytest.raises(ValueError, match="4,096"):
        Index(5000, kind="pq")


def test_changes_filters_and_commits(index, rows, tmp_path):
    queries, later = clumps(30, seed=1), clumps(50, seed=2)
    index.save(tmp_path / "a.vdx")
    index, before = Index.load(tmp_path / "a.vdx"), index.get(5)
    index.add(later, attributes={"digit": [3] * 50})
    index.upsert(later[0] + 1, ids=7)
    index.update(5, {"digit": [3]})
    assert index.remove(where={"digit": 4}) == ROWS // 10
    index.save(tmp_path / "a.vdx")
    for copy in index, Index.load(tmp_path / "a.vdx"):
        assert (copy.get(5) == before).all() and copy.search(later[0] + 1, 1).ids == [7]
        assert_searches_decoded_rows(copy, queries)
        assert_searches_decoded_rows(copy, queries, ids=copy.matching({"digit": 3}), where={"digit": 3})
        assert np.isin(copy.search(queries, where={"digit": [3, 5]}).ids, copy.matching({"digit": [3, 5]})).all()
    near = index.range_search(queries[0], radius := float(index.search(queries[0], 20).distances[-1]))
    assert len(near.ids) >= 20 and (near.distances <= radius).all()
    assert index.neighbors(3)[1].found.all() and len(set(index.duplicates(0.0)[1])) == len(index)
    index.remove(index.ids)
    assert not index.search(queries).found.any()
    assert index.search(later[3], 1).ids.tolist() == [-1] and index.add(later)[3] == index.search(later[3], 1).ids


def test_growth_splits_lists_without_coding_any_row_again(tmp_path):
    x = np.concatenate([topical(ROWS, topics=range(10))[0], topical(5 * ROWS, seed=1, topics=range(30))[0]])
    queries, index = topical(1000, seed=2, topics=range(30))[0], pq(x[:ROWS])
    first, lists = index.get(np.arange(ROWS)), index.nlist
    for piece in np.array_split(x[ROWS:], 20):
        index.add(piece)
    assert index.nlist > 2 * lists and index.list_sizes.max() < 8 * index.list_sizes.mean()
    for copy in copies_of(index, tmp_path):
        np.testing.assert_allclose(copy.get(np.arange(ROWS)), first, atol=1e-4)
    most = highest_recall(index)
    assert most == pytest.approx(true_recall(index, queries, x, nprobe=index.nlist), abs=0.05)
    assert index.health().retrain and index.health().recall == pytest.approx(true_recall(index, queries, x), abs=0.05)
    lists = index.nlist
    index.remove(np.arange(ROWS // 3, len(x)))
    assert index.nlist < lists / 2
    np.testing.assert_allclose(index.get(index.ids), first[: ROWS // 3], atol=1e-4)
    assert_searches_decoded_rows(index, queries[:20])


def test_an_index_that_starts_empty_turns_to_codes():
    x, index = clumps(2 * CODES_FROM), Index(24, kind="pq", code_bytes=12, random_state=0)
    for piece in np.array_split(x, 16):
        index.add(piece)
    assert index.nbytes < x.nbytes / 2 and true_recall(index, clumps(200, seed=1), x) > 0.6


def test_retrain_takes_the_rows_again_and_refuses_others(index, rows):
    order = np.random.default_rng(0).permutation(ROWS)
    with pytest.raises(ValueError, match="needs all 9,000 rows"):
        index.retrain(rows[1:])
    with pytest.raises(ValueError, match="row 0 is not the one stored as id 0"):
        index.retrain(rows[order])
    with pytest.raises(ValueError, match="row 4001 is not"):
        index.retrain(rows[np.r_[:4001, 4002, 4001, 4003:ROWS]])
    index.retrain(rows[order], ids=order)
    assert index.attributes([13, 27])["digit"].to_pylist() == [3, 7]
    assert (index.search(rows[:100], 1).ids[:, 0] == np.arange(100)).all()
    with pytest.raises(ValueError, match="keeps its rows"):
        build(rows[:10]).retrain(rows[:10])


@pytest.mark.parametrize("scale, offset", [(2.0**40, 0), (2.0**-40, 0), (1, 1.7e9)])
def test_scale_and_offset_do_not_matter(index, rows, scale, offset):
    queries = clumps(300, seed=1)
    moved = pq(rows.astype(np.float64) * scale + offset)
    found = moved.search(queries.astype(np.float64) * scale + offset).ids
    table = true_distances(queries, rows)
    recall = (np.take_along_axis(table, found, 1) <= np.partition(table, 9)[:, 9:10]).mean()
    assert recall == pytest.approx(true_recall(index, queries, rows), abs=0.03)


def test_far_rows_and_copies(index, rows):
    pairs = index.add(rows[:500])
    assert (np.diff(index.duplicates(0)[1][[pairs - ROWS, pairs]], axis=0) == 0).mean() > 0.99
    index.remove(pairs)
    far = index.add(1e4 * rows[:3])
    assert (index.search(1e4 * rows[:3], 1).ids[:, 0] == far).all()
    copies = index.add(np.repeat(rows[:1] + 0.5, 5000, axis=0))
    assert np.isin(index.search(rows[0] + 0.5, 10).ids, copies).all()
    same = pq(np.ones((ROWS, 24)))
    assert len(set(same.search(np.ones(24)).ids)) == 10 and (same.get(3) == 1).all()


@pytest.mark.parametrize("start", ["few distinct rows", "idle columns"])
def test_recall_is_not_overstated_when_the_first_rows_were_unlike_the_rest(start):
    x, queries = clumps(3 * ROWS, 16), clumps(300, 16, seed=1)
    if start == "idle columns":
        x[:ROWS, 8:] = 0
    else:
        x[:ROWS] = np.resize(x[:50], (ROWS, 16))
    index = pq(x[:ROWS], 8)
    index.add(x[ROWS:])
    assert true_recall(index, queries, x, nprobe=index.nlist) > highest_recall(index) - 0.05
    assert true_recall(index, queries, x) > 0.6 or index.health().retrain


def test_noise_gets_the_lists_that_it_needs(monkeypatch):
    monkeypatch.setattr("vorodex.index.calibration.AMPLE_LISTS", 16)
    x = np.random.default_rng(0).normal(size=(ROWS + 300, 32)).astype(np.float32)
    index = pq(x[:ROWS], 16)
    assert highest_recall(index) == pytest.approx(true_recall(index, x[ROWS:], x, nprobe=index.nlist), abs=0.03)
