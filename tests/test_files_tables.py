"""Tables: finding their columns, reading them as people save them, and naming their faults."""

import datetime
import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet

import vorodex
from vorodex.rows.labels import read_attributes, read_ids, with_attributes
from vorodex.rows.sources import as_array, open_source
from vorodex.rows.tables import text

ROWS = np.random.default_rng(0).integers(-400, 400, (40, 20)) / 8 + 1 / 16
IDS = [2**60 + 7 * i for i in range(40)]
LANGS = ["en", 'a,"b"\nc', None, "NA"] * 10
FRAME = pd.DataFrame({"id": IDS, "lang": LANGS, "embedding": ROWS.tolist(), "year": 2020 + np.arange(40) % 3})
WIDE = pd.concat([FRAME.drop(columns="embedding"), pd.DataFrame(ROWS).add_prefix("dim_")], axis=1)
SAVERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.feather": feather.write_feather,
}


@pytest.fixture
def file(tmp_path):
    def file(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return file


def assert_is_the_frame(source):
    np.testing.assert_array_equal(source.matrix(), ROWS)
    assert source.ids.tolist() == IDS and len(source) == 40
    assert source.attributes.to_pydict() == {"lang": LANGS, "year": FRAME.year.tolist()}


@pytest.mark.parametrize("frame", [FRAME, WIDE], ids=["lists", "wide"])
@pytest.mark.parametrize("name", SAVERS)
def test_vectors_ids_and_attributes_of_files_and_folders(tmp_path, monkeypatch, frame, name):
    monkeypatch.setattr(text, "CHUNK_BYTES", 700)
    SAVERS[name](frame, tmp_path / name)
    assert_is_the_frame(open_source(tmp_path / name))
    (folder := tmp_path / "parts").mkdir()
    for number, (start, stop) in enumerate([(0, 2), (2, 2), (2, 3), (3, 40)]):
        SAVERS[name](frame[start:stop].reset_index(drop=True), folder / f"{number}{name}")
    assert_is_the_frame(open_source(folder))


@pytest.mark.parametrize("frame", [FRAME, WIDE], ids=["lists", "wide"])
@pytest.mark.parametrize(
    "convert", [lambda f: f, lambda f: f.set_index("id"), pl.from_pandas, pa.table, lambda f: pa.table(f).to_pylist()]
)
def test_tables_in_memory(frame, convert):
    assert_is_the_frame(open_source(convert(frame)))


def test_columns_and_tensors_in_memory():
    torch = pytest.importorskip("torch")
    lists, tensor = ROWS.tolist(), torch.tensor(ROWS, requires_grad=True)
    sliced = pa.chunked_array([pa.array([[0.0], *lists[:9]])[1:], pa.array(lists[9:])])
    values = [
        lists,
        pd.Series(list(ROWS)),
        pd.Series(list(ROWS)).values,
        pl.Series(ROWS),
        pl.Series(lists),
        sliced,
        tensor,
        list(tensor),
    ]
    values += [pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS), pd.DataFrame(ROWS), pl.DataFrame(ROWS)]
    for value in values:
        np.testing.assert_array_equal(open_source(value).matrix(), ROWS)
        np.testing.assert_array_equal(as_array(value), ROWS)
    for query in pd.Series(ROWS[0]), pl.Series(ROWS[0]), pa.array(ROWS[0]), tensor[0]:
        np.testing.assert_array_equal(as_array(query), ROWS[0])
    np.testing.assert_array_equal(open_source(tensor.bfloat16()).matrix(), tensor.bfloat16().float().detach())


def test_an_index_filters_on_the_categories_and_tags_of_polars():
    frame = pl.DataFrame({"v": ROWS[:3], "tags": [["a"], ["b"], ["a", "b"]], "kind": ["x", "x", "y"]})
    source = open_source(frame.with_columns(pl.col("kind").cast(pl.Categorical)))
    index = vorodex.Index.build(source.matrix(), attributes=source.attributes)
    assert index.search(ROWS[0], 1, where={"tags": "b", "kind": "y"}).ids.tolist() == [2]
    assert index.attributes([1]).to_pylist() == [{"tags": ["b"], "kind": "x"}]


def test_a_first_row_of_nan_is_no_header(file):
    assert len(open_source(file("nan,inf\n0.5,1.5\n"))) == 2


def test_a_column_of_lists_in_memory_is_not_copied():
    assert np.shares_memory(open_source(pa.FixedSizeListArray.from_arrays(ROWS.ravel(), 20)).matrix(), ROWS)


def test_a_frame_of_nothing_but_numbers_is_an_array():
    frame = pd.DataFrame(ROWS).add_prefix("f").assign(age=30.5, member=True)
    assert open_source(frame).dim == open_source(pl.from_pandas(frame)).dim == 22
    assert open_source(frame.assign(customer_id=range(40))).dim == 22
    with pytest.warns(UserWarning, match="'n' of the table looks like ids"):
        assert open_source(frame.assign(n=range(40))).dim == 23


def test_a_pandas_index_is_no_dimension_and_may_be_the_ids(tmp_path):
    frame = pd.DataFrame(ROWS[:, :3], pd.RangeIndex(100, 140, name="id"), list("xyz"))
    frame.to_parquet(path := tmp_path / "t.parquet")
    assert open_source(path).ids.tolist() == open_source(frame).ids.tolist() == list(range(100, 140))
    frame.set_axis(pd.Index([1, 1, 5, 2] * 10, name="shop")).to_parquet(path)
    assert (open_source(path).dim, open_source(path).attributes.column_names) == (3, ["shop"])


def test_folder_names_of_partitions_are_attributes(tmp_path):
    parquet.write_to_dataset(pa.table(FRAME), tmp_path, ["year"])
    source = open_source(tmp_path)
    order = np.argsort(source.ids)
    np.testing.assert_array_equal(source.matrix()[order], ROWS)
    assert source.attributes.take(order).to_pydict() == {"lang": LANGS, "year": FRAME.year.tolist()}


def test_files_of_a_folder_must_agree_on_their_columns(file):
    file("x,y\n0.5,1.5\n", "a.csv")
    with pytest.raises(ValueError, match=r"b\.csv has the column 'y' where .*a\.csv has 'x'"):
        open_source(file("y,x\n0.5,1.5\n", "b.csv").parent)


CLEAN = "id,x,y\n7,0.5,-1.25\n8,2.5,3.0\n9,4.0,1000.5\n"
POINTS = [[0.5, -1.25], [2.5, 3], [4, 1000.5]]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper().rstrip(),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
        "Points\nExported on Monday, by Größe\n\n" + CLEAN,
        "Points,,\n,,\n" + CLEAN.replace("\n8", "\n,,\n \n\n,\n8") + ",,\n\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# " + CLEAN,
        re.sub(r"\n\d", r"\g<0>.0", CLEAN),
        "id,0,1" + CLEAN[6:],
        'id,v\n7,"[0.5, -1.25]"\n8,"[2.5,3]"\n9,"[ 4e0, 1000.5 ]"\n',
        'id,v\n7,[ 0.5  -1.25]\n8,"[2.5\n 3. ]"\n9,[4. 1000.5]\n',
        "id\tv\n7\t{0.5,-1.25}\n8\t{2.5,3}\n9\t{4,1000.5}\n",
    ],
)
def test_csv_as_people_save_it(file, content):
    source = open_source(file(content))
    assert (len(source), source.matrix().tolist(), source.ids.tolist()) == (3, POINTS, [7, 8, 9])
    assert source.attributes is None


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "index", "Row", "doc_id", "userId"])
def test_a_column_named_as_ids_is_no_dimension(file, name):
    source = open_source(file(name + CLEAN[2:]))
    assert source.matrix().tolist() == POINTS and source.attributes.column(0).to_pylist() == [7, 8, 9]


@pytest.mark.parametrize("ids", [np.arange(40), np.arange(40)[::-1] * 977 + 5])
@pytest.mark.parametrize("rows", [ROWS, np.floor(ROWS)])
def test_a_column_that_looks_like_ids_must_be_settled(tmp_path, ids, rows):
    np.savetxt(path := tmp_path / "t.csv", np.column_stack([ids, rows]), "%g", ",")
    with pytest.raises(ValueError, match=r"'column1' .* looks like ids.*--id-column"):
        open_source(path)
    source = open_source(path, id_column="column1")
    assert (source.ids.tolist(), source.matrix().tolist()) == (ids.tolist(), rows.tolist())
    assert open_source(path, "*").dim == 21


def test_columns_that_are_not_obvious_are_named():
    table = pa.table({"key": ["007", "7"], "a": [[1.0], [2.0]], "b": [[3.0], [4.0]], "x": [5, 6], "y": [7, 8]})
    with pytest.raises(ValueError, match="lists in 'a', 'b': say where"):
        open_source(table)
    with pytest.raises(ValueError, match=r"no column 'c'.*'key', 'a'"):
        open_source(table, "c")
    source = open_source(table, "B", "key")
    assert (source.matrix().tolist(), source.ids.tolist()) == ([[3], [4]], ["007", "7"])
    assert open_source(table, ["y", "x"]).matrix().tolist() == [[7, 5], [8, 6]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", CLEAN + "10,1.5\n11,2,3\n", r"ragged or truncated: row 3 \(line 5\) has 2 cells, not 3"),
        ("t.csv", CLEAN + "\n10,1.5,\n", r"row 3 \(line 6\) has a missing value or NaN in 'y'"),
        ("t.csv", CLEAN + "10,n/a,1\n", r"row 3 \(line 5\) has 'n/a' in 'x'"),
        ("t.csv", CLEAN + ",1,1\n", r"row 3 \(line 5\) has no id"),
        ("t.csv", CLEAN + '10,1,"2\n11,2,3\n', "line 5"),
        ("t.csv", 'x,y\n0.5,"1,200"\n1.5,"3,400"\n', r"row 0 \(line 2\) has '1,200' in 'y'"),
        ("t.csv", "x;y\n0,5;1,5\n1,5;2,5\n2,5;1.200\n", r"row 2 \(line 4\) has '1.200'"),
        ("t.csv", "x,y\n0.5,5%\n1.5,7%\n", "'5%'"),
        ("t.csv", "0,1\n0.5,1.5\n", "may be a row or the numbers of the columns"),
        ("t.csv", "NA,0.5,1.5\n0.5,0.5,1.5\n1.5,0.5,1.5\n", r"row 0 \(line 1\) has 'NA'"),
        ("t.csv", "0.5,1.5\n0.5,1.5,2.5\n0.5,1.5,2.5\n", "ragged"),
        ("t.csv", "id,v\n1,[0.1,0.2,0.3]\n2,[0.1,0.2,0.3]\n", "ragged"),
        ("t.csv", 'v\n"[1, 2]"\n"[3]"\n', r"row 1 \(line 3\) has 1 numbers in 'v', but row 0 has 2"),
        ("t.csv", "v\n[1 2 3]\n[1 ... 3]\n", r"row 1 \(line 3\) has '...'"),
        ("t.tsv", "id\tv\n1\t[1, 2]\n2\t[3, 4", r"row 1 \(line 3\) .* cut short"),
        ("t.csv", "x,x\n0.5,1.5\n", "more than one column named 'x'"),
        ("t.csv", "x,y\n", "no rows"),
        ("t.csv", "n,a\n1,5\n2,9\n3,5\n", "'n' .* looks like ids"),
        pytest.param("t.csv", "0.5," * 100_000, "100,001 columns; the limit", id="wide"),
        ("t.jsonl", '{"x": 0.5, "y": 1.5, "tags": [1, 2]}', "say where the vectors are"),
        ("t.csv", CLEAN + "Total,7,1002.25\n", "starts with 'Total'"),
        ("t.jsonl", '{"v": [1, 2]}\n{"v": [1, 2]} {"v": [1, 2]}', "line 2"),
        ("t.csv", "a,b\nc,d\n", "no vectors among 'a', 'b'"),
        ("t.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("t.jsonl", '{"v": [1, 2]}\n\n{"v": [3', "line 3 is cut short"),
        ("t.jsonl", '{"v": [1, 2]}\n\n{"v": [3]}', r"row 1 \(line 3\) has 1 numbers"),
        ("t.jsonl", '{"v": [1, 2]}\n{"w": "a"}', r"row 1 \(line 2\) has no vector"),
        ("t.jsonl", '{"v": [1, 2]}\n{"v": [1, null]}', r"row 1 \(line 2\) has a missing value"),
        ("t.jsonl", '{"id": 1, "v": [1]}\n{"id": "2", "v": [1]}', "on line 2 'id' is text, but earlier a number"),
        ("t.jsonl", f'{{"id": {2**63 + 1}, "v": [1]}}', "beyond int64"),
        ("t.jsonl", '{"id": 1.5, "v": [1]}', "whole numbers or strings"),
        ("t.parquet", CLEAN, "not a Parquet file"),
        ("t.arrow", CLEAN, "not an Arrow file"),
    ],
)
def test_faults_are_named_by_file_and_row(file, name, content, message):
    with pytest.raises(ValueError, match=f"(?=.*{name}).*{message}"):
        source = open_source(file(content, name))
        source.matrix(), source.ids


@pytest.mark.parametrize("name", SAVERS)
def test_a_ragged_row_beyond_the_first_block(tmp_path, monkeypatch, name):
    monkeypatch.setattr(text, "CHUNK_BYTES", 700)
    SAVERS[name](pd.DataFrame({"v": [[0.5, 1.5]] * 900 + [[0.5], [0.5, 1, 2]]}), tmp_path / name)
    with pytest.raises(ValueError, match=rf"{name}: row 900 .*has 1 numbers"):
        list(open_source(tmp_path / name).pieces(100))


def test_json_keeps_strings_and_finds_late_and_nested_fields(file, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 10)
    monkeypatch.setattr(text, "HEAD_BYTES", 10)
    lines = [{"id": "2024-01-01", "v": [1, 2]}, {"id": "7", "v": [0.5, 2], "meta": {"v": ["2024-01-01"]}}]
    source = open_source(file("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)), "t.jsonl"))
    assert (len(source), source.matrix().tolist()) == (2, [[1, 2], [0.5, 2]])
    assert source.ids.tolist() == ["2024-01-01", "7"]
    assert source.attributes.to_pydict() == {"meta.v": [None, ["2024-01-01"]]}


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('a,;"\n\t é', max_size=6).map("a{}a".format), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_any_text_survives_any_chunking(tmp_path_factory, notes, separator):
    path = tmp_path_factory.mktemp("text") / "t.csv"
    pd.DataFrame({"x": 0.5, "note": notes, "y": 1.5}).to_csv(path, sep=separator, index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "CHUNK_BYTES", 3)
        source = open_source(path)
        assert (source.attributes["note"].to_pylist(), source.matrix().tolist()) == (notes, [[0.5, 1.5]] * len(notes))


@pytest.mark.parametrize(
    "content",
    [
        "lang,score\nen,0.5\n,n/a\nNA,2\n",
        "lang;score\nen;0,5\n;\nNA;2\n",
        "lang\tscore\nen\t0.5\n\t\nNA\t2\n\t\n\t\n",
        "Languages\n\nlang, score\nen, 0.5\n, \n\nNA, 2\n",
    ],
)
def test_attribute_files_as_people_save_them(file, content):
    assert read_attributes(file(content), 3).to_pydict() == {"lang": ["en", None, "NA"], "score": [0.5, None, 2]}


def test_blank_attribute_rows_count_only_if_they_are_needed(file):
    path = file("lang\nen\n\nfr\n\n")
    for langs in ["en", "fr"], ["en", None, "fr"], ["en", None, "fr", None]:
        assert read_attributes(path, len(langs))["lang"].to_pylist() == langs
    with pytest.raises(ValueError, match=r"5 vectors, but .*t\.csv has 4 rows, taking line 1 for its header"):
        read_attributes(path, 5)


def test_csv_types_lose_no_digit(file):
    content = f'zip,big,n,flag,day,size\n007,{2**64},{2**60 + 1},TRUE,2024-02-01,5" disk\n7,1,-2,false,,small\n'
    assert read_attributes(file(content), 2).to_pydict() == {
        "zip": ["007", "7"],
        "big": [str(2**64), "1"],
        "n": [2**60 + 1, -2],
        "flag": [True, False],
        "day": [datetime.date(2024, 2, 1), None],
        "size": ['5" disk', "small"],
    }


def test_attributes_must_follow_the_order_of_the_ids(file):
    source = open_source(FRAME[:3])
    path = file("id,n\n" + "".join(f"{name},1\n" for name in IDS[:3]))
    assert with_attributes(source, path, source.ids).column_names == ["n", "lang", "year"]
    with pytest.raises(ValueError, match="another order"):
        with_attributes(source, path, source.ids[::-1])
    with pytest.raises(ValueError, match=f"row 1 has '{IDS[1]}' in 'id', but its vector has the id '5'"):
        with_attributes(source, path, np.array([IDS[0], 5, IDS[1]]))
    source = open_source(FRAME[:3].assign(doc=[1, 2, 3]), id_column="doc")
    with pytest.raises(ValueError, match="row 0 has '2' in 'doc'"):
        with_attributes(source, file("doc,n\n2.0,1\n1.0,1\n9.0,1\n"), source.ids)


def test_ids_in_text_are_its_lines(file):
    assert read_ids(file("\ufeff007\r\n a b \r\n\r\n7\r\n\r\n", "ids.txt")).tolist() == ["007", "a b", "7"]


@pytest.mark.parametrize(
    "written",
    [
        lambda row: str(list(np.float32(row))),
        lambda row: str(tuple(np.float32(row))),
        lambda row: f"tensor({row},\n device='cuda:0', grad_fn=<SelectBackward0>)",
        lambda row: repr(np.float32(row)),
        lambda row: str(tuple(row)),
        lambda row: " ".join(map(str, row)),
        lambda row: ",".join(map(str, row)),
    ],
)
@pytest.mark.parametrize("name", ["embedding", "v"])
def test_vectors_as_python_prints_them_are_not_passed_over_for_stray_numbers(tmp_path, written, name):
    frame = pd.DataFrame({"n_tokens": [5, 9] * 20, name: list(map(written, ROWS.tolist()))})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    np.testing.assert_array_equal(open_source(path).matrix(), ROWS)
    frame[name].to_csv(path, index=False, header=False)
    np.testing.assert_array_equal(open_source(path).matrix(), ROWS)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("embedding", b"\0\0\x80?"),
        ("Text_Embedding", "AACAPw=="),
        ("embedding", None),
        ("features", {"type": 1, "values": [0.5, 1.5]}),
        ("data", [{"index": 0, "embedding": [0.5, 1.5]}]),
        ("v", [[0.5, 1.5]]),
        ("v", "0.5;1.5"),
    ],
)
@pytest.mark.parametrize("strays", [{"n": [5, 5]}, {"a": [0.5, 1.5], "b": [2.5, 0.5]}])
def test_vectors_that_cannot_be_read_fail_by_name(name, cell, strays):
    with pytest.raises(ValueError, match=f"in '{name}'"):
        open_source(pa.table({name: [cell, cell], **strays}))


@pytest.mark.parametrize("names", [[2019, 2020, 2021], [1, 2, 3], [400, 402, 404], [4000, 3998, 3996]])
@pytest.mark.parametrize("corner", ["name", "ID", "sample", "", "country"])
def test_a_header_of_numbers_is_no_row(tmp_path, corner, names):
    pd.DataFrame(ROWS[:, :3], pd.Index([f"n{i}" for i in range(40)], name=corner), names).to_csv(tmp_path / "t.csv")
    if corner == "country":
        with pytest.raises(ValueError, match="may be a row or the numbers of the columns"):
            open_source(tmp_path / "t.csv")
    else:
        np.testing.assert_array_equal(open_source(tmp_path / "t.csv").matrix(), ROWS[:, :3])


@pytest.mark.parametrize("name", SAVERS)
def test_fractions_are_a_dimension_whatever_their_name(tmp_path, name):
    frame = pd.DataFrame(ROWS[:, :4], columns=["CO", "NO", "key", "index"]).assign(row=np.arange(40.0))
    SAVERS[name](frame, tmp_path / name)
    for given_rows in frame, tmp_path / name:
        np.testing.assert_array_equal(open_source(given_rows).matrix(), ROWS[:, :4])


@pytest.mark.parametrize("missing", ["", "NA"])
def test_a_column_whose_first_rows_are_missing_is_judged_by_later_ones(file, missing):
    start = "x,y,z\n" + f"0.5,1.5,{missing}\n" * 300
    assert open_source(file(start + "0.5,1.5,late\n")).dim == open_source(file(start)).dim == 2
    with pytest.raises(ValueError, match=r"row 0 .* in 'z'"):
        open_source(file(start + "0.5,1.5,2.5\n"))


def test_the_files_of_a_folder_are_typed_as_one(file):
    file("v;version;n;day\n[1];1.10;NA;2024-02-01\n", "1.csv")
    folder = file("v;version;n;day\n[1];1.2.3;7;5\n", "2.csv").parent
    expected = {"version": ["1.10", "1.2.3"], "n": [None, 7], "day": ["2024-02-01", "5"]}
    assert open_source(folder).attributes.to_pydict() == expected


@pytest.mark.parametrize("content", ["id_1,0.5,1.5\nid_2,2.5,0.5\n", ",3,5\nb,9,4\n"])
def test_a_first_row_that_happens_to_rise_is_no_header(file, content):
    assert len(open_source(file(content))) == 2
