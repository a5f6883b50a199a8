"""Scratch memory for searches, reused from call to call."""

import numpy as np

from vorodex.kernels.floats import padded
from vorodex.kernels.probe import PIECE_BLOCKS, RECENT, Workspace
from vorodex.kernels.quantised import CODEWORDS, Tables
from vorodex.kernels.rerank import Best, Query
from vorodex.kernels.rows import Rows
from vorodex.kernels.scan import LINE, Visit
from vorodex.rows.frame import Frame
from vorodex.simd.memory import aligned

FIRST_CAPACITY = 1024
TRACE_CAPACITY = 1 << 20
_IN_PYTHON = aligned(8, np.int64)


def new_workspace(
    frame: Frame, by_product: bool, dims: int, groups: int, slices: int, capacity: int, traced: bool
) -> Workspace:
    """For an index with `dims` projected dimensions. `capacity` bounds the lists or rows in the running at once."""
    dim, entries = len(frame.origin), max(16 * PIECE_BLOCKS, groups) + 32
    width, probes = padded(dim), max(capacity, groups) + 32
    values, row = aligned((2, width), np.float32)
    return Workspace(
        queries=Rows(
            dim=dim, width=width, origin=frame.origin, scale=frame.scale, unit=frame.unit, centre=frame.centre
        ),
        query=Query(
            values=values,
            width=width,
            by_product=by_product,
            codes=aligned(padded(dim, LINE), np.int8),
            header=np.zeros(3, np.float32),
            row=row,
            tables=Tables(
                fine=aligned((slices, CODEWORDS), np.int16), rough=aligned((padded(slices), CODEWORDS), np.uint8)
            ),
        ),
        best=Best(
            lows=aligned(capacity + 32, np.float32),
            highs=aligned(capacity + 32, np.float32),
            rows=aligned(capacity + 32, np.int32),
            capacity=capacity,
            trace=np.zeros(TRACE_CAPACITY if traced else 0, np.int64),
            trace_capacity=TRACE_CAPACITY if traced else 0,
        ),
        visit=Visit(
            blocks=aligned(PIECE_BLOCKS, np.int64),
            bases=aligned(PIECE_BLOCKS, np.float32),
            doubts=aligned(PIECE_BLOCKS, np.float32),
            query=aligned(dims, np.int8),
            zeros=aligned(LINE, np.uint8),
        ),
        projected=aligned(dims, np.float32),
        projected_header=np.zeros(3, np.float32),
        probes=aligned(probes, np.int32),
        probe_scores=aligned(probes, np.float32),
        bounds=aligned(entries, np.float32),
        places=aligned(entries, np.int32),
        counting=np.arange(entries, dtype=np.int32),
        spare=aligned(entries, np.float32),
        picks=aligned(entries, np.int32),
        rows=aligned(PIECE_BLOCKS, np.int32),
        recent=np.zeros(RECENT, np.int64),
        in_python=_IN_PYTHON,
        counters=np.zeros(4, np.int64),
    )
