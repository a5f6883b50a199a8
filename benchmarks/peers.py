"""The search peers, each behind one small interface, with the build settings that are tried for it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from .data import Dataset
from .environment import CORES

Settings = dict[str, Any]
Search = Callable[[np.ndarray], Any]


def lists_for(data: Dataset, factor: float) -> int:
    """The power of two nearest to factor * sqrt(rows)."""
    return 2 ** round(math.log2(factor * math.sqrt(len(data.rows))))


class Contender(ABC):
    """An index ready to be timed. Only the call that `searcher` returns is on the clock."""

    graph = False  # then `effort` is a beam width, which starts at k
    flat_query = False  # whether a single query goes in as a vector, not as a matrix of one row

    @abstractmethod
    def searcher(self, k: int, effort: Any, depth: int, single: bool) -> Search:
        """A one-thread search. `effort` is the main dial; `depth` times k candidates are ranked again."""

    def encode(self, queries: np.ndarray) -> np.ndarray:
        return queries

    def ids(self, answer: Any, k: int) -> np.ndarray:
        return answer[0]


class Peer(Contender):
    """Builds with every core, or loads what it saved."""

    module: ClassVar[str]
    depths: ClassVar[tuple[int, ...]] = (1,)
    index: Any

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self.data, self.settings, self.dim = data, settings, data.rows.shape[1]
        self.library = import_module(self.module)

    @staticmethod
    @abstractmethod
    def builds(data: Dataset) -> list[Settings]: ...

    @abstractmethod
    def build(self) -> None: ...

    @abstractmethod
    def load(self, path: str) -> None: ...

    def save(self, path: str) -> None:
        self.index.save(path)


SMALL = 100_000  # rows; builds are so quick up to here that more settings are tried
RERANK_DEPTHS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 80, 120, 200, 320)


class Faiss(Peer):
    """IVF fast-scan on e-means centroids, ranked again on fuller vectors."""

    module, depths = "faiss", RERANK_DEPTHS

    @staticmethod
    def builds(data: Dataset) -> list[Settings]:
        dim = data.rows.shape[1]
        few, some, many = (lists_for(data, factor) for factor in (2, 4, 8))

        def form(kept: int, lists: str, refine: str) -> Settings:
            projection, codes = f"PCAR{kept}," if kept < dim else "", f"PQ{min(kept, dim) // 2}x4fs"
            return {"factory": f"{projection}IVF{lists.format(codes)},{codes},{refine}"}

        if data.metric == "ip":  # PCA centres the rows, which changes their inner products
            return [form(dim, f"{few}", "RFlat"), {"factory": f"IVF{some},PQ{dim // 4}x4fsr,Refine(SQfp16)"}]
        return [
            form(128, f"{few}", "RFlat"),
            form(192, f"{some}", "Refine(SQfp16)"),
            form(192, f"{some}({{}},RFlat)", "Refine(SQfp16)"),
            form(128, f"{many}_HNSW32", "Refine(SQfp16)"),
        ]

    def build(self) -> None:
        faiss, rows = self.library, self.data.rows
        faiss.omp_set_num_threads(CORES)
        by_product = self.data.metric == "ip"
        metric = faiss.METRIC_INNER_PRODUCT if by_product else faiss.METRIC_L2
        self.index = faiss.index_factory(self.dim, self.settings["factory"], metric)
        base = faiss.downcast_index(getattr(self.index, "base_index", self.index))
        ivf = faiss.extract_index_ivf(self.index)
        sample = rows[np.random.default_rng(0).permutation(len(rows))[: max(50_000, 64 * ivf.nlist)]]
        projected = sample
        if isinstance(base, faiss.IndexPreTransform):
            transform = faiss.downcast_VectorTransform(base.chain.at(0))
            self.train_transform(transform, sample)
            projected = transform.apply(sample)
        centroids = self.centroids(projected, ivf.nlist)
        ivf.quantizer.train(centroids)
        ivf.quantizer.add(centroids)
        self.index.train(sample)  # leaves the trained transform and the filled quantiser alone
        self._route(64)
        self.index.add(rows)

    def train_transform(self, transform: Any, sample: np.ndarray) -> None:
        transform.train(sample[:50_000])

    def centroids(self, sample: np.ndarray, count: int) -> np.ndarray:
        from faiss.contrib.e_means import NumpyEmeans

        means = NumpyEmeans(sample.shape[1], count, spherical=self.data.metric == "ip", capture_assignments=False)
        return means.train(sample)[0]

    def _route(self, nprobe: int) -> None:
        """Give an approximate coarse quantiser the effort to find `nprobe` lists."""
        quantizer = self.library.downcast_index(self.library.extract_index_ivf(self.index).quantizer)
        if isinstance(quantizer, self.library.IndexHNSW):
            quantizer.hnsw.efSearch = max(12, nprobe)
        elif isinstance(quantizer, self.library.IndexRefine):
            quantizer.k_factor = 2 + 8 // nprobe

    def save(self, path: str) -> None:
        self.library.write_index(self.index, path)

    def load(self, path: str) -> None:
        self.index = self.library.read_index(path)

    def searcher(self, k: int, effort: int, depth: int, single: bool) -> Search:
        self.library.omp_set_num_threads(1)
        self.library.extract_index_ivf(self.index).nprobe = effort
        if hasattr(self.index, "k_factor"):
            self.index.k_factor = depth
        self._route(effort)
        search = self.index.search
        return lambda q: search(q, k)

    def ids(self, answer: Any, k: int) -> np.ndarray:
        return answer[1]


class FaissLarge(Faiss):
    """The same for ten million rows, where its own k-means would take an hour: the centroids are Vorodex's."""

    @staticmethod
    def builds(data: Dataset) -> list[Settings]:
        codes = f"PQ{data.rows.shape[1] // 2}x4fs"
        return [{"factory": f"IVF{lists_for(data, factor)}_HNSW32,{codes},Refine(SQfp16)"} for factor in (5, 20)]

    def centroids(self, sample: np.ndarray, count: int) -> np.ndarray:
        import vorodex

        return vorodex.KMeans(count, epochs=5, compute_labels=False, random_state=0).fit(sample).cluster_centers_


class FaissCodes(Faiss):
    """IVF over codes alone: OPQ with 8-bit codes, OPQ with fast-scan, and RaBitQ."""

    depths = (1,)
    _rotations: ClassVar[dict[tuple[str, int], Any]] = {}  # each takes minutes to learn

    @staticmethod
    def builds(data: Dataset, size: int = 0) -> list[Settings]:
        few, some, bits = lists_for(data, 2), lists_for(data, 4), 8 * size // data.rows.shape[1]
        forms = [
            f"OPQ{size},IVF{some},PQ{size}np",
            f"OPQ{2 * size},IVF{some}_HNSW32,PQ{2 * size}x4fsr",
            f"OPQ{2 * size},IVF{few},PQ{2 * size}x4fs",
        ]
        forms += [f"RR,IVF{some},RaBitQfs{bits if bits > 1 else ''}"] if bits else []
        return [{"factory": form} for form in forms]

    def train_transform(self, transform: Any, sample: np.ndarray) -> None:
        if not isinstance(transform, self.library.OPQMatrix):
            return super().train_transform(transform, sample)
        key = self.data.name, transform.M
        if key not in self._rotations:
            transform.train(sample)
            self._rotations[key] = self.library.vector_to_array(transform.A)
        self.library.copy_array_to_vector(self._rotations[key], transform.A)
        transform.is_trained = transform.is_orthonormal = True


class Rabitqlib(Peer):
    module = "rabitqlib"

    @property
    def metric(self) -> str:
        return "ip" if self.data.metric == "ip" else "l2"

    def searcher(self, k: int, effort: int, depth: int, single: bool) -> Search:
        search = self.index.search  # on one thread unless told otherwise
        return lambda q: search(q, k, effort)


class SymphonyQG(Rabitqlib):
    graph = True

    @staticmethod
    def builds(data: Dataset) -> list[Settings]:
        return [{"max_degree": 32, "nbits": 32}]

    def build(self) -> None:
        self.index = self.library.SymqgIndex(self.dim, metric=self.metric, seed=0, **self.settings)
        self.index.add(self.data.rows)

    def load(self, path: str) -> None:
        self.index = self.library.SymqgIndex.load(path)


class RabitqIVF(Rabitqlib):
    @staticmethod
    def builds(data: Dataset) -> list[Settings]:
        return [{"num_clusters": lists_for(data, 4), "nbits": bits} for bits in (8, 32)]

    def build(self) -> None:
        self.index = self.library.IvfIndex(self.dim, metric=self.metric, seed=0, **self.settings)
        self.index.add(self.data.rows, fast_quantization=True)

    def load(self, path: str) -> None:
        self.index = self.library.IvfIndex.load(path)


class Lorann(Peer):
    module, depths, flat_query = "lorann", RERANK_DEPTHS, True

    @staticmethod
    def builds(data: Dataset) -> list[Settings]:
        dim = data.rows.shape[1]
        forms = [(2, 128), (2, 256)] if dim >= 256 else [(2, 128)]
        if len(data.rows) <= SMALL:
            forms += [(4, 128), (2, 64), (1, 96)]
        return [{"n_clusters": lists_for(data, factor), "global_dim": kept} for factor, kept in forms]

    def build(self) -> None:
        distance = self.library.L2 if self.data.metric == "l2" else self.library.IP
        settings = self.settings | {"global_dim": min(self.settings["global_dim"], self.dim // 32 * 32)}
        self.index = self.library.LorannIndex(self.data.rows, distance=distance, **settings)
        self.index.build(n_threads=CORES)

    def load(self, path: str) -> None:
        self.index = self.library.LorannIndex.load(path)

    def searcher(self, k: int, effort: int, depth: int, single: bool) -> Search:
        search, clusters, rerank = self.index.search, min(effort, self.settings["n_clusters"]), depth * k
        return lambda q: search(q, k, clusters, rerank, False, 1)

    def ids(self, answer: Any, k: int) -> np.ndarray:
        return answer


class Scann(Peer):
    """SOAR needs inner products, so for L2 it is tried on rows with one more column that holds their length."""

    module, depths, flat_query = "scann", RERANK_DEPTHS, True

    @staticmethod
    def builds(data: Dataset) -> list[Settings]:
        dim, leaves = data.rows.shape[1], lists_for(data, 2)
        plain = {"leaves": leaves, "block": 2 if dim <= 256 else 4, "soar": 1.5}
        forms = [plain, plain | {"block": 2, "pca": 192}] if dim > 256 else [plain]
        if dim > 512 and len(data.rows) > SMALL:
            del forms[0]  # takes minutes to build, and already loses to the projected form at 384 dimensions
        # Its own L2 mode has no SOAR, and fails to build with a projection.
        return [*forms, plain | {"soar": 0}] if data.metric == "l2" else forms

    def build(self) -> None:
        rows, settings, l2 = self.data.rows, self.settings, self.data.metric == "l2"
        if l2 and settings["soar"]:
            centred = rows - self._centre()
            half = np.einsum("ij,ij->i", centred, centred) / 2
            rows = np.column_stack([centred, (half.mean() - half) / self._scale()])
        distance = "squared_l2" if l2 and not settings["soar"] else "dot_product"
        builder = self.library.scann_ops_pybind.builder(rows, 10, distance).set_n_training_threads(CORES)
        if "pca" in settings:
            builder.pca(settings["pca"], None)
        builder.tree(
            settings["leaves"],
            1,
            training_sample_size=min(len(rows), 100 * settings["leaves"]),
            spherical=not l2,
            quantize_centroids=True,
            soar_lambda=settings["soar"] or None,
        )
        builder.score_ah(settings["block"], anisotropic_quantization_threshold=math.nan if l2 else 0.2)
        self.index = builder.reorder(10).build()

    def _centre(self) -> np.ndarray:
        return self.data.rows[:10_000].mean(0)

    def _scale(self) -> np.float32:
        return np.sqrt(self.data.rows[:10_000].var(0).sum())

    def save(self, path: str) -> None:
        Path(path).mkdir(exist_ok=True)
        self.index.serialize(path, relative_path=True)

    def load(self, path: str) -> None:
        self.index = self.library.scann_ops_pybind.load_searcher(path)

    def encode(self, queries: np.ndarray) -> np.ndarray:
        if self.data.metric == "l2" and self.settings["soar"]:
            return np.column_stack([queries - self._centre(), np.full(len(queries), self._scale())])
        return queries

    def searcher(self, k: int, effort: int, depth: int, single: bool) -> Search:
        search, rerank = self.index.search if single else self.index.search_batched, depth * k
        return lambda q: search(q, k, rerank, effort)


class Hnswlib(Peer):
    module, graph = "hnswlib", True

    @staticmethod
    def builds(data: Dataset) -> list[Settings]:
        return [{"M": 16, "ef_construction": 200}]

    def _open(self) -> None:
        self.index = self.library.Index("l2" if self.data.metric == "l2" else "ip", self.dim)

    def build(self) -> None:
        self._open()
        self.index.init_index(len(self.data.rows), **self.settings)
        self.index.add_items(self.data.rows, num_threads=CORES)

    def save(self, path: str) -> None:
        self.index.save_index(path)

    def load(self, path: str) -> None:
        self._open()
        self.index.load_index(path)

    def searcher(self, k: int, effort: int, depth: int, single: bool) -> Search:
        self.index.set_ef(effort)
        search = self.index.knn_query
        return lambda q: search(q, k, 1)


PEERS: dict[str, type[Peer]] = {
    "faiss": Faiss,
    "symphonyqg": SymphonyQG,
    "lorann": Lorann,
    "scann": Scann,
    "rabitq": RabitqIVF,
    "hnswlib": Hnswlib,
}
BUILDERS = PEERS | {"faiss-codes": FaissCodes, "faiss-large": FaissLarge}  # with those that only one race uses
