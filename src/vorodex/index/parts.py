"""Stored rows: the originals, their int8 copy and their ids."""

from typing import Any

import numpy as np

from vorodex.kernels.rerank import Part
from vorodex.kernels.rows import Rows, coded_size
from vorodex.rows.frame import Frame, coded_rows, encode_into
from vorodex.simd.memory import aligned
from vorodex.threads import spread


def room_for_bytes(count: int, dim: int) -> np.ndarray:
    """Spare rows follow, since kernels read a whole cache line past a row's end."""
    return aligned((count - -64 // coded_size(dim), coded_size(dim)), np.uint8)


def byte_copy(rows: Rows, threads: int) -> np.ndarray:
    codes = room_for_bytes(rows.count, rows.dim)
    encode_into(codes[: rows.count], rows, threads)
    return codes


def gather_into(out: np.ndarray, x: np.ndarray, order: np.ndarray, threads: int) -> None:
    def work(start: int, stop: int) -> None:
        np.take(x, order[start:stop], axis=0, out=out[start:stop], mode="clip")  # "raise" would copy twice

    spread(work, len(order), (1 << 22) // (x.shape[1] * x.itemsize), threads)


def as_part(
    frame: Frame, originals: np.ndarray, coded: np.ndarray | None, ids: np.ndarray, removals: np.ndarray
) -> Part:
    return Part(
        originals=frame.narrowed_rows(originals),
        coded=None if coded is None else coded_rows(coded, originals.shape[1]),
        ids=None if ids.dtype == object else ids,
        removals=removals,
    )


def compacted(x: np.ndarray) -> np.ndarray:
    """Float32 rows in a smaller type if that holds every value to the bit, as with pixels or widened float16."""
    for dtype in (np.uint8, np.int8, np.float16):
        kept, piece = np.empty(x.shape, dtype), 1 + (1 << 17) // x.shape[1]
        for start in range(0, len(x), piece):
            given, own = x[start : start + piece], kept[start : start + piece]
            with np.errstate(all="ignore"):
                own[:] = given
            if not np.array_equal(own.astype(np.float32).view(np.int32), given.view(np.int32)):
                break
        else:
            return kept
    return x


def narrowed(x: np.ndarray, frame: Frame, dtype: np.dtype[Any], rounding: bool) -> np.ndarray | None:
    """The checked rows as they are stored, or None if `dtype` would change them by more than is allowed.

    Rounding to float32 always is; rounding to float16 only with `rounding`.
    """
    if frame.origin.any():
        x = x - frame.origin
    if x.dtype == dtype:
        return x
    with np.errstate(all="ignore"):
        kept = x.astype(dtype)
    if dtype == np.float32:
        return kept
    if dtype == np.float16 and rounding:
        return kept if np.isfinite(kept).all() and (not frame.unit or kept.any(axis=1).all()) else None
    return kept if (kept == x).all() else None
