"""Stored rows: the originals, their int8 copy and their ids."""

from collections.abc import Callable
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


def gathered(x: np.ndarray, order: np.ndarray, threads: int, room: Room) -> np.ndarray:
    """x[order]. Rows that outsize the room are read in order: a sweep deals them into runs, which are then sorted."""
    out = room.zeros((len(order), x.shape[1]), x.dtype)
    if room.spare is None or x.nbytes <= room.spare:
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


def centroid_rows(stored: np.ndarray, frame: Frame) -> Rows:
    """Centroids as a partition keeps them: padded floats in the frame, or their bytes."""
    as_rows = coded_rows if stored.dtype == np.uint8 else centred_rows
    return as_rows(stored, len(frame.origin)).replace(centre=frame.centre)


def _converted(
    x: np.ndarray, origin: np.ndarray, dtype: Any, fits: Callable[[np.ndarray, np.ndarray], Any], room: Room
) -> np.ndarray | None:
    """x - origin in another type, or None once a piece does not pass `fits(kept, given)`."""
    kept, piece, shifted = room.zeros(x.shape, dtype), 1 + (1 << 17) // x.shape[1], origin.any()
    with np.errstate(all="ignore"):
        for start in range(0, len(x), piece):
            given, own = x[start : start + piece], kept[start : start + piece]
            own[:] = given = given - origin if shifted else given
            if not fits(own, given):
                return None
    return kept


def compacted(x: np.ndarray, room: Room) -> np.ndarray:
    """Float32 rows in a smaller type if that holds every value to the bit, as with pixels or widened float16."""

    def same(kept: np.ndarray, given: np.ndarray) -> bool:
        return np.array_equal(kept.astype(np.float32).view(np.int32), given.view(np.int32))

    tries = (_converted(x, np.zeros(1), dtype, same, room) for dtype in (np.uint8, np.int8, np.float16))
    return next((kept for kept in tries if kept is not None), x)


def narrowed(
    x: np.ndarray, frame: Frame, dtype: np.dtype[Any], rounding: bool, room: Room = IN_MEMORY
) -> np.ndarray | None:
    """The checked rows as they are stored, or None if `dtype` would change them by more than is allowed.

    Rounding to float32 always is; rounding to float16 only with `rounding`.
    """
    if x.dtype == dtype and not frame.origin.any():
        return x

    def fits(kept: np.ndarray, given: np.ndarray) -> Any:
        if dtype == np.float16 and rounding:
            return np.isfinite(kept).all() and (not frame.unit or kept.any(axis=1).all())
        return dtype == np.float32 or (kept == given).all()

    return _converted(x, frame.origin, dtype, fits, room)
