"""Checks a loaded base against its checksums as searches first touch it, so that loading stays instant."""

import numpy as np

from vorodex.kernels.rerank import READ_CODED, READ_ID, READ_LIST, READ_ORIGINAL
from vorodex.storage import Commit

LAZY = ("blocks", "ids", "coded", "originals")
BYTES_PER_QUERY = 1 << 18  # about as long as checking what the query itself has read
HEAD_START = 1 << 24


class Verifier:
    def __init__(self, commit: Commit) -> None:
        self._commit = commit
        self._names = [name for name in LAZY if name in commit.arrays]
        self._swept, self._head_start = dict.fromkeys(self._names, 0), HEAD_START
        self.done = False

    def check(self, name: str, rows: np.ndarray | None = None) -> None:
        if not self.done and name in self._names:
            self._commit.verify(name, rows)

    def check_all(self) -> None:
        for name in () if self.done else self._commit.arrays:
            self._commit.verify(name)
        self.done = True

    def expect(self, queries: int) -> None:
        """Each query also checks a little of the rest, in order. So none waits long, and in the end all run freely."""
        allowed, self._head_start = queries * BYTES_PER_QUERY + self._head_start, 0
        for name in self._names:
            array, start = self._commit.arrays[name], self._swept[name]
            if allowed > 0 and start < len(array):
                stop = min(start + 1 + allowed // array.strides[0], len(array))
                self._commit.verify(name, slice(start, stop))
                self._swept[name], allowed = stop, allowed - (stop - start) * array.strides[0]
        if allowed > 0:
            self.check_all()

    def check_trace(self, trace: np.ndarray) -> None:
        """Check what a search logged that it read, and clear the log."""
        count, trace[0] = int(trace[0]), 0
        if count >= len(trace) - 1:
            self.check_all()
            return
        numbers, kinds = np.divmod(trace[1 : count + 1], 4)
        in_base = numbers < len(self._commit.arrays["originals"])
        for name, kind in ("coded", READ_CODED), ("originals", READ_ORIGINAL), ("ids", READ_ID):
            self.check(name, numbers[in_base & (kinds == kind)])
        if len(probed := numbers[kinds == READ_LIST]):
            starts = self._commit.arrays["starts"]
            sizes = starts[probed + 1] - starts[probed]
            places = np.repeat(starts[probed] + sizes - sizes.cumsum(), sizes) + np.arange(sizes.sum())
            self.check("blocks" if "blocks" in self._names else "originals", places)
