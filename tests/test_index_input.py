import numpy as np
import pytest
import scipy.sparse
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
    work_of,
)

from vorodex import Index

pytestmark = pytest.mark.usefixtures("through_lists")


@kinds
@sizes
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_nan_and_infinity_name_the_first_such_row(kind, size, value, word):
    x = clumps(size)
    index, bad = build(x, kind=kind), x.copy()
    bad[[27, 200], 5] = value
    for call in build, index.add, lambda rows: index.upsert(rows, ids=range(size)):
        with pytest.raises(ValueError, match=f"row 27 contains {word}"):
            call(bad)
    with pytest.raises(ValueError, match=f"row 0 contains {word}"):
        index.add(bad[27])
    for call in (
        index.search,
        index.tune,
        lambda queries: index.search(queries, exact=True),
        lambda queries: index.search(queries, where=[None] * size),
        lambda queries: index.range_search(queries, 1),
    ):
        with pytest.raises(ValueError, match=f"query 27 contains {word}"):
            call(bad)
    index.search(x[0])
    with pytest.raises(ValueError, match=f"query 0 contains {word}"):
        index.search(bad[27])
    assert_finds(index, x[:30], x)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 3, 4)), r"two axes.*\(2, 3, 4\)"),
        ([["a"] * 4], "numbers, not text"),
        (np.ones((2, 4), complex), "real numbers, not complex128"),
        ([[1, 2, 3, 4], [1]], "same length"),
        (scipy.sparse.eye(4).tocsr(), "toarray"),
        (None, "two axes"),
    ],
)
def test_what_is_not_a_matrix_of_numbers(x, message):
    index = build(np.eye(4))
    for call in build, index.add, index.search:
        with pytest.raises((TypeError, ValueError), match=message):
            call(x)
    assert len(index) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "manhattan"}, "'l2', 'cosine', 'ip', not 'manhattan'"),
        ({"kind": "hnsw"}, "'fast', 'flat'.*not 'hnsw'"),
        ({"spill": 4}, "from 1 to 3, not 4"),
        ({"nlist": 0}, "nlist.*not 0"),
        ({"nlist": 3, "centroids": np.eye(4)}, "nlist=3, but 4"),
        ({"centroids": np.eye(3)}, "centroids have 3 dimensions, but 4"),
        ({"centroids": [[np.nan] * 4]}, "centroid 0 contains NaN"),
        ({"dtype": np.float64}, "'float32'.*not 'float64'"),
        ({"threads": 0}, "threads.*not 0"),
        ({"nlists": 2}, "no setting 'nlists'.*nlist"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(np.eye(4), **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 0}, "k must be from 1.*not 0"),
        ({"k": 10.0}, "whole number"),
        ({"k": [1]}, "whole number"),
        ({"recall": 95}, "at most 1, not 95"),
        ({"nprobe": 0}, "at least 1, not 0"),
        ({"recall": 0.9, "nprobe": 2}, "only one of"),
        ({"exact": "yes"}, "True or False"),
        ({"threads": -1}, "threads.*not -1"),
    ],
)
def test_bad_search_settings(settings, message):
    index = build(x := clumps(9))
    index.search(x[0])
    with pytest.raises((TypeError, ValueError), match=message):
        index.search(x[0], **settings)


def test_wrong_width_and_no_rows():
    index = build(np.eye(4))
    for call in index.add, index.search:
        for x in np.ones(3, np.float32), np.ones((2, 3)):
            with pytest.raises(ValueError, match="have 3 dimensions, but 4"):
                call(x)
        with pytest.raises(ValueError, match="have 2 dimensions, but 4"):
            call(np.ones((2, 2), np.float32))
    with pytest.raises(ValueError, match="no rows"):
        build(np.empty((0, 4)))
    assert len(index.add(np.empty((0, 4)))) == 0


def read_only(x):
    return np.broadcast_to(x, x.shape)


@kinds
@sizes
@pytest.mark.parametrize(
    "form",
    [
        np.float64,
        np.float16,
        np.int64,
        np.int8,
        np.asfortranarray,
        read_only,
        np.ndarray.tolist,
        lambda x: x.repeat(2, axis=-1)[..., ::2],
        lambda x: x.astype(">f4"),
    ],
)
def test_the_same_values_in_another_form(kind, size, form):
    x = np.rint(clumps(size) * 10)
    plain, given = build(x[:-40], kind=kind), form(x.copy())
    index = build(given[:-40], kind=kind)
    for each, rows in (plain, x), (index, given):
        each.add(rows[-40:-1])
        each.add(rows[-1])
    assert_same(index.search(given[:50], exact=True), plain.search(x[:50], exact=True))
    for _ in range(2):
        assert_same(index.search(given[7]), index.search(x[7]))
    assert_finds(index, given[:50], x)
    np.testing.assert_array_equal(given, x)


@kinds
@pytest.mark.parametrize("dim", [1, 2, 3, 17, 100, 769, 4096])
def test_widths(kind, dim, tmp_path):
    x, queries = clumps(2200 if dim < 500 else 400, dim), clumps(30, dim, seed=1)
    index = build(x[:-40], kind=kind, nlist=None if dim < 500 else 8)
    index.add(x[-40:])
    for copy in copies_of(index, tmp_path):
        assert_finds(copy, queries, x, least=0.88)


@kinds
@sizes
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e6), (np.float64, 1.7e9)])
def test_small_differences_between_large_values(kind, size, dtype, offset, tmp_path):
    x = np.rint(clumps(size, 8) * 16).astype(dtype) / 16 + dtype(offset)
    index = build(x[:-40], kind=kind)
    index.add(x[-40:])
    for copy in copies_of(index, tmp_path):
        assert_finds(copy, x[-80:], x)
        assert not copy.search(x[-80:], 1).distances.any()
        assert not copy.neighbors(1)[1].distances.max() > 100
    copy.retrain()
    assert_finds(copy, x[-80:], x)
    np.testing.assert_array_equal(copy.get(range(size)), x)


def test_timestamps_that_arrive_one_by_one():
    index, x = Index(1), 1.7e9 + np.arange(40.0)[:, None]
    for row in x:
        index.add(row)
    assert_finds(index, x + 0.25, x)


@kinds
@sizes
@metrics
@pytest.mark.parametrize("scale", [2.0**40, 2.0**-40])
def test_scale_changes_no_id(kind, size, metric, scale):
    x, queries = clumps(size), clumps(50, seed=1)
    index = build(x * scale, kind=kind, metric=metric)
    assert_finds(index, queries * scale, x * scale)
    plain = build(x, kind=kind, metric=metric).search(queries, exact=True)
    np.testing.assert_array_equal(index.search(queries * scale, exact=True).ids, plain.ids)


@kinds
@sizes
def test_float16_near_its_limit(kind, size):
    x = (clumps(size) * 400 + 60_000).astype(np.float16)
    assert_finds(build(x, kind=kind), x[:100], x)


@kinds
@metrics
@pytest.mark.parametrize("part", [np.s_[:, :3], np.s_[1234]], ids=["dimensions", "row"])
def test_a_few_huge_dimensions_or_one_huge_row(kind, metric, part):
    x = clumps(LISTED + 200, 48)
    x[part] *= 1000 if isinstance(part, tuple) else 10_000
    assert_finds(build(x[:-200], kind=kind, metric=metric), x[-200:], x[:-200], least=0.93)


@kinds
@sizes
@metrics
@pytest.mark.parametrize("added", [20, 100])
def test_queries_and_later_rows_far_outside_the_first_range(kind, size, metric, added):
    # For inner products an offset would make all queries one direction, and recall is a mean over many.
    x, far = clumps(size), clumps(added + 30, seed=1) * 50 + 1000 * (metric != "ip")
    index = build(x, kind=kind, metric=metric)
    assert_finds(index, far, x)
    index.add(far[:added])
    assert_finds(index, far, np.vstack([x, far[:added]]))


@kinds
@metrics
@pytest.mark.parametrize("size", [1, 10, 100])
def test_tiny_indexes_and_k_above_their_size(kind, metric, size):
    x = clumps(size)
    index = build(x, kind=kind, metric=metric)
    for queries in clumps(1, seed=1)[0], clumps(20, seed=1):
        assert_finds(index, queries, x, k=12, least=1)
        assert index.search(queries, 12).ids.shape == (*queries.shape[:-1], 12)
    assert (index.search(x[0], 101).ids[size:] == -1).all()


@kinds
@sizes
@pytest.mark.parametrize("distinct", [1, 2])
def test_equal_rows(kind, size, distinct):
    x = clumps(distinct)[np.arange(size) % distinct]
    index = build(x, kind=kind)
    index.add(others := clumps(40, seed=1))
    assert_finds(index, x[:2], x, least=1)
    assert_finds(index, others, np.vstack([x, others]), k=1, least=1)


@kinds
def test_more_lists_are_probed_when_they_hold_too_few_rows(kind):
    x = clumps(LISTED)
    index = build(x, kind=kind)
    assert recall_of(index.search(x[:20], 400, nprobe=1), x[:20], x) > 0.5


@kinds
@pytest.mark.parametrize("how", ["built", "added", "updated"])
def test_ten_thousand_copies_cost_the_usual_work(kind, how):
    others = clumps(25_000, 8)
    x = np.vstack([others, others[:1].repeat(10_000, axis=0)])
    index, queries = build(x if how == "built" else others, kind=kind), others[0] + 0.01 * clumps(20, 8, seed=1)
    if how != "built":
        index.add(x[len(others) :])
    if how == "updated":
        index.update(range(25_000, 35_000), {"copy": [True] * 10_000})
    assert_finds(index, queries, x)
    assert (work_of(lambda: index.search(queries)) <= 3 * work_of(lambda: index.search(others[1:21]))).all()
    groups = index.duplicates(0)[1]
    assert (groups == groups[0]).sum() == 10_001 and groups.max() == len(others) - 1


@kinds
@sizes
def test_cosine_of_rows_that_are_not_unit_and_all_point_away(kind, size):
    x = np.abs(clumps(size)) * np.random.default_rng(0).lognormal(0, 3, (size, 1)).astype(np.float32)
    index, queries = build(x, kind=kind, metric="cosine"), -np.abs(clumps(50, seed=1))
    index.tune(-np.abs(clumps(300, seed=2)))
    assert_finds(index, queries, x)
    assert (index.search(queries).distances > 1).all()


def test_cosine_refuses_zeros():
    index, bad = build(np.eye(3), metric="cosine"), [[1, 2, 3], [0, 0, 0]]
    for call, name in (lambda x: build(x, metric="cosine"), "row"), (index.add, "row"), (index.search, "query"):
        with pytest.raises(ValueError, match=f"{name} 1 is all zeros"):
            call(bad)
