import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from index_data import (
    assert_finds,
    build,
    clumps,
    copies_of,
    kinds,
    metrics,
    recall_of,
    sizes,
    topical,
    true_distances,
    work_of,
)

pytestmark = pytest.mark.usefixtures("through_lists")

COLUMNS = {
    "lang": ["en", "de", None, "en", "fr"],
    "year": [2024, 2025, 2026, None, 2025],
    "score": [0.5, 1.0, None, 2.0, 0.1],
    "open": [True, False, True, None, False],
    "tags": [["a", "b"], [], None, ["b", "b"], ["c"]],
    "day": [datetime.date(2026, 1, day) for day in range(1, 6)],
}


def matches(index, where=None, **settings):
    hits = index.search(np.ones(index.dim), len(index) + 1, where=where, **settings)
    return sorted(hits.ids[hits.found].tolist())


@pytest.fixture
def index():
    index = build(clumps(3), attributes={name: values[:3] for name, values in COLUMNS.items()})
    index.add(clumps(2, seed=1), attributes={name: values[3:] for name, values in COLUMNS.items()})
    return index


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({"lang": "en"}, [0, 3]),
        ({"lang": np.str_("en")}, [0, 3]),
        ({"lang": "xx"}, []),
        ({"lang": []}, []),
        ({"lang": ["en", "de", "en"], "year": [2025, 2026]}, [1]),
        ({"year": np.array([2024, 2026])}, [0, 2]),
        ({"year": range(2025, 2030)}, [1, 2, 4]),
        ({"year": {np.int32(2024)}}, [0]),
        ({"year": [2024.0, 2025.5]}, [0]),
        ({"year": 2**70}, []),
        ({"score": [1, 0.1]}, [1, 4]),
        ({"open": False}, [1, 4]),
        ({"tags": "b"}, [0, 3]),
        ({"tags": ["a", "b", "c"]}, [0, 3, 4]),
        ({"day": datetime.date(2026, 1, 4)}, [3]),
        ({"day": ["2026-01-04"]}, [3]),
        ({}, [0, 1, 2, 3, 4]),
        (pc.field("year") >= 2025, [1, 2, 4]),
        (pc.field("lang") != "en", [1, 4]),
        (~(pc.field("score") > 0.7), [0, 4]),
        (pc.field("lang").is_null() | (pc.field("day") > datetime.date(2026, 1, 4)), [2, 4]),
    ],
    ids=str,
)
def test_conditions(index, where, ids, tmp_path):
    for copy in copies_of(index, tmp_path):
        assert matches(copy, where) == matches(copy, where) == matches(copy, copy.select(where)) == ids
        assert matches(copy, where, among=[0, 4, 4, 99]) == sorted({0, 4}.intersection(ids))
        assert copy.remove(where=copy.select(where)) == len(ids)
        assert matches(copy) == sorted(set(range(5)).difference(ids))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"lnag": "en"}, "'lnag'.*'lang', 'year'"),
        (pc.field("lnag") == "en", "lnag.*'lang', 'year'"),
        ({"year": "2025"}, "holds numbers.*'2025'"),
        ({"year": True}, "holds numbers.*True"),
        ({"open": 1}, "holds booleans"),
        ({"lang": ["en", 1]}, "holds text"),
        ({"tags": 1}, "holds text"),
        ({"year": {"$gt": 3}}, "write a comparison"),
        ({"day": "soon"}, "holds dates"),
        ({"lang": None}, "is_null"),
        (pc.field("year") == "2025", "int64, string"),
        (pc.field("year"), "bool"),
        ("lang = 'en'", "must be a dict"),
    ],
    ids=str,
)
def test_bad_conditions(index, where, message):
    matches(index, {"open": True}), matches(index, {"year": 1})
    for call in matches, type(index).select, lambda index, where: index.remove(where=where):
        with pytest.raises((TypeError, ValueError), match=message):
            call(index, where)
    assert len(index) == 5


def test_other_mistakes(index):
    with pytest.raises(ValueError, match="this index has none"):
        matches(build(clumps(3)), {"lang": "en"})
    with pytest.raises(ValueError, match="2 filters for 3 queries"):
        index.search(clumps(3), where=[{}, {}])
    with pytest.raises(ValueError, match="would remove every row"):
        index.remove(where={})
    with pytest.raises(ValueError, match="either ids or where"):
        index.remove()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"lang": ["en"]}, "'lang' has 1 values for 2 rows"),
        ({"lang": "en"}, "a value for each row"),
        ({"lang": [1, 2]}, "lang.*types|types.*lang"),
        ({"new": [1, "a"]}, "'new' must hold values of one type"),
        ({3: [1, 2]}, "distinct strings"),
        (["en", "de"], "dict of columns"),
        ([{"lang": "en"}] * 3, "3 dicts of attributes for 2 rows"),
    ],
)
def test_bad_attributes_change_nothing(index, attributes, message):
    for call in (
        lambda: index.add(clumps(2), attributes=attributes),
        lambda: index.upsert(clumps(2), ids=[0, 9], attributes=attributes),
        lambda: index.update([0, 1], attributes),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert len(index) == 5 and index.attributes(range(5)).to_pydict() == COLUMNS


@pytest.mark.parametrize(
    "form", [pa.table, pa.record_batch, lambda columns: pd.DataFrame(columns, index=[4, 2, 0, 1, 3])]
)
def test_tables(form):
    index = build(clumps(5), attributes=form(COLUMNS))
    assert index.attributes(range(5)).to_pydict() == COLUMNS
    assert matches(index, {"lang": "en", "year": 2024, "tags": "a"}) == [0]


def test_categories_times_and_narrow_numbers():
    times = pd.to_datetime(["2026-01-01", "2026-01-02"])
    table = pd.DataFrame(
        {"lang": pd.Categorical(["en", "de"]), "at": times, "f": np.float32([0.1, 2]), "n": np.uint8([1, 2])}
    )
    index = build(clumps(2), attributes=table)
    index.add(clumps(1), attributes={"lang": ["en"], "n": [257]})
    assert matches(index, {"lang": "en"}) == [0, 2]
    for where in {"at": datetime.datetime(2026, 1, 1)}, {"at": times[0]}, {"f": 0.1}, {"n": 1}:
        assert matches(index, where) == [0]


def test_reading_and_updating(index):
    hits = index.search(index.get(3), 6)
    assert index.attributes(hits.ids)["lang"].to_pylist() == [*(COLUMNS["lang"][i] for i in hits.ids[:5]), None]
    row = index.get(3)
    index.update([3, 0], {"lang": ["it", None], "new": [1, 2]})
    index.upsert(clumps(2), ids=[4, 5], attributes={"year": [1, 2]})
    assert index.attributes([0, 3, 4, 5]).select(["lang", "year", "new"]).to_pydict() == {
        "lang": [None, "it", "fr", None],
        "year": [2024, None, 1, 2],
        "new": [2, 1, None, None],
    }
    np.testing.assert_array_equal(index.get(3), row)
    for call in index.attributes, lambda ids: index.update(ids, {"new": [1]}):
        with pytest.raises(ValueError, match="id 9 is not in the index"):
            call([9])


def test_later_batches_with_new_missing_and_wider_columns(tmp_path):
    index = build(clumps(20))
    assert index.attributes([0, 1]).shape == (2, 0)
    for attributes in {}, {"a": [None]}, None, {"a": [1]}, {"b": ["x"]}, {"a": [0.5]}:
        index.add(clumps(1), attributes=attributes)
        index = copies_of(index, tmp_path)[1]
    for _ in range(2):
        assert index.attributes(range(22, 26)).to_pydict() == {"a": [None, 1, None, 0.5], "b": [None, None, "x", None]}
        assert matches(index, {"a": 1}) == matches(index, pc.field("a") != 0.5) == [23]
        assert matches(index, pc.field("b").is_null()) == [*range(24), 25]
        index.retrain()


def test_the_callers_arrays_and_filters_may_change_afterwards():
    index, years, where = build(clumps(9)), np.array([1, 2]), {"year": [1]}
    index.add(clumps(2), attributes={"year": years})
    selection = index.select(where)
    years[:], where["year"][0] = 7, 2
    index.add(clumps(1), attributes={"year": [1]})
    assert index.attributes([9, 10])["year"].to_pylist() == [1, 2]
    assert (matches(index, selection), matches(index, where)) == ([9, 11], [10])


@kinds
def test_five_far_matches_among_many_rows(kind):
    x = clumps(50_000, 8)
    far = np.argsort(true_distances(x[0], x)[0])[-5:]
    index = build(x, kind=kind, attributes={"rare": np.isin(np.arange(len(x)), far)})
    for settings in {"where": {"rare": True}}, {"among": far}, {"among": far, "nprobe": 1}:
        assert index.search(x[0], 3, **settings).ids.tolist() == far[:3].tolist()
        assert work_of(lambda settings=settings: index.search(x[[0, 0]], 3, **settings)).sum() == 10


@kinds
@metrics
@pytest.mark.parametrize("by_topic", [False, True])
def test_recall_at_any_selectivity(kind, metric, by_topic):
    (x, topics), queries = topical(12_000, topics=range(100)), topical(600, seed=1, topics=range(100))[0]
    values = topics if by_topic else np.random.default_rng(0).permutation(topics)
    index = build(x[:-1000], kind=kind, metric=metric, attributes={"value": values[:-1000]})
    index.add(x[-1000:], attributes={"value": values[-1000:]})
    index.remove(range(500))
    for percent in 50, 10, 1:
        where, ids = {"value": range(percent)}, np.flatnonzero(values[500:] < percent) + 500
        for form in where, index.select(where):
            assert recall_of(index.search(queries, where=form), queries, x[ids], ids, metric) >= 0.93
        recall_of(index.search(queries[:20], 50, where=where, nprobe=1), queries[:20], x[ids], ids, metric)


@kinds
@metrics
def test_a_narrow_prepared_filter_gets_an_index_of_its_own_until_the_next_write(kind, metric):
    x, queries, names = clumps(15_000), clumps(1100, seed=1), np.array([str(i) for i in range(15_000)])
    index = build(x, kind=kind, metric=metric, ids=names)
    selection, ids = index.select(among=names[::26]), names[::26]
    for _ in range(3):
        assert_finds(index, queries, x[::26], ids, least=0.94, where=selection)
    assert work_of(lambda: index.search(queries, where=selection))[1] < 0.8 * len(queries) * len(ids)
    for settings in {}, {}, {"nprobe": 2}:
        assert recall_of(index.search(x[26], 1, where=selection, **settings), x[26], x[::26], ids, metric) >= 0
    index.remove("26")
    assert "26" not in index.search(x[26], where=selection).ids


def test_a_prepared_filter_reaches_matches_added_to_lists_that_had_none():
    x, topics = topical(30_000, 8, topics=range(100))
    index = build(x, attributes={"keep": topics < 50})
    selection, later = index.select({"keep": True}), x[topics == 99][:100] + 0.01
    index.search(x[0], where=selection)
    for row in later:
        name = index.add(row, attributes={"keep": [True]})
        assert index.search(row, where=selection).ids[0] == name
    assert not index.search(later, where=selection).distances[:, 0].any()
    assert work_of(lambda: index.search(later, where=selection))[1] < 0.1 * len(later) * len(x)


def test_a_wide_filter_is_applied_inside_the_scan():
    x = clumps(40_000)
    index = build(x, attributes={"odd": np.arange(len(x)) % 2})
    for where in {"odd": 1}, index.select({"odd": 1}):
        assert work_of(lambda where=where: index.search(x[:50], where=where))[1] < 0.05 * 50 * len(x)


@kinds
@sizes
def test_a_filter_for_each_query(kind, size):
    x, values = clumps(size), np.arange(size) % 3
    index = build(x, kind=kind, ids=[str(i) for i in range(size)], attributes={"value": values})
    wheres = [{"value": 0}, None, pc.field("value") == 2, index.select({"value": 1}), {"value": 0}, {"value": 5}]
    for among in None, ["0", "1", "2", "3"]:
        hits = index.search(x[:6], where=wheres, among=among, exact=True)
        for i, where in enumerate(wheres):
            assert hits.ids[i].tolist() == index.search(x[i], where=where, among=among, exact=True).ids.tolist()


@kinds
@sizes
def test_filters_used_again_reflect_the_index_as_it_is_now(kind, size):
    x, keep = clumps(size + 100), np.arange(size + 100) % 5 > 0
    index, live = build(x[:size], kind=kind, attributes={"keep": keep[:size]}), np.arange(size + 100) < size
    expression = pc.field("keep") == pc.scalar(True)
    filters, among = [index.select({"keep": True}), {"keep": True}, expression], index.select(among=[0, 1, size])

    def check():
        ids = np.flatnonzero(live & keep)
        for where in filters:
            assert_finds(index, x[[*range(20), *range(-20, 0)]], x[ids], ids, where=where)
            assert recall_of(index.search(x[1], 1, where=where), x[1], x[ids], ids) >= 0
        assert matches(index, among) == [i for i in (0, 1, size) if live[i]]

    check()
    index.add(x[size:], attributes={"keep": keep[size:]})
    live[:] = True
    check()
    keep[:10] = ~keep[:10]
    index.upsert(x[:5], ids=range(5), attributes={"keep": keep[:5]})
    index.update(range(5, 10), {"keep": keep[5:10]})
    check()
    live[[0, 11, -1]] = False
    index.remove(np.flatnonzero(~live))
    check()
    index.retrain()
    check()
