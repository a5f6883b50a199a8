"""The `vorodex` command. NumPy, Numba and Rich are imported only once a command runs, so `--help` is quick."""

from vorodex.cli.process import main

__all__ = ["main"]
