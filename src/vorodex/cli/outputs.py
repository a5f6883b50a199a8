"""Results, to the terminal, a pipe or a file. A file format is one writer and its suffix in `_WRITERS`."""

import csv
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO

from vorodex.cli import terminal

if TYPE_CHECKING:
    import numpy as np

TERMINAL_ROWS = 50
PIECE_ROWS = 4096


@dataclass(frozen=True)
class Result:
    """One result in two shapes: named columns for tables, and an array for .npy."""

    columns: "dict[str, np.ndarray]"
    array: "np.ndarray"

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def rows(self, stop: int) -> Iterator[tuple[str, ...]]:
        """The first rows as text, numbers in the fewest digits that keep them exactly."""
        for start in range(0, stop, PIECE_ROWS):
            piece = slice(start, min(start + PIECE_ROWS, stop))
            yield from zip(*(column[piece].astype(str).tolist() for column in self.columns.values()), strict=True)


def check_files(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Raise, before any work is done, if these result files cannot or must not be written."""
    taken = list(filter(None, inputs))
    for path in filter(None, outputs):
        for other in taken:
            check_apart(path, other)
        if path.suffix.lower() not in _WRITERS or path.is_dir():
            raise ValueError(f"cannot write to {path}: it must be a file ending in {' or '.join(_WRITERS)}")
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
        _write(result, path)
    elif sys.stdout.isatty():
        terminal.show_table(result.columns, result.rows(min(len(result), TERMINAL_ROWS)))
        if len(result) > TERMINAL_ROWS:
            terminal.say(f"and {len(result) - TERMINAL_ROWS:,} more lines; --output or a pipe gets them all")
    else:
        _print_csv(result, sys.stdout)


def discard_drafts() -> None:
    """Remove the files that are half written."""
    for draft in list(_drafts):
        with suppress(OSError):
            draft.unlink()
        _drafts.discard(draft)


def _write(result: Result, path: Path) -> None:
    target = path.resolve()
    draft = target.with_name(f".vorodex-{os.urandom(8).hex()}.draft")
    _drafts.add(draft)
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            _WRITERS[path.suffix.lower()](result, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        discard_drafts()


def _print_csv(result: Result, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(result.columns)
    columns = {name: _without_formulas(column) for name, column in result.columns.items()}
    writer.writerows(replace(result, columns=columns).rows(len(result)))
    file.flush()


def _without_formulas(column: "np.ndarray") -> "np.ndarray":
    """Text that a spreadsheet would run gets an apostrophe in front. So does an apostrophe, so it can be undone."""
    if column.dtype != object:
        return column
    column = column.copy()
    column[:] = [f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else text for text in column]
    return column


def _write_csv(result: Result, file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    _print_csv(result, text)
    text.detach()


def _write_npy(result: Result, file: BinaryIO) -> None:
    import numpy as np

    array = result.array
    if array.dtype == object:  # string ids, padded with None
        array = np.where(np.equal(array, np.array(None)), "", array).astype(str)
    np.save(file, array, allow_pickle=False)


_WRITERS: dict[str, Callable[[Result, BinaryIO], None]] = {".csv": _write_csv, ".npy": _write_npy}
_drafts: set[Path] = set()
