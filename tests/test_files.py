import h5py
import numpy as np
import pytest

from vorodex.rows.files import open_file, open_ids, open_rows

ROWS = np.arange(600, dtype=np.float32).reshape(100, 6)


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


@pytest.mark.parametrize("dtype", ["float16", "float32", ">f8", "uint8", "int64"])
@pytest.mark.parametrize("order", "CF")
def test_rows_are_mapped_as_they_are(write, dtype, order):
    expected = (ROWS % 100).astype(dtype, order=order)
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
    assert open_file(write_hdf5(tmp_path / "rows.hdf5", distance=named)).metric == metric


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
    with pytest.raises(ValueError, match="not an array of numbers"):
        open_rows(write_npy(tmp_path / "rows.npy", ROWS.astype(object)))


def test_hdf5_without_the_part_lists_what_it_has(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["vectors"] = ROWS
    with pytest.raises(ValueError, match=r"no dataset 'train'.*vectors"):
        open_rows(tmp_path / "rows.h5")


def test_missing_files_other_suffixes_and_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        open_rows(tmp_path / "absent.npy")
    for path in write_npy(tmp_path / "rows.doc"), tmp_path:
        with pytest.raises(ValueError, match=r"\.npy, \.hdf5"):
            open_rows(path)


def test_one_axis_is_one_query(tmp_path):
    np.testing.assert_array_equal(open_rows(write_npy(tmp_path / "query.npy", ROWS[0]), "test"), ROWS[:1])


def test_ids_come_from_npy_only(tmp_path):
    ids = 2**60 + np.arange(5)
    np.testing.assert_array_equal(open_ids(write_npy(tmp_path / "ids.npy", ids)), ids)
    with pytest.raises(ValueError, match="cannot read ids"):
        open_ids(write_hdf5(tmp_path / "ids.h5"))
