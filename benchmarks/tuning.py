"""Peer indexes and their best search settings, found once and kept in a cache folder.

CACHE/SET/PEER/BUILD SETTINGS/index, build.json   the saved index, and what it cost to build
CACHE/SET/PEER/k10.json                           the settings to time, for each mode and recall level
"""

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, product
from pathlib import Path
from typing import Any

from .data import Dataset
from .peers import BUILDERS, Contender, Peer, Settings
from .timing import in_turns, speed_at
from .trial import MODES, Trial

LEVELS = (0.90, 0.95, 0.99)
EFFORTS = sorted({round(1.2**power) for power in range(43)})  # 1 to 2,116
SWEEP_QUERIES = 600


@dataclass
class Build:
    """One peer at one build setting. The index is loaded, or else built and saved, on first use."""

    data: Dataset
    peer: str
    settings: Settings
    cache: Path

    @property
    def name(self) -> str:
        return ",".join(f"{key}={value}" for key, value in self.settings.items())

    @property
    def folder(self) -> Path:
        return self.cache / self.data.name / self.peer / self.name

    @cached_property
    def index(self) -> Peer:
        peer, path, record = (
            BUILDERS[self.peer](self.data, self.settings),
            self.folder / "index",
            self.folder / "build.json",
        )
        if not record.exists():
            print(f"{self.data.name}: building {self.peer} {self.name}", flush=True)
            wall, cpu = time.perf_counter(), time.process_time()
            peer.build()
            cost = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
            self.folder.mkdir(parents=True, exist_ok=True)
            peer.save(str(path))
            record.write_text(json.dumps(cost))  # last, so that an interrupted save is not taken for an index
        peer.load(str(path))
        return peer

    def cost(self) -> dict[str, float]:
        size = sum(file.stat().st_size for file in self.folder.rglob("*") if file.is_file())
        return json.loads((self.folder / "build.json").read_text()) | {"bytes": size}


def bracket(recall: Callable[[int], float], efforts: list[int], start: int, level: float) -> list[int]:
    """The least effort that reaches a recall level, after the one below it if any. Empty if recall levels off first."""
    at = efforts.index(start)
    while (got := recall(efforts[at])) < level:
        stalled = at >= 4 and efforts[at] > start and got - recall(efforts[at - 4]) < min((level - got) / 2, 0.02)
        if stalled or at == len(efforts) - 1:
            return []
        at = min(at + (4 if 1 - got > 1.5 * (1 - level) else 2), len(efforts) - 1)
    while at and recall(efforts[at - 1]) >= level:
        at -= 1
    return efforts[max(at - 1, 0) : at + 1]


class Dial:
    """One index at one reranking depth, whose effort is turned until it brackets a recall level."""

    def __init__(self, data: Dataset, index: Contender, k: int, depth: int = 1) -> None:
        self.data, self.index, self.k, self.depth = data, index, k, depth
        self.efforts = [k, *(effort for effort in EFFORTS if effort > k)] if index.graph else EFFORTS
        self.recalls: dict[tuple[int, int | None], float] = {}
        self.points: dict[float, list[tuple[int, float]]] = {}

    def trial(self, effort: int) -> Trial:
        return Trial(self.data, self.index, self.k, effort, self.depth)

    def recall(self, effort: int, count: int | None) -> float:
        if (effort, count) not in self.recalls:
            self.recalls[effort, count] = self.trial(effort).recall(count)
        return self.recalls[effort, count]

    def settle(self, level: float, start: int, count: int | None, most: float = math.inf) -> bool:
        efforts = [effort for effort in self.efforts if effort <= most]
        pair = bracket(lambda effort: self.recall(effort, count), efforts, start, level)
        self.points[level] = [(effort, self.recall(effort, count)) for effort in pair]
        return bool(pair)

    def speed(self, level: float, mode: str) -> float:
        """By the thread's own clock, which other work on the machine disturbs least."""
        curve = [
            (recall, self.trial(effort).stopwatch(mode, 0.02, time.thread_time, SWEEP_QUERIES // 2)())
            for effort, recall in self.points[level]
        ]
        return speed_at(curve, level) or 0.0


def climb(dials: list[Dial], first: int, effort: int, level: float) -> dict[Dial, dict[str, float]]:
    """Speeds at a level, by mode, from one depth outwards in both directions for as long as they hold up."""
    speeds: dict[Dial, dict[str, float]] = {}
    ceiling = 0.0
    for direction in (dials[first:], dials[:first][::-1]):
        for dial in direction:
            start = next(iter(speeds)).points[level][-1][0] if speeds else effort
            if dial.settle(level, start, SWEEP_QUERIES, most=3 * start if speeds else math.inf):
                speeds[dial] = {mode: dial.speed(level, mode) for mode in MODES}
                if all(speeds[dial][mode] < 0.93 * max(other[mode] for other in speeds.values()) for mode in MODES):
                    break
            elif speeds:
                break
            else:
                before, ceiling = ceiling, max(dial.recalls.values())
                if ceiling - before < (level - ceiling) / 3:
                    return {}  # ranking more candidates no longer helps
    return speeds


def sweep(build: Build, k: int, levels: Sequence[float]) -> Iterator[tuple[float, str, Dial, float]]:
    """On a few queries, the two fastest reranking depths for each level and mode, with their speeds."""
    dials = [Dial(build.data, build.index, k, depth) for depth in build.index.depths]
    best, effort = dials[min(2, len(dials) - 1)], dials[0].efforts[0]
    for level in levels:
        if not (speeds := climb(dials, min(dials.index(best) + 1, len(dials) - 1), effort, level)):
            return
        for mode in MODES:
            ranked = sorted(((by_mode[mode], dial) for dial, by_mode in speeds.items()), key=lambda pair: -pair[0])
            yield from ((level, mode, dial, speed) for speed, dial in ranked[:2])
        best = ranked[0][1]
        effort = best.points[level][-1][0]


def choose(builds: list[Build], k: int, levels: Sequence[float]) -> Iterator[dict[str, Any]]:
    """Measure the recall of the two best finalists of all builds on all queries, then time them in turns."""
    swept = sorted(
        ((*entry, build) for build in builds for entry in sweep(build, k, levels)), key=lambda entry: -entry[3]
    )
    for level, mode in product(levels, MODES):
        names = {dial: build.name for *cell, dial, _, build in swept if cell == [level, mode]}
        settled = (dial for dial in names if dial.points[level] and dial.settle(level, dial.points[level][-1][0], None))
        if speeds := in_turns({dial: partial(dial.speed, level, mode) for dial in islice(settled, 2)}, rounds=3):
            best = max(speeds, key=speeds.__getitem__)
            yield {
                "level": level,
                "mode": mode,
                "build": names[best],
                "depth": best.depth,
                "points": best.points[level],
            }


def tuned(
    data: Dataset, peer: str, k: int, folder: Path, again: bool = False, levels: Sequence[float] = LEVELS
) -> list[tuple[Build, dict[str, Any]]]:
    """A peer's best setting for each mode and level that it reaches, each with its build."""
    builds = {build.name: build for build in (Build(data, peer, s, folder) for s in BUILDERS[peer].builds(data))}
    path = folder / data.name / peer / f"k{k}{os.environ.get('FAISS_SIMD_LEVEL', '')}.json"
    tried = {"builds": list(builds), "queries": len(data.queries)}
    if again or not path.exists() or json.loads(path.read_text())["tried"] != tried:
        print(f"{data.name}: tuning {peer} for k={k}", flush=True)
        path.write_text(json.dumps({"best": list(choose(list(builds.values()), k, levels)), "tried": tried}))
    return [(builds[setting["build"]], setting) for setting in json.loads(path.read_text())["best"]]
