"""Timing contenders in turns, and reading a curve at a level."""

import math
import statistics
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import pairwise
from typing import Any, TypeVar

Key = TypeVar("Key", bound=Hashable)


def seconds(job: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    job(*args, **kwargs)
    return time.perf_counter() - start


def in_turns(jobs: Mapping[Key, Callable[[], float]], rounds: int) -> dict[Key, float]:
    """The median of what each job reports. Taking turns makes a slow minute cost everyone alike."""
    reports = [{key: job() for key, job in jobs.items()} for _ in range(rounds)]
    return {key: statistics.median(report[key] for report in reports) for key in jobs}


def frontier(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (recall, speed) points that no other beats in both, by rising recall."""
    kept: list[tuple[float, float]] = []
    for point in sorted(points, reverse=True):
        if not kept or point[1] > kept[-1][1]:
            kept.append(point)
    return kept[::-1]


def speed_at(points: Iterable[tuple[float, float]], level: float) -> float | None:
    """Speed at a recall, log-linear between the points around it. Never extrapolated; None if not reached."""
    curve = frontier(points)
    if curve and curve[0][0] >= level:
        return curve[0][1]
    for (low, fast), (high, slow) in pairwise(curve):
        if high >= level:
            return fast * math.pow(slow / fast, (level - low) / (high - low))
    return None


def passes_to_reach(error: Callable[[float], float], target: float, start: float = 1, most: float = 32) -> float | None:
    """The fewest passes found to reach an error, within 9%: halve or double to bracket it, then bisect three times."""
    enough = start
    while error(enough) > target:
        if enough >= most:
            return None
        enough *= 2
    while enough > 1 / 16 and error(enough / 2) <= target:
        enough /= 2
    too_few = enough / 2
    for _ in range(3):
        middle = round(math.sqrt(too_few * enough), 3)
        too_few, enough = (too_few, middle) if error(middle) <= target else (middle, enough)
    return enough
