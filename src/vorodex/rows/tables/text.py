"""What CSV and JSON Lines share: UTF-8 lines, read in chunks that Arrow parses on all cores."""

import codecs
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa

from vorodex.rows.tables.base import Table

CHUNK_BYTES = 16 << 20
HEAD_BYTES = 1 << 20
THREAD_BLOCKS = 4


class TextTable(Table):
    has_schema = False

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path.absolute()
        with path.open("rb") as file:
            self._start = len(codecs.BOM_UTF8) * (file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8)

    @abstractmethod
    def _row_lines(self) -> Iterator[int]:
        """The line that each row starts on. Slow: it is for errors, and raises one at a line that is no row."""

    def place(self, row: int) -> str:
        return f"row {row:,} (line {next(islice(self._row_lines(), row, None), 0):,})"

    def _is_whole(self, chunk: bytes) -> bool:
        """Whether these lines end where a row does."""
        return True

    def _chunks(self, size: int) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            file.seek(self._start)
            while chunk := file.read(size) + file.readline():
                while not self._is_whole(chunk):
                    if not (more := file.read(len(chunk)) + file.readline()):
                        *_, line = self._row_lines()
                        raise ValueError(f"{self.name} is truncated, or the quote opened on line {line:,} never closes")
                    chunk += more
                yield chunk

    def _parsed(self, chunk: bytes, parse: Callable[[pa.BufferReader, int], pa.Table]) -> pa.Table:
        """`parse` takes the size of the blocks that threads share. No row may be longer than one of those."""
        with suppress(pa.ArrowInvalid):
            return parse(pa.BufferReader(chunk), max(len(chunk) // THREAD_BLOCKS, HEAD_BYTES))
        return parse(pa.BufferReader(chunk), len(chunk) + 1)

    def _unreadable(self, error: Exception | str) -> ValueError:
        """Arrow does not know the lines of a chunk, so look for the fault again."""
        for _ in self._row_lines():
            pass
        return ValueError(f"cannot read {self.name}: {error}")


def lines_of(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from file
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error.reason}): save it as UTF-8") from None
