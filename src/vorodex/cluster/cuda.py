"""A GPU as a `Device`, and the back end that trains on it."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from vorodex.cluster import revival
from vorodex.cluster.averages import Running
from vorodex.cluster.devices import Device, FedBackend, Routing
from vorodex.cluster.feeds import Feed
from vorodex.cluster.settings import LOW_DIM, Plan, Step, allowed_rounding, routing_trial_due
from vorodex.cluster.training import Outcome
from vorodex.gpu import assigning
from vorodex.gpu.codes import FLOAT32, INT8, PRECISIONS
from vorodex.gpu.exact import Exact
from vorodex.gpu.keys import Nearest
from vorodex.gpu.router import Router
from vorodex.gpu.sums import pull, summed
from vorodex.gpu.tensors import TensorMatrix, loaded
from vorodex.gpu.transfers import Later, fetched, sent
from vorodex.kernels.floats import padded
from vorodex.kernels.rows import Rows
from vorodex.rows import checks

CLUSTER_BYTES = 40  # per dimension: the running rows, a batch's sums, and codes
BATCH_BYTES, CANDIDATE_BYTES = 14, 2048  # per dimension for three batches in flight, and per row
BATCH_SHARE, KEPT_SHARE = 0.25, 0.6  # of the memory that the centroids leave; of the free memory
SHUFFLE_BYTES = 256  # per row: several times what sorting their numbers takes
INTERPRETER_BYTES = 1 << 30
CANCELLATION = 2**-13  # of a row's squared length: at a smaller error, float32 products blur it by about 1%


class Gpu(Device):
    def __init__(self, name: str) -> None:
        self.name, self.device = name, torch.device("cpu" if name == "interpreter" else name)
        if name == "interpreter":
            from vorodex.gpu import interpreter

            interpreter.prepare()

    def adopted(self, x: Any) -> TensorMatrix | None:
        if not isinstance(x, torch.Tensor) or x.device.type != self.device.type or x.layout != torch.strided:
            return None
        usable = x.ndim == 2 and 0 < len(x) <= checks.MAX_ROWS and 0 < x.shape[1] <= checks.MAX_DIM
        return TensorMatrix(x.to(self.device)) if usable and not x.is_complex() else None

    def batch_rows(self, k: int, dim: int) -> int:
        """From all its memory, not what is free, so that the same job has the same batches each time."""
        total, needed = self._memory()[1], k * padded(dim) * CLUSTER_BYTES
        if needed >= total:
            raise ValueError(
                f"{k:,} clusters of {dim:,} dimensions need {needed / 1e6:,.0f}MB, "
                f"and {self.name} has {total / 1e6:,.0f}MB"
            )
        return int(BATCH_SHARE * (total - needed) / (BATCH_BYTES * padded(dim) + CANDIDATE_BYTES))

    def permutation(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if count * SHUFFLE_BYTES > self._memory()[1]:
            return super().permutation(count, rng)
        generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**63)))
        return fetched(torch.randperm(count, generator=generator, device=self.device))

    def seeded(self, seeds: Rows) -> Running:
        state = Running(np.empty((seeds.count, 0), np.float32))  # its rows need never be on the host
        state.centroids = loaded(seeds, self.device, 1)
        return state

    def backend(self, state: Running, feed: Feed, weights: np.ndarray | None, plan: Plan, threads: int) -> FedBackend:
        rows = feed.source
        fits = (4 * len(feed.order) + CLUSTER_BYTES * len(state.counts)) * rows.width < KEPT_SHARE * self._memory()[0]
        keep = isinstance(rows, Rows) and plan.epochs > 1 and fits
        return GpuBackend(state, feed, weights, plan, threads, self.device, keep)

    def router(self, centroids: Rows, coded: bool, threads: int, grouped: bool = False) -> Routing:
        return assigning.HostRouter(centroids, coded, threads, grouped, self.device)

    def true_nearest(
        self,
        rows: Rows,
        centroids: Rows,
        wanted: int,
        threads: int,
        hints: np.ndarray | None = None,
        advance: Callable[[float], None] = lambda share: None,
    ) -> tuple[np.ndarray, np.ndarray]:
        return assigning.true_nearest(rows, centroids, wanted, self.device, threads, advance)

    def _memory(self) -> tuple[int, int]:
        """Bytes that PyTorch could still hand out, and in all."""
        if self.device.type != "cuda":
            return INTERPRETER_BYTES, INTERPRETER_BYTES
        free, total = torch.cuda.mem_get_info(self.device)
        return free + torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device), total


class GpuBackend:
    """The running state is on the GPU, and the host runs one batch ahead of it.

    What the host must decide (a finer precision, how many groups to visit, which centroids to revive) it decides
    from the figures of the batch before, while the GPU works on this one. So each takes effect one batch late.
    """

    def __init__(
        self,
        state: Running,
        feed: Feed,
        weights: np.ndarray | None,
        plan: Plan,
        threads: int,
        device: torch.device,
        keep: bool,
    ) -> None:
        """With `keep`, rows stay on the GPU after their first batch."""
        self.host, self.plan, self.threads, self.device, self.keep = state, plan, threads, device, keep
        self.state: Any = _on_device(state, device)
        self.load(feed, weights)
        self._centre = sent(feed.source.centre, device) if feed.source.unit else None
        self._steps, self._news = 0, Later(device)
        self.router = Router(self._compared(), self.dim, INT8 if self.dim > LOW_DIM else FLOAT32, plan.tolerance > 0)

    def load(self, feed: Feed, weights: np.ndarray | None) -> None:
        self.feed, self.dim = feed, feed.source.dim
        self.weights = None if weights is None else sent(weights, self.device)
        self._labels = torch.full((len(feed.order),), -1, dtype=torch.int32, device=self.device)
        self._kept: dict[tuple[int, int], torch.Tensor] = {}

    def step(self, step: Step) -> Outcome:
        state, part = self.state, slice(step.start, step.stop)
        earlier, self._news = self._news, Later(self.device)
        self._batch, previous = self._read(step.start, step.stop), self._labels[part]
        nearest = self._assign(previous)
        weights = None if self.weights is None else self.weights[part]
        sums = summed(self._batch, nearest, state.centroids, weights, state.axes if step.watch_axes else None)
        rows, mass, error, removal_costs = sums.totals
        state.absorb(rows, mass, removal_costs, step)
        pull(state, sums, step.size, step.closing is not None)
        self._error, moved = error.sum() / mass.sum(), (previous != nearest.found[:, 0]).sum()
        previous.copy_(nearest.found[:, 0])
        outcome = Outcome(self._error, moved, (state.counts == 0).sum())
        self._news.add(error=self._error)
        self._heed(earlier.get())
        return outcome

    def revive(self, rng: np.random.Generator) -> int:
        self._news.add(**{name: getattr(self.state, name) for name in revival.FIGURES})
        if self.plan.revival == "cost":
            return 0
        return self._revive(self._taken_news(), rng)  # Lloyd's algorithm and the paper's rules wait for the GPU

    def finish(self) -> np.ndarray:
        self._heed(self._taken_news())
        self.host.counts[:] = fetched(self.state.counts)
        return fetched(self.state.result())

    def snapshot(self) -> dict[str, np.ndarray]:
        arrays = {name: fetched(tensor) for name, tensor in self._tensors().items()}
        routing = np.array([PRECISIONS.index(self.router.precision), self.router.probes, self._steps])
        return arrays | {f"news_{name}": figure for name, figure in self._news.get().items()} | {"routing": routing}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        precision, self.router.probes, self._steps = saved["routing"].tolist()
        self.router.precision = PRECISIONS[precision]
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.from_numpy(saved[name]))
        news = {name.removeprefix("news_"): figure for name, figure in saved.items() if name.startswith("news_")}
        self._news.add(**{name: torch.from_numpy(figure) for name, figure in news.items()})

    def _tensors(self) -> dict[str, torch.Tensor]:
        groups = {} if self.router.means is None else {"group_means": self.router.means}
        arrays = {**vars(self.state), **groups, "labels": self._labels}
        return {name: torch.from_numpy(array) if name == "pass_done" else array for name, array in arrays.items()}

    def _read(self, start: int, stop: int) -> torch.Tensor:
        if (start, stop) in self._kept:
            return self._kept[start, stop]
        values = loaded(self.feed.batch(start, stop, False), self.device, self.threads)
        if self.keep:
            self._kept[start, stop] = values
        return values

    def _compared(self) -> torch.Tensor:
        """The centroids or, for spherical clustering, their directions."""
        if self._centre is None:
            return self.state.centroids
        return torch.nn.functional.normalize(self.state.centroids + self._centre, eps=1e-30) - self._centre

    def _assign(self, previous: torch.Tensor) -> Nearest:
        if not self.plan.tolerance and self.dim > LOW_DIM:
            return Exact(self._compared(), self.dim).begin(self._batch, 2)()
        self._steps += 1
        while True:
            router, tried = self.router, self.router.precision
            router.refresh(self._compared())
            codes = router.encode(self._batch)
            if router.means is not None and routing_trial_due(self._steps):
                self._news.add(trial=router.trial(codes))
                if self._steps == 1:  # there is no batch before it to learn from
                    self._heed(self._taken_news())
            nearest = router.nearest(codes, 2, previous)
            if tried != FLOAT32:
                sums = torch.stack([nearest.distances[:, 0], codes.roundings, codes.norms]).sum(1, dtype=torch.float64)
                self._news.add(rounding=sums, precision=torch.tensor(PRECISIONS.index(tried), device="cpu"))
                if self._steps == 1:
                    self._heed(self._taken_news())
            if router.precision == tried:
                return nearest

    def _taken_news(self) -> dict[str, np.ndarray]:
        news, self._news = self._news, Later(self.device)
        return news.get()

    def _heed(self, news: dict[str, np.ndarray]) -> None:
        if "trial" in news:
            self.router.calibrate(news["trial"], self.plan.tolerance_at(self._steps))
        if "rounding" in news:
            errors, roundings, norms = news["rounding"]
            if roundings > allowed_rounding(self.dim) * errors or CANCELLATION * norms > errors:
                finer = max(news["precision"] + 1, PRECISIONS.index(self.router.precision))
                self.router.precision = PRECISIONS[finer]
        if "counts" in news:
            self._revive(news, np.random.default_rng(0))  # revival by cost draws nothing

    def _revive(self, news: dict[str, np.ndarray], rng: np.random.Generator) -> int:
        def random_rows(count: int) -> torch.Tensor:
            return self._batch[sent(rng.integers(len(self._batch), size=count), self.device)]

        for name in revival.FIGURES:
            getattr(self.host, name)[:] = news[name]
        error = float(news["error"])
        pairs = np.stack(revival.choose(self.host, self.plan, rng, error))
        if count := pairs.shape[1]:
            donors, moved = sent(pairs, self.device)
            revival.move(self.state, self.plan, donors, moved, error, random_rows, count)
        return int(count)


def _on_device(state: Running, device: torch.device) -> Running:
    """A copy that holds tensors. Its columns are all 64 bits wide, as PyTorch converts nothing in `a[i] = b`."""
    mirror, unused = copy.copy(state), () if state.counts.any() else ("closing", "axes")
    for name, array in vars(state).items():
        if name in unused:
            setattr(mirror, name, torch.zeros(state.centroids.shape, dtype=torch.float32, device=device))
        elif name == "pass_done":  # the host branches on it
            mirror.pass_done = array.copy()
        elif isinstance(array, np.ndarray):
            wide = array if array.ndim == 2 else array.astype(np.int64 if array.dtype.kind == "i" else np.float64)
            setattr(mirror, name, sent(wide, device))
    return mirror
