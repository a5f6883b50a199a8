import os
import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from ray_cluster import cluster, kill, kill_node, pid_of, spare_node  # noqa: F401

from vorodex import Index, StorageError
from vorodex.distributed import LostWritesError, ShardedIndex
from vorodex.storage import commit

pytestmark = pytest.mark.usefixtures("cluster")

ROWS, DIM = 12_000, 24


def clumps(count, seed):
    centres = np.random.default_rng(0).normal(size=(60, DIM)) * 1.3
    rng = np.random.default_rng(seed)
    return (centres[rng.integers(60, size=count)] + rng.normal(size=(count, DIM))).astype(np.float32)


X, QUERIES = clumps(ROWS, 1), clumps(400, 2)
ATTRIBUTES = {"year": np.arange(ROWS) % 50, "side": np.where(X[:, 0] > 3, "far", "near").tolist()}


def recall(hits, truth):
    return np.mean([np.isin(true, found).mean() for found, true in zip(hits.ids, truth.ids, strict=True)])


def assert_same(sharded, single, **how):
    ours, theirs = (
        sharded.search(QUERIES[:50], nprobe=sharded.nlist, **how),
        single.search(QUERIES[:50], exact=True, **how),
    )
    np.testing.assert_array_equal(ours.ids, theirs.ids)
    np.testing.assert_allclose(ours.distances, theirs.distances, rtol=1e-5, atol=1e-6)
    assert len(sharded) == len(single)


def actor(index, shard):
    return index._crew._actors[shard][1]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """One index for most tests, since actors are slow to start, and an `Index` that gets the same changes."""
    folder = tmp_path_factory.mktemp("sharded")
    (folder / "rows").mkdir()
    for number, part in enumerate(np.split(X, [1000, 1001, 8000])):
        np.save(folder / "rows" / f"part-{number}.npy", part)
    path = folder / "index.vdx"
    with ShardedIndex.build(folder / "rows", shards=3, path=path, attributes=ATTRIBUTES, random_state=0) as sharded:
        yield sharded, Index.build(X, attributes=ATTRIBUTES), path


def test_shards_are_even_and_on_every_node(built):
    sharded = built[0]
    assert sum(sharded.shard_sizes) == ROWS and max(sharded.shard_sizes) <= 1.2 * ROWS / 3
    assert len({node for node, _ in sharded._crew._actors.values()}) == 2


@pytest.mark.parametrize(("k", "wanted"), [(10, None), (10, 0.99), (1, 0.9), (50, 0.95)])
def test_recall_is_reached_without_asking_every_shard(built, k, wanted):
    sharded, single, _ = built
    found = recall(sharded.search(QUERIES, k, recall=wanted), single.search(QUERIES, k, exact=True))
    assert found >= (wanted or 0.95) - 0.02
    assert sharded.shards_asked(QUERIES, k, recall=wanted).sum(axis=1).mean() < 2


def test_a_query_reaches_only_its_shards(built):
    sharded, single, _ = built
    asked = sharded.shards_asked(QUERIES, nprobe=1)
    hits = sharded.search(QUERIES, 100, nprobe=1)
    homes = sharded._atlas.homes_of(X, 1)
    assert (asked.sum(axis=1) == 1).all() and (homes[hits.ids] == asked.argmax(axis=1)[:, None]).all()
    truth = single.search(QUERIES, 100, exact=True)
    assert recall(hits, truth) < recall(sharded.search(QUERIES, 100, nprobe=20), truth)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"k": 5000},
        {"where": {"year": 7}},
        {"where": (pc.field("year") > 40) & (pc.field("side") == "far")},
        {"where": [{"year": year} for year in range(50)]},
        {"where": {"year": 99}},
        {"among": [5, 9000, 11_999]},
    ],
)
def test_with_every_list_probed_it_equals_one_index(built, how):
    if how.get("k"):  # so many neighbours include near ties
        ours, theirs = (index.search(QUERIES[:3], exact=True, **how) for index in built[:2])
        np.testing.assert_allclose(ours.distances, theirs.distances, rtol=1e-5)
    else:
        assert_same(*built[:2], **how)


def test_matches_far_from_the_query_are_found(built):
    sharded, single, _ = built
    where = {"side": "far"}
    assert recall(sharded.search(QUERIES, where=where), single.search(QUERIES, exact=True, where=where)) >= 0.95


def test_more_shards_are_asked_when_the_first_hold_too_few_rows(built):
    hits = built[0].search(QUERIES[0], max(built[0].shard_sizes) + 1, nprobe=1)
    assert hits.ids.ndim == 1 and hits.found.all() and len(set(hits.ids)) == len(hits.ids)
    assert built[0].search(QUERIES[:0]).ids.shape == (0, 10)


def test_bad_calls_are_refused_and_change_nothing(built):
    sharded, single, _ = built
    spread, bad = QUERIES[:40], QUERIES[:40].copy()
    bad[31, 2] = np.nan
    for error, message, call in [
        (ValueError, "query 31 contains NaN", lambda: sharded.search(bad)),
        (ValueError, "row 31 contains NaN", lambda: sharded.add(bad)),
        (ValueError, "24 are expected", lambda: sharded.search(np.ones(3))),
        (ValueError, "no attribute 'yaer'", lambda: sharded.search(spread, where={"yaer": 1})),
        (ValueError, "id 5 is already", lambda: sharded.add(spread, ids=[*range(10**6, 10**6 + 39), 5])),
        (ValueError, "id 7 is given more than once", lambda: sharded.upsert(spread[:2], ids=[7, 7])),
        (TypeError, "whole numbers, not strings", lambda: sharded.add(spread[:1], ids=["a"])),
        (TypeError, "keep their types", lambda: sharded.add(spread[:1], attributes={"year": ["late"]})),
        (ValueError, "id 99999 is not in", lambda: sharded.get([1, 99_999])),
        (ValueError, "where is empty", lambda: sharded.remove(where={})),
    ]:
        with pytest.raises(error, match=message) as caught:
            call()
        assert type(caught.value) is error
    assert_same(sharded, single)


def test_changes_mean_what_they_do_on_one_index(built):
    sharded, single, _ = built
    homes = sharded._atlas.homes_of(X, 1)
    mover, place = int(np.flatnonzero(homes == 0)[0]), X[homes == 1][0] + 0.01
    outcomes = []
    for index in (sharded, single):
        index.upsert(place, ids=[mover], attributes={"fresh": [True]})
        index.upsert(QUERIES[:30] + 0.1, ids=[*range(200, 220), *range(20_000, 20_010)])
        removed = index.remove([300, 300, 301, 10**9]), index.remove(where={"year": 49}), index.remove(20_009)
        ids = index.add(QUERIES[30:50] + 0.1, attributes={"year": np.full(20, 0.5)})
        some = [mover, 205, 20_003, int(ids[0]), -1]
        outcomes.append((removed, ids.tolist(), index.attributes(some).to_pylist(), index.get(some[:4]).tolist()))
    assert outcomes[0] == outcomes[1]
    assert sharded.search(X[mover], ROWS, exact=True).ids.tolist().count(mover) == 1
    assert mover in sharded and 300 not in sharded and "a" not in sharded
    for where in (None, {"fresh": True}, pc.field("fresh").is_null(), {"year": 0.5}):
        assert_same(sharded, single, where=where)


def test_searches_see_a_moving_row_exactly_once(built):
    sharded, single, _ = built
    homes, counts = sharded._atlas.homes_of(X, 1), []
    places = [X[homes == shard][3] + 0.02 for shard in (0, 1, 2)] * 10

    def move():
        for place in places:
            sharded.upsert(place, ids=[11])

    mover = threading.Thread(target=move)
    mover.start()
    while mover.is_alive():
        counts.append(int(sharded.search(X[0], 3, among=[11]).found.sum()))
    single.upsert(places[-1], ids=[11])
    assert set(counts) == {1}
    assert_same(sharded, single)


def test_a_save_commits_all_shards_or_none(built, monkeypatch):
    sharded, single, path = built
    sharded.save(path)
    before = {name: (path / name).read_bytes() for name in os.listdir(path)}
    for index in (sharded, single):
        index.add(QUERIES[100:140])

    def refuse(*_):
        raise OSError("no space left")

    actor(sharded, 1).__ray_call__.remote(lambda shard: setattr(shard, "write", refuse))
    with pytest.raises(OSError, match="no space"):
        sharded.save(path)
    actor(sharded, 1).__ray_call__.remote(lambda shard: delattr(shard, "write"))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(commit, "publish", refuse)
        sharded.save(path)
    assert {name: (path / name).read_bytes() for name in os.listdir(path)} == before
    sharded.save(path)
    written = sum((path / name).stat().st_size for name in set(os.listdir(path)) - set(before))
    assert 0 < written < X.nbytes / 4


def test_a_dead_shard_restarts_and_lost_writes_are_reported(built):
    sharded, single, path = built
    sharded.save(path)
    homes = sharded._atlas.homes_of(X, 1)
    place = X[homes == 0][5] + 0.03
    sharded.add(place, ids=[30_000])
    kill(actor(sharded, 2))  # it has nothing unsaved
    assert sharded.search(place, 1, exact=True).ids == [30_000]

    sharded.upsert(place + 0.01, ids=[int(np.flatnonzero(homes == 1)[500])])
    kill(actor(sharded, 1))
    with pytest.raises(LostWritesError, match="shard 1 died with unsaved writes"):
        sharded.search(X[homes == 2][0], nprobe=1)
    assert_same(sharded, single)
    assert 30_000 not in sharded


def test_a_loaded_index_outlives_a_node_and_is_not_saved_over(built, cluster):  # noqa: F811
    sharded, single, path = built
    sharded.save(path)
    with spare_node(cluster, cpus=2) as spare, ShardedIndex.load(path) as loaded:
        np.testing.assert_array_equal(loaded.search(QUERIES).ids, sharded.search(QUERIES).ids)
        doomed = [shard for shard, (node, _) in loaded._crew._actors.items() if node == spare.node_id]
        pids = [pid_of(actor(loaded, shard)) for shard in doomed]
        kill_node(cluster, spare, pids)
        assert_same(loaded, single, where={"year": 3})
        assert doomed and spare.node_id not in {node for node, _ in loaded._crew._actors.values()}
        sharded.save(path)
        with pytest.raises(StorageError, match="newer commit"):
            loaded.save(path)
    with pytest.raises(ValueError, match="closed"):
        loaded.search(QUERIES)


def test_graph_shards_with_string_ids(tmp_path):
    x, names = X[:5000], [f"row {n}" for n in range(5000)]
    given = {"ids": names, "attributes": {"year": ATTRIBUTES["year"][:5000]}, "metric": "cosine"}
    single = Index.build(x, **given)
    with ShardedIndex.build(x, shards=2, local="hnsw", random_state=0, **given) as sharded:
        for index in (sharded, single):
            index.remove(names[:400])
            index.upsert(-x[400:500], ids=names[400:500])
        sharded.save(tmp_path / "graph.vdx")
        kill(actor(sharded, 0))
        hits, truth = sharded.search(QUERIES), single.search(QUERIES, exact=True)
        assert sharded._reach(10, 0.95).level.nprobe, "the graph was not used"
        assert recall(hits, truth) >= 0.93 and not np.isin(hits.ids, names[:400]).any()
        same = hits.ids == truth.ids
        np.testing.assert_allclose(hits.distances[same], truth.distances[same], atol=1e-6)
        assert sharded.search(-x[450], 1).ids == [names[450]]
        assert_same(sharded, single, where={"year": 3})
        for index in (sharded, single):
            index.remove(names)
            assert not index.search(x[0]).found.any()
            index.add(x[:100], ids=range(100))
        assert_same(sharded, single)
        assert sharded.search(x[7], 1, nprobe=1).ids == [7]


def test_a_write_that_one_shard_refuses_reaches_none_and_an_unsaved_index_stays_lost():
    x = np.rint(X[:3000] * 10)
    with ShardedIndex.build(x, shards=2, metric="ip", dtype="int8", kind="flat", random_state=0) as sharded:
        single, rows = Index.build(x, metric="ip"), x[:40].copy()
        rows[7] *= 50
        with pytest.raises(ValueError, match="do not fit dtype"):
            sharded.upsert(rows, ids=range(100, 140))
        assert recall(sharded.search(QUERIES), single.search(QUERIES, exact=True)) >= 0.93
        for index in (sharded, single):
            index.remove([0, 1, 2, 3])
        assert_same(sharded, single)
        kill(actor(sharded, 0))
        for _ in range(2):
            with pytest.raises(LostWritesError, match="never saved"):
                sharded.search(QUERIES)


@pytest.mark.parametrize(
    "x",
    [X[:1], np.tile(X[0], (3000, 1)), X[:3000, :2].astype(np.float64) * 100 + 1.7e9, X[:3000] * 2.0**40],
    ids=["one row", "equal rows", "timestamps", "huge"],
)
def test_hard_rows(x):
    with ShardedIndex.build(x, shards=2, random_state=0) as sharded:
        hits, truth = sharded.search(x[:100], 5), Index.build(x).search(x[:100], 5, exact=True)
        assert (hits.distances[:, 0] == 0).all() and (hits.found == truth.found).all()
        assert np.isclose(hits.distances, truth.distances, rtol=1e-4).mean() > 0.9


def test_ids_and_attributes_come_from_the_files(tmp_path):
    for number, (lang, rows) in enumerate(zip(["de", "en"], np.split(np.arange(900), [200]), strict=True)):
        (tmp_path / f"lang={lang}").mkdir()
        columns = {"id": rows + 5, "vector": list(X[rows]), **({"late": rows} if number else {})}
        pq.write_table(pa.table(columns), tmp_path / f"lang={lang}" / "part.parquet")
    single = Index.build(tmp_path)
    with ShardedIndex.build(tmp_path, shards=2) as sharded:
        for where in ({"lang": "de"}, pc.field("late") > 800):
            assert_same(sharded, single, where=where)


def test_csv_files_are_read_as_one_table_and_later_rows_by_name(tmp_path):
    for name, rows, version in (("a", range(50), "1.10"), ("b", range(50, 100), "1.2.3")):
        lines = [f"{row + 7},{row},{-row / 2},{version}" for row in rows]
        (tmp_path / f"{name}.csv").write_text("\n".join(["key,x,y,version", *lines]))
    with ShardedIndex.build(tmp_path, shards=2, vector_column=["x", "y"], id_column="key") as sharded:
        assert sharded.attributes([7, 106])["version"].to_pylist() == ["1.10", "1.2.3"]
        sharded.add(pa.table({"y": [1.0], "x": [300.0], "key": [500]}))
        hits = sharded.search(pa.table({"y": [1.0], "x": [300.0]}), 2)
        assert hits.ids.tolist() == [[500, 106]] and sharded.get(hits.ids)[0, 0].tolist() == [300, 1]
        assert sharded.ids.tolist() == [*range(7, 107), 500] and sharded.contains([6, 7]).tolist() == [False, True]
        with pytest.raises(AttributeError):
            sharded.nprobe = 3


def test_bad_builds_and_loads_say_why(tmp_path):
    bad = X[:2000].copy()
    bad[1500, 0] = np.inf
    with pytest.raises(ValueError, match="row 1500 contains infinity"):
        ShardedIndex.build(bad, shards=2, path=tmp_path / "bad.vdx")
    (tmp_path / "rows").mkdir()
    np.savez(tmp_path / "rows" / "a.npz", vectors=X[:500], ids=np.arange(500))
    np.savez(tmp_path / "rows" / "b.npz", vectors=-X[:500], ids=np.arange(499, 999))
    with pytest.raises(ValueError, match="id 499 is given more than once"):
        ShardedIndex.build(tmp_path / "rows", shards=2)
    with pytest.raises(StorageError, match="neither empty nor"):
        ShardedIndex.build(X, shards=2, path=tmp_path / "rows")
    with pytest.raises(ValueError, match="shards must be from 1"):
        ShardedIndex.build(X, shards=0)
    Index.build(X[:10]).save(tmp_path / "plain.vdx")
    with pytest.raises(StorageError, match=r"use Index\.load"):
        ShardedIndex.load(tmp_path / "plain.vdx")
    assert not (tmp_path / "bad.vdx").exists()
