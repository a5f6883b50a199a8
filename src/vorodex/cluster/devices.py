"""Where the work of a fit is done. PyTorch is imported only when a GPU is asked for."""

import re
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from vorodex.cluster.averages import Running
from vorodex.cluster.cpu import CpuBackend
from vorodex.cluster.feeds import Feed
from vorodex.cluster.settings import Plan
from vorodex.cluster.training import Backend
from vorodex.kernels.rows import Rows
from vorodex.routing.exact import true_nearest
from vorodex.routing.router import Router
from vorodex.rows import checks
from vorodex.rows.frame import to_floats

OLDEST_GPU = (8, 0)  # Ampere


class Routing(Protocol):
    """What callers use of a `Router`."""

    threads: int

    def refresh(self) -> None: ...
    def calibrate(self, rows: Rows, start: int, stop: int, previous: np.ndarray | None, tolerance: float) -> None: ...
    def nearest(
        self, rows: Rows, start: int, stop: int, wanted: int, previous: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]: ...


class FedBackend(Backend, Protocol):
    def load(self, feed: Feed, weights: np.ndarray | None) -> None: ...


class Device:
    """The CPU. `cuda.Gpu` does the same jobs on a GPU."""

    name = "cpu"

    def adopted(self, x: Any) -> Any:
        """If `x` is a matrix that this device can read and NumPy cannot, something that stands in for its array."""
        return None

    def batch_rows(self, k: int, dim: int) -> int:
        """The most that its own memory has room for."""
        return checks.MAX_ROWS

    def permutation(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(count)

    def seeded(self, seeds: Rows) -> Running:
        """The state of a fit that starts from these rows."""
        return Running(to_floats(seeds))

    def backend(self, state: Running, feed: Feed, weights: np.ndarray | None, plan: Plan, threads: int) -> FedBackend:
        return CpuBackend(state, feed, weights, plan, threads)

    def router(self, centroids: Rows, coded: bool, threads: int, grouped: bool = False) -> Routing:
        return Router(centroids, coded, threads, grouped)

    def true_nearest(
        self,
        rows: Rows,
        centroids: Rows,
        wanted: int,
        threads: int,
        hints: np.ndarray | None = None,
        advance: Callable[[float], None] = lambda share: None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The squared distances and the numbers of each row's nearest centroids."""
        return true_nearest(rows, [centroids], wanted, threads, hints=hints, advance=advance)

    def __reduce__(self) -> Any:
        return opened, (self.name,)


CPU = Device()


def device_name(device: Any) -> str:
    """Checks the name, but not that there is such a device."""
    name = "cpu" if device is None else str(device)
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?|interpreter", name):
        raise ValueError(f"device must be 'cpu', 'cuda' or a numbered GPU such as 'cuda:1', not {device!r}")
    return name


def device_for(x: Any, device: Any) -> Any:
    """Where to work on `x`: unless another device is named, a CUDA tensor's own."""
    its_own = getattr(x, "is_cuda", False) is True and (device is None or device_name(device) == "cuda")
    return x.device if its_own else device


def opened(device: Any) -> Device:
    """The device of this name, or an error that says what is missing. None is the CPU."""
    name = device_name(device)
    if name == "cpu":
        return CPU
    for package in ("torch", "triton"):
        if not find_spec(package):
            raise ImportError(f"device={name!r} needs {package}, which is not installed: pip install 'vorodex[gpu]'")
    return _gpu(name if name == "interpreter" else _usable_gpu(name))


def _usable_gpu(name: str) -> str:
    import torch

    if not torch.version.cuda:
        raise RuntimeError(f"device={name!r} needs a build of PyTorch with CUDA, and {torch.__version__} has none")
    if not torch.cuda.is_available():
        raise RuntimeError(f"device={name!r} needs an NVIDIA GPU and its driver, and PyTorch finds none")
    number = torch.cuda.current_device() if name == "cuda" else torch.device(name).index
    if number >= torch.cuda.device_count():
        raise RuntimeError(f"there is no device {name!r}: the last GPU is 'cuda:{torch.cuda.device_count() - 1}'")
    if torch.cuda.get_device_capability(number) < OLDEST_GPU:
        raise RuntimeError(f"device={name!r} is a {torch.cuda.get_device_name(number)}: Ampere or later is needed")
    return f"cuda:{number}"


@cache
def _gpu(name: str) -> Device:
    from vorodex.cluster.cuda import Gpu

    return Gpu(name)
