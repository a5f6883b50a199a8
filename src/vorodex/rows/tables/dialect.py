"""How a CSV file is laid out, from its first lines: the separator, the lines above the rows, the decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from vorodex.rows.names import is_label
from vorodex.rows.tables.base import check_width
from vorodex.rows.tables.cells import NUMBER_LIKE, NUMBERS_LIKE, VECTOR_LIKE

SEPARATORS = "\t;|,"  # of two that fit equally well, the earlier: "1,5;2,5" has two cells
NO_SEPARATOR = "\x1f"
SPACES = "  "  # any number of them, where cells are padded to one width
RECORDS = 64
TYPED_RECORDS = 16

_is_value = re.compile(f"{NUMBER_LIKE}|{VECTOR_LIKE}|{NUMBERS_LIKE}").match

csv.field_size_limit(2**31 - 1)  # a vector can be one cell


class Record(NamedTuple):
    line: int  # that it starts on, from 1
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class Dialect(NamedTuple):
    separator: str
    skipped: int  # lines above the first row
    names: list[str]  # "" where the header has none, or there is no header
    has_header: bool
    decimal_mark: str


def records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    if separator == SPACES:
        lines = (" ".join(line.split()) for line in lines)
    reader, line = csv.reader(lines, delimiter=separator[0]), 0
    for cells in reader:
        yield Record(line + 1, reader.line_num, [cell.strip() for cell in cells])
        line = reader.line_num


def find_dialect(name: str, lines: list[str], needs_header: bool) -> Dialect:
    separator, width, found = _best_split(lines)
    check_width(name, width)
    if not found:
        return Dialect(separator, len(lines), [], False, ".")
    start = next((i for i, record in enumerate(found) if not _is_title(record, width)), 0)
    first, below = found[start], [r.cells for r in found[start + 1 :][:TYPED_RECORDS] if len(r.cells) == width]
    if needs_header or _is_header(name, first, below):
        names = [first.cells[0].removeprefix("# "), *first.cells[1:]]  # as numpy.savetxt marks a header
        return Dialect(separator, first.last_line, names, True, _decimal_mark(below))
    for above in found[:start]:
        if above.filled > 1 and not above.cells[0].startswith("#"):
            cells = f"line {above.line} has {len(above.cells):,} cells, but line {first.line} has {width:,}"
            raise ValueError(f"{name} is ragged: {cells}")
    return Dialect(separator, first.line - 1, [""] * len(first.cells), False, _decimal_mark([first.cells, *below]))


def _best_split(lines: list[str]) -> tuple[str, int, list[Record]]:
    """The separator that gives the most records of one width, that width, and the records that are not blank."""
    splits = []
    for separator in _possible_separators(lines):
        found = list(islice((record for record in records(lines, separator) if record.filled), RECORDS))
        widths = Counter(len(record.cells) for record in found if record.cells[0] != "#")
        width = max(widths, key=lambda width: (widths[width], width > 1), default=0)
        splits.append((widths[width] / widths.total() if width > 1 else 0, separator, width, found))
    _, separator, width, found = max(splits, key=lambda split: split[0])
    return (separator if width > 1 else NO_SEPARATOR), width, found


def _possible_separators(lines: list[str]) -> list[str]:
    last = next((line.strip() for line in reversed(lines) if line.strip()), "")
    if re.fullmatch(r"\[[^]]*\]", last):  # one vector a line needs no quotes
        return [NO_SEPARATOR]
    found = [separator for separator in SEPARATORS if any(separator in line for line in lines)]
    if re.fullmatch(r"[^\s,;|]+( +[-+.\de]+)+", last) and not re.match(NUMBER_LIKE, last):  # as numpy.savetxt writes
        padded = any(re.search(r"^ |  | \r?$", line) for line in lines) and not any('"' in line for line in lines)
        found += [SPACES] * padded + [" "]
    return found or [NO_SEPARATOR]


def _is_title(record: Record, width: int) -> bool:
    cells = record.cells
    if cells[0].startswith("#") and len(cells) != width:
        return True
    if sum(bool(_is_value(cell)) for cell in cells) * 2 > record.filled:
        return False
    return len(cells) != width or (width > 1 and record.filled == 1 and bool(cells[0]))


def _is_header(name: str, first: Record, below: list[list[str]]) -> bool:
    """Whether it has words above columns of numbers, or numbers that name them: 0, 1, 2, or years, or wavelengths."""
    if not below or len(below[0]) != len(first.cells):
        return not any(map(_is_value, first.cells))
    numeric = [
        i
        for i, column in enumerate(zip(*below, strict=True))
        if sum(map(bool, map(_is_value, column))) * 2 > len(below)
    ]
    tops = [first.cells[i] for i in numeric if _is_value(first.cells[i])]
    words = sum(bool(first.cells[i]) for i in numeric) - len(tops)
    if words > len(tops) or not numeric:
        return True
    if not _in_order(tops):
        return False
    whole, corner = all(map(str.isdecimal, tops)), first.cells[0].casefold()
    counts = whole and tops == [str(int(tops[0]) + i) for i in range(len(tops))]
    fractions = sum(not row[numeric[-1]].lstrip("-").isdecimal() for row in below) * 2 > len(below)
    labelled = corner in ("", "name", "label", "sample") or (is_label(corner) and not is_label(below[0][0]))  # not id_1
    if counts and (
        (tops[0] == "0" and (labelled or len(tops) < len(numeric))) or len(tops) >= (4 if fractions else 32)
    ):
        return True
    if labelled and len(tops) > 1 and (corner or (whole and fractions)):
        return True
    unlike_rows = not any(_in_order([row[i] for i in numeric]) for row in below)
    if (
        (counts and tops[0] == "0" and len(tops) == len(first.cells))
        or (whole and fractions and len(tops) > 1 and (len(tops) > 2 or int(tops[0]) < int(tops[1])))
        or (unlike_rows and len(tops) >= (3 if counts and len(tops) < len(first.cells) else 8))
    ):
        raise ValueError(
            f"{name}: line {first.line} ({', '.join(first.cells[:4])}) may be a row or the numbers of the columns; "
            "start the file with a line that names the columns in words, such as x,y"
        )
    return False


def _in_order(cells: list[str]) -> bool:
    """Whether they are numbers, not negative, that only rise or only fall."""
    if not (cells and all(re.fullmatch(r"\d+([.,]\d+)?", cell) for cell in cells)):
        return False
    steps = [b - a for a, b in pairwise(float(cell.replace(",", ".")) for cell in cells)]
    return all(step > 0 for step in steps) or all(step < 0 for step in steps)


def _decimal_mark(rows: list[list[str]]) -> str:
    """A comma only if some number shows that it does not separate thousands."""
    cells = [cell for row in rows for cell in row[:256]]
    commas = [cell for cell in cells if re.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?", cell)]
    points = sum(bool(re.fullmatch(r"[-+]?\d*\.\d+([eE][-+]?\d+)?", cell)) for cell in cells)
    certain = any(not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    return "," if certain and len(commas) > points else "."
