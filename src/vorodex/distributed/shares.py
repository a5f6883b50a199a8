"""Rows that stay where they are, cut into shares that workers read for themselves."""

import os
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ray

from vorodex.distributed.runtime import results
from vorodex.rows.sources import Kept, Source, open_source
from vorodex.rows.sources.arrays import Indexable, InMemory
from vorodex.rows.sources.folders import Folder


class Part(NamedTuple):
    """A file, or something in Ray's object store."""

    content: Any  # a `Source`, or a reference to one or to a block of a Dataset
    columns: dict[str, Any]  # which to read in a block
    name: str
    rows: int

    def opened(self) -> Source:
        content = self.content if isinstance(self.content, Source) else ray.get(self.content)
        return content if isinstance(content, Source) else _open_block(content, self.columns)


class Share(NamedTuple):
    """The rows from `first` on, as ranges of parts. Only `opened` reads them."""

    ranges: list[tuple[Part, int, int]]
    first: int
    name: str  # of the whole; what follows it in a file's path may hold attributes, such as lang=en
    dim: int
    dtype: np.dtype
    decimal_mark: str | None = None

    @property
    def rows(self) -> int:
        return sum(stop - start for _, start, stop in self.ranges)

    def opened(self) -> Source:
        return Folder(Path(self.name), [_Range(*it, self) for it in self.ranges])


class Scattered(NamedTuple):
    parts: list[Part]
    name: str
    dim: int
    dtype: np.dtype
    metric: str | None = None
    kept: Kept = Source.kept
    decimal_mark: str | None = None

    @classmethod
    def of(cls, x: Any, **columns: Any) -> "Scattered":
        """From a Ray Dataset, or anything that `open_source` takes."""
        if "ray.data" in sys.modules and isinstance(x, ray.data.Dataset):
            return _from_dataset(x, columns)
        source, on_disk = open_source(x, **columns), isinstance(x, str | os.PathLike)
        parts = [Part(part if on_disk else ray.put(part), {}, part.name, len(part)) for part in source.parts]
        return cls(parts, source.name, source.dim, source.dtype, source.metric, source.kept, source.decimal_mark)

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def divided(self, weights: Sequence[float]) -> list[Share]:
        """Consecutive shares in these proportions. None is empty, so there may be no more weights than rows."""
        spare, sums = self.rows - len(weights), [0, *accumulate(weights)]
        cuts = [place + round(spare * done / sums[-1]) for place, done in enumerate(sums)]
        starts = np.cumsum([0, *(part.rows for part in self.parts)])
        shares = []
        for first, last in pairwise(cuts):
            ranges = []
            for number in range(starts.searchsorted(first, "right") - 1, starts.searchsorted(last)):
                part, start = self.parts[number], int(starts[number])
                ranges += [(part, max(first - start, 0), min(last - start, part.rows))] * bool(part.rows)
            shares.append(Share(ranges, first, self.name, self.dim, self.dtype, self.decimal_mark))
        return shares


def lots(seed: int, share: Share) -> np.ndarray:
    """A number from 0 to 1 for each row, which does not depend on how the rows are shared out."""
    return np.random.Generator(np.random.PCG64(seed).advance(share.first)).random(share.rows)


class _Range(Source):
    def __init__(self, part: Part, start: int, stop: int, share: Share) -> None:
        super().__init__(part.name, share.dim, share.dtype)
        self.decimal_mark = share.decimal_mark
        self._part, self._start, self._stop = part, start, stop

    @cached_property
    def _whole(self) -> Source:
        return self._part.opened()

    def __len__(self) -> int:
        return self._stop - self._start

    def read_ids(self) -> np.ndarray | None:
        ids = self._whole.read_ids()
        return None if ids is None else ids[self._start : self._stop]

    def read_cells(self) -> Any:
        table = self._whole.read_cells() if self.decimal_mark else self._whole.read_attributes()
        return None if table is None else table.slice(self._start, len(self))

    def matrix(self, memory: int | None = None) -> np.ndarray:
        if isinstance(self._whole, Indexable) and self._whole.dtype == self.dtype:
            return InMemory(self._whole._array()[self._start : self._stop]).matrix(memory)
        return super().matrix(memory)

    def _blocks(self, rows: int) -> Iterator[np.ndarray]:
        at = 0
        for block in self._whole._blocks(rows):
            if at + len(block) > self._start:
                yield block[max(self._start - at, 0) : self._stop - at]
            at += len(block)
            if at >= self._stop:
                return
        raise ValueError(f"{self.name} changed while it was read")


def _open_block(table: Any, columns: dict[str, Any]) -> Source:
    import pyarrow as pa

    for place, field in enumerate(table.schema):
        if isinstance(field.type, pa.BaseExtensionType) and len(getattr(field.type, "shape", ())) == 1:  # a tensor
            lists = pa.chunked_array([chunk.storage for chunk in table[place].chunks], field.type.storage_type)
            table = table.set_column(place, field.name, lists)
    return open_source(table, **columns)


@ray.remote
def _measure(table: Any, columns: dict[str, Any]) -> tuple[int, int, np.dtype, Kept] | None:
    if not len(table):
        return None
    source = _open_block(table, columns)
    return len(source), source.dim, source.dtype, source.kept


def _from_dataset(dataset: Any, columns: dict[str, Any]) -> Scattered:
    options = dataset.context.execution_options
    ordered, options.preserve_order = options.preserve_order, True
    try:  # rows without ids go by their numbers, which must be the same on each reading
        blocks = dataset.to_arrow_refs()
    finally:
        options.preserve_order = ordered
    shapes = results([_measure.remote(block, columns) for block in blocks])
    found = [(block, *shape) for block, shape in zip(blocks, shapes, strict=True) if shape]
    if not found:
        raise ValueError("the Dataset is empty: it has no rows")
    dims = sorted({dim for _, _, dim, *_ in found})
    if len(dims) > 1:
        raise ValueError(f"the Dataset has rows of {dims[0]:,} and of {dims[-1]:,} dimensions")
    parts = [Part(block, columns, f"block {n} of the Dataset", rows) for n, (block, rows, *_) in enumerate(found)]
    return Scattered(
        parts, "the Dataset", dims[0], np.result_type(*{dtype for *_, dtype, _ in found}), None, found[0][-1]
    )
