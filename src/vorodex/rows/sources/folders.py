"""A folder of files as one source."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vorodex.rows.sources.base import Source


def files_in(folder: Path) -> Iterator[Path]:
    """In natural order, so that part-2 comes before part-10. Names that start with "." or "_" are not data."""
    for name in sorted(os.listdir(folder), key=_natural):
        if not name.startswith((".", "_")):
            path = folder / name
            yield from files_in(path) if path.is_dir() else [path]


def refuse_left_out(files: list[Path], others: list[Path], suffixes: Collection[str]) -> None:
    """Other files may be notes or checksums, but not what looks like more rows: 2.csv.gz, or part-2 beside part-1."""
    stems = {path.stem for path in files}
    series = {re.sub(r"\d+", "0", stem) for stem in stems}
    for path in others:
        if re.fullmatch(r"\.(crc|md5|sha\d*)(sum)?", path.suffix.lower()):
            continue
        stem = path.name.partition(".")[0]
        in_series = stem not in stems and re.sub(r"\d+", "0", stem) in series
        if in_series or any(suffix.lower() in suffixes for suffix in path.suffixes):
            advice = "unpack or convert it, or move it out of the folder"
            raise ValueError(f"{path} seems to hold rows too, but a {path.suffix or 'bare'} file is not read: {advice}")


def _natural(name: str) -> tuple[list[str | int], str]:
    runs = re.split(r"([0-9]+)", name.casefold())
    return [int(run) if place % 2 else run for place, run in enumerate(runs)], name


class Folder(Source):
    def __init__(self, path: Path, parts: list[Source]) -> None:
        first = parts[0]
        for part in parts:
            if part.dim != first.dim:
                raise ValueError(f"{part.name} has {part.dim:,} dimensions, but {first.name} has {first.dim:,}")
            for own, usual in zip(part.columns, first.columns, strict=False):
                if own != usual:
                    raise ValueError(f"{part.name} has the column {own!r} where {first.name} has {usual!r}")
            if part.metric != first.metric:
                raise ValueError(f"{part.name} names the metric {part.metric}, but {first.name} names {first.metric}")
        super().__init__(str(path), first.dim, np.result_type(*{part.dtype for part in parts}))
        self._parts, self.metric, self.layout = parts, first.metric, first.layout
        # A file of whole numbers shows no mark, and is said to have a point.
        self.decimal_mark = "," if any(part.decimal_mark == "," for part in parts) else first.decimal_mark
        self.kept = first.kept
        for part in parts:
            part.dtype = self.dtype

    @property
    def parts(self) -> list[Source]:
        return list(self._parts)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def read_ids(self) -> np.ndarray | None:
        found = {part.name: ids for part in self._parts if (ids := part.read_ids()) is not None}
        if not found:
            return None
        for part in self._parts:
            if part.name not in found:
                raise ValueError(f"{part.name} has no ids, but {next(iter(found))} has")
        columns = list(found.values())
        if len({ids.dtype for ids in columns}) == 1:
            return np.concatenate(columns)
        # Through objects, because NumPy joins int64 and uint64 as floats.
        as_text = any(ids.dtype.kind in "OUT" for ids in columns)
        return np.concatenate([(ids.astype(str) if as_text else ids).astype(object) for ids in columns])

    def read_cells(self) -> Any:
        """Text is typed only once it is joined: "1.10" is no number if another file has "1.2.3"."""
        tables = [part.read_cells() if self.decimal_mark else part.read_attributes() for part in self._parts]
        # Spark and Hive move a column's value into the name of a folder, such as lang=en.
        folders = [Path(part.name.removeprefix(self.name)).parts[:-1] for part in self._parts]
        keys = [dict(name.split("=", 1) for name in names if "=" in name) for names in folders]
        if all(table is None for table in tables) and not any(keys):
            return None
        from vorodex.rows.tables.partitions import joined_parts

        return joined_parts(self.name, tables, list(map(len, self._parts)), keys, text=bool(self.decimal_mark))

    def matrix(self, memory: int | None = None) -> np.ndarray:
        return self._parts[0].matrix(memory) if len(self._parts) == 1 else super().matrix(memory)

    def _blocks(self, rows: int) -> Iterator[np.ndarray]:
        for part in self._parts:
            yield from part._blocks(rows)
