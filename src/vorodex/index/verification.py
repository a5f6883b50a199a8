"""Checks a loaded base against its checksums as searches first touch it, so that loading stays instant."""

import numpy as np

from vorodex.kernels.rerank import READ_CODED, READ_LIST, READ_ORIGINAL
from vorodex.storage import Commit

LAZY = ("originals", "coded", "ids", "blocks")
# Checking one query's reads takes about as long as checking this many bytes in bulk.
BYTES_PER_QUERY = 1 << 20


class Verifier:
    def __init__(self, commit: Commit) -> None:
        self._commit = commit
        self._names = [name for name in LAZY if name in commit.arrays]
        self._patience = sum(commit.arrays[name].nbytes for name in self._names) // BYTES_PER_QUERY - 16
        self.done = False

    def check(self, name: str, rows: np.ndarray | None = None) -> None:
        if not self.done and name in self._names:
            self._commit.verify(name, rows)

    def check_all(self) -> None:
        for name in () if self.done else self._commit.arrays:
            self._commit.verify(name)
        self.done = True

    def expect(self, queries: int) -> None:
        """Once checking piecemeal has cost as much as checking everything would, check everything."""
        self._patience -= queries
        if self._patience < 0:
            self.check_all()

    def check_trace(self, trace: np.ndarray) -> None:
        """Check what a search logged that it read, and clear the log."""
        count, trace[0] = int(trace[0]), 0
        if count >= len(trace) - 1:
            self.check_all()
            return
        numbers, kinds = np.divmod(trace[1 : count + 1], 4)
        in_base = numbers < len(self._commit.arrays["originals"])
        self.check("coded", numbers[in_base & (kinds == READ_CODED)])
        for name in ("originals", "ids"):
            self.check(name, numbers[in_base & (kinds == READ_ORIGINAL)])
        if len(probed := numbers[kinds == READ_LIST]):
            starts = self._commit.arrays["starts"]
            sizes = starts[probed + 1] - starts[probed]
            self.check("blocks", np.repeat(starts[probed] + sizes - sizes.cumsum(), sizes) + np.arange(sizes.sum()))
