"""Text for people: facts, tables and notes."""

import sys
from collections.abc import Iterable, Mapping, Sequence


def shows_progress() -> bool:
    return sys.stderr.isatty()


def plain(text: object) -> str:
    """One line in which control characters, say from a file's name, are spelt out and so cannot act."""
    line = " ".join(str(text).splitlines())
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)


def say(text: str) -> None:
    print(plain(text), flush=True)


def note(text: str) -> None:
    """Say something on stderr, where it cannot end up among piped results."""
    print(f"vorodex: {plain(text)}", file=sys.stderr, flush=True)


def show_facts(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        say(f"{name:{width}}  {value}")


def show_table(headings: Iterable[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(heading, justify="right", overflow="fold") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(plain, row))
    Console(markup=False, emoji=False, highlight=False).print(table)


def size(nbytes: int) -> str:
    from rich.filesize import decimal

    return decimal(nbytes)


def restore() -> None:
    """Leave the line of a progress bar that was cut short, and show the cursor that it hid."""
    if shows_progress():
        print("\x1b[?25h", file=sys.__stderr__, flush=True)
