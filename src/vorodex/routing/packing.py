"""Laying rows out in panels."""

import numpy as np

from vorodex.kernels.floats import padded
from vorodex.kernels.panels import PANEL, Panels, pack_panels
from vorodex.kernels.rows import Rows
from vorodex.simd.memory import aligned
from vorodex.threads import spread


def empty_panels(count: int, dim: int, coded: bool, means: np.ndarray | None = None) -> Panels:
    words = -(-dim // 4) if coded else dim
    steps, norms, errors = aligned((3, count * PANEL), np.float32)
    return Panels(
        data=aligned((count, words, PANEL), np.int32),
        count=count,
        words=words,
        coded=coded,
        members=np.full(count * PANEL, -1, np.int32),
        steps=steps,
        norms=norms,
        errors=errors,
        offsets=aligned(count * PANEL, np.int32),
        means=means,
    )


def pack(rows: Rows, panels: Panels, threads: int) -> None:
    piece = max(1, 4096 // panels.words)
    spread(lambda start, stop: pack_panels(rows, panels, start, stop), panels.count, piece, threads)


def in_order(rows: Rows, coded: bool, threads: int, start: int = 0, stop: int | None = None) -> Panels:
    """rows[start:stop] in as few panels as hold them."""
    members = np.arange(start, rows.count if stop is None else stop)
    panels = empty_panels(padded(len(members), PANEL) // PANEL, rows.dim, coded)
    panels.members[: len(members)] = members
    pack(rows, panels, threads)
    return panels
