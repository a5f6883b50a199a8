import itertools
import sys

import numpy as np
import pytest
from index_data import (
    LISTED,
    assert_finds,
    build,
    clumps,
    copies_of,
    kinds,
    metrics,
    recall_of,
    sizes,
    topical,
    work_of,
)

from vorodex import Index
from vorodex.index import changes, lists

pytestmark = pytest.mark.usefixtures("through_lists")


@kinds
@sizes
def test_ids_last_and_automatic_ones_are_never_used_twice(kind, size, tmp_path):
    x = clumps(size + 5)
    index = build(x[:size], kind=kind)
    assert index.remove([3, size - 1, 3, size + 99]) == 2
    assert index.remove(3) == index.remove([]) == 0
    ids = np.delete(np.arange(size + 5), [3, size - 1])
    for copy in copies_of(index, tmp_path):
        copy.retrain()
        assert copy.add(x[size:]).tolist() == list(range(size, size + 5))
        assert (len(copy), 3 in copy, 4 in copy, "4" in copy) == (size + 3, False, True, False)
        assert_finds(copy, x[:50], x[ids], ids)
        with pytest.raises(ValueError, match="id 3 is not in the index"):
            copy.get([2, 3])


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([8, 2], "id 2 is already"),
        ([8, 7], "id 7 is already"),
        ([8, 8], "id 8 is given more than once"),
        ([8, -1], "-1 is not a legal id"),
        ([8], "1 ids for 2 rows"),
        ([8, 2**63], "int64"),
        ([8, "a"], "not int and str"),
        ([8.0, 9.0], "not float"),
        ([True, False], "not bool"),
        (["a", "b"], "whole numbers, not strings"),
        ([[8, 9]], "flat sequence"),
    ],
)
def test_bad_ids_add_nothing(ids, message):
    index = build(clumps(5))
    index.add(clumps(1), ids=7)
    with pytest.raises((TypeError, ValueError), match=message):
        index.add(clumps(2), ids=ids)
    assert len(index) == 6 and index.add(clumps(1)).tolist() == [8]


@pytest.mark.parametrize("ids", [[2**53 + 1, 2**53, 2**63 - 1, -(2**63), 0], ["007", "7", "a\0b", "a\0a", "", "北😀"]])
def test_ids_are_kept_exactly(ids, tmp_path):
    x = clumps(len(ids))
    index = build(x[:4], ids=ids[:4])
    index.add(x[4:], ids=ids[4:])
    for copy in copies_of(index, tmp_path):
        assert copy.search(x, 1).ids.ravel().tolist() == ids
        np.testing.assert_array_equal(copy.get(ids), x)
        np.testing.assert_array_equal([copy.get(name) for name in ids], x)
        assert copy.search(x[0], 9).ids[-1] == (None if isinstance(ids[0], str) else -1)
        with pytest.raises(ValueError, match="ids="):
            copy.add(x[0])


@kinds
@sizes
@metrics
def test_an_upserted_row_is_found_at_its_new_place_only(kind, size, metric, tmp_path):
    x = clumps(size)
    index, queries = build(x, kind=kind, metric=metric), np.vstack([x[:30], -9 * x[5]])
    x[5] *= -9
    index.upsert(x[5], ids=5)
    for copy in copies_of(index, tmp_path):
        for _ in range(2):
            assert len(copy) == size and copy.search(x[5], 1).ids == [5]
            assert_finds(copy, queries, x)
            assert sorted(copy.search(x[0], size + 1).ids) == list(range(-1, size))
            copy.retrain()


@kinds
@sizes
def test_remove_everything_and_add_again(kind, size, tmp_path):
    x = clumps(size)
    index = build(x, kind=kind, attributes={"old": np.ones(size)})
    assert index.remove(range(size)) == size
    for copy in copies_of(index, tmp_path):
        assert_finds(copy, x[:20], [])
        ids = copy.add(x + 100)
        assert ids[0] == size and copy.attributes(ids[0]).to_pylist() == [{"old": None}]
        assert_finds(copy, x[:50] + 100, x + 100, ids)


@kinds
@pytest.mark.parametrize("calls", [1, 7])
def test_replacing_all_rows_twenty_times_takes_no_more_room(kind, calls, tmp_path):
    def disk():
        index.save(tmp_path)
        return sum(file.stat().st_size for file in tmp_path.iterdir())

    index = build(clumps(2100), kind=kind)
    memory, fresh = index.nbytes, disk()
    for seed in range(1, 21):
        x = clumps(2100, seed=seed)
        for ids in np.split(np.arange(2100), calls):
            index.upsert(x[ids], ids=ids)
            assert index.nbytes <= 2 * memory and (seed < 20 or disk() <= 2 * fresh)
    assert_finds(index, x[:50], x)


@kinds
def test_growing_one_row_at_a_time_costs_a_constant_for_each(kind, monkeypatch):
    built, real = [], changes.build
    monkeypatch.setattr(changes, "build", lambda x, *rest: built.append(len(x)) or real(x, *rest))
    index, x = Index(24, kind=kind, random_state=0), clumps(5000)
    for i, row in enumerate(x):
        index.add(row)
        if i % 250 == 0:
            assert index.search(row, 1, recall=0.99).ids == [i]
    assert sum(built) <= 3 * len(x) and index.nlist
    assert_finds(index, clumps(200, seed=1), x, least=0.93)


@pytest.mark.parametrize(("kind", "metric"), [("fast", "l2"), ("fast", "ip"), ("flat", "cosine")])
def test_growing_tenfold_with_other_topics_keeps_recall_and_work(kind, metric):
    x, topics = topical(22_000, topics=range(100))
    x, queries = x[np.argsort(topics, kind="stable")], topical(600, seed=1, topics=range(100))[0]
    index = build(x[:2200], kind=kind, metric=metric)
    for part in np.split(x[2200:], 20):
        index.add(part)
    assert recall_of(index.search(queries), queries, x, metric=metric) >= 0.935
    fresh = build(x, kind=kind, metric=metric)
    assert work_of(lambda: index.search(queries)).sum() < 2 * work_of(lambda: fresh.search(queries)).sum()


@kinds
def test_rows_that_pile_up_in_one_list_bring_on_a_build(kind):
    index = build(clumps(8000), kind=kind)
    pile = index.centroids[0] + 0.1 * np.random.default_rng(0).normal(size=(3000, 24)).astype(np.float32)
    for part in np.split(pile, 30):
        index.add(part)
    assert index.health().added < len(pile)


@kinds
def test_recall_asked_for_after_changes_is_measured_on_the_rows_of_now(kind):
    x, queries = clumps(10_000), clumps(400, seed=1)
    index = build(x, kind=kind)
    index.remove(range(1100))
    assert recall_of(index.search(queries, recall=0.99), queries, x[1100:], range(1100, 10_000)) >= 0.985
    assert work_of(lambda: index.search(queries, recall=0.99))[1] < 0.3 * len(queries) * len(x)


@kinds
def test_health_tells_of_drift_that_given_centroids_cannot_follow(kind):
    x = clumps(LISTED)
    index = build(x, kind=kind, centroids=build(x).centroids)
    health = index.health()
    assert (health.rows, health.lists, health.drift, health.retrain) == (LISTED, index.nlist, 0, False)
    assert health.recall >= 0.95 and health.list_sizes[2] == index.list_sizes.max()
    index.add(topical(1000, topics=range(20, 40))[0])
    index.remove(range(7))
    health = index.health()
    assert (health.added, health.removed, health.retrain) == (1000, 7, True) and "farther" in health.reason
    assert index.list_sizes.sum() == len(index)
    index.retrain()
    assert index.health()[1:3] == (0, 0) and not index.health().retrain


def interrupted(call, step):
    """Whether Ctrl-C, arriving as the index's code makes its `step`th call, stopped `call`."""
    calls = itertools.count()

    def trace(frame, event, _):
        inside = frame.f_back and frame.f_back.f_globals["__name__"].startswith("vorodex.index")
        if inside and not frame.f_code.co_flags & 0x20 and next(calls) == step:  # generators may be finalisers
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@kinds
@pytest.mark.parametrize("name", ["add", "upsert", "update", "remove", "retrain", "rebuilding upsert"])
def test_ctrl_c_at_any_point_leaves_the_index_as_it_was(kind, name):
    x, new = clumps(2400), clumps(1300, seed=1)
    index = build(x[:2300], kind=kind, attributes={"n": np.arange(2300)})
    index.add(x[2300:], attributes={"n": np.arange(2300, 2400)})
    call = {
        "add": lambda: index.add(new[:70], attributes={"other": ["a"] * 70}),
        "upsert": lambda: index.upsert(new[:70], ids=range(2270, 2340)),
        "update": lambda: index.update(range(2270, 2340), {"n": [0] * 70}),
        "remove": lambda: index.remove(range(1000, 2350)),
        "retrain": index.retrain,
        "rebuilding upsert": lambda: index.upsert(new, ids=range(1100, 2400)),
    }[name]
    step = 0
    while interrupted(call, step):
        index.upsert(x[step % 900], ids=step % 900)  # a later removal must not bring the failed ones about
        assert index.attributes(range(2400)).to_pydict() == {"n": list(range(2400))}
        assert len(index) == 2400 and (index.get(range(2400)) == x).all()
        assert_finds(index, np.vstack([new[:10], x[2295:2305]]), x, least=0.85)
        step += 1 + step // 6
    assert step > 20
    assert_finds(index, new[:20], index.get(ids := index.neighbors(1, nprobe=1)[0]), ids, least=0.85)


def test_a_failure_after_rows_were_entered_in_lists_leaves_no_trace(monkeypatch):
    x, enter = clumps(LISTED + 80), lists.enter
    index = build(x[:LISTED])
    index.add(x[LISTED:-40])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(lists, "enter", lambda *arguments: enter(*arguments) or 1 / 0)
        index.add(lost := x[:1].repeat(40, axis=0))
    index.add(x[-40:])
    assert_finds(index, np.vstack([lost[:1], x[-40:]]), x)
    assert index.range_search(lost[0], 0.1).ids.tolist() == [0]


@sizes
def test_the_stored_ids_can_be_listed_tested_and_filtered(size):
    index = build(clumps(size), ids=np.arange(size)[::-1] * 2, attributes={"odd": np.arange(size) % 2 == 1})
    index.remove([0, 4])
    index.add(clumps(1, seed=1), ids=[3], attributes={"odd": [True]})
    assert index.ids.tolist() == [2, 3, *range(6, 2 * size, 2)]
    assert index.contains([0, 2, 3, 5]).tolist() == [False, True, True, False]
    assert index.matching({"odd": True}).tolist() == [3, *range(8, 2 * size, 4)]


@pytest.mark.parametrize(("kind", "metric"), [("fast", "l2"), ("fast", "ip"), ("flat", "cosine")])
def test_a_large_index_splits_and_merges_lists_without_training_anew(kind, metric, monkeypatch, tmp_path):
    (x, topics), queries = topical(30_000), clumps(300, seed=1)
    index = build(x, kind=kind, metric=metric, attributes={"topic": topics})
    monkeypatch.setattr(changes, "build", None)
    before, pile = index.centroids, x[0] + 0.3 * clumps(4000, seed=2) / 2
    assert index.remove(where={"topic": (topics[0] + 1) % 20}) > 1000
    x = np.concatenate([x, pile, np.repeat(x[:1], 500, axis=0), clumps(4000, seed=3)])
    index.add(x[30_000:])
    assert index.health().added == index.health().removed == 0
    kept = (index.centroids[:, None] == before).all(axis=2).any(axis=0).mean()
    assert 0.8 < kept < 0.99 and index.list_sizes.min() > 0
    assert np.sort(index.list_sizes)[-2] < 5 * index.list_sizes.mean()  # the last holds the copies
    for copy in copies_of(index, tmp_path):
        assert_finds(copy, np.concatenate([queries, pile[:30] + 0.01]), x[index.ids], index.ids, least=0.93)
    assert index.attributes(index.ids[:99])["topic"].to_pylist() == topics[index.ids[:99]].tolist()


def test_nprobe_cannot_be_set_to_no_effect():
    with pytest.raises(AttributeError, match=r"search\(queries, k, nprobe="):
        Index(2).nprobe = 32


def test_attributes_come_in_the_usual_forms():
    import polars

    index = Index(2)
    index.add([[0, 1], [2, 3]], attributes=[{"lang": "en"}, {"lang": "de", "tags": ["a"]}])
    index.add([[4, 5]], attributes=polars.DataFrame({"lang": ["fr"], "tags": [["a", "b"]]}))
    index.update(0, {"lang": "fr"})
    assert index.matching({"lang": "fr"}).tolist() == [0, 2] and index.matching({"tags": "a"}).tolist() == [1, 2]
