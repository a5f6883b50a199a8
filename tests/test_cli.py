import csv
import io
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pytest

import vorodex
from vorodex.cli import demo, main, outputs
from vorodex.cluster import model
from vorodex.simd import CPU

RANDOM = np.random.default_rng(0)
TRUE_LABELS = np.arange(600) % 3
ROWS = (RANDOM.normal(size=(600, 8)) + 30 * np.eye(8)[TRUE_LABELS]).astype(np.float32)
QUERIES = (ROWS[:7] + RANDOM.normal(size=(7, 8))).astype(np.float32)
DISTANCES = ((QUERIES[:, None] - ROWS) ** 2).sum(axis=2)
NEAREST = DISTANCES.argsort(axis=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS)
    np.save("queries.npy", QUERIES)
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        with pytest.raises(SystemExit) as ended:
            main(words[0].split() + list(words[1:]))
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run


@pytest.fixture
def index():
    vorodex.Index.build(ROWS, random_state=0).save("rows.vdx")


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def facts(text):
    return {name: value.strip() for name, value in (line.split("  ", 1) for line in text.splitlines())}


def notes(text):
    """The lines on stderr, but for the one that a first run adds."""
    return [line for line in text.splitlines() if "compiling" not in line]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def python(code, **options):
    return subprocess.Popen([sys.executable, "-c", textwrap.dedent(code)], text=True, **options)


def test_help_lists_the_commands_and_imports_nothing_heavy():
    ended = subprocess.run([sys.executable, "-X", "importtime", "-m", "vorodex"], capture_output=True, text=True)
    assert ended.returncode == 0
    assert all(name in ended.stdout for name in ["demo", "cluster", "build", "search", "dedup", "info"])
    imported = {line.split("|")[-1].strip() for line in ended.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "rich", "sklearn", "h5py"}


def test_cluster_writes_labels_and_centroids(run, folder):
    printed = facts(run("cluster rows.npy -k 3 --seed 0 --labels labels.npy --centroids centroids.CSV").out)
    labels, centroids = np.load("labels.npy"), np.loadtxt("centroids.CSV", np.float32, delimiter=",", skiprows=1)
    np.testing.assert_array_equal(labels, labels[:3][TRUE_LABELS])
    np.testing.assert_array_equal(centroids, vorodex.KMeans(3, random_state=0).fit(ROWS).cluster_centers_)
    assert printed["Clusters"] == "3, of 200 to 200 rows (mean 200)"
    assert float(printed["Error per row"]) == pytest.approx(((ROWS - centroids[labels]) ** 2).sum(1).mean(), rel=1e-4)
    assert sorted(os.listdir(folder)) == ["centroids.CSV", "labels.npy", "queries.npy", "rows.npy"]


def test_cluster_passes_its_settings_on(run, monkeypatch):
    seen, fit = [], model.fit_rows
    monkeypatch.setattr(model, "fit_rows", lambda *given: seen.append(given[2:]) or fit(*given))
    run("cluster rows.npy -k 3 --algorithm lloyd --metric cosine --epochs 4 --n-init 2 --threads 1 --seed 5")
    run("cluster rows.npy -k 3 --balance 1.5 --checkpoint progress --memory 1GB --device cpu")
    (first, seed), (second, _) = seen
    assert (first.algorithm, first.metric, first.epochs, first.tries, first.threads, seed) == (
        "lloyd",
        "cosine",
        4,
        2,
        1,
        5,
    )
    assert (second.balance, second.checkpoint.name, second.memory) == (1.5, "progress", 10**9)


def test_cluster_imports_no_library_that_it_does_not_need():
    command = [sys.executable, "-X", "importtime", "-m", "vorodex", "cluster", "rows.npy", "-k", "3"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "numba" in imported and not imported & {"sklearn", "pyarrow", "h5py", "torch", "pandas"}


@pytest.mark.parametrize("effort", ["", "--exact", "--recall 0.99", "--nprobe 6 --threads 1"])
def test_search_pipes_csv(run, index, effort):
    lines = table(run(f"search rows.vdx queries.npy -k 2 {effort}").out)
    expected = [(query, rank, NEAREST[query, rank - 1]) for query in range(7) for rank in (1, 2)]
    assert [(int(line["query"]), int(line["rank"]), int(line["id"])) for line in lines] == expected
    np.testing.assert_allclose([float(line["distance"]) for line in lines], np.sort(DISTANCES)[:, :2].ravel(), 1e-4)


def test_build_with_settings_and_ids_then_search_into_files(run):
    ids = 2**60 + np.arange(600)
    np.save("ids.npy", ids)
    built = facts(run("build rows.npy -o rows.vdx --kind flat --nlist 6 --dtype float16 --ids ids.npy --seed 1").out)
    described = facts(run("info rows.vdx").out)
    for printed in built, described:
        assert printed.items() >= {"Rows": "600", "Dimensions": "8", "Kind": "flat", "Type": "float16"}.items()
        assert printed["Lists"].startswith("6, ")
    assert not run("search rows.vdx queries.npy -k 1 --exact -o found.npy").out
    np.testing.assert_array_equal(np.load("found.npy"), ids[NEAREST[:, :1]])
    run("search rows.vdx queries.npy -k 1 --exact -o found.csv")
    np.testing.assert_array_equal(
        np.loadtxt("found.csv", np.int64, delimiter=",", skiprows=1, usecols=2), ids[NEAREST[:, 0]]
    )


def test_string_ids_stay_text(run, monkeypatch):
    names = ["=1+1", "007", 'a,"b"', "[red]\x1b[2J"]
    np.save("ids.npy", names)
    np.save("line.npy", np.arange(4, dtype=np.float32)[:, None])
    np.save("zero.npy", [0])
    run("build line.npy -o line.vdx --ids ids.npy")
    assert [line["id"] for line in table(run("search line.vdx zero.npy").out)] == ["'=1+1", *names[1:]]
    run("search line.vdx zero.npy -k 5 -o found.npy")
    assert np.load("found.npy").tolist() == [[*names, ""]]
    run("dedup line.vdx --radius 0.1 -o groups.npy")
    assert sorted(np.load("groups.npy")[:, 0]) == sorted(names)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "[red]\\x1b[2J" in run("search line.vdx zero.npy").out


def test_one_query_and_more_neighbours_than_rows(run, index):
    np.save("one.npy", QUERIES[0])
    assert sorted(int(line["id"]) for line in table(run("search rows.vdx one.npy -k 700").out)) == list(range(600))


def test_a_terminal_gets_the_start_of_a_table(run, index, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = run("search rows.vdx queries.npy").out.splitlines()
    assert len(lines) == 2 + outputs.TERMINAL_ROWS + 1
    assert "20 more lines" in lines[-1]


def test_hdf5_gives_rows_queries_and_metric(run, index):
    with h5py.File("set.hdf5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = ROWS, 5 * ROWS[40:43], "angular"
    assert facts(run("info set.hdf5").out).items() >= {"Rows": "600", "Metric": "cosine"}.items()
    assert facts(run("cluster set.hdf5 -k 3").out)["Metric"] == "cosine"
    assert facts(run("build set.hdf5 -o set.vdx --metric ip").out)["Metric"] == "ip"
    assert facts(run("build set.hdf5 -o set.vdx --overwrite").out)["Metric"] == "cosine"
    assert [line["id"] for line in table(run("search set.vdx set.hdf5 -k 1").out)] == ["40", "41", "42"]
    assert "warning: set.hdf5 names the metric cosine, but the index uses l2" in run("search rows.vdx set.hdf5").err


@pytest.mark.parametrize("source", ["copies.npy", "copies.vdx"])
def test_dedup(run, source):
    np.save("copies.npy", np.concatenate([ROWS, ROWS[[9, 5, 5]] + 0.001]))
    run("build copies.npy -o copies.vdx")
    printed, groups = run(f"dedup {source} --radius 0.001"), {}
    for line in table(printed.out):
        groups.setdefault(line["group"], set()).add(int(line["id"]))
    assert sorted(groups.values(), key=min) == [{5, 601, 602}, {9, 600}]
    assert "5 of 603 rows" in printed.err and "leaves 600" in printed.err
    run(f"dedup {source} --radius 0.001 -o groups.npy")
    ids, group = np.load("groups.npy").T
    assert sorted(ids) == list(range(603)) and len(set(group)) == 600


def test_version(run):
    assert run("--version").out == f"vorodex {vorodex.__version__}\n"


def test_info_names_the_instructions(run):
    assert facts(run("info").out)["Instructions"] == CPU.name


def test_demo_reaches_the_recall_it_asks_for(run):
    lines = [line.split() for line in run("demo --rows 30000").out.splitlines()]
    recalls = {words[0]: float(words[1]) for words in lines[-4:]}
    assert recalls.pop("exact") == 1
    assert len(recalls) == 3
    assert all(measured >= float(asked.removeprefix("recall=")) - 0.02 for asked, measured in recalls.items())


def test_demo_recall_counts_ties_and_misses():
    assert demo.recalls(np.array([[1.0, 2, 2, 3]]), np.array([[1.0, 2, 2, 2]])).tolist() == [0.75]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("frobnicate", 2, "No such command"),
        ("cluster rows.npy", 2, "--clusters"),
        ("cluster rows.npy -k many", 2, "integer"),
        ("cluster absent.npy -k 3", 1, "no file absent.npy"),
        ("cluster rows.npy -k 601 --labels labels.npy", 1, "601"),
        ("cluster rows.npy -k 3 --labels ./rows.npy", 1, "also uses rows.npy"),
        ("cluster rows.npy -k 3 --labels hard-link.npy", 1, "also uses rows.npy"),
        ("cluster rows.npy -k 3 --labels same.npy --centroids same.npy", 1, "also uses same.npy"),
        ("cluster rows.npy -k 3 --checkpoint rows.npy", 1, "also uses rows.npy"),
        ("cluster rows.npy -k 3 --labels labels.doc", 1, ".csv, .jsonl, .parquet, .npy"),
        ("cluster rows.npy -k 3 --labels absent/labels.npy", 1, "no folder"),
        ("cluster rows.npy -k 3 --device tpu", 1, "tpu"),
        ("cluster rows.npy -k 3 --id-column key", 1, "no column 'key'"),
        ("build rows.npy -o new.vdx --ray local", 2, "needs --shards"),
        ("build rows.npy -o new.vdx --shards 2 --memory 1GB", 2, "do not go with --shards"),
        ("search rows.vdx queries.npy --ray local", 2, "built with --shards"),
        ("build rows.npy -o rows.npy", 1, "refusing"),
        ("build rows.npy -o .", 1, "refusing"),
        ("build rows.npy -o rows.vdx --overwrite --metric manhattan", 1, "manhattan"),
        ("build rows.npy -o rows.vdx --overwrite --ids queries.npy", 1, "ids"),
        ("build nan.npy -o rows.vdx --overwrite", 1, "row 4"),
        ("search rows.vdx queries.npy -o queries.npy", 1, "also uses"),
        ("search rows.vdx queries.npy -o rows.vdx/found.csv", 1, "also uses"),
        ("search rows.vdx queries.npy --exact --nprobe 2", 1, "nprobe"),
        ("search rows.vdx nan.npy", 1, "query 4"),
        ("search queries.npy rows.vdx", 1, "queries.npy is not a Vorodex index"),
        ("search rows.vdx queries.npy --show text", 1, "no attribute 'text'"),
        ("search rows.vdx queries.npy --show text -o found.npy", 2, "only the ids"),
        ("search rows.npy queries.npy", 1, "not a Vorodex index"),
        ("search absent.vdx queries.npy", 1, "no index"),
        ("info empty.vdx", 1, "index"),
        ("dedup rows.vdx --radius 1 --metric cosine", 1, "built with l2"),
    ],
)
def test_errors_are_one_line_and_change_nothing(run, index, folder, words, status, message):
    np.save("nan.npy", np.where(np.arange(600)[:, None] == 4, np.nan, ROWS))
    os.mkdir("empty.vdx")
    os.link("rows.npy", "hard-link.npy")
    before = files(folder)
    printed = run(words, status=status)
    assert not printed.out
    (line,) = notes(printed.err)
    assert line.startswith("vorodex: error: ") and message in line
    assert files(folder) == before


def test_control_characters_in_a_name_stay_text(run):
    assert "no file a\\x1b[2J b.npy" in run("info", "a\x1b[2J\nb.npy", status=1).err


def test_a_library_warning_is_one_line(run):
    np.save("equal.npy", np.ones((50, 8), np.float32))
    (line,) = notes(run("cluster equal.npy -k 8").err)
    assert line.startswith("vorodex: warning: ")


def test_a_failed_write_keeps_the_old_output(run, index, folder, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    (folder / "found.csv").write_text("old")
    before = files(folder)
    monkeypatch.setattr(os, "fsync", full)
    assert "No space" in run("search rows.vdx queries.npy -o found.csv", status=1).err
    assert files(folder) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_a_native_call_that_never_returns(index, folder):
    code = """
        import hashlib, os, signal
        from vorodex.cli import demo, main

        def stuck(descriptor):
            print("writing", flush=True)
            hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        os.fsync = stuck
        main("search rows.vdx queries.npy -o found.csv".split())
    """
    before = files(folder)
    with python(code, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == "writing\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1].endswith("vorodex: interrupted\n")
        finally:
            process.kill()
    assert process.returncode == 130
    assert files(folder) == before


def test_a_closed_pipe_ends_quietly(index):
    code = "from vorodex.cli import demo, main; main('search rows.vdx rows.npy -k 100'.split())"
    with python(code, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == "query,rank,id,distance\n"
        process.stdout.close()
        assert "rror" not in process.stderr.read()


def test_build_keeps_an_index_that_is_there(run):
    run("build rows.npy -o rows.vdx")
    assert "--overwrite" in run("build queries.npy -o rows.vdx", status=1).err
    Path("gone.txt").write_text("3\n4\n")
    assert facts(run("remove rows.vdx --ids gone.txt").out)["Rows"] == "598"
    assert facts(run("build rows.npy -o rows.vdx --overwrite").out)["Rows"] == "600"
