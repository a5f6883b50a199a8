"""JSON Lines: an object on each line, or a bare array of numbers."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from vorodex.rows.names import HEAD_ROWS
from vorodex.rows.tables import text
from vorodex.rows.tables.base import flattened, joined, plain

_KINDS = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list", dict: "an object"}


class JsonLines(text.TextTable):
    def head(self) -> pa.Table:
        return next(self._tables(text.HEAD_BYTES), pa.table({})).slice(0, HEAD_ROWS)

    def batches(self, names: Sequence[str], rows: int) -> Iterator[pa.Table]:
        for table in self._tables(text.CHUNK_BYTES):
            present = set(table.column_names)
            yield pa.table({name: table[name] if name in present else pa.nulls(len(table)) for name in names})

    def count(self) -> int:
        return sum(map(_count_lines, self._chunks(text.CHUNK_BYTES)))

    def read(self, without: Collection[str] = ()) -> pa.Table:
        tables = [
            table.select([name for name in table.column_names if name not in without])
            for table in self._tables(text.CHUNK_BYTES, without)
        ]
        try:
            table = joined(tables or [pa.table({})])
            table.validate(full=True)
        except pa.ArrowException as error:
            raise self._unreadable(error) from None
        for name, column in zip(table.column_names, table.columns, strict=True):
            inexact = column.type == pa.float64() and 2**63 <= (pc.max(pc.abs(column)).as_py() or 0) < 1e40
            if inexact and pc.all(pc.equal(column, pc.floor(column))).as_py():
                cause = f"{name!r} holds whole numbers beyond int64, which would lose digits"
                raise ValueError(f"cannot read {self.name}: {cause}; put them in quotes")
        return table

    def _tables(self, size: int, unwanted: Collection[str] = ()) -> Iterator[pa.Table]:
        for chunk in self._chunks(size):
            if chunk.isspace():
                continue
            if re.match(rb"\s*\[", chunk):
                chunk = b"\n".join(b'{"vector":%s}' % line for line in chunk.splitlines() if line.strip())
            if len(unwanted) == 1:
                chunk = _without_list(chunk, *unwanted)
            try:
                table = self._parsed(chunk, _parse)
                if (as_text := _without_times(pa.struct(table.schema))) != pa.struct(table.schema):
                    table = _parse(pa.BufferReader(chunk), len(chunk) + 1, pa.schema(as_text))
            except pa.ArrowException as error:
                raise self._unreadable(error) from None
            if len(table) != chunk.count(b"\n") and len(table) != _count_lines(chunk):
                raise self._unreadable("each line must hold one value")
            table = flattened(table)
            self.check_names(table.column_names)
            yield pa.table([plain(c) if c.type == pa.string() else c for c in table.columns], table.column_names)

    def _row_lines(self) -> Iterator[int]:
        kinds: dict[str, str] = {}
        for number, line in enumerate(text.lines_of(self._path), 1):
            if line.isspace():
                continue
            try:
                value = json.loads(line, parse_constant=_refuse_constant)
            except json.JSONDecodeError as error:
                cause = f"line {number:,} is cut short or is not one JSON value ({error.msg}, column {error.pos + 1})"
                raise ValueError(f"{self.name}: {cause}") from None
            except ValueError as error:
                raise ValueError(f"{self.name}: line {number:,} has {error}, which JSON does not allow") from None
            for name, kind in _kinds("the line", value):
                if kinds.setdefault(name, kind) != kind:
                    raise ValueError(f"{self.name}: on line {number:,} {name} is {kind}, but earlier {kinds[name]}")
            yield number


def _without_list(chunk: bytes, name: str) -> bytes:
    """Parsing the vectors is nearly all the work, and Arrow cannot be told to skip one field and infer the rest."""
    key = json.dumps(name).encode()
    shorter, found = re.subn(re.escape(key) + rb"\s*:\s*\[[^\]]*\]", lambda _: key + b":null", chunk)
    return shorter if found == _count_lines(shorter) else chunk  # else the name also stands in a nested object


def _count_lines(chunk: bytes) -> int:
    return sum(1 for line in chunk.splitlines() if line and not line.isspace())


def _parse(file: pa.BufferReader, block_size: int, schema: pa.Schema | None = None) -> pa.Table:
    options = arrow_json.ParseOptions(explicit_schema=schema)
    return arrow_json.read_json(file, arrow_json.ReadOptions(block_size=block_size), options)


def _without_times(kind: pa.DataType) -> pa.DataType:
    """Arrow takes strings that look like dates for dates, but they are strings."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_times(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _refuse_constant(name: str) -> None:
    raise ValueError(name)


def _kinds(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if value is not None:
        yield name, _KINDS[type(value)]
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _kinds(repr(key) if name == "the line" else f"{key!r} in {name}", inner)
    elif isinstance(value, list):
        for kind in sorted({_KINDS[type(item)] for item in value if item is not None}):
            yield f"an item of {name}", kind
