"""How much memory a fit may use, and how it reads its rows to stay within that."""

import math
import mmap
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vorodex.kernels.floats import padded
from vorodex.kernels.rows import coded_size
from vorodex.rows import checks
from vorodex.threads import MAX_THREADS

UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "KI": 2**10, "MI": 2**20, "GI": 2**30, "TI": 2**40}
SHARE = 0.35  # of the rows' size in float32
ROW_BYTES = 24  # a hash, a place in the shuffle and two labels
WEIGHT_BYTES, BALANCE_BYTES = 16, 128
CLUSTER_BYTES = 20  # per dimension: three running rows, the seed and the panels
THREAD_BYTES = 3 << 20
SMALL = 32 << 20  # not worth saving
FEWEST_BATCH_ROWS = 256


class Budget(NamedTuple):
    keep: bool = True  # whether there is room for a coded copy of all rows
    spill: bool = False  # whether the rows must be read in order
    batch_rows: int = checks.MAX_ROWS  # the most that fit
    threads: int = MAX_THREADS  # the most whose buffers fit

    @classmethod
    def of(cls, x: np.ndarray, k: int, weighted: bool, balanced: bool, memory: int | None) -> "Budget":
        count, dim = x.shape
        fixed = count * (ROW_BYTES + WEIGHT_BYTES * weighted) + k * padded(dim) * CLUSTER_BYTES
        kept = fixed + count * coded_size(dim)
        spill = is_mapped(x) and x.nbytes > (memory or machine_memory() / 2)
        keep = not spill and kept <= max(SHARE * 4 * x.size, SMALL)
        if memory is None and not spill:
            return cls(keep)
        # A batch is held three times over while it is put in order, and may be half as large again as planned.
        fixed += (8 + BALANCE_BYTES * balanced) * count + THREAD_BYTES
        per_row = 1.5 * (3 * max(coded_size(dim), dim * x.itemsize) + 48)
        least = fixed + math.ceil(min(count, max(k, FEWEST_BATCH_ROWS)) * per_row)
        if memory is not None and memory < least:
            raise ValueError(
                f"memory must be at least {math.ceil(least / 1e6):,}MB for {count:,} rows of {dim:,} dimensions "
                f"in {k:,} clusters, not {memory / 1e6:,.6g}MB"
            )
        room = max(memory or machine_memory() / 4, least) - fixed
        # Threads get a fixed share, so that the batches, and with them the result, do not depend on their number.
        more_threads = int((room - (least - fixed)) / 4 / THREAD_BYTES)
        room -= more_threads * THREAD_BYTES
        return cls(keep and count * coded_size(dim) < room / 4, spill, int(room / per_row), 1 + more_threads)


def byte_count(name: str, value: Any) -> int:
    """A number of bytes, given as such or like "2GB" or "512 MiB"."""
    if not isinstance(value, str):
        return checks.whole_number(name, value)
    found = re.fullmatch(r"\s*(\d{1,20}(?:\.\d*)?)\s*([KMGT]I?)?B?\s*", value.upper())
    if not found:
        raise ValueError(f"{name} must be a number of bytes or a size such as '500MB' or '2GiB', not {value!r}")
    return checks.whole_number(name, int(float(found[1]) * UNITS[found[2] or ""]))


def copy_limit(memory: int | None) -> int:
    """The most bytes of rows that are copied into memory, when kernels cannot read them where they are."""
    return 0 if memory else int(min(machine_memory() / 2, sys.maxsize))


def is_mapped(x: Any) -> bool:
    while isinstance(x, np.ndarray):
        x = x.base
    return isinstance(x, mmap.mmap)


@cache
def machine_memory() -> float:
    limits = [math.inf]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)
