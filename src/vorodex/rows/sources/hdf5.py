"""HDF5 files, such as those of ann-benchmarks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from vorodex.rows.sources.arrays import InMemory, Mapped
from vorodex.rows.sources.base import Request, Source, row_shape
from vorodex.rows.sources.named import choose_arrays, described

_ANN_BENCHMARKS_METRICS = {"euclidean": "l2", "angular": "cosine", "dot": "ip"}


def open_hdf5(path: Path, request: Request) -> Source:
    with _opened(path) as file:
        names: list[str] = []
        file.visit_links(names.append)
        datasets = {name: found for name in names if isinstance(found := file.get(name), h5py.Dataset)}
        vectors, ids = choose_arrays(path, {name: (d.shape or (), d.dtype) for name, d in datasets.items()}, request)
        dataset = datasets[vectors]
        shape = row_shape(str(path), dataset.shape or (), request.part)
        # Chunked, compressed and unwritten datasets have no offset; one linked from elsewhere has another file's.
        offset = dataset.id.get_offset() if dataset.file == file and dataset.id.get_storage_size() else None
        source: Source
        if offset is not None:
            source = Mapped(path, offset, shape, dataset.dtype)
        elif dataset.ndim == 1:
            source = InMemory(dataset[()].reshape(shape), str(path))
        else:
            source = _Chunked(path, vectors, dataset)
        if (named := file.attrs.get("distance")) is not None:
            named = named.decode(errors="replace") if isinstance(named, bytes) else str(named)
            source.metric = _ANN_BENCHMARKS_METRICS.get(named, named)
    return described(source, path, datasets, vectors, ids, _load)


class _Chunked(Source):
    def __init__(self, path: Path, name: str, dataset: h5py.Dataset) -> None:
        super().__init__(str(path), dataset.shape[1], dataset.dtype)
        self._path, self._dataset, self._count = path.absolute(), name, len(dataset)
        self._chunk_rows = dataset.chunks[0] if dataset.chunks else 1

    def __len__(self) -> int:
        return self._count

    def _blocks(self, rows: int) -> Iterator[np.ndarray]:
        rows = max(1, rows // self._chunk_rows) * self._chunk_rows  # so that no chunk is unpacked twice
        with _opened(self._path) as file:
            dataset = file[self._dataset]
            for start in range(0, len(self), rows):
                yield dataset[start : start + rows]


def _load(path: Path, name: str) -> np.ndarray:
    with _opened(path) as file:
        dataset = file[name]
        return np.asarray((dataset.asstr("utf-8") if h5py.check_string_dtype(dataset.dtype) else dataset)[()])


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (PermissionError, FileNotFoundError):
        raise
    except (OSError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is truncated, damaged or not an HDF5 file: {error}") from error
