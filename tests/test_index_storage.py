import contextlib
import errno
import itertools
import multiprocessing
import os
import pickle
import shutil
import signal

import numpy as np
import pytest
from index_data import (
    assert_finds,
    assert_same,
    build,
    clumps,
    kinds,
)
from test_storage import file_of, flip, intercept_io

from vorodex import Index, StorageError, storage
from vorodex.index import verification
from vorodex.storage import arrayfile, manifest

X, QUERIES = clumps(2600), clumps(20, seed=1)
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = [pytest.mark.usefixtures("through_lists"), pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]


@pytest.fixture
def path(tmp_path):
    build(X[:2500], attributes={"n": np.arange(2500)}).save(tmp_path / "pages.vdx")
    return tmp_path / "pages.vdx"


def changed(path):
    index = Index.load(path)
    index.add(X[2500:], attributes={"n": np.arange(2500, 2600)})
    index.remove(range(10))
    return index


def is_changed(path):
    """Asserts that the folder holds one of the two states, whole."""
    index = Index.load(path)
    index.verify()
    ids = np.arange(2500) if len(index) == 2500 else np.arange(10, 2600)
    assert len(index) == len(ids) and index.attributes(ids)["n"].to_pylist() == ids.tolist()
    assert_finds(index, QUERIES, X[ids], ids, least=0.85)
    return len(index) != 2500


def test_moved_read_only_non_ascii_path(path):
    hits = Index.load(path).search(QUERIES)
    moved = path.rename(path.with_name("Ünï 索引.vdx"))
    for entry in [*moved.iterdir(), moved]:
        entry.chmod(0o555)
    try:
        assert_same(Index.load(str(moved)).search(QUERIES), hits)
        changed(moved).save(path)
    finally:
        moved.chmod(0o755)
    assert is_changed(path) and not is_changed(moved)


def test_a_reader_keeps_its_state_and_the_next_load_sees_the_new_one(path):
    reader, hits = Index.load(path), Index.load(path).search(QUERIES)
    writer = changed(path)
    writer.retrain()
    writer.save(path)
    assert_same(reader.search(QUERIES), hits)
    assert is_changed(path)


def test_a_second_writer_is_refused_even_after_saving_elsewhere(path):
    second = Index.load(path)
    second.remove(20)
    changed(path).save(path)
    for _ in range(2):
        with pytest.raises(StorageError, match="newer commit"):
            second.save(path)
        second.save(path.with_name("elsewhere.vdx"))
    assert is_changed(path)


def test_what_is_not_an_index_is_neither_loaded_nor_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for place in tmp_path, tmp_path / "notes.txt":
        with pytest.raises(StorageError, match="refusing"):
            Index(3).save(place)
        with pytest.raises(StorageError, match="not a Vorodex index"):
            Index.load(place)
    assert os.listdir(tmp_path) == ["notes.txt"] and (tmp_path / "notes.txt").read_text() == "mine"
    storage.save(tmp_path / "other", {}, {})
    with pytest.raises(StorageError, match="is not an index"):
        Index.load(tmp_path / "other")


def test_a_newer_format(path):
    commit = storage.load(path)
    storage.save(path, commit.meta | {"index_format": 2}, commit.arrays)
    with pytest.raises(StorageError, match="newer"):
        Index.load(path)


@kinds
@pytest.mark.parametrize("name", [int, str])
def test_a_save_writes_only_what_changed(kind, name, tmp_path, monkeypatch):
    x, ids, written, real = clumps(12_000, 64), [name(i) for i in range(12_000)], [], arrayfile.write
    monkeypatch.setattr(arrayfile, "write", lambda *given: written.append(given[2].nbytes) or real(*given))

    def bytes_saved():
        written.clear()
        index.save(tmp_path)
        return sum(written)

    index = build(x[:10_000], ids=ids[:10_000], kind=kind, attributes={"n": range(10_000)})
    full, costs = bytes_saved(), []
    assert bytes_saved() < 1000
    for start in range(10_000, 12_000, 100):
        index = Index.load(tmp_path) if start % 300 else index
        index.add(x[start : start + 100], ids=ids[start : start + 100], attributes={"n": range(100)})
        index.remove(ids[start])
        costs.append(bytes_saved())
    assert costs[0] < full / 50 and np.mean(costs) < full / 20
    assert len(os.listdir(tmp_path)) < 60
    assert_same(Index.load(tmp_path).search(x[-200:]), index.search(x[-200:]))


def test_each_write_sync_and_rename_fails_in_turn(path, monkeypatch):
    for step in itertools.count():
        place, calls = shutil.copytree(path, path.with_name(str(step))), []
        index = changed(place)

        def fail(name, *_, step=step, calls=calls):
            calls.append(name)
            if len(calls) > step:
                raise OSError(errno.ENOSPC, "disk full")

        with monkeypatch.context() as patch, contextlib.suppress(OSError):
            intercept_io(patch, fail)
            index.save(place)
        assert is_changed(place) == ("replace" in calls[:step])
        index.save(place)
        assert is_changed(place)
        if len(calls) <= step:
            break
    assert step > 15


@forks
def test_the_writer_is_killed_at_each_step_in_turn(path, monkeypatch):
    index, outcomes = changed(path), []

    def work(step):
        calls = itertools.count()
        intercept_io(monkeypatch, lambda *_: next(calls) == step and os.kill(os.getpid(), signal.SIGKILL))
        index.save(path)

    while not any(outcomes):
        child = multiprocessing.get_context("fork").Process(target=work, args=[len(outcomes)])
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        outcomes.append(is_changed(path))
    assert len(outcomes) > 15


@kinds
def test_damage_anywhere_is_reported_and_never_gives_a_wrong_answer(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(arrayfile, "SMALL_BYTES", 0)  # so that arrays are checked as lazily as large ones are
    monkeypatch.setattr(arrayfile, "CHUNK_BYTES", 512)
    monkeypatch.setattr(verification, "BYTES_PER_QUERY", 1)
    monkeypatch.setattr(verification, "HEAD_START", 0)
    index = build(X[:2500], kind=kind, attributes={"n": np.arange(2500) % 2})
    index.tune(X[:100])
    index.add(X[2500:])
    index.remove(5)
    index.save(tmp_path)
    calls = [
        lambda index: list(index.search(QUERIES)),
        lambda index: [side for query in QUERIES[:3] for side in index.search(query, nprobe=3)],
        lambda index: list(index.search(QUERIES[:2], exact=True)),
        lambda index: list(index.search(QUERIES, exact=True)),
        lambda index: list(index.search(QUERIES, where={"n": 1})),
        lambda index: list(index.range_search(QUERIES[0], 40, nprobe=9)),
        lambda index: [index.get(range(6, 2600)), index.attributes(range(6, 2600))["n"]],
        lambda index: index.retrain() or [index.get(range(6, 2600))],
    ]
    answers, rng = [call(Index.load(tmp_path)) for call in calls], np.random.default_rng(0)
    for name, layout in manifest.read(tmp_path).arrays.items():
        file = file_of(tmp_path, name)
        whole = file.read_bytes()
        for share in (0.002, 0.05, 1) * bool(whole):
            damaged, size = np.frombuffer(whole, np.uint8).copy(), max(1, int(layout.data_bytes * share))
            damaged[rng.integers(layout.data_bytes - size + 1) :][:size] ^= rng.integers(1, 256, size, np.uint8)
            file.unlink()
            file.write_bytes(damaged)
            with pytest.raises(StorageError, match="checksum"):
                Index.load(tmp_path).verify()
            for call, answer in zip(calls, answers, strict=True):
                try:
                    loaded = Index.load(tmp_path)
                except StorageError:
                    break
                with contextlib.suppress(StorageError):
                    np.testing.assert_equal(list(map(np.asarray, call(loaded))), list(map(np.asarray, answer)))
        file.unlink()
        file.write_bytes(whole)


def test_damage_is_neither_copied_nor_pickled(tmp_path):
    build(clumps(4000)).save(tmp_path / "a")
    flip(file_of(tmp_path / "a", "originals"), 1000)
    for call in pickle.dumps, lambda index: index.save(tmp_path / "b"):
        index = Index.load(tmp_path / "a")
        with pytest.raises(StorageError, match="checksum"):
            call(index)


def test_a_truncated_file(path):
    os.truncate(file_of(path, "originals"), 1000)
    with pytest.raises(StorageError, match="truncated"):
        Index.load(path)


@pytest.mark.parametrize("name", ["originals", "coded", "blocks", "starts", "centroids", "tail.0.lists", "removed"])
def test_parts_that_do_not_fit_together_under_right_checksums(path, name):
    changed(path).save(path)
    commit = storage.load(path)
    array = commit.arrays[name]
    storage.save(path, commit.meta, {**commit.arrays, name: array + 10**6 if array.dtype.kind == "i" else array[:-2]})
    with pytest.raises(StorageError, match="do not fit together"):
        Index.load(path)


def test_a_pickled_copy_cannot_undo_a_later_save(tmp_path):
    index = build(clumps(10), path=tmp_path)
    first, second = (pickle.loads(pickle.dumps(index)) for _ in range(2))
    first.remove(0)
    first.save(tmp_path)
    with pytest.raises(StorageError, match="newer commit"):
        second.save(tmp_path)
    assert len(Index.load(tmp_path)) == 9
