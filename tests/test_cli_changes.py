import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from test_cli import NEAREST, QUERIES, ROWS, facts, files, folder, index, run, table
from test_storage import file_of, flip

import vorodex

__all__ = ["folder", "index", "run"]  # fixtures

COLUMNS = {"lang": ["en", "NA", None] * 200, "year": list(range(600))}


@pytest.fixture(autouse=True)
def tables(folder):
    lines = list(zip(*COLUMNS.values(), strict=True))
    (folder / "a.csv").write_text("lang,year\n" + "".join(f"{lang or ''},{year}\n" for lang, year in lines))
    (folder / "a.jsonl").write_text("\n".join(json.dumps({"lang": lang, "year": year}) for lang, year in lines))
    pa.parquet.write_table(pa.table(COLUMNS), "a.parquet")
    (folder / "ids.txt").write_bytes("".join(f"{i:03}\r\n" for i in range(600)).encode())


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_build_with_attributes_then_search_and_remove_by_filter(run, suffix):
    run(f"build rows.npy -o rows.vdx --ids ids.txt --attributes a.{suffix}")
    assert vorodex.Index.load("rows.vdx").attributes([f"{i:03}" for i in range(600)]).to_pydict() == COLUMNS
    found = table(run("search rows.vdx queries.npy -k 1 --where", '{"lang": "NA"}').out)
    assert [line["id"] for line in found] == [f"{near[near % 3 == 1][0]:03}" for near in NEAREST]
    assert not table(run("search rows.vdx queries.npy --where", '{"lang": "xx"}').out)
    assert facts(run("remove rows.vdx --where", '{"lang": "en", "year": [0, 1, 3]}').out)["Removed"] == "2"
    assert facts(run("remove rows.vdx 007 7 003").out) == {"Removed": "1", "Rows": "597"}
    assert facts(run("remove rows.vdx --ids ids.txt").out) == {"Removed": "597", "Rows": "0"}
    assert facts(run("info rows.vdx").out)["Rows"] == "0"


def test_add_replace_remove_and_retrain(run, index):
    assert facts(run("add rows.vdx queries.npy").out) == {"Added": "7", "Ids": "600 to 606", "Rows": "607"}
    np.save("some.npy", [0, 1, 700, 701, 702, 703, 704])
    replaced = facts(run("add rows.vdx queries.npy --ids some.npy --replace").out)
    assert replaced == {"Added": "5", "Replaced": "2", "Rows": "612"}
    assert facts(run("remove rows.vdx 5 600 9999").out) == {"Removed": "2", "Rows": "610"}
    assert facts(run("info rows.vdx").out)["Changes"].startswith("14 rows added and 4 removed")
    run("retrain rows.vdx")
    described = facts(run("info rows.vdx").out)
    assert described["Changes"].startswith("0 rows added and 0 removed") and described["Retraining"] == "not needed"
    np.testing.assert_array_equal(vorodex.Index.load("rows.vdx").get([1, 2, 704]), [QUERIES[1], ROWS[2], QUERIES[6]])


def test_a_pq_index_is_built_within_memory_and_retrained_from_its_rows(run):
    np.save("many.npy", rows := np.random.default_rng(0).normal(size=(9000, 8)).astype(np.float32))
    assert "memory" in run("build many.npy -o pq.vdx --kind pq --memory 1KB", status=1).err
    built = facts(run("build many.npy -o pq.vdx --kind pq --code-bytes 4 --memory 1GB --device cpu --seed 0").out)
    assert (built["Kind"], built["Code bytes"]) == ("pq", "4")
    assert "needs them again" in run("retrain pq.vdx", status=1).err
    np.save("reversed.npy", rows[::-1])
    np.save("ids.npy", np.arange(9000)[::-1])
    for again in "many.npy", "reversed.npy --ids ids.npy":
        run(f"retrain pq.vdx {again}")
        assert np.mean((vorodex.Index.load("pq.vdx").get(np.arange(9000)) - rows) ** 2) < 0.1


def test_check_finds_damage_that_loading_does_not(run, folder):
    vorodex.Index.build(np.tile(ROWS, 20)).save("wide.vdx")
    assert "is whole: 600 rows" in run("check wide.vdx").out
    flip(damaged := file_of(folder / "wide.vdx", "originals"), 100_000)
    assert len(vorodex.Index.load("wide.vdx")) == 600
    assert f"{damaged.name} is damaged" in run("check wide.vdx", status=1).err


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("add rows.vdx rows.npy --ids numbers.npy", 1, "id 0 is already"),
        ("add rows.vdx rows.npy --ids ids.txt", 1, "whole numbers, not strings"),
        ("add rows.vdx rows.npy --ids absent.txt", 1, "absent.txt"),
        ("add rows.vdx rows.npy --replace", 2, "needs --ids"),
        ("add rows.vdx queries.npy --attributes a.csv", 1, "7 vectors, but a.csv has 600 rows"),
        ("add rows.vdx rows.npy --attributes ids.txt", 1, ".csv, .tsv, .jsonl"),
        ("add rows.vdx rows.npy --attributes broken.parquet", 1, "broken.parquet"),
        ("add rows.vdx rows.npy --attributes absent.csv", 1, "absent.csv"),
        ("add absent.vdx rows.npy", 1, "no index"),
        ("remove rows.vdx", 2, "in one way"),
        ("remove rows.vdx 1 --ids numbers.npy", 2, "in one way"),
        ("remove rows.vdx 1 seven", 1, "whole numbers"),
        ("remove rows.vdx --where {}", 2, "JSON object"),
        ("search rows.vdx queries.npy --where lang=en", 2, "JSON object"),
        ('search rows.vdx queries.npy --where {"lang":"en"}', 1, "no attribute 'lang'"),
        ("check rows.npy", 1, "not a Vorodex index"),
    ],
)
def test_mistakes_get_one_line_and_change_nothing(run, index, folder, command, status, message):
    np.save("numbers.npy", np.arange(600))
    (folder / "broken.parquet").write_text("not a table")
    before, printed = files(folder), run(command, status=status).err
    assert message in printed and printed.count("\n") == 1
    assert files(folder) == before
