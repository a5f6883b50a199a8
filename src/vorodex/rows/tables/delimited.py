"""CSV and TSV. Cells are text, without the spaces around them; an empty one is null, and a row of those is no row."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from vorodex.rows.names import HEAD_ROWS
from vorodex.rows.tables import dialect, text
from vorodex.rows.tables.cells import trimmed
from vorodex.rows.tables.choice import UNNAMED_INDEX


class Delimited(text.TextTable):
    untyped = True

    def __init__(self, path: Path, of_attributes: bool = False) -> None:
        """A table of attributes must have a header, and keeps its blank rows: each may be a row of nulls."""
        super().__init__(path)
        self._keeps_blanks, lines, size = of_attributes, [], 0
        for line in text.lines_of(self._path):
            lines.append(line)
            size += len(line)
            if len(lines) > 4 * dialect.RECORDS or (size > text.HEAD_BYTES // 8 and len(lines) > dialect.TYPED_RECORDS):
                break
        self.dialect = found = dialect.find_dialect(self.name, lines, of_attributes)
        self.decimal_mark, self.generated_names = found.decimal_mark, not found.has_header
        self._start += len("".join(lines[: found.skipped]).encode())
        self._names = [name or f"column{place}" for place, name in enumerate(found.names, 1)]
        self._unnamed = {name for name, given in zip(self._names, found.names, strict=True) if not given}
        if found.has_header and not found.names[0]:
            self._names[0] = UNNAMED_INDEX
        self.check_names(self._names)

    def head(self) -> pa.Table:
        tables = (self._texts(chunk, self._names) for chunk in self._chunks(text.HEAD_BYTES // 2))
        return self._without_padding(next(filter(len, tables), pa.table({})).slice(0, HEAD_ROWS))

    def batches(self, names: Sequence[str], rows: int) -> Iterator[pa.Table]:
        chunk = b""
        for chunk in self._chunks(text.CHUNK_BYTES):
            yield self._numbers(chunk, names) or self._texts(chunk, names)
        last_line = chunk.rstrip(b"\r\n \t,;|").rpartition(b"\n")[2]
        if found := re.match(rb'[,;|\s"]*((Grand )?(Totals?|TOTALS?|Sum|SUM))[:"]*\s*[,;|\t]', last_line):
            raise ValueError(f"the last line of {self.name} starts with {found[1].decode()!r}: remove the totals")

    def count(self) -> int:
        return sum(len(self._texts(chunk, self._names[:1])) for chunk in self._chunks(text.CHUNK_BYTES))

    def read(self, without: Collection[str] = ()) -> pa.Table:
        names = [name for name in self._names if name not in without]
        tables = [self._texts(chunk, names) for chunk in self._chunks(text.CHUNK_BYTES)] if names else []
        return self._without_padding(pa.concat_tables(tables)) if tables else pa.table({})

    def _numbers(self, chunk: bytes, names: Sequence[str]) -> pa.Table | None:
        """The quick way, if every cell is a number."""
        with suppress(pa.ArrowInvalid):
            return self._parse(chunk, names, pa.float64()) if len(names) > 1 else None
        return None

    def _texts(self, chunk: bytes, names: Sequence[str]) -> pa.Table:
        try:
            table = self._parse(chunk, names, pa.large_string())
        except pa.ArrowInvalid as error:
            # Blank rows with too few or too many cells are the one fault that can be mended.
            blank = rb"(?m)^[ \t%s]+(?=\r?$)" % re.escape(self.dialect.separator.encode())
            if len(mended := re.sub(blank, b"", chunk)) == len(chunk):
                raise self._unreadable(error) from None
            return self._texts(mended or b"\n", names)
        table = pa.table(list(map(trimmed, table.columns)), list(names))
        if self._keeps_blanks or not all(column.null_count for column in table.columns):
            return table
        if len(names) < len(self._names):  # only the other columns can tell whether a row is blank
            return self._texts(chunk, self._names).select(names)
        return table.filter(reduce(pc.or_, map(pc.is_valid, table.columns)))

    def _parse(self, chunk: bytes, names: Sequence[str], kind: pa.DataType) -> pa.Table:
        if self.dialect.separator == dialect.SPACES and b'"' not in chunk:
            chunk = b"\n".join(b" ".join(line.split()) for line in chunk.splitlines()) + b"\n"
        parsing = csv.ParseOptions(
            delimiter=self.dialect.separator[0],
            newlines_in_values=b'"' in chunk,
            ignore_empty_lines=not (self._keeps_blanks and len(self._names) == 1),
        )
        converting = csv.ConvertOptions(
            column_types=dict.fromkeys(names, kind),
            include_columns=names,
            null_values=[],
            decimal_point=self.decimal_mark,
        )

        def parse(file: pa.BufferReader, block_size: int) -> pa.Table:
            reading = csv.ReadOptions(column_names=self._names, block_size=block_size)
            return csv.read_csv(file, reading, parsing, converting)

        return self._parsed(chunk, parse)

    def _without_padding(self, table: pa.Table) -> pa.Table:
        """Spreadsheets save columns that have neither name nor values."""
        empty = (name for name in table.column_names if table[name].null_count == len(table))
        return table.drop_columns([name for name in empty if name in self._unnamed or name == UNNAMED_INDEX])

    def _is_whole(self, chunk: bytes) -> bool:
        # A quote opens a cell only at its start; elsewhere it is a character, as in 5" disk.
        starts = rb"%s\r\n" % re.escape(self.dialect.separator.encode())
        closed = rb'(?:[^"]++|(?<=[^%s])"|"(?:[^"]++|"")*+")*+' % starts
        return b'"' not in chunk or re.fullmatch(closed, chunk) is not None

    def _row_lines(self) -> Iterator[int]:
        skipped, width = self.dialect.skipped, len(self._names)
        found = dialect.records(islice(text.lines_of(self._path), skipped, None), self.dialect.separator)
        for row, record in enumerate(record for record in found if record.filled):
            if len(record.cells) != width:
                cells = f"row {row:,} (line {skipped + record.line:,}) has {len(record.cells):,} cells, not {width:,}"
                raise ValueError(f"{self.name} is ragged or truncated: {cells}")
            yield skipped + record.line
