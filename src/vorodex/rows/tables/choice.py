"""Which columns of a table are its vectors and its ids."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import pyarrow as pa

from vorodex.rows.names import ID_NAMES, VECTOR_NAMES, is_label, listed, named_like
from vorodex.rows.tables.base import Table, is_text
from vorodex.rows.tables.cells import NUMBER_LIKE, VECTOR_LIKE, share_like
from vorodex.rows.tables.vectors import is_list, is_number

Head = dict[str, pa.Array]

UNNAMED_INDEX = "Unnamed: 0"  # as pandas calls a first column with no name
SERIES = 16  # columns, such as dim0 to dim15, from which the other numbers in a table are taken to be attributes


def id_column(table: Table, head: Head, given: str | None, vectors: Collection[str]) -> str | None:
    if given is not None:
        return _named(table, head, given)[0] if given else None
    found = [name for name in named_like(head, ID_NAMES) if name not in vectors and not is_list(head[name])]
    if len(found) > 1:
        raise ValueError(f"{table.name} has {listed(found)}: say which holds the ids, with --id-column")
    return found[0] if found else None


def given_vectors(table: Table, head: Head, given: str | Sequence[str], ids: str | None) -> list[str]:
    patterns = [given] if isinstance(given, str) else given
    found = (name for pattern in patterns for name in _named(table, head, pattern) if name != ids)
    if not (names := list(dict.fromkeys(found))):
        raise ValueError(f"--vector-column must name a column of {table.name} other than that of the ids")
    return names


def obvious_vectors(table: Table, head: Head, only_numbers: bool) -> list[str]:
    """One column of vectors, or one for each dimension. With `only_numbers`, a table of nothing else is an array."""
    whole = [name for name, column in head.items() if _holds_vectors(name, column)]
    fractional = [name for name in whole if is_text(head[name]) or pa.types.is_floating(head[name].type.value_type)]
    # Lists of whole numbers may be tags, beside a column for each dimension.
    alone = whole if sum(pa.types.is_floating(column.type) for column in head.values()) < 2 else []
    for names in (named_like(whole, VECTOR_NAMES), fractional, alone):
        if len(names) == 1:
            return names
    if whole:
        raise ValueError(f"{table.name} has lists in {listed(whole)}: say where the vectors are, with --vector-column")
    head = {name: column for name, column in head.items() if not is_label(name)}
    numbers = [name for name, column in head.items() if _holds_numbers(column, table.untyped, only_numbers)]
    if not numbers:
        wanted = 'a column of lists or of text like "[0.1, 0.2]", or a column of numbers for each dimension'
        raise ValueError(f"{table.name} has no vectors among {listed(head)}; it needs {wanted}")
    series = [] if table.generated_names else _longest_series(head, numbers)
    is_array = only_numbers and len(numbers) == len(head)
    if len(series) >= max(SERIES, 0.8 * len(numbers)) and not is_array:
        return series
    chosen = {*numbers, *series}
    return [name for name in head if name in chosen]


def _longest_series(head: Head, numbers: list[str]) -> list[str]:
    """Columns named alike but for a number. If most hold numbers, one that does not is a fault, not an attribute."""
    stems = {name: found[1] for name in head if (found := re.fullmatch(r"(.*?)\d+\W?", name.casefold()))}
    for stem, count in Counter(stems[name] for name in numbers if name in stems).most_common(1):
        series = [name for name in stems if stems[name] == stem]
        return series if 2 * count > len(series) else []
    return []


def _holds_vectors(name: str, column: pa.Array) -> bool:
    if is_text(column):
        return share_like(column, VECTOR_LIKE) > 0.5 and share_like(column, r"[a-df-zA-DF-Z]{4}") < 0.5
    return is_list(column) and (is_number(column.type.value_type) or name.casefold() in VECTOR_NAMES)


def _holds_numbers(column: pa.Array, untyped: bool, or_truths: bool) -> bool:
    if not is_text(column):
        return is_number(column.type) or (or_truths and column.type == pa.bool_())
    # Typed text of digits, such as a postcode, is meant as text. Text with fractions is a column that one cell spoilt.
    if untyped:
        return share_like(column, NUMBER_LIKE) >= 0.5 and not share_like(column, r"^0\d+$")
    return share_like(column, NUMBER_LIKE) >= 0.5 and share_like(column, r"\d[.,]\d") > 0


def _named(table: Table, head: Head, pattern: str) -> list[str]:
    if pattern in head:
        return [pattern]
    if not (found := [name for name in head if fnmatchcase(name.casefold(), str(pattern).casefold())]):
        raise ValueError(f"there is no column {pattern!r} in {table.name}; it has {listed(head)}")
    return found
