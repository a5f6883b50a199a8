"""Rows added since the base was built. Everything here only grows, so a search that counts fewer rows is unharmed."""

import numpy as np

from vorodex.index import lists
from vorodex.index.base import Base
from vorodex.index.partition import Partition
from vorodex.index.parts import as_part, room_for_bytes
from vorodex.kernels.rows import Rows, encode_rows
from vorodex.rows.frame import Frame, rows_per_piece
from vorodex.simd.memory import aligned
from vorodex.threads import spread


class TailRows:
    """Room for `capacity` rows, holding the first `used` of `earlier`."""

    def __init__(
        self, base: Base, frame: Frame, spill: int, capacity: int, earlier: "TailRows | None" = None, used: int = 0
    ) -> None:
        dim = base.originals.shape[1]
        self.capacity = capacity
        self.originals = aligned((capacity, dim), base.originals.dtype)
        self.coded = None if base.coded is None else room_for_bytes(capacity, dim)
        self.ids = np.zeros(capacity, base.ids.dtype)
        self.removals = np.zeros(capacity, np.int32)
        self.numbers = np.zeros((capacity, spill), np.int32)  # each row's lists
        for own, old in zip(self.arrays(), earlier.arrays() if earlier else (), strict=False):
            if own is not None and old is not None:
                own[:used] = old[:used]
        self.part = as_part(frame, self.originals, self.coded, self.ids, self.removals)

    def arrays(self) -> tuple[np.ndarray | None, ...]:
        return self.originals, self.coded, self.ids, self.removals, self.numbers

    def put(self, at: int, x: np.ndarray, ids: np.ndarray, threads: int) -> None:
        def work(start: int, stop: int) -> None:  # the first write to fresh memory is slow, so threads share it
            self.originals[at + start : at + stop] = x[start:stop]
            if self.coded is not None:
                encode_rows(
                    self.part.originals, at + start, stop - start, self.coded[at + start :], self.coded.shape[1]
                )

        self.ids[at : at + len(x)] = ids
        spread(work, len(x), rows_per_piece(self.part.originals), threads)


class TailLists:
    """A chain of blocks for each list. An entry left by a failed call only names one more row to rank."""

    def __init__(self, base: Base, words: int, capacity: int, earlier: "TailLists | None" = None) -> None:
        assert base.starts is not None
        self.blocks, self.next = lists.empty_blocks(capacity, words), np.zeros(capacity, np.int32)
        self.first = np.zeros(len(base.starts) - 1, np.int32)
        self.ends = np.zeros(len(self.first), np.int64)
        self.used = np.ones(1, np.int64)
        if earlier:
            used = self.used[0] = earlier.used[0]
            self.blocks[:used], self.next[:used] = earlier.blocks[:used], earlier.next[:used]
            self.first[:], self.ends[:] = earlier.first, earlier.ends
        self.lists = lists.as_lists(base.blocks, base.starts).replace(
            tail_blocks=self.blocks, tail_first=self.first, tail_next=self.next
        )

    def enter(self, rows: Rows, names: np.ndarray, numbers: np.ndarray, partition: Partition, threads: int) -> None:
        lists.enter(rows, names, numbers, partition.book, self.lists, self.ends, self.used, threads)
