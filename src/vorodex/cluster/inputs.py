"""The rows of a fit: a checked array or, on a GPU, a `TensorMatrix` that stands in for one."""

import warnings
from typing import Any

import numpy as np

from vorodex.cluster.budget import copy_limit
from vorodex.cluster.devices import Device, device_for, opened
from vorodex.kernels.rows import Rows
from vorodex.rows import checks
from vorodex.rows.frame import Frame, centred_rows, picked
from vorodex.rows.sources import open_source


def placed(X: Any, device: Any, memory: int | None = None) -> tuple[np.ndarray, Device]:
    """What the user gave as a matrix, and the device to work on."""
    chosen = opened(device_for(X, device))
    adopted = chosen.adopted(X)
    return checks.as_matrix(open_source(X).matrix(copy_limit(memory))) if adopted is None else adopted, chosen


def framed(x: Any, frame: Frame) -> Rows:
    return frame.rows(x) if isinstance(x, np.ndarray) else x.rows(frame)  # type: ignore[no-any-return]


def surveyed(x: Any, frame: Frame, threads: int) -> np.ndarray:
    """Refuse the first unusable row. Returns a hash of each."""
    return frame.survey(x, threads) if isinstance(x, np.ndarray) else x.survey(frame)  # type: ignore[no-any-return]


def surveyed_for_training(x: np.ndarray, frame: Frame, threads: int, stacklevel: int) -> np.ndarray:
    """The same, with a warning if float32 will blur the rows."""
    hashes = surveyed(x, frame, threads)
    if fault := frame.blurring(x):  # clusters wider than the blur are still right
        warnings.warn(fault, stacklevel=stacklevel + 1)
    return hashes


def on_host(rows: Rows, chosen: np.ndarray) -> Rows:
    """rows[chosen], where the CPU's kernels can read them."""
    some: Any = picked(rows, chosen)
    return some if isinstance(some, Rows) else centred_rows(some.read(0, some.count).cpu().numpy(), rows.dim)
