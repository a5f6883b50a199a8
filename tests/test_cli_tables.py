"""The command line on tables, in and out."""

import json
import sys
from datetime import date

import numpy as np
import pandas as pd
import pytest
from test_cli import NEAREST, QUERIES, ROWS, TRUE_LABELS, facts, folder, run, table

import vorodex
from vorodex.cli.formats import Result
from vorodex.cli.outputs import deliver

__all__ = ["folder", "run"]  # fixtures

NAMES = np.array([f"p{i}" for i in range(600)])
PAGES = pd.DataFrame({"url": NAMES, "lang": ["en", "fr"] * 300, "title": list(ROWS[:, :2]), "body": list(ROWS)})
READERS = {"csv": pd.read_csv, "jsonl": lambda path: pd.read_json(path, lines=True), "parquet": pd.read_parquet}


@pytest.mark.parametrize("suffix", READERS)
def test_ids_and_attributes_go_from_a_table_to_the_results(run, suffix):
    PAGES.to_parquet("pages.parquet")
    pd.DataFrame(QUERIES).add_prefix("q").assign(id=list("abcdefg")).to_csv("queries.csv", sep=";", decimal=",")
    assert "--vector-column" in run("build pages.parquet -o pages.vdx", status=1).err
    built = facts(run("build pages.parquet -o pages.vdx --vector-column body --id-column url").out)
    assert built["Found"] == "vectors in 'body'; ids in 'url'; attributes in 'lang', 'title'"
    run(f"search pages.vdx queries.csv -k 1 -o found.{suffix} --where", '{"lang": "fr"}')
    found = READERS[suffix](f"found.{suffix}")
    assert list(found["query"]) == list("abcdefg")
    assert list(found["id"]) == [NAMES[near[near % 2 == 1][0]] for near in NEAREST]
    run(f"cluster pages.parquet -k 3 --vector-column body --id-column url --labels l.{suffix} --centroids c.{suffix}")
    labels = READERS[suffix](f"l.{suffix}")
    assert list(labels["id"]) == list(NAMES) and list(labels["cluster"]) == list(labels["cluster"][TRUE_LABELS])
    assert facts(run(f"info c.{suffix}").out).items() >= {"Rows": "3", "Dimensions": "8"}.items()


def test_search_shows_attributes(run, folder, monkeypatch):
    columns = {
        '=a,"%s"': ["=1", None],
        "rank": [float("nan"), 0.5],
        "tags": [["é"], None],
        "day": [date(2024, 2, 1), None],
    }
    vorodex.Index.build(ROWS[:2], attributes=columns).save("two.vdx")
    np.save("first.npy", ROWS[0])
    command = "search two.vdx first.npy " + " ".join(f"--show {name}" for name in columns)
    first, second = (list(line.items())[4:] for line in table(run(command).out))
    assert first == [('\'=a,"%s"', "'=1"), ("attribute rank", "nan"), ("tags", '["é"]'), ("day", "2024-02-01")]
    assert [cell for _, cell in second] == ["", "0.5", "", ""]
    run(f"{command} -o found.jsonl")
    lines = [list(json.loads(line).values())[4:] for line in (folder / "found.jsonl").read_bytes().splitlines()]
    assert lines == [["=1", None, ["é"], "2024-02-01"], [None, 0.5, None, None]]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "['é']" in run(command).out


def test_add_takes_ids_from_a_table_even_if_they_are_all_digits(run, folder):
    (folder / "old.csv").write_text("id,x,y,z\na,0.5,0.5,9.5\n7,1.5,1.5,9.5\n")
    (folder / "new.csv").write_text("id,x,y,z\n7,5.5,5.5,9.5\n8,6.5,6.5,9.5\n")
    run("build old.csv -o t.vdx --vector-column x --vector-column y")
    assert facts(run("add t.vdx new.csv --replace --vector-column [xy]").out)["Replaced"] == "1"
    assert vorodex.Index.load("t.vdx").get(["7", "8"]).tolist() == [[5.5, 5.5], [6.5, 6.5]]


def test_a_folder_is_rows_unless_it_is_an_index(run, folder):
    (folder / "parts").mkdir()
    for number in range(2):
        pd.DataFrame({"id": [f"{number}a", f"{number}b"], "v": [[0.0], [number + 5.0]]}).to_parquet(
            f"parts/{number}.parquet"
        )
    assert facts(run("info parts").out)["Rows"] == "4"
    assert [line["id"] for line in table(run("dedup parts --radius 0.1").out)] == ["0a", "1a"]
    assert "also uses" in run("cluster parts -k 2 --labels parts/labels.parquet", status=1).err
    assert "also uses" in run("build parts -o parts/index.vdx", status=1).err


@pytest.mark.parametrize("dtype", [object, str])
def test_only_csv_changes_text_and_only_what_a_spreadsheet_would_run(folder, dtype):
    formulas, harmless = ["=A1", "+1", "-1+1", "@A", " =1", "\t1", "\r1", "\uff1d1", "'a"], ['a;="1"', "é\n", "%s"]
    texts = np.array(formulas + harmless, dtype)
    for suffix, read in READERS.items():
        deliver(Result({"id": texts, "n": np.full(12, -0.5, np.float32)}, texts), folder / f"t.{suffix}")
        expected = [f"'{text}" for text in formulas] + harmless if suffix == "csv" else texts.tolist()
        assert read(f"t.{suffix}").to_dict("list") == {"id": expected, "n": [-0.5] * 12}


def test_later_files_are_read_as_the_first_was(run):
    frame = pd.DataFrame(ROWS).add_prefix("f").assign(doc=range(1000, 1600))
    frame.to_csv("old.csv", index=False)
    frame.iloc[:2, ::-1].assign(doc=[5, 6]).to_csv("new.csv", index=False)
    run("build old.csv -o t.vdx --id-column doc")
    for options in "", " --vector-column f*":
        found = table(run(f"search t.vdx new.csv -k 1{options}").out)
        assert [(line["query"], line["id"]) for line in found] == [("5", "1000"), ("6", "1001")]
    run("add t.vdx new.csv")
    np.testing.assert_array_equal(vorodex.Index.load("t.vdx").get([5, 6]), ROWS[:2])
