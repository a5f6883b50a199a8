"""Which columns of a table are its vectors and its ids."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

import pyarrow as pa

from vorodex.rows.names import HEAD_ROWS, ID_NAMES, VECTOR_NAMES, is_label, listed, named_like
from vorodex.rows.tables.base import Table, is_text, plain
from vorodex.rows.tables.cells import NUMBER_LIKE, NUMBERS_LIKE, VECTOR_LIKE, has_fractions, present, share_like
from vorodex.rows.tables.vectors import is_list, is_number, unwrapped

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


def kept_vectors(head: Head, kept: Sequence[str]) -> list[str]:
    """The columns that an index was built from, if they are all here and their series does not go on."""
    names = _spelt(head, kept)
    if not all(name in head for name in names):
        return []
    stems = set(_stems(names).values()) if len(names) > 1 else ()
    return [] if any(stem in stems for stem in _stems(head.keys() - names).values()) else names


def in_kept_order(table: Table, names: list[str], kept: Sequence[str], given: bool) -> list[str]:
    """Dimensions go by name if they have those of the index, and by place if they have others. A mix is refused."""
    chosen, wanted = set(names), _spelt(names, kept)
    lacking = [name for name in wanted if name not in chosen]
    if not lacking and len(wanted) == len(names):
        return wanted
    if lacking and not given and any(name in chosen and not name.isdecimal() for name in wanted):
        cause = f"{table.name} lacks {listed(lacking)}, of the columns that the index was built from"
        raise ValueError(f"{cause}; to use others, name them in order with --vector-column")
    return names


def kept_id(head: Collection[str], kept: str | None) -> str | None:
    """What stands in for `id_column` where the user gives none."""
    name = kept and _spelt(head, [kept])[0]
    return name if not name or name in head else None


def obvious_vectors(table: Table, head: Head, only_numbers: bool) -> list[str]:
    """One column of vectors, or one for each dimension. With `only_numbers`, a table of nothing else is an array."""
    whole = [name for name, column in head.items() if _holds_vectors(name, column)]
    hidden = [name for name, column in head.items() if name not in whole and _hides_vectors(column)]
    fractional = [name for name in whole if is_text(head[name]) or pa.types.is_floating(head[name].type.value_type)]
    # Even if it cannot be read, so that it fails by name and stray numbers do not take its place.
    called = [
        name
        for name, column in head.items()
        if re.split(r"[\W_]", name)[-1].casefold() in VECTOR_NAMES and not _holds_numbers(column, table.untyped, True)
    ]
    # Lists of whole numbers may be tags, beside a column for each dimension.
    alone = whole + hidden if sum(pa.types.is_floating(column.type) for column in head.values()) < 2 else []
    for names in (named_like(whole + hidden, VECTOR_NAMES), fractional, called):
        if len(names) == 1:
            return names
    if len(alone) == 1 and (whole or not any(map(has_fractions, head.values()))):
        return alone
    if doubtful := whole + hidden or called:
        raise ValueError(
            f"{table.name} has lists in {listed(doubtful)}: say where the vectors are, with --vector-column"
        )
    head = _with_values(table, {name: c for name, c in head.items() if not is_label(name) or has_fractions(c)})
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
    stems = _stems(head)
    for stem, count in Counter(stems[name] for name in numbers if name in stems).most_common(1):
        series = [name for name in stems if stems[name] == stem]
        return series if 2 * count > len(series) else []
    return []


def _stems(names: Iterable[str]) -> dict[str, str]:
    return {name: found[1] for name in names if (found := re.fullmatch(r"(.*?)\d+\W?", name.casefold()))}


def _with_values(table: Table, head: Head) -> Head:
    """What to judge each column by: its cells that are not missing, from later rows if the first have none."""
    found = {name: column if is_number(column.type) else present(column) for name, column in head.items()}
    if blank := {name for name, cells in found.items() if not len(cells)}:
        later = table.read(without=set(table.head().column_names) - blank)
        found |= {name: present(plain(later[name]))[:HEAD_ROWS] for name in blank}
    return {name: cells if len(cells) else head[name] for name, cells in found.items()}


def _hides_vectors(column: pa.Array) -> bool:
    """Whether it has several fractions in a cell, though not as a plain list: in text, or deeper in a nested type."""
    if not is_text(column):
        return _nests_floats(column.type)
    several = share_like(column, NUMBERS_LIKE) > 0.5 > share_like(column, NUMBER_LIKE)
    return several and share_like(column, r"\d\.\d") > 0.5 and not _has_words(column)


def _nests_floats(kind: pa.DataType, in_list: bool = False) -> bool:
    if pa.types.is_struct(kind):
        return any(_nests_floats(field.type) for field in kind)
    if pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        return _nests_floats(kind.value_type, True)
    return in_list and bool(pa.types.is_floating(kind))


def _has_words(column: pa.Array) -> bool:
    return share_like(unwrapped(column), r"[a-df-zA-DF-Z]{4}") >= 0.5


def _holds_vectors(name: str, column: pa.Array) -> bool:
    if is_text(column):
        return share_like(column, VECTOR_LIKE) > 0.5 and not _has_words(column)
    return is_list(column) and (is_number(column.type.value_type) or name.casefold() in VECTOR_NAMES)


def _holds_numbers(column: pa.Array, untyped: bool, or_truths: bool) -> bool:
    if not is_text(column):
        return is_number(column.type) or (or_truths and column.type == pa.bool_())
    # Typed text of digits, such as a postcode, is meant as text. Text with fractions is a column that one cell spoilt.
    if untyped:
        return share_like(column, NUMBER_LIKE) >= 0.5 and not share_like(column, r"^0\d+$")
    return share_like(column, NUMBER_LIKE) >= 0.5 and share_like(column, r"\d[.,]\d") > 0


def _spelt(names: Collection[str], wanted: Iterable[str]) -> list[str]:
    """As they are among `names`, where their case may differ."""
    exact, folded = set(names), {name.casefold(): name for name in names}
    return [name if name in exact else folded.get(name.casefold(), name) for name in wanted]


def _named(table: Table, head: Head, pattern: str) -> list[str]:
    if pattern in head:
        return [pattern]
    if not (found := [name for name in head if fnmatchcase(name.casefold(), str(pattern).casefold())]):
        raise ValueError(f"there is no column {pattern!r} in {table.name}; it has {listed(head)}")
    return found
