"""Filtered search, one query a call, against Faiss's IVF with a bitmap selector and an exact scan of the matches."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, product
from typing import Any

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

from .data import Dataset, true_neighbors
from .peers import Faiss
from .report import Row
from .timing import in_turns, speed_at

K, RECALL, QUERIES = 10, 0.95, 300
WARM_UP = 15_000  # queries, in which a filter that is much used gets calibrated, or an index of its own
VALUES = (2, 10, 100, 1000)  # of a column, so that one of them passes 50%, 10%, 1% or 0.1% of the rows
Ask = Callable[[int], np.ndarray]  # from a query's number to the ids found


def columns(topics: np.ndarray) -> dict[str, np.ndarray]:
    """0.1% by topic is a tenth of one topic. Narrow types make the peers' bitmaps as cheap as they can be."""
    chance = np.random.default_rng(0).integers(0, 1000, len(topics))
    sources = {"random": chance, "topic": topics + chance // 100 * 100}
    return {f"{how} {n}": (sources[how] % n).astype(np.min_scalar_type(n)) for how, n in product(sources, VALUES)}


def speed(ask: Ask, budget: float = 0.15) -> float:
    start = time.perf_counter()
    for done in range(1, QUERIES + 1):
        ask(done - 1)
        if (spent := time.perf_counter() - start) > budget:
            break
    return done / spent


class Race:
    """One column, and the value that each query asks for. If `prepared`, the filter is made before the clock starts."""

    def __init__(self, data: Dataset, column: np.ndarray, prepared: bool) -> None:
        sizes = np.bincount(column)
        usual = np.abs(sizes - sizes.mean()).argmin()
        values = np.resize([usual] if prepared else np.flatnonzero(sizes >= K), QUERIES)
        queries, truth = data.queries[:QUERIES], np.empty((QUERIES, K), np.int64)
        for value in np.unique(values):
            ids = np.flatnonzero(column == value)
            truth[values == value] = ids[true_neighbors(data.rows[ids], queries[values == value], data.metric, K)]
        self.data = replace(data, queries=queries, neighbors=truth)
        self.column, self.prepared, self.values = column, prepared, values.tolist()

    def recall(self, ask: Ask) -> float:
        return self.data.recall(np.vstack([ask(i) for i in range(QUERIES)]))

    def ours(self, index: Any, name: str) -> Ask:
        queries, values = list(self.data.queries), self.values
        if self.prepared:
            selection = index.select({name: values[0]})
            return lambda i: index.search(queries[i], K, where=selection, threads=1).ids
        return lambda i: index.search(queries[i], K, where={name: values[i]}, threads=1).ids

    def scan(self) -> Ask:
        """A prepared scan gets a copy of the matches, end to end."""
        rows, queries, column, values = self.data.rows, list(self.data.queries[:, None]), self.column, self.values
        by_product, pointer = self.data.metric == "ip", faiss.swig_ptr
        if self.prepared:
            ids = np.flatnonzero(column == values[0])
            flat = faiss.IndexFlat(rows.shape[1], faiss.METRIC_INNER_PRODUCT if by_product else faiss.METRIC_L2)
            flat.add(rows[ids])
            return lambda i: ids[flat.search(queries[i], K)[1]]
        knn = faiss.knn_inner_products_by_idx if by_product else faiss.knn_L2sqr_by_idx

        def ask(i: int) -> np.ndarray:
            ids, distances, found = np.flatnonzero(column == values[i]), np.empty(K, "f4"), np.empty(K, "i8")
            given = map(pointer, (queries[i], rows, ids))
            knn(*given, rows.shape[1], 1, len(rows), len(ids), K, pointer(distances), pointer(found))
            return found

        return ask

    def ivf(self, peer: Any, depth: int, nprobe: int) -> Ask:
        queries, column, values = list(self.data.queries[:, None]), self.column, self.values
        bits = np.packbits(column == values[0], bitorder="little")
        selector = faiss.IDSelectorBitmap(bits)
        settings = lists = faiss.SearchParametersIVF(nprobe=nprobe, sel=selector)
        if isinstance(peer, Faiss):
            settings = faiss.IndexRefineSearchParameters(k_factor=depth, base_index_params=lists)

        def ask(i: int) -> np.ndarray:
            if not i:
                peer.searcher(K, nprobe, depth, True)  # sets the effort of an approximate quantiser
            if not self.prepared:
                bits[:] = np.packbits(column == values[i], bitorder="little")
            return peer.index.search(queries[i], K, params=settings)[1]

        return ask

    def bracket(self, ivf: Callable[[int], Ask], lists: int, to_beat: float) -> list[tuple[float, Ask]]:
        """The efforts just under and over the recall, unless the speed falls below `to_beat` first."""
        points: list[tuple[float, Ask]] = []
        for nprobe in (min(2**power, lists) for power in count(2)):
            ask = ivf(nprobe)
            slow = speed(ask, 0.02) < to_beat
            if slow and not (points and points[-1][0] > RECALL - 0.1):
                break
            points.append((self.recall(ask), ask))
            if points[-1][0] >= RECALL:
                return points[-2:]
            if slow or nprobe == lists:
                break
        return []


def run(
    data: Dataset, index: Any, table: dict[str, np.ndarray], peers: list[tuple[Any, int]], rounds: int
) -> Iterator[Row]:
    """`index` has the columns of `table`. `peers` are Faiss indexes, each with a reranking depth."""
    for prepared, (name, column) in product((True, False), table.items()):
        race = Race(data, column, prepared)
        ours, scan = race.ours(index, name), race.scan()
        start = time.perf_counter()
        early, first = race.recall(ours), time.perf_counter() - start
        for i in range(WARM_UP):
            ours(i % QUERIES)
        warm_up = time.perf_counter() - start - first
        later = race.recall(ours)
        with threadpool_limits(1):
            faiss.omp_set_num_threads(1)
            assert (scan(0).ravel()[:, None] == race.data.neighbors[0]).any(), "the exact scan is wrong"
            best, curves = speed(scan, 0.05), []
            for peer, depth in peers:
                lists = faiss.extract_index_ivf(peer.index).nlist
                curves.append(race.bracket(partial(race.ivf, peer, depth), lists, 0.8 * best))
                best = max(best, speed_at([(got, speed(ask, 0.02)) for got, ask in curves[-1]], RECALL) or 0)
            asks = [ours, scan, *(ask for curve in curves for _, ask in curve)]
            speeds = in_turns({ask: partial(speed, ask, 0.1) for ask in asks}, rounds)
        ivf = max(speed_at([(got, speeds[ask]) for got, ask in curve], RECALL) or 0 for curve in curves)
        how, values = name.split()
        yield {
            "filter": f"{'prepared' if prepared else 'changing'}, {how}, {100 / int(values):g}%",
            "first pass, s": first,
            "its recall": f"{early:.3f}",
            "warm-up, s": warm_up,
            "later recall": f"{later:.3f}",
            "vorodex": speeds[ours],
            "faiss ivf": ivf or None,
            "exact scan": speeds[scan],
            "ratio": speeds[ours] / max(ivf, speeds[scan]),
        }
