import errno
import itertools
import json
import os
import shutil
import stat
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as strategies

from vorodex.storage import StorageError, load, manifest, save

ROWS = 4096  # of 256 bytes: large enough to be mapped, with 16 rows to a chunk


def state(seed):
    rng = np.random.default_rng(seed)
    return {"large": rng.random((ROWS, 64), np.float32), "small": rng.integers(0, 99, 10)}


def is_verified(commit):
    return all(mapping is None or mapping.verified for mapping in commit._mappings.values())


def assert_holds(commit, seed):
    assert commit.meta == {"seed": seed}
    assert commit.arrays.keys() == state(seed).keys()
    for name, array in state(seed).items():
        commit.verify(name)
        np.testing.assert_array_equal(commit.arrays[name], array, strict=True)


def save_state(path, seed, parent=None):
    return save(path, {"seed": seed}, state(seed), parent)


def file_of(path, name):
    return path / manifest.read(path).arrays[name].file


def flip(file, position):
    with file.open("r+b") as stream:
        stream.seek(position)
        byte = stream.read(1)[0]
        stream.seek(position)
        stream.write(bytes([byte ^ 1]))


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.suffix != ".lock"}


def python(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)], text=True, **options)


@pytest.fixture
def path(tmp_path):
    save_state(tmp_path / "pages.vdx", 0)
    return tmp_path / "pages.vdx"


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    strategies.arrays(
        strategies.boolean_dtypes() | strategies.integer_dtypes() | strategies.floating_dtypes(),
        strategies.array_shapes(min_dims=0, min_side=0),
    )
)
def test_any_plain_array_comes_back_read_only_and_aligned(tmp_path_factory, array):
    path = tmp_path_factory.mktemp("index")
    for commit in save(path, {}, {"a": array}), load(path):
        loaded = commit.arrays["a"]
        np.testing.assert_array_equal(loaded, array.astype(array.dtype.name), strict=True)
        assert type(loaded) is np.ndarray
        assert not loaded.flags.writeable
        assert loaded.ctypes.data % 64 == 0


@pytest.mark.parametrize("shape", [(3_000_001,), (20_001, 301), (3, 2_000_000), (1000, 30, 20)])
@pytest.mark.parametrize("arrange", [np.asarray, np.asfortranarray, lambda array: array[::-2]])
def test_large_arrays_in_any_order(tmp_path, shape, arrange):
    array = arrange(np.random.default_rng(0).integers(0, 1 << 16, shape, np.uint16))
    save(tmp_path, {}, {"a": array})
    commit = load(tmp_path)
    commit.verify("a")
    loaded = commit.arrays["a"]
    assert np.array_equal(loaded, array)
    assert type(loaded) is np.ndarray and loaded.flags.c_contiguous and not loaded.flags.writeable
    assert loaded.ctypes.data % 64 == 0


def test_no_arrays_and_rich_meta(tmp_path):
    meta = {"name": "größe 北", "id": 2**63 - 1, "scale": [0.1, 1e-300], "none": None}
    save(tmp_path, meta, {})
    commit = load(tmp_path)
    assert (commit.meta, commit.arrays, is_verified(commit)) == (meta, {}, True)


@pytest.mark.parametrize(
    ("meta", "arrays"), [({}, {"a": np.array([None])}), ({}, {"a": np.array(["x"])}), ({1: {2}}, {})]
)
def test_what_would_need_pickle_is_refused(tmp_path, meta, arrays):
    with pytest.raises(TypeError):
        save(tmp_path / "new", meta, arrays)
    assert not (tmp_path / "new").exists()


def test_moved_read_only_non_ascii_path(path):
    moved = path.rename(path.with_name("Ünï 索引.vdx"))
    before = sorted(os.listdir(moved))
    for entry in [*moved.iterdir(), moved]:
        entry.chmod(0o555)
    try:
        assert_holds(load(str(moved)), 0)
        assert sorted(os.listdir(moved)) == before
    finally:
        moved.chmod(0o755)


def test_only_the_chunks_asked_for_are_checked(path):
    flip(file_of(path, "large"), 1000 * 256)
    commit = load(path)
    commit.verify("large", np.array([[0, 991], [1008, -1]]))
    commit.verify("large", [])
    for rows in [992], [5, 1007], slice(0, 993), None, None:
        with pytest.raises(StorageError, match=r"damaged.*checksum"):
            commit.verify("large", rows)
    assert not is_verified(commit)


def test_threads_verify_everything_between_them(path):
    commit = load(path)
    commit.verify("large", np.arange(ROWS - 64))
    assert not is_verified(commit)
    commit = load(path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: commit.verify("large", rows), np.arange(ROWS).reshape(-1, 16)))
    assert is_verified(commit)


def test_a_chunk_is_checked_once(path, monkeypatch):
    commit = load(path)
    commit.verify("large", [3])
    monkeypatch.setattr("vorodex.storage.arrayfile.xxh3_64_intdigest", lambda *_: 0)
    commit.verify("large", [3, 4])
    with pytest.raises(StorageError):
        commit.verify("large", [64])


def test_damage_to_a_small_array_is_found_on_loading(path):
    flip(file_of(path, "small"), 3)
    with pytest.raises(StorageError, match="checksum"):
        load(path)


def test_a_file_from_another_index_is_found(path, tmp_path):
    save_state(tmp_path / "other", 1)
    shutil.copy(file_of(tmp_path / "other", "large"), file_of(path, "large"))
    with pytest.raises(StorageError, match="checksum"):
        load(path).verify("large", [0])


@pytest.mark.parametrize("name", ["large", "small"])
@pytest.mark.parametrize(
    ("size", "message"), [(0, "truncated"), (50, "truncated"), (1 << 21, "damaged"), (None, "missing")]
)
def test_array_file_of_the_wrong_size(path, name, size, message):
    file_of(path, name).unlink() if size is None else os.truncate(file_of(path, name), size)
    with pytest.raises(StorageError, match=f"is {message}"):
        load(path)


def test_every_cut_and_every_altered_byte_of_the_manifest(path):
    file = path / "manifest.json"
    text = file.read_bytes()
    for position in range(len(text)):
        file.write_bytes(text[:position])
        with pytest.raises(StorageError, match="is truncated"):
            load(path)
        file.write_bytes(text)
        flip(file, position)
        with pytest.raises(StorageError, match="damaged"):
            load(path)


@pytest.mark.parametrize("entry", [{"shape": [1 << 60, 64]}, {"shape": [-1]}, {"dtype": "object"}, {"file": "../x"}])
def test_impossible_entry_under_a_right_checksum(path, entry):
    document = json.loads((path / "manifest.json").read_text())
    document["commit"]["arrays"]["large"].update(entry)
    document["checksum"] = manifest._checksum(document["commit"])
    (path / "manifest.json").write_text(json.dumps(document))
    with pytest.raises(StorageError, match="truncated"):
        load(path)


def test_newer_format_is_neither_read_nor_replaced(path):
    (path / "manifest.json").write_text('{"format": "vorodex", "version": 2}')
    before = contents(path)
    for action in lambda: load(path), lambda: save_state(path, 1):
        with pytest.raises(StorageError, match="newer format version 2"):
            action()
    assert contents(path) == before


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_what_is_not_an_index_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    for place in tmp_path, tmp_path / name:
        with pytest.raises(StorageError, match="not a Vorodex index"):
            load(place)
        with pytest.raises(StorageError, match="refusing"):
            save_state(place, 0)
    assert os.listdir(tmp_path) == [name]
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_missing_places(tmp_path):
    with pytest.raises(FileNotFoundError, match="no index"):
        load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="no folder"):
        save_state(tmp_path / "absent" / "pages.vdx", 0)


def test_replacing_removes_our_old_files_only(path):
    (path / "notes.txt").write_text("mine")
    save_state(path, 1)
    assert_holds(load(path), 1)
    assert contents(path).keys() == {"manifest.json", "notes.txt", *(file_of(path, name).name for name in state(1))}


def test_a_damaged_index_can_be_replaced(path):
    (path / "manifest.json").write_bytes(b"\0" * 100)
    save_state(path, 1)
    assert_holds(load(path), 1)


def test_unchanged_arrays_are_not_written_again(path):
    large, tail = file_of(path, "large"), np.arange(5)
    first = load(path)
    second = save(path, {}, {"large": first.arrays["large"], "tail": tail}, first)
    tail_file = file_of(path, "tail")
    assert not is_verified(second)
    third = save(path, {}, {"renamed": first.arrays["large"], "tail": tail, "equal": tail.copy()}, second)
    assert (file_of(path, "renamed"), file_of(path, "tail")) == (large, tail_file)
    assert file_of(path, "equal") != tail_file
    third.verify("renamed")
    assert is_verified(third)


@pytest.mark.skipif(sys.platform == "win32", reason="mapped files cannot be deleted")
@pytest.mark.parametrize("lose", [shutil.rmtree, lambda path: file_of(path, "large").unlink()])
def test_files_deleted_since_loading_are_written_again(path, lose):
    commit = load(path)
    lose(path)
    save(path, commit.meta, commit.arrays, commit)
    assert_holds(load(path), 0)


@pytest.mark.parametrize("with_parent", [True, False])
@pytest.mark.parametrize("view", [lambda array: array, lambda array: array[:100].T])
def test_damage_is_not_copied_under_a_fresh_checksum(path, tmp_path, with_parent, view):
    flip(file_of(path, "large"), 0)
    commit = load(path)
    with pytest.raises(StorageError, match="checksum"):
        save(tmp_path / "copy", {}, {"a": view(commit.arrays["large"])}, commit if with_parent else None)
    assert not contents(tmp_path / "copy")


def test_a_parent_from_elsewhere_replaces(path, tmp_path):
    other = save_state(tmp_path / "other", 1)
    save(path, other.meta, other.arrays, other)
    assert_holds(load(path), 1)
    assert_holds(load(tmp_path / "other"), 1)


def test_saving_over_a_newer_commit_is_refused(path, monkeypatch):
    first, second = load(path), load(path)
    save_state(path, 1, first)
    monkeypatch.chdir(path.parent)
    for stale in first, second:
        with pytest.raises(StorageError, match="newer commit"):
            save_state(path.name, 2, stale)
    assert_holds(load(path), 1)


def test_one_of_several_simultaneous_writers_wins(path):
    together = threading.Barrier(4)

    def write(seed):
        parent = load(path)
        together.wait()
        return save_state(path, seed, parent).meta["seed"]

    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(write, seed) for seed in range(1, 5)]
    (winner,) = [attempt.result() for attempt in attempts if not isinstance(attempt.exception(), StorageError)]
    assert_holds(load(path), winner)


def test_a_reader_in_another_process_keeps_its_state(path):
    code = """
        import sys
        from vorodex.storage import load
        commit = load(sys.argv[1])
        print("loaded", flush=True)
        input()
        commit.verify("large")
        print(commit.arrays["large"].sum(), load(sys.argv[1]).meta["seed"])
    """
    with python(code, path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        save_state(path, 1, load(path))
        assert reader.communicate("\n")[0].split() == [str(state(0)["large"].sum()), "1"]


def test_a_save_in_the_middle_of_a_load(path, monkeypatch):
    def read_then_save(folder):
        monkeypatch.undo()
        old = manifest.read(folder)
        save_state(path, 1)
        return old

    monkeypatch.setattr(manifest, "read", read_then_save)
    assert_holds(load(path), 1)


def intercept_io(patch, before):
    def intercept(name, real):
        def call(*arguments):
            before(name, *arguments)
            return real(*arguments)

        patch.setattr(os, name, call)

    for name in "write", "fsync", "replace":
        intercept(name, getattr(os, name))


@pytest.mark.skipif(sys.platform == "win32", reason="folders cannot be synced")
def test_everything_is_synced_before_the_swap_and_the_swap_after(tmp_path, monkeypatch):
    events = []

    def record(name, target, *_):
        if name != "write":
            events.append(
                "swap" if name == "replace" else "folder" if stat.S_ISDIR(os.fstat(target).st_mode) else "file"
            )

    intercept_io(monkeypatch, record)
    save_state(tmp_path / "new", 0)
    assert events == ["folder", "file", "file", "file", "folder", "swap", "folder"]


def test_short_writes_are_continued(tmp_path, monkeypatch):
    write = os.write
    monkeypatch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:1000]))
    save_state(tmp_path, 0)
    assert_holds(load(tmp_path), 0)


def assert_whole_and_open_to_retry(path, first_save, parent):
    if (path / "manifest.json").exists():
        commit = load(path)
        assert_holds(commit, 1 if first_save else commit.meta["seed"])
    else:
        assert first_save
    save_state(path, 2, parent)
    assert_holds(load(path), 2)
    assert len(contents(path)) == 3 or sys.platform == "win32"


@pytest.mark.parametrize("first_save", [True, False])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "disk full"), KeyboardInterrupt()], ids=["full", "ctrl-c"])
@pytest.mark.parametrize("lasting", [True, False])
def test_each_write_sync_and_rename_fails_in_turn(tmp_path, monkeypatch, first_save, failure, lasting):
    failures = 0
    for step in itertools.count():
        path, calls = tmp_path / str(step), []
        parent = None if first_save else save_state(path, 0)

        def fail(name, *_, step=step, calls=calls):
            calls.append(name)
            if len(calls) == step + 1 or (lasting and len(calls) > step):
                raise failure

        with monkeypatch.context() as patch:
            intercept_io(patch, fail)
            try:
                parent = save_state(path, 1, parent)
            except type(failure):
                failures += 1
        if not first_save and "replace" not in calls[:step]:
            assert_holds(load(path), 0)
        assert_whole_and_open_to_retry(path, first_save, parent)
        if len(calls) <= step:
            break
    assert failures >= 11  # five writes, three file syncs, two folder syncs and the rename


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("first_save", [True, False])
def test_the_writer_dies_at_each_step_in_turn(tmp_path, monkeypatch, first_save):
    for step in itertools.count():
        path, calls = tmp_path / str(step), itertools.count()
        parent = None if first_save else save_state(path, 0)
        if not (child := os.fork()):
            try:
                intercept_io(monkeypatch, lambda *_, step=step, calls=calls: next(calls) == step and os._exit(9))
                save_state(path, 1, parent)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        assert_whole_and_open_to_retry(path, first_save, None)
        if status == 0:
            break
    assert step >= 11
