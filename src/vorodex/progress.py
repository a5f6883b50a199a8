"""Progress bars on stderr for long work."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

QUIET_SECONDS = 0.3  # work that ends sooner draws nothing, and does not pay for importing Rich


@dataclass(eq=False)
class _Bar:
    description: str
    total: float
    started: float
    done: float = 0
    task: "TaskID | None" = None


class _Board:
    """All open bars, outermost first. They share one display, because a terminal can redraw only one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bars: list[_Bar] = []
        self._display: Progress | None = None

    def open(self, bar: _Bar) -> None:
        with self._lock:
            self._bars.append(bar)

    def advance(self, bar: _Bar, amount: float) -> None:
        with self._lock:
            bar.done += amount
            due = time.monotonic() - QUIET_SECONDS
            for each in self._bars:
                if each.started > due:
                    break
                self._display = self._display or _start_display()
                if each.task is None:
                    each.task = self._display.add_task(each.description, total=each.total, completed=int(each.done))
                elif each is bar:
                    self._display.update(each.task, completed=each.done)

    def close(self, bar: _Bar) -> None:
        with self._lock:
            self._bars.remove(bar)
            if self._display is None or bar.task is None:
                return
            if len(self._display.tasks) > 1:
                self._display.remove_task(bar.task)
            else:
                self._display.stop()
                self._display = None


def _start_display() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=console.is_terminal,  # a log keeps the final line
        redirect_stdout=False,
    )
    display.start()
    return display


_BOARD = _Board()


@contextmanager
def progress(description: str, total: float, shown: bool) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`, which any thread may call. Blocks may nest."""
    if not shown:
        yield lambda amount: None
        return
    bar = _Bar(description, total, time.monotonic())
    _BOARD.open(bar)
    try:
        yield lambda amount: _BOARD.advance(bar, amount)
    finally:
        _BOARD.close(bar)
