"""Saving and loading one consistent set of arrays."""

import json
import os
import secrets
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vorodex.storage import arrayfile, manifest
from vorodex.storage.arrayfile import Layout
from vorodex.storage.disk import Result
from vorodex.storage.errors import StorageError
from vorodex.storage.folder import claimed, publish
from vorodex.storage.manifest import Manifest, NewerFormatError


class Commit:
    """One saved state: `meta` and read-only `arrays`. It stays readable whatever is saved after it."""

    def __init__(
        self, path: Path, saved: Manifest, arrays: dict[str, np.ndarray], given: Mapping[str, np.ndarray]
    ) -> None:
        self.path = path
        self.manifest, self.meta = saved, saved.meta
        self.arrays: Mapping[str, np.ndarray] = arrays
        self._layouts = saved.arrays
        self._mappings = {name: arrayfile.mapping_of(array) for name, array in arrays.items()}
        self._given = {name: weakref.ref(array) for name, array in given.items()}
        # A save that fails may still have swapped the manifest, and trying again must not count as a second writer.
        self._replaceable = {saved.id}

    def verify(self, name: str, rows: ArrayLike | slice | None = None) -> None:
        """Raise `StorageError` unless these rows of an array, or all of them, match their checksums.

        Rows count from 0; padding of -1 among them is harmless. What has passed is not checked again.
        """
        if (mapping := self._mappings[name]) is not None:
            mapping.verify(rows)

    def bare(self) -> "Commit":
        """Without its arrays: enough for another process to know whether someone has saved there since."""
        return Commit(self.path, Manifest(self.manifest.id, {}, {}), {}, {})

    def _stored(self, array: np.ndarray) -> tuple[Layout, np.ndarray] | None:
        """This commit's file and view for an array that it loaded or saved, if the file is still there."""
        for name, layout in self._layouts.items():
            if array is self.arrays[name] or (name in self._given and array is self._given[name]()):
                file = self.path / layout.file
                if file.exists() and file.stat().st_size == layout.file_bytes:
                    return layout, self.arrays[name]
        return None


def load(path: str | os.PathLike[str]) -> Commit:
    """Open the current commit. Large arrays are mapped, and checked only as `Commit.verify` asks."""
    return current(path, mapped)


def current(path: str | os.PathLike[str], opened: Callable[[Path, Manifest], Result]) -> Result:
    """What `opened` makes of the folder's manifest, whose files may go at any time."""
    folder = Path(path).resolve()
    if not folder.exists():
        raise FileNotFoundError(f"there is no index at {path}")
    saved = manifest.read(folder)
    while True:
        try:
            return opened(folder, saved)
        except FileNotFoundError as error:
            tried, saved = saved, manifest.read(folder)  # a save may have replaced the commit meanwhile
            if saved.id == tried.id:
                raise StorageError(f"{folder} is damaged: its file {Path(error.filename).name} is missing") from error


def mapped(folder: Path, saved: Manifest) -> Commit:
    """The arrays that a manifest, or a part of one, names."""
    return Commit(folder, saved, {name: arrayfile.read(folder, layout) for name, layout in saved.arrays.items()}, {})


def save(
    path: str | os.PathLike[str],
    meta: dict[str, Any],
    arrays: Mapping[str, np.ndarray],
    parent: Commit | None = None,
) -> Commit:
    """Make JSON-like `meta` and `arrays` the commit at `path`, atomically and durably.

    The arrays must never change afterwards: if `parent` is from the same place, those that it loaded or saved are
    not written again, and the save is refused if someone else has saved there since.
    """
    folder = Path(path).resolve()
    meta = json.loads(json.dumps(meta))
    for array in arrays.values():
        Layout.new(array)  # refuses what cannot be stored, before the folder is made
    return replace(folder, parent, lambda here: written(folder, meta, arrays, here))


def written(folder: Path, meta: dict[str, Any], arrays: Mapping[str, np.ndarray], parent: Commit | None) -> Commit:
    """A draft for `replace`. Of its arrays, those that `parent` has in this folder are not written again."""
    layouts, views = {}, {}
    for name, array in arrays.items():
        if parent and (stored := parent._stored(array)):
            layouts[name], views[name] = stored
        else:
            layouts[name] = Layout.new(array)
            arrayfile.write(folder, layouts[name], array)
            views[name] = arrayfile.read(folder, layouts[name], just_written=True)
    return Commit(folder, Manifest(secrets.token_hex(16), meta, layouts), views, arrays)


def replace(folder: Path, parent: Commit | None, draft: Callable[[Commit | None], Commit]) -> Commit:
    """As the folder's only writer, call `draft` with the parent that it continues, and publish its `manifest`."""
    with claimed(folder):
        parent = _parent_here(folder, parent)
        new = draft(parent)
        if parent:
            parent._replaceable.add(new.manifest.id)
        publish(folder, new.manifest.encode())
    if parent:
        parent._replaceable.remove(new.manifest.id)
    return new


def _parent_here(folder: Path, parent: Commit | None) -> Commit | None:
    """The parent, if this save continues it. Raises if the save would undo work that the caller has not seen."""
    try:
        current = manifest.read(folder)
    except NewerFormatError:
        raise
    except StorageError:  # nothing there yet, or nothing that can be loaded
        return None
    if parent is None or not (parent.path.exists() and parent.path.samefile(folder)):
        return None
    if current.id not in parent._replaceable:
        raise StorageError(
            f"refusing to save over {folder}: it has a newer commit than the one loaded; load again or save elsewhere"
        )
    return parent
