"""Handing out batches of shuffled rows, coded or as they are. All feeds give the same batches."""

import tempfile
from bisect import bisect_right
from itertools import pairwise
from typing import IO

import numpy as np

from vorodex.kernels.rows import Rows, coded_size
from vorodex.rows.frame import coded_rows, encode, encode_into, picked
from vorodex.simd.memory import aligned


class Feed:
    """rows[order], cut at `bounds`. With `keep`, a row is coded once; without, each time it is needed."""

    def __init__(self, rows: Rows, order: np.ndarray, bounds: list[int], threads: int, keep: bool = True) -> None:
        self.source, self.order, self.bounds, self.threads, self.keep = rows, order, bounds, threads, keep
        self.shuffled = picked(rows, order)
        self.largest = max(stop - start for start, stop in pairwise(bounds))
        self._codes: np.ndarray | None = None
        self._ready: set[tuple[int, int]] = set()

    def batch(self, start: int, stop: int, coded: bool) -> Rows:
        """Valid until the next call."""
        if not coded:
            self._codes, self._ready = None, set()
            return self.shuffled.replace(order=self.shuffled.order[start:stop], count=stop - start)
        dim = self.source.dim
        if self._codes is None:
            self._codes = aligned((len(self.order) if self.keep else self.largest, coded_size(dim)), np.uint8)
        codes = self._codes[start:stop] if self.keep else self._codes[: stop - start]
        if (start, stop) not in self._ready:
            encode_into(codes, self.shuffled, self.threads, start)
            if self.keep:
                self._ready.add((start, stop))
        return coded_rows(codes, dim)

    def close(self) -> None:
        self._codes = None


class SpilledFeed(Feed):
    """For rows that are slow to read out of order. One sweep deals them into a temporary file, batch by batch.

    Reading blocks of the source in turn would be cheaper, but in a file sorted by cluster most clusters would then
    go without rows for long stretches, and be taken for wasted.
    """

    def __init__(self, rows: Rows, order: np.ndarray, bounds: list[int], threads: int, piece: int) -> None:
        super().__init__(rows, order, bounds, threads, False)
        self._piece = piece
        self._file: IO[bytes] | None = None
        self._coded = False

    def batch(self, start: int, stop: int, coded: bool) -> Rows:
        if self._file is None or coded != self._coded:
            self.close()
            self._file, self._coded = tempfile.TemporaryFile(prefix="vorodex-"), coded  # noqa: SIM115
            self._spill(self._file)
        first = self.bounds[bisect_right(self.bounds, start) - 1]
        stored = np.empty((stop - first, self._stride), np.uint8)
        self._file.seek(first * self._stride)
        self._file.readinto(stored)  # type: ignore[attr-defined]
        ranks = np.argsort(np.argsort(self.order[first:stop]))[start - first :]  # stored in the source's order
        rows = np.take(stored, ranks, axis=0, out=aligned((len(ranks), self._stride), np.uint8), mode="clip")
        return coded_rows(rows, self.source.dim) if coded else self.source.replace(data=rows, count=len(rows))

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    @property
    def _stride(self) -> int:
        return coded_size(self.source.dim) if self._coded else self.source.stride

    def _spill(self, file: IO[bytes]) -> None:
        source, ends = self.source, self.bounds[:-1]
        batch_of = np.full(source.count, -1, np.int32)
        for batch, (start, stop) in enumerate(pairwise(self.bounds)):
            batch_of[self.order[start:stop]] = batch
        raw = source.data.reshape(source.count, -1)
        for start in range(0, source.count, self._piece):
            stop = min(start + self._piece, source.count)
            piece = encode(source, self.threads, start, stop).data if self._coded else raw[start:stop]
            batches = batch_of[start:stop]
            grouped = np.take(piece, np.argsort(batches, kind="stable"), axis=0)
            for batch, (low, high) in enumerate(pairwise(np.bincount(batches + 1).cumsum().tolist())):
                file.seek(ends[batch] * self._stride)
                file.write(grouped[low:high].data)
                ends[batch] += high - low
            del piece, grouped
