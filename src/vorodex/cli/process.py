"""What all commands share: exit statuses, one-line errors and warnings, and Ctrl-C."""

import os
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

import typer

import vorodex
from vorodex.cli import outputs, terminal
from vorodex.cli.app import app

FAILED = 1
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    statuses = [FAILED]
    # Python hears Ctrl-C only on the main thread and between native calls, and while Numba compiles it can lose
    # the exception in a callback. So that thread does nothing but wait.
    worker = threading.Thread(target=lambda: statuses.append(_run(arguments)), daemon=True)
    try:
        worker.start()
        while worker.is_alive():
            worker.join(0.1)  # Windows cannot interrupt a wait that has no limit
    except KeyboardInterrupt:
        try:
            outputs.discard_drafts()
            terminal.restore()
            terminal.note("interrupted")
        finally:
            os._exit(INTERRUPTED)  # safe in the middle of a save: the last commit stays whole
    sys.exit(statuses[-1])


def _run(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        terminal.say(f"vorodex {vorodex.__version__}")
        return 0
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: terminal.note(f"warning: {message}")
            return app(arguments, prog_name="vorodex", standalone_mode=False) or 0
    except typer.TyperException as error:
        terminal.note(f"error: {error.format_message()}")
        return error.exit_code
    except (ValueError, TypeError, OSError, MemoryError, ImportError, RuntimeError, vorodex.StorageError) as error:
        terminal.note(f"error: {str(error) or type(error).__name__}")
    except Exception:  # a bug, where the trace is what helps
        traceback.print_exc()
    return FAILED
