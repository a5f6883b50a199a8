"""What every format must do."""

import json
import pickle
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from vorodex.rows.sources import base, open_source
from vorodex.rows.tables import text

ROWS = np.random.default_rng(0).integers(0, 100, (100, 6)).astype(np.float32)


def write_npy(path, rows):
    with path.open("wb") as file:
        np.save(file, rows)


def write_hdf5(path, rows, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("train", data=rows, **options)


def write_vecs(path, rows, dtype):
    path.write_bytes(b"".join(np.int32(len(row)).tobytes() + np.asarray(row, dtype).tobytes() for row in rows))


def write_bin(path, rows, dtype):
    path.write_bytes(np.uint32(rows.shape).tobytes() + rows.astype(dtype).tobytes())


def write_ipc(path, table, new=pa.ipc.new_file):
    with new(str(path), table.schema) as writer:
        writer.write_table(table, 40)


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def lists(rows):
    return pa.table({"v": pa.FixedSizeListArray.from_arrays(rows.ravel(), 6)})


WRITERS = {
    "lists.parquet": lambda path, rows: parquet.write_table(lists(rows), path, row_group_size=40 + len(rows) // 20),
    "wide.parquet": lambda path, rows: parquet.write_table(pa.table(list(rows.T.copy()), list("abcdef")), path),
    "file.arrow": lambda path, rows: write_ipc(path, pa.table({"v": rows.tolist()})),
    "stream.arrow": lambda path, rows: write_ipc(path, lists(rows), pa.ipc.new_stream),
    "objects.jsonl": lambda path, rows: write_lines(path, (json.dumps({"v": row}) for row in rows.tolist())),
    "arrays.jsonl": lambda path, rows: write_lines(path, rows.tolist()),
    "plain.csv": lambda path, rows: np.savetxt(path, rows, "%g", ","),
    "spaces.csv": np.savetxt,
    "whole.csv": lambda path, rows: np.savetxt(path, rows, "%d"),
    "padded.csv": lambda path, rows: np.savetxt(path, rows, "%10.5f", header="a b c d e f"),
    "lists.tsv": lambda path, rows: write_lines(path, ["v", *(f'"{row}"' for row in rows.tolist())]),
    "Größe.NPY": write_npy,
    "fortran.npy": lambda path, rows: write_npy(path, rows.astype(">i4", order="F")),
    "stored.npz": lambda path, rows: np.savez(path, rows),
    "zipped.npz": lambda path, rows: np.savez_compressed(path, rows),
    "fortran.npz": lambda path, rows: np.savez_compressed(path, np.asfortranarray(rows)),
    "v1.2 rows.H5": write_hdf5,
    "gzip.hdf5": lambda path, rows: write_hdf5(path, rows, chunks=(min(8, len(rows)), 3), compression="gzip"),
    "rows.fvecs": lambda path, rows: write_vecs(path, rows, "f4"),
    "rows.bvecs": lambda path, rows: write_vecs(path, rows, "u1"),
    "rows.ivecs": lambda path, rows: write_vecs(path, rows, "i4"),
    "rows.fbin": lambda path, rows: write_bin(path, rows, "f4"),
    "rows.u8bin": lambda path, rows: write_bin(path, rows, "u1"),
    "rows.i8bin": lambda path, rows: write_bin(path, rows, "i1"),
}


@pytest.fixture(params=WRITERS)
def name(request):
    return request.param


@pytest.fixture(params=["file", "folder"])
def source(request, name, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(text, "CHUNK_BYTES", 500)
    if request.param == "file":
        WRITERS[name](tmp_path / name, ROWS)
        return open_source(tmp_path / name)
    (tmp_path / "more").mkdir()
    for prefix, rows in zip(["2-", "10-", "more/1-"], np.split(ROWS, [30, 31]), strict=True):
        WRITERS[name](tmp_path / (prefix + name), rows)
    for other in ("README.md", "_SUCCESS", f"._{name}"):
        (tmp_path / other).write_text("not rows")
    return open_source(str(tmp_path))


def test_every_way_of_reading_gives_the_rows(source):
    assert (len(source), source.dim, source.ids, source.attributes) == (100, 6, None, None)
    pieces = list(source.pieces(7))
    assert all(1 <= len(piece) <= 7 for piece in pieces)
    for array in [*pieces, source.matrix(), source.matrix(memory=10)]:
        assert array.dtype == source.dtype and array.flags.c_contiguous and array.flags.aligned
    np.testing.assert_array_equal(np.concatenate(pieces), ROWS)
    np.testing.assert_array_equal(source.matrix(), ROWS)
    np.testing.assert_array_equal(source.matrix(memory=10), ROWS)
    assert isinstance(source.matrix(memory=10), np.memmap)


def test_parts_are_pickled_without_their_rows(source):
    sent = [pickle.dumps(part) for part in source.parts]
    assert max(map(len, sent)) < 2000
    np.testing.assert_array_equal(np.concatenate([pickle.loads(part).matrix() for part in sent]), ROWS)


@pytest.mark.parametrize("other", ["part-2.csv.gz", "more.PARQUET.tmp", "part-2.json", "part-10", "sub/part-3.zip"])
def test_a_folder_leaves_out_no_rows(tmp_path, other):
    WRITERS["plain.csv"](tmp_path / "part-1.csv", ROWS)
    (tmp_path / "sub").mkdir()
    for harmless in "part-1.csv.sha256", "part-1.txt", "dataset_info.json":
        (tmp_path / harmless).write_text("not rows")
    assert len(open_source(tmp_path)) == 100
    (tmp_path / other).write_text("rows")
    with pytest.raises(ValueError, match="seems to hold rows too"):
        open_source(tmp_path)


def test_an_array_is_neither_copied_nor_a_reason_to_import_pyarrow():
    assert open_source(ROWS).matrix() is ROWS
    code = "import sys, numpy, vorodex.rows.sources as s; s.open_source(numpy.eye(3)).matrix(); print(*sys.modules)"
    assert not {"pyarrow", "h5py"} & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


@pytest.mark.parametrize("name", ["fortran.npy", "zipped.npz", "gzip.hdf5", "lists.parquet", "plain.csv"])
def test_pieces_and_spooling_hold_little_at_a_time(name, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BLOCK_BYTES", 100_000)
    monkeypatch.setattr(text, "CHUNK_BYTES", 20_000)
    rows = np.tile(ROWS, (1000, 1))
    WRITERS[name](tmp_path / name, rows)
    source = open_source(tmp_path / name)
    tracemalloc.start()
    try:
        assert sum(map(len, source.pieces(1000))) == len(source.matrix(memory=1000)) == len(rows)
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes / 3
    finally:
        tracemalloc.stop()


def test_a_folder_has_one_type_one_width_and_one_format(tmp_path):
    write_npy(tmp_path / "a.npy", ROWS.astype(np.uint8))
    write_npy(tmp_path / "b.npy", ROWS[:0])
    write_npy(tmp_path / "c.npy", ROWS / 2)
    source = open_source(tmp_path)
    assert {part.matrix().dtype for part in source.parts} == {source.dtype} == {np.dtype("float32")}
    np.testing.assert_array_equal(source.matrix(), np.concatenate([ROWS, ROWS / 2]))
    write_npy(tmp_path / "d.npy", ROWS[:, :5])
    with pytest.raises(ValueError, match=r"d\.npy has 5 dimensions, but .*a\.npy has 6"):
        open_source(tmp_path)
    write_hdf5(tmp_path / "e.h5", ROWS)
    with pytest.raises(ValueError, match=r"one format.*a\.npy and .*e\.h5"):
        open_source(tmp_path)
