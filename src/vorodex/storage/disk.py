"""Durable writes and renames, on Linux, macOS and Windows."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


def write_new(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    """Create a file that does not exist yet, and return once its content is on the disk."""
    descriptor = os.open(path, _CREATE, 0o666)
    try:
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        _sync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    """Put a folder's list of names on the disk."""
    if sys.platform == "win32":  # it cannot open a folder, and NTFS journals names in order
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def patiently(action: Callable[[], Result]) -> Result:
    """Run a read or a rename, waiting out Windows' refusal while another process has the file open."""
    if sys.platform == "win32":
        for _ in range(100):
            try:
                return action()
            except PermissionError:
                time.sleep(0.02)
    return action()


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # its fsync stops at the drive's cache
        import errno
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL):  # network volumes do not offer it
                raise
