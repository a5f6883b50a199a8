"""Stored rows: the originals, their int8 copy and their ids."""

from functools import partial
from typing import Any

import numpy as np

from vorodex.index.means import IN_MEMORY, Room
from vorodex.kernels.rerank import Part
from vorodex.kernels.rows import Rows, coded_size
from vorodex.rows.frame import Frame, centred_rows, coded_rows, encode_into
from vorodex.threads import spread


def room_for_bytes(count: int, dim: int, room: Room = IN_MEMORY) -> np.ndarray:
    """Spare rows follow, since kernels read a whole cache line past a row's end."""
    return room.zeros((count - -64 // coded_size(dim), coded_size(dim)), np.uint8)


def byte_copy(rows: Rows, threads: int, room: Room = IN_MEMORY) -> np.ndarray:
    codes = room_for_bytes(rows.count, rows.dim, room)
    encode_into(codes[: rows.count], rows, threads)
    return codes


def gathered(x: np.ndarray, order: np.ndarray, threads: int, room: Room, dtype: Any = None) -> np.ndarray:
    """x[order]. Rows that outsize the page cache are read in order: dealt into runs, which are then sorted."""
    out = room.zeros((len(order), x.shape[1]), dtype or x.dtype)
    if room.spare is None or x.nbytes <= room.cached:
        _gather_into(out, x, order, threads)
        return out
    run = room.spare // (x.shape[1] * x.itemsize + 32)
    sources = {start: np.sort(order[start : start + run]) for start in range(0, len(order), run)}
    for first in range(0, len(x), run):
        for start, own in sources.items():
            low, high = own.searchsorted([first, first + run])
            _gather_into(out[start + low :], x, own[low:high], threads)
    for start, own in sources.items():
        ranks = np.empty_like(own)
        ranks[np.argsort(order[start : start + run])] = np.arange(len(own))
        _gather_into(out[start:], out[start : start + run].copy(), ranks, threads)
    return out


def _gather_into(out: np.ndarray, x: np.ndarray, order: np.ndarray, threads: int) -> None:
    def work(start: int, stop: int) -> None:
        if out.dtype == x.dtype:
            np.take(x, order[start:stop], axis=0, out=out[start:stop], mode="clip")  # "raise" would copy twice
        else:
            out[start:stop] = np.take(x, order[start:stop], axis=0)

    spread(work, len(order), cached_rows(x), threads)


def as_part(
    frame: Frame, originals: np.ndarray, coded: np.ndarray | None, ids: np.ndarray, removals: np.ndarray
) -> Part:
    return Part(
        originals=frame.narrowed_rows(originals),
        coded=None if coded is None else coded_rows(coded, originals.shape[1]),
        ids=None if ids.dtype == object else ids,
        removals=removals,
    )


def centroid_rows(stored: np.ndarray, frame: Frame) -> Rows:
    """Centroids as a partition keeps them: padded floats in the frame, or their bytes."""
    as_rows = coded_rows if stored.dtype == np.uint8 else centred_rows
    return as_rows(stored, len(frame.origin)).replace(centre=frame.centre)


def compact_type(x: np.ndarray, threads: int) -> str | None:
    """A smaller type that holds every value of the float32 rows to the bit, as with pixels or widened float16."""
    types = ["uint8", "int8", "float16"]
    misfits: set[str] = set()

    def work(dtype: str, start: int, stop: int) -> None:
        if dtype not in misfits:
            with np.errstate(all="ignore"):
                again = x[start:stop].astype(dtype).astype(np.float32)
            if not np.array_equal(again.view(np.int32), x[start:stop].view(np.int32)):
                misfits.add(dtype)

    for dtype in types:
        spread(partial(work, dtype), len(x), cached_rows(x), threads)
        if dtype not in misfits:
            return dtype
    return None


def narrowed(
    x: np.ndarray, frame: Frame, dtype: np.dtype[Any], rounding: bool, room: Room = IN_MEMORY
) -> np.ndarray | None:
    """The checked rows as they are stored, or None if `dtype` would change them by more than is allowed.

    Rounding to float32 always is; rounding to float16 only with `rounding`.
    """
    shifted = frame.origin.any()
    if x.dtype == dtype and not shifted:
        return x
    narrow = room.zeros(x.shape, dtype)
    for start in range(0, len(x), piece := cached_rows(x)):
        given, kept = x[start : start + piece], narrow[start : start + piece]
        with np.errstate(all="ignore"):
            kept[:] = given = given - frame.origin if shifted else given
        if dtype == np.float16 and rounding:
            if not np.isfinite(kept).all() or (frame.unit and not kept.any(axis=1).all()):
                return None
        elif dtype != np.float32 and not (kept == given).all():
            return None
    return narrow


def cached_rows(x: np.ndarray) -> int:
    """Rows that stay in the second-level cache."""
    return 1 + (1 << 19) // (x.shape[1] * x.itemsize)
