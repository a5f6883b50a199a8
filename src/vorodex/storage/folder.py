"""An index's folder as a writer sees it: claiming it, swapping its manifest and clearing out old files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vorodex.storage import disk, manifest
from vorodex.storage.arrayfile import FILE_NAME
from vorodex.storage.errors import StorageError

LOCK = "vorodex.lock"
DRAFT = "vorodex.draft"


def check_destination(folder: Path) -> None:
    """Refuse a place that holds anything but an index, or what a failed save or damage left of one."""
    if not folder.exists():
        if not folder.parent.is_dir():
            raise FileNotFoundError(f"cannot save to {folder}: there is no folder {folder.parent}")
        return
    if not folder.is_dir():
        raise StorageError(f"refusing to save over {folder}: it is a file, not a Vorodex index")
    names = set(os.listdir(folder))
    arrays = set(filter(FILE_NAME.fullmatch, names))
    ours = {LOCK, DRAFT, manifest.NAME, *arrays} if arrays else {LOCK, DRAFT}
    if names - ours and not manifest.is_in(folder):
        raise StorageError(f"refusing to save over {folder}: it is neither empty nor a Vorodex index")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Be the folder's only writer, and leave in it only the files of whichever commit is then current."""
    from filelock import FileLock  # slow to import, and readers take no lock

    check_destination(folder)
    folder.mkdir(exist_ok=True)
    with FileLock(folder / LOCK):
        if not (folder / manifest.NAME).exists():
            disk.sync_folder(folder.parent)
        _sweep(folder)  # what a killed writer left may be what fills the disk
        try:
            yield
        finally:
            _sweep(folder)


def publish(folder: Path, text: bytes) -> None:
    """Make a manifest the current one. Its array files must be on the disk already."""
    draft = folder / DRAFT
    draft.unlink(missing_ok=True)
    disk.write_new(draft, [text])
    disk.sync_folder(folder)
    disk.patiently(lambda: os.replace(draft, folder / manifest.NAME))
    disk.sync_folder(folder)


def _sweep(folder: Path) -> None:
    # Whatever goes wrong here costs only space, which the next save takes back.
    with suppress(OSError, StorageError):
        names = set(os.listdir(folder))
        if manifest.NAME in names:
            names -= {layout.file for layout in manifest.read(folder).arrays.values()}
        unused = [name for name in names if name == DRAFT or FILE_NAME.fullmatch(name)]
        if unused:
            disk.sync_folder(folder)  # a power cut must not bring back a manifest that names them
        for name in unused:
            with suppress(OSError):  # Windows keeps a file for as long as a reader maps it
                (folder / name).unlink()
