"""One pool of threads for all kernels. Numba's own parallel layers hang under fork or concurrent callers."""

import math
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path

MAX_THREADS = 1024


@cache
def available_threads() -> int:
    """The CPUs that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(count, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return count


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, "vorodex")  # starts threads only as they are needed


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def spread(work: Callable[[int, int], object], count: int, piece: int, threads: int) -> None:
    """Call `work(start, stop)` on pieces of `range(count)`. Pieces should be short: Ctrl-C waits for them."""
    if count <= piece:
        if count:
            work(0, count)
        return
    starts = iter(range(0, count, piece))

    def drain() -> None:
        try:
            for start in starts:
                work(start, min(start + piece, count))
        finally:
            deque(starts, maxlen=0)  # after a failure the other threads find nothing left

    helpers = [_pool().submit(drain) for _ in range(min(threads, -(-count // piece)) - 1)]
    try:
        drain()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
