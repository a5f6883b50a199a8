"""What the user chose for an index, and the sizes that follow from the data."""

import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vorodex.kernels.rows import coded_size
from vorodex.rows import checks

LISTS_FROM = 2048  # rows; fewer are ranked in full about as fast
CODES_FROM = 8192  # rows; fewer cannot train product codes, so they are kept as they are
FEW_ROWS_PER_LIST = 30
MAX_LISTS = 1 << 21
MAX_CODED_DIM = 4096  # learning a rotation takes time as the cube of this
STORED_TYPES = ("float32", "float16", "uint8", "int8")


class Settings(NamedTuple):
    dim: int
    metric: str
    kind: str
    nlist: int | None  # None wherever the data decide
    spill: int | None
    dtype: str | None
    seed: int
    code_bytes: int = 0
    memory: int | None = None
    compacted: str | None = None  # a smaller type that float32 rows were found to fit, which only shows in their size
    columns: Sequence[str] = ()  # that held the vectors, in the first table that had names
    id_column: str | None = None

    def list_count(self, rows: int) -> int:
        """Many short lists cut the rows scanned, until the padding of their last blocks and routing cost more."""
        if self.nlist:
            return self.nlist if rows else 0
        if rows < LISTS_FROM:
            return 0
        if self.kind == "flat":
            return round(min(rows / 100, 4 * math.sqrt(rows)))
        # With product codes, the centroids take no more than a tenth of what the rows do.
        most = rows * (self.code_bytes + 20) / (10 * (self.dim + 200)) if self.kind == "pq" else math.inf
        return round(min(rows / 48, 16 * math.sqrt(rows), max(most, math.sqrt(rows))))

    def quantises(self, rows: int) -> bool:
        return self.kind == "pq" and rows >= CODES_FROM

    def most_lists(self) -> int:
        return self.spill or (3 if self.kind == "fast" else 1)

    def keeps_bytes(self, itemsize: int) -> bool:
        """Whether an int8 copy of the rows is enough smaller than they are to be worth a stage of its own."""
        return self.kind == "fast" and 1.6 * coded_size(self.dim) < self.dim * itemsize

    def entries_per_row(self, entry_bytes: float) -> float:
        """As many as keep the index within 1.4x float32 rows, or 1.5x short ones; never fewer than 1.5."""
        raw = 4 * self.dim
        room = (0.35 if self.dim > 128 else 0.46) * raw - coded_size(self.dim) - 8
        return min(max(room / entry_bytes, 1.5), 2.8)


def checked_settings(
    dim: Any,
    metric: Any,
    kind: Any,
    nlist: Any,
    centroids: Any,
    spill: Any,
    code_bytes: Any,
    dtype: Any,
    random_state: Any,
) -> tuple[Settings, np.ndarray | None]:
    """The settings, and a copy of the centroids."""
    if isinstance(dim, str | os.PathLike) or np.ndim(dim):
        raise TypeError(
            "Index takes the number of dimensions; Index.build(x) takes rows, and Index.load(path) a saved index"
        )
    dim, given = checks.whole_number("dim", dim, 1, checks.MAX_DIM), None
    if centroids is not None:
        given = checks.as_matrix(centroids, "centroids", dim).copy()
        if nlist not in (None, len(given)):
            raise ValueError(f"nlist={nlist}, but {len(given):,} centroids are given")
        nlist = checks.whole_number("the number of centroids", len(given), 1, MAX_LISTS)
    if isinstance(dtype, np.dtype | type):
        dtype = np.dtype(dtype).name
    if checks.one_of("kind", kind, ("fast", "flat", "pq")) == "pq":
        checks.whole_number("for kind='pq', dim", dim, 1, MAX_CODED_DIM)
        code_bytes = checks.whole_number("code_bytes", -(-dim // 8) if code_bytes is None else code_bytes, 1, dim)
        if dtype is not None:
            raise ValueError("dtype is how the originals are kept, and kind='pq' keeps none; it takes code_bytes")
    elif code_bytes is not None:
        raise ValueError(f"code_bytes is for kind='pq'; kind={kind!r} keeps the rows themselves")
    settings = Settings(
        dim=dim,
        metric=checks.one_of("metric", metric, ("l2", "cosine", "ip")),
        kind=kind,
        nlist=None if nlist is None else checks.whole_number("nlist", nlist, 1, MAX_LISTS),
        spill=None if spill is None else checks.whole_number("spill", spill, 1, 3),
        dtype=None if dtype is None else checks.one_of("dtype", dtype, STORED_TYPES),
        seed=int(checks.generator(random_state).integers(2**53)),
        code_bytes=code_bytes or 0,
    )
    return settings, given
