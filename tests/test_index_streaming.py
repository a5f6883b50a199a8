"""Builds from files and within a limit on memory."""

import os
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from index_data import assert_finds, assert_same, build, clumps, topical

from vorodex import Index, StorageError
from vorodex.index import means
from vorodex.index.parts import gathered

ROWS, DIM, MEMORY = 30_000, 256, 90_000_000


@pytest.fixture(scope="module")
def rows():
    x, topics = topical(ROWS, DIM)
    return x[np.argsort(topics)]  # so that a sample from the front would miss most topics


@pytest.fixture(scope="module")
def folder(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    for number, part in enumerate(np.array_split(rows, 3)):
        np.save(folder / f"{number}.npy", part.astype(np.float64))
    return folder


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_folder_is_built_in_less_memory_than_its_rows_to_the_same_index(rows, folder, tmp_path):
    queries, usual = clumps(100, DIM, seed=1), build(rows.astype(np.float64))
    index, peak = peak_of(lambda: build(folder, path=tmp_path / "a.vdx", memory=MEMORY))
    assert peak < rows.nbytes
    assert os.listdir(tmp_path) == ["a.vdx"]
    for copy in index, Index.load(tmp_path / "a.vdx"):
        assert_same(copy.search(queries, nprobe=5), usual.search(queries, nprobe=5))
    assert peak_of(lambda: copy.remove(range(0, ROWS, 5)) + copy.remove(range(1, ROWS, 5)))[1] < rows.nbytes
    assert copy.health().removed == 0
    copy.save(tmp_path / "a.vdx")
    assert_finds(Index.load(tmp_path / "a.vdx"), queries, rows[copy.ids], copy.ids)


def test_product_codes_can_be_built_through_files(tmp_path, monkeypatch):
    x, queries = clumps(9000), clumps(50, seed=1)
    usual = build(x, kind="pq")
    monkeypatch.setattr(means, "COPIES", 10**6)
    assert_same(build(x, kind="pq", memory="1GB").search(queries), usual.search(queries))


@pytest.mark.parametrize("spare", [3000, 10**5, 10**9])
def test_rows_are_put_in_order_in_any_room(spare):
    x, order = clumps(1000), np.random.default_rng(0).permutation(1000)
    np.testing.assert_array_equal(gathered(x, order, 2, means.Room(spare)), x[order])


def test_what_cannot_work_is_refused_before_any_row_is_read(tmp_path):
    x = np.full((5000, 24), np.nan, np.float32)
    with pytest.raises(ValueError, match=r"memory must be at least \d+MB for 5,000 rows"):
        build(x, memory="1MB")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(StorageError, match="neither empty nor"):
        build(x, path=tmp_path)
    with pytest.raises(ValueError, match="the limit is 2,146,435,072 rows"):
        build(np.broadcast_to(np.float32(1), (2**31, 4)))


def test_a_failed_build_leaves_the_earlier_index(tmp_path):
    build(x := clumps(100), path=tmp_path)
    x[7] = np.nan
    with pytest.raises(ValueError, match="row 7"):
        build(x, path=tmp_path)
    assert len(Index.load(tmp_path)) == 100


def test_a_table_brings_its_ids_and_attributes(tmp_path):
    x = clumps(60)
    table = pa.table({"id": [f"d{i}" for i in range(60)], "embedding": x.tolist(), "year": np.arange(60)})
    pq.write_table(table[:50], tmp_path / "a.parquet")
    index = build(tmp_path / "a.parquet")
    index.add(table[50:].to_pandas())
    index.upsert(table[:2])
    hits = index.search(table["embedding"][49:51], 1)
    assert hits.ids.tolist() == [["d49"], ["d50"]] and index.attributes(hits.ids)["year"].to_pylist() == [49, 50]
    np.testing.assert_array_equal(index.get(hits.ids), x[49:51, None])
