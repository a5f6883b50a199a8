"""Checks of arguments, with errors that name what was given and what is accepted."""

import math
import sys
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from vorodex.threads import MAX_THREADS, available_threads

MAX_DIM = 16_384
MAX_ROWS = 2**31 - 2**20  # rows are numbered in int32, with room for padding
READ_AS_THEY_ARE = tuple(map(np.dtype, ("float32", "float16", "uint8", "int8", "float64")))


def as_matrix(x: Any, noun: str = "rows", dim: int | None = None) -> np.ndarray:
    """`x` as a contiguous 2-D array of a type that kernels read. Values are checked by `Frame.survey`."""
    if hasattr(x, "tocsr"):
        raise TypeError(f"{noun} must be dense, not a sparse matrix: use .toarray(), or reduce it with TruncatedSVD")
    if np.ma.is_masked(x):
        raise ValueError(f"{noun} have masked values: fill or drop them first")
    try:
        array = np.asarray(without_tensors(x))
    except ValueError as error:
        raise ValueError(f"{noun} must all have the same length: {error}") from None
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {noun} must be real numbers, not {array.dtype}")
    if array.dtype.kind not in "fiubO":
        given = "text" if array.dtype.kind in "UST" else array.dtype
        raise TypeError(f"{noun} must be numbers, not {given}")
    if array.dtype == object and not array.ndim:
        raise TypeError(f"{noun} must be a table, or an array or list with two axes, not {type(x).__name__}")
    if array.ndim != 2:
        advice = (
            " Reshape your data with x.reshape(1, -1) if it is one row, or x.reshape(-1, 1) for one dimension."
            if array.ndim == 1
            else ""
        )
        raise ValueError(f"{noun} must have two axes (rows, dimensions), not shape {array.shape}.{advice}")
    if not array.shape[1]:
        raise ValueError(f"{noun} have 0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
    if dim is not None and array.shape[1] != dim:
        raise ValueError(f"{noun} have {array.shape[1]} dimensions, but {dim} are expected")
    if array.shape[1] > MAX_DIM or len(array) > MAX_ROWS:
        raise ValueError(f"{noun} have shape {array.shape}; the limit is {MAX_ROWS:,} rows of {MAX_DIM:,} dimensions")
    try:
        return np.require(array, readable_type(array.dtype), ["C", "A"])
    except (TypeError, ValueError) as error:
        raise type(error)(f"{noun} must be numbers: {error}") from None


def without_tensors(x: Any) -> Any:
    """A PyTorch tensor, or a list of them, as arrays: from any device, and with no gradient. Anything else as it is."""
    if (tensor := getattr(sys.modules.get("torch"), "Tensor", None)) is None:
        return x
    if isinstance(x, list | tuple) and x and isinstance(x[0], tensor):
        return list(map(without_tensors, x))
    if not isinstance(x, tensor):
        return x
    lacks_numpy_type = x.is_floating_point() and x.element_size() <= 2 and str(x.dtype) != "torch.float16"
    return (x.float() if lacks_numpy_type else x).numpy(force=True)


def readable_type(dtype: np.dtype) -> np.dtype:
    """The type in which kernels read values of this one."""
    if (native := dtype.newbyteorder("=")) in READ_AS_THEY_ARE:
        return native
    return np.dtype(np.float32 if dtype.itemsize <= 2 else np.float64)


def whole_number(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    accepted = f"at least {low}" if high == math.inf else f"from {low} to {high:,}"
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, {accepted}, not {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be {accepted}, not {value}")
    return int(value)


def real_number(name: str, value: Any, above: float = -math.inf, at_most: float = math.inf) -> float:
    limits = [f"above {above:g}"] * (above > -math.inf) + [f"at most {at_most:g}"] * (at_most < math.inf)
    accepted = f"a finite number {' and '.join(limits)}".strip()
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be {accepted}, not {value!r}")
    if not (math.isfinite(value) and above < float(value) <= at_most):
        raise ValueError(f"{name} must be {accepted}, not {value}")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def thread_count(threads: Any) -> int:
    return available_threads() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)


def generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1)
    elif not (random_state is None or isinstance(random_state, np.random.Generator)):
        random_state = whole_number("random_state", random_state, 0)
    return np.random.default_rng(random_state)
