"""Which shards to ask and how hard each must search, for a recall: found by trial queries over the whole index."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vorodex.distributed.serving.atlas import Atlas
from vorodex.distributed.serving.crew import Crew
from vorodex.index.hits import Hits
from vorodex.index.querying import Level

TRIALS, FEWEST_TRIALS = 2000, 256
LOCAL_MISSES = (0.25, 0.1, 0.03)  # the shares of the misses allowed that a shard's lists are told they may cause
BREADTHS = (1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)  # of a graph search, in units of k
MOST_LOCAL_LOSS = 0.35  # of the misses allowed; the rest go to asking fewer shards
EXACT = Level(1.0, None)


class Reach(NamedTuple):
    least_claim: float  # that a shard must have to be asked
    level: Level
    depth: int = 0  # a shard's effort goes by its k, so it is asked for as many rows as in the trial


def stricter(recall: float, share: float = LOCAL_MISSES[0]) -> Level:
    return Level(1 - share * (1 - recall), None)


def calibrate(crew: Crew, atlas: Atlas, k: int, recall: float, graph: bool, threads: int) -> Reach:
    sizes = np.array([facts.size for facts in crew.facts])
    counts = np.ceil(sizes * min(min(max(100_000 // k, FEWEST_TRIALS), TRIALS) / sizes.sum(), 1)).astype(int)
    samples = crew.ask("sample", {shard: (count,) for shard, count in enumerate(counts.tolist()) if count})
    own, queries = (np.concatenate(side) for side in zip(*samples.values(), strict=True))

    def distances(level: Level) -> np.ndarray:
        """By query, shard and rank. A query's own row does not count."""
        table = np.full((len(queries), len(sizes), k + 1), np.inf, np.float32)
        answers: dict[int, Hits] = crew.ask_stocked("search", queries, k + 1, level, None, None)
        for shard, hits in answers.items():
            table[:, shard] = np.where(hits.ids == own[:, None], np.inf, hits.distances)
        return table

    def sure_recall(found: np.ndarray) -> float:
        recalls = np.minimum(found.sum(axis=1), k) / k
        return float(recalls.mean() - recalls.std() / np.sqrt(len(recalls)))

    truth = distances(EXACT)
    limits = np.partition(truth.reshape(len(queries), -1), k - 1)[:, k - 1, None, None]
    limits = limits + 1e-6 * np.abs(limits)  # a graph's distances are summed in another order
    for level in _ladder(k, recall, graph):
        found = ((truth if level == EXACT else distances(level)) <= limits).sum(axis=2)
        if 1 - sure_recall(found) <= MOST_LOCAL_LOSS * (1 - recall):
            break
    claims = atlas.claims(queries, threads)
    bars = np.unique(np.append(claims, 0))[::-1]
    enough = bisect_left(bars, True, hi=len(bars) - 1, key=lambda bar: sure_recall(found * (claims >= bar)) >= recall)
    return Reach(float(bars[enough]), level, k + 1)


def _ladder(k: int, recall: float, graph: bool) -> Iterator[Level]:
    if graph:
        yield from (Level(recall, round(breadth * max(k, 10))) for breadth in BREADTHS)
    yield from (stricter(recall, share) for share in LOCAL_MISSES)
    yield EXACT
