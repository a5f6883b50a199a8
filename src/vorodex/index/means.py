"""What a change to an index may use: threads, a device, memory, and temporary files beyond that."""

import math
import mmap
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vorodex.cluster.budget import machine_memory
from vorodex.cluster.devices import CPU, Device
from vorodex.index.codebooks import TRAINING_ROWS
from vorodex.index.settings import Settings
from vorodex.kernels.floats import padded
from vorodex.simd.memory import ALIGNMENT, aligned

ROW_BYTES = 72  # of a build that keeps its large arrays in files: hashes, ids, orders and the room to sort them
LIST_BYTES = 32  # for each dimension: the running state of training, and copies of the centroids
FIXED_BYTES = 48 << 20
COPIES = 4  # of the rows, that a build in memory takes at most


class Room(NamedTuple):
    """Where the large arrays of a build go."""

    spare: int | None = None  # if given, they are mapped files, and this much memory is left for working on them
    folder: Path | None = None
    cached: float = 0  # bytes of a file that the page cache will hold, so that they can be read in any order

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize + 2 * ALIGNMENT
        if self.spare is None:
            return aligned(shape, dtype)
        with tempfile.TemporaryFile(prefix="vorodex-", dir=self.folder) as file:
            if hasattr(os, "posix_fallocate"):  # a full disk then raises, where a write to the map would kill
                os.posix_fallocate(file.fileno(), 0, size)
            file.truncate(size)
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), size))


IN_MEMORY = Room()


class Means(NamedTuple):
    threads: int = 1
    verbose: bool = False
    device: Device = CPU
    folder: Path | None = None  # for temporary files

    def room(self, settings: Settings, rows: int, row_bytes: int) -> Room:
        memory, least = settings.memory or machine_memory(), least_memory(settings, rows)
        if least + COPIES * rows * row_bytes <= memory:
            return IN_MEMORY
        spare = max(min(memory - least, machine_memory() / 4), FIXED_BYTES) / 2
        return Room(int(spare), self.folder, machine_memory() / 4)


def least_memory(settings: Settings, rows: int) -> int:
    width = padded(settings.dim)
    learning = 12 * width * (min(rows, TRAINING_ROWS) + 8 * width) if settings.quantises(rows) else 16 * width * 4096
    return FIXED_BYTES + ROW_BYTES * rows + LIST_BYTES * width * settings.list_count(rows) + learning


def check_memory(settings: Settings, rows: int) -> None:
    if settings.memory and settings.memory < (least := least_memory(settings, rows)):
        raise ValueError(
            f"memory must be at least {math.ceil(least / 1e6):,}MB for {rows:,} rows of {settings.dim:,} dimensions "
            f"in {settings.list_count(rows):,} lists, not {settings.memory / 1e6:,.6g}MB"
        )
