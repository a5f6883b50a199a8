"""Files of arrays: .npy, .npz, HDF5 and those of the benchmark sets."""

import h5py
import numpy as np
import pytest
from test_files_sources import WRITERS

from vorodex.rows.labels import read_ids
from vorodex.rows.sources import open_source

ROWS = np.arange(600, dtype=np.float32).reshape(100, 6)


def open_rows(path, part="train"):
    return open_source(path, part=part).matrix()


def write_npy(path, rows=ROWS):
    with path.open("wb") as file:
        np.save(file, rows)
    return path


def write_hdf5(path, rows=ROWS, distance=None, userblock_size=None, **options):
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file.create_dataset("test", data=ROWS[:3] + 1)
        file.create_dataset("train", data=rows, **options)
        if distance is not None:
            file.attrs["distance"] = distance
    return path


@pytest.fixture(params=[(write_npy, "Größe.NPY"), (write_hdf5, "rows.hdf5"), (write_hdf5, "v1.2 rows.H5")])
def write(request, tmp_path):
    writer, name = request.param
    return lambda rows=ROWS: writer(tmp_path / name, rows)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8"])
def test_rows_are_mapped_as_they_are(write, dtype):
    expected = (ROWS % 100).astype(dtype)
    rows = open_rows(str(write(expected)))
    np.testing.assert_array_equal(rows, expected, strict=True)
    assert isinstance(rows, np.memmap) and not rows.flags.writeable


@pytest.mark.parametrize("options", [{}, {"chunks": (7, 6)}, {"compression": "gzip"}, {"userblock_size": 512}])
def test_hdf5_layouts_and_parts(tmp_path, options):
    path = write_hdf5(tmp_path / "rows.hdf5", **options)
    np.testing.assert_array_equal(open_rows(path), ROWS)
    np.testing.assert_array_equal(open_rows(path, "test"), ROWS[:3] + 1)


def test_hdf5_dataset_linked_from_another_file(tmp_path):
    write_hdf5(tmp_path / "real.hdf5")
    with h5py.File(tmp_path / "link.hdf5", "w") as file:
        file["train"] = h5py.ExternalLink("real.hdf5", "train")
        file["other"] = np.zeros(10_000)
    np.testing.assert_array_equal(open_rows(tmp_path / "link.hdf5"), ROWS)


@pytest.mark.parametrize(
    ("named", "metric"),
    [("euclidean", "l2"), (np.bytes_("angular"), "cosine"), ("dot", "ip"), ("jaccard", "jaccard"), (None, None)],
)
def test_the_metric_that_a_file_names(tmp_path, named, metric):
    assert open_source(write_hdf5(tmp_path / "rows.hdf5", distance=named)).metric == metric


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS[:0], "is empty"),
        (ROWS[0], r"shape \(6,\)"),
        (ROWS.reshape(10, 10, 6), "two axes"),
        (ROWS.astype(complex), "complex128"),
        (ROWS.astype("S5"), "real numbers"),
    ],
)
def test_arrays_that_are_not_rows(write, rows, message):
    with pytest.raises(ValueError, match=message):
        open_rows(write(rows))


@pytest.mark.parametrize(
    ("kept", "message"), [(0, "is empty"), (9, "is truncated"), (40, "is truncated"), (-1, "is truncated")]
)
def test_truncated_files(write, kept, message):
    path = write()
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=message):
        open_rows(path)


def test_another_kind_of_file_under_the_suffix(write):
    path = write()
    path.write_text("1,2\n3,4\n")
    with pytest.raises(ValueError, match=r"not (a \.npy|an HDF5) file"):
        open_rows(path)


def test_pickled_objects_are_not_loaded(tmp_path):
    with pytest.raises(ValueError, match="real numbers"):
        open_rows(write_npy(tmp_path / "rows.npy", ROWS.astype(object)))


def write_arrays(path, **arrays):
    if path.suffix == ".npz":
        return np.savez(path, **arrays)
    with h5py.File(path, "w") as file:
        file.update({name: x.astype("S") if x.dtype.kind == "U" else x for name, x in arrays.items()})


@pytest.mark.parametrize("name", ["rows.npz", "rows.h5"])
def test_vectors_and_ids_among_named_arrays(tmp_path, name):
    path, ids = tmp_path / name, np.array([f"{i:03}" for i in range(100)])
    write_arrays(path, Embeddings=ROWS, other=ROWS + 1, ids=ids)
    source = open_source(path)
    assert (source.ids.tolist(), source.has_queries) == (ids.tolist(), False)
    np.testing.assert_array_equal(source.matrix(), ROWS)
    write_arrays(path, a=ROWS, b=ROWS + 1, key=np.arange(100), id=np.arange(3))
    with pytest.raises(ValueError, match=r"'a', 'b'.*--vector-column"):
        open_source(path)
    with pytest.raises(ValueError, match=r"'id' has shape \(3,\)"):
        open_source(path, "b")
    with pytest.raises(ValueError, match="no array 'c'"):
        open_source(path, "c")
    source = open_source(path, "b", "key")
    assert source.ids.tolist() == list(range(100)) and open_source(path, "b", "").ids is None
    np.testing.assert_array_equal(source.matrix(), ROWS + 1)
    write_arrays(path, train=ROWS, test=ROWS[:3], ids=ids)
    assert open_source(path).has_queries and open_source(path, part="test").ids is None


def test_a_truncated_or_ragged_file_is_named_with_its_row(tmp_path):
    for name in "rows.fvecs", "rows.fbin", "Größe.NPY":
        WRITERS[name](path := tmp_path / name, ROWS)
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(ValueError, match=f"{name} is truncated: it ends in row 98"):
            open_rows(path)
    for rows in [*ROWS[:40], ROWS[40, :5], *ROWS[41:]], [*ROWS[:40], ROWS[40, :5], np.ones(7), *ROWS[42:]]:
        WRITERS["rows.fvecs"](path := tmp_path / "rows.fvecs", rows)
        with pytest.raises(ValueError, match=r"rows\.fvecs is ragged.*row 40 has 5 dimensions"):
            open_rows(path)


def test_missing_files_other_suffixes_and_empty_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        open_rows(tmp_path / "absent.npy")
    with pytest.raises(FileNotFoundError, match="embed it"):
        open_rows("What is e-means? " * 100)
    for path in write_npy(tmp_path / "rows.doc"), tmp_path:
        with pytest.raises(ValueError, match=r"\.npy, \.npz, \.hdf5"):
            open_rows(path)


def test_one_axis_is_one_query(tmp_path):
    np.testing.assert_array_equal(open_rows(write_npy(tmp_path / "query.npy", ROWS[0]), "test"), ROWS[:1])


def test_ids_come_from_npy_only(tmp_path):
    ids = 2**60 + np.arange(5)
    np.testing.assert_array_equal(read_ids(write_npy(tmp_path / "ids.npy", ids)), ids)
    with pytest.raises(ValueError, match="cannot read ids"):
        read_ids(write_hdf5(tmp_path / "ids.h5"))


def test_ids_are_those_beside_the_vectors_in_their_group(tmp_path):
    arrays = {"g/emb": ROWS, "g/IDs": np.arange(100) + 5, "h/ids": np.arange(100), "h/other": ROWS + 1}
    write_arrays(tmp_path / "rows.h5", **arrays)
    assert open_source(tmp_path / "rows.h5").ids[0] == 5
