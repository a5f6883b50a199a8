"""Results, to the terminal, a pipe or a file."""

import os
import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from vorodex.cli import terminal
from vorodex.cli.formats import WRITERS, Result, write_csv

TERMINAL_ROWS = 50

_drafts: set[Path] = set()


def check_files(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], suffixes: Collection[str] = WRITERS
) -> None:
    """Raise, before any work is done, if these result files cannot or must not be written."""
    taken = list(filter(None, inputs))
    for path in filter(None, outputs):
        for other in taken:
            check_apart(path, other)
        if path.suffix.lower() not in suffixes or path.is_dir():
            raise ValueError(f"cannot write to {path}: it must be a file ending in {', '.join(suffixes)}")
        check_folder_of(path)
        taken.append(path)


def check_apart(path: Path, other: Path) -> None:
    inside = path.resolve().is_relative_to(other.resolve())
    if inside or (path.exists() and other.exists() and path.samefile(other)):
        raise ValueError(f"cannot write to {path}: this command also uses {other}")


def check_folder_of(path: Path) -> None:
    folder = path.resolve().parent
    if not folder.is_dir():
        raise FileNotFoundError(f"cannot write to {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"cannot write to {path}: its folder is read-only")


def deliver(result: Result, path: Path | None) -> None:
    """To the file if one is named; else as a table on a terminal, and as CSV into a pipe."""
    if path is not None:
        write_file(path, partial(WRITERS[path.suffix.lower()], result))
    elif sys.stdout.isatty():
        shown = (column[:TERMINAL_ROWS] for column in result.columns.values())
        cells = (column.to_pylist() if hasattr(column, "to_pylist") else column.astype(str) for column in shown)
        terminal.show_table(result.columns, zip(*cells, strict=True))
        if len(result) > TERMINAL_ROWS:
            terminal.say(f"and {len(result) - TERMINAL_ROWS:,} more lines; --output or a pipe gets them all")
    else:
        write_csv(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def discard_drafts() -> None:
    """Remove the files that are half written."""
    for draft in list(_drafts):
        with suppress(OSError):
            draft.unlink()
        _drafts.discard(draft)


def write_file(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """The file appears whole or not at all."""
    target = path.resolve()
    draft = target.with_name(f".vorodex-{os.urandom(8).hex()}.draft")
    _drafts.add(draft)
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            write(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        discard_drafts()
