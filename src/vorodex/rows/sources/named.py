"""Finding the vectors and the ids among the named arrays of a .npz or HDF5 file."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from vorodex.rows.names import ID_NAMES, VECTOR_NAMES, listed, named_like
from vorodex.rows.sources.base import Kept, Request, Source

Arrays = Mapping[str, tuple[tuple[int, ...], np.dtype]]


def choose_arrays(path: Path, arrays: Arrays, request: Request) -> tuple[str, str | None]:
    """The names of the vectors and of the ids."""
    for name in (request.vector_column, request.id_column):
        if name and not (isinstance(name, str) and name in arrays):
            raise ValueError(f"there is no array {name!r} in {path}; it has {listed(arrays)}")
    vectors = str(request.vector_column or _obvious_vectors(path, arrays, request))
    ids = request.id_column or None
    if request.id_column is None and vectors != "test":
        kept, group = request.kept.ids, vectors[: vectors.rfind("/") + 1]
        beside = named_like(arrays, [group.casefold() + name for name in ID_NAMES])
        found = [kept] if kept in arrays else [] if kept == "" else beside or named_like(arrays, ID_NAMES)
        ids = next(iter(found), None)
    if ids is not None and request.part == "train" and arrays[ids][0] != arrays[vectors][0][:1]:
        shapes = f"{ids!r} has shape {arrays[ids][0]}, but {vectors!r} has {arrays[vectors][0]}"
        raise ValueError(f"{path} must have an id for each row: {shapes}")
    return vectors, ids


def described(
    source: Source,
    path: Path,
    names: Collection[str],
    vectors: str,
    ids: str | None,
    load: Callable[[Path, str], np.ndarray],
) -> Source:
    source.has_queries = "test" in names and vectors != "test"
    source.kept = Kept(ids=ids)
    source.layout = f"vectors in {vectors!r}" + f"; ids in {ids!r}" * (ids is not None)
    if ids is not None:
        source.load_ids = partial(load, path.absolute(), ids)
    return source


def _obvious_vectors(path: Path, arrays: Arrays, request: Request) -> str:
    if request.part in arrays:
        return request.part
    matrices = [name for name, (shape, dtype) in arrays.items() if len(shape) == 2 and dtype.kind in "biuf"]
    called = [name for name in matrices if name.rpartition("/")[2].casefold() in VECTOR_NAMES]
    for candidates in (named_like(matrices, VECTOR_NAMES), called, matrices, list(arrays)):
        if len(candidates) == 1:
            return candidates[0]
    raise ValueError(f"{path} has {listed(arrays)}: say which array holds the vectors, with --vector-column")
