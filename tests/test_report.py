"""`vorodex eval`. Its page and the playground are in test_report_pages.py."""

import csv

import h5py
import numpy as np
import pandas as pd
import pytest
import test_cli

import vorodex
from vorodex.report import evaluation, trial
from vorodex.rows.sources import open_source

RANDOM = np.random.default_rng(0)
POINTS = (RANDOM.normal(size=(4100, 10)) @ RANDOM.normal(size=(10, 24))).astype(np.float32)
ROWS, QUERIES = POINTS[100:], POINTS[:100]


run = test_cli.run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS)
    np.save("queries.npy", QUERIES)
    return tmp_path


def readings():
    with open("table.csv") as file:
        return {line.pop("search"): {name: float(v) for name, v in line.items()} for line in csv.DictReader(file)}


def true_distances(queries, metric):
    if metric == "l2":
        return np.square(queries[:, None] - ROWS).sum(axis=2)
    return -queries @ (ROWS / (np.linalg.norm(ROWS, axis=1, keepdims=True) if metric == "cosine" else 1)).T


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("stored", [False, True])
def test_recall_is_that_of_single_searches_against_numpy(run, metric, stored):
    index = vorodex.Index.build(ROWS, metric=metric, ids=[f"row-{i:04}" for i in range(len(ROWS))], random_state=0)
    index.save("rows.vdx")
    printed = run(f"eval rows.vdx -k 5 --sample 100 -o table.csv {'' if stored else '--queries queries.npy'}").out
    table, own = readings(), trial.sample(len(ROWS), 100) if stored else np.full(100, -1)
    queries = ROWS[own] if stored else QUERIES
    truth = [order[order != row][:5] for order, row in zip(true_distances(queries, metric).argsort(), own, strict=True)]
    for name, effort in {"nprobe=1": {"nprobe": 1}, "recall=0.95": {"recall": 0.95}}.items():
        found = [[int(name[4:]) for name in index.search(query, 5 + stored, **effort).ids] for query in queries]
        recall = np.mean([np.isin(true, each).mean() for true, each in zip(truth, found, strict=True)])
        assert table[name]["recall"] == pytest.approx(recall, abs=0.0021) and f"{recall:.3f}" in printed
        assert table[name]["rows_scanned"] == index.scanned(queries, 5 + stored, **effort).mean()
    assert table["nprobe=1"]["recall"] < 0.95 and table["exact=True"]["rows_scanned"] == len(ROWS)
    assert all(0 < line["median_us"] <= line["p99_us"] for line in table.values())


def test_queries_are_kept_out_of_the_index_of_a_file():
    chosen = trial.of_rows(open_source("rows.npy"), None, 1000, metric="l2")
    assert (len(chosen.queries), len(chosen.index)) == (400, 3600)
    assert chosen.index.search(chosen.queries, 1, exact=True).distances.min() > 0
    np.testing.assert_array_equal(chosen.index.get(chosen.index.ids), ROWS[chosen.index.ids])


def test_a_file_brings_its_metric_and_queries_and_options_reach_the_build(run):
    with h5py.File("set.hdf5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = ROWS, QUERIES, "angular"
    printed = " ".join(run("eval set.hdf5 --kind flat --nlist 16 -o table.csv").out.split())
    for fact in ["Rows 4,000", "Metric cosine", "Kind flat", "Lists 16,", "Queries 100 from set.hdf5"]:
        assert fact in printed
    assert readings()["nprobe=1"]["recall"] < readings()["nprobe=2"]["recall"]


@pytest.mark.parametrize("queries", ["queries.npy", "queries.parquet"])
def test_columns_are_named_for_the_tables_only(run, queries):
    names = [f"page-{i}" for i in range(len(ROWS))]
    pd.DataFrame({"url": names, "title": list(ROWS[:, :3]), "body": list(ROWS)}).to_parquet("rows.parquet")
    pd.DataFrame({"title": list(QUERIES[:, :3]), "body": list(QUERIES)}).to_parquet("queries.parquet")
    assert (
        f"100 from {queries}" in run(f"eval rows.parquet --vector-column body --id-column url --queries {queries}").out
    )


def test_product_codes_are_measured_against_the_original_rows(run):
    rows = np.random.default_rng(1).normal(size=(9000, 16)).astype(np.float32)
    np.save("noise.npy", rows)
    np.save("queries.npy", queries := QUERIES[:, :16] / 3)
    printed = run("eval noise.npy --kind pq --code-bytes 4 --queries queries.npy -o table.csv --html page.html")
    index = vorodex.Index.build(rows, kind="pq", code_bytes=4, random_state=0)
    truth = np.square(queries[:, None] - rows).sum(axis=2).argsort()[:, :10]
    found = [np.isin(true, index.search(query, nprobe=4).ids) for query, true in zip(queries, truth, strict=True)]
    assert readings()["nprobe=4"]["recall"] == pytest.approx(np.mean(found), abs=0.0021)
    assert "recall=0.9" not in readings() and "beyond codes of 4 bytes" in printed.err
    index.save("codes.vdx")
    assert "need the original rows" in run("eval codes.vdx", status=1).err


def test_ties_count_as_found(run):
    np.save("copies.npy", np.tile(ROWS[:50], (60, 1)))
    run("eval copies.npy -o table.csv")
    assert readings()["recall=0.95"]["recall"] == 1
    assert evaluation.recalls(np.array([[-3, -2, -1]]), np.array([[-3, -2, -2]])) == [2 / 3]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("bad.npy", 1, "3210"),
        ("rows.npy --queries bad.npy", 1, "3210"),
        ("rows.npy --queries narrow.npy", 1, "3 dimensions, but 24"),
        ("few.npy", 1, "too few to spare"),
        ("few.npy --queries queries.npy", 1, "10 neighbours need 10 rows, but the index has 5"),
        ("rows.npy --metric manhattan", 1, "metric must be one of"),
        ("rows.npy --html rows.npy", 1, "also uses rows.npy"),
        ("rows.npy --html page.pdf", 1, ".html"),
        ("few.vdx --nlist 4", 2, "--nlist is for building"),
    ],
)
def test_bad_input_is_named(run, words, status, message):
    np.save("bad.npy", np.where(np.arange(len(ROWS))[:, None] == 3210, np.nan, ROWS))
    np.save("narrow.npy", QUERIES[:, :3])
    np.save("few.npy", ROWS[:5])
    vorodex.Index.build(ROWS[:5]).save("few.vdx")
    assert message in run(f"eval {words}", status=status).err.replace("3,210", "3210")
