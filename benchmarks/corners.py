"""Readers and commands on tiny, usual and large inputs, beside pyarrow and NumPy: `python -m benchmarks.corners`."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, feather, json, parquet

from vorodex.cli.formats import Result
from vorodex.cli.outputs import deliver, write_file
from vorodex.rows.sources import open_source

from .timing import in_turns, seconds

DIM = 128
SIZES = (100, 10_000, 100_000)

Job = Callable[[], Any]


def make_rows(count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return (rng.normal(size=(64, DIM))[rng.integers(64, size=count)] + rng.normal(size=(count, DIM))).astype(np.float32)


def unlisted(column: pa.ChunkedArray) -> np.ndarray:
    return pc.list_flatten(column).to_numpy().reshape(-1, DIM)


def unpacked(table: pa.Table) -> np.ndarray:
    return np.ascontiguousarray(np.array([column.to_numpy() for column in table.columns[1:]]).T)


def split(column: pa.ChunkedArray) -> np.ndarray:
    return unlisted(pc.split_pattern(pc.ascii_trim(column, "[]"), ",").cast(pa.list_(pa.float64())))


def read_hdf5(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["train"][()]


def readers(folder: Path, rows: np.ndarray) -> Iterator[tuple[str, Any, Callable[[Any], np.ndarray]]]:
    """A name, an input, and how one gets its matrix without Vorodex. Tables also have a column of ids."""
    ids = pa.array(np.arange(len(rows)))
    lists = pa.table({"id": ids, "v": pa.FixedSizeListArray.from_arrays(rows.ravel(), DIM)})
    wide = pa.table({"id": ids} | {f"x{axis}": column for axis, column in enumerate(rows.T.copy())})
    texts = pc.binary_join_element_wise("[", pc.binary_join(lists["v"].cast(pa.list_(pa.string())), ","), "]", "")
    np.save(path := folder / "rows.npy", rows)
    yield ".npy", path, np.load
    np.savez_compressed(path := folder / "rows.npz", rows)
    yield ".npz, compressed", path, lambda path: np.load(path)["arr_0"]
    np.column_stack([np.full(len(rows), DIM, np.int32).view(np.float32), rows]).tofile(path := folder / "rows.fvecs")
    yield ".fvecs", path, lambda path: np.fromfile(path, np.float32).reshape(-1, DIM + 1)[:, 1:].copy()
    with h5py.File(path := folder / "rows.h5", "w") as file:
        file.create_dataset("train", data=rows, chunks=True)
    yield "HDF5, chunked", path, read_hdf5
    parquet.write_table(lists, path := folder / "lists.parquet")
    yield "Parquet, lists", path, lambda path: unlisted(parquet.read_table(path)["v"])
    parquet.write_table(wide, path := folder / "wide.parquet")
    yield "Parquet, wide", path, lambda path: unpacked(parquet.read_table(path))
    feather.write_feather(lists, path := folder / "lists.arrow")
    yield "Arrow, lists", path, lambda path: unlisted(feather.read_table(path)["v"])
    (path := folder / "rows.jsonl").write_text(
        "".join(f'{{"id":{i},"v":{v}}}\n' for i, v in enumerate(texts.to_pylist()))
    )
    yield "JSON Lines", path, lambda path: unlisted(json.read_json(path)["v"])
    csv.write_csv(wide, path := folder / "wide.csv")
    yield "CSV, wide", path, lambda path: unpacked(csv.read_csv(path))
    csv.write_csv(pa.table({"id": ids, "v": texts}), path := folder / "lists.csv")
    yield "CSV, lists", path, lambda path: split(csv.read_csv(path)["v"])
    yield "pandas, arrays", pd.DataFrame({"id": ids, "v": list(rows)}), lambda frame: np.stack(frame["v"])
    yield "pandas, wide", wide.to_pandas(), lambda frame: np.ascontiguousarray(frame.drop(columns="id"))


def read(x: Any) -> np.ndarray:
    """As `vorodex build` does: the ids, then the rows, all of which are touched."""
    source = open_source(x)
    _ = source.ids
    (rows := source.matrix())[:, 0].sum()
    return rows


def reading_jobs(folder: Path, count: int) -> Iterator[tuple[str, Job, Job]]:
    for name, x, peer in readers(folder, make_rows(count)):
        np.testing.assert_array_equal(read(x), peer(x))
        yield name, partial(read, x), partial(peer, x)
    query, rank = np.divmod(np.arange(10 * count), 10)
    result = Result({"query": query, "rank": rank, "id": query[::-1], "distance": np.float32(query / 7)}, query)
    for name, write in ("csv", csv.write_csv), ("parquet", parquet.write_table):
        peer_job = partial(write_file, folder / "peer", lambda file, write=write: write(pa.table(result.columns), file))
        yield f"writing .{name}", partial(deliver, result, folder / f"found.{name}"), peer_job
    peer_job = partial(pd.DataFrame(result.columns).to_json, folder / "peer", orient="records", lines=True)
    yield "writing .jsonl (pandas)", partial(deliver, result, folder / "found.jsonl"), peer_job


def time_readers(folder: Path, count: int, rounds: int) -> Iterator[tuple[str, str]]:
    for name, ours, peer in reading_jobs(folder, count):
        took = in_turns({job: partial(seconds, job) for job in (ours, peer)}, rounds)
        yield name, f"{took[ours] * 1e3:,.1f} ({took[peer] * 1e3:,.1f})"


def time_commands(folder: Path, count: int, rounds: int) -> Iterator[tuple[str, str]]:
    np.save(folder / "rows.npy", rows := make_rows(count))
    np.save(folder / "few.npy", rows[: count // 100] + 0.1)
    for command in [
        "--help",
        "info rows.npy",
        "cluster rows.npy -k 64 --labels labels.csv",
        "build rows.npy -o rows.vdx --overwrite",
        "search rows.vdx few.npy",
        "add rows.vdx few.npy",
        "remove rows.vdx 7",
        "info rows.vdx",
        "check rows.vdx",
        "dedup rows.vdx --radius 0.01",
        "retrain rows.vdx",
    ]:
        words = [sys.executable, "-m", "vorodex", *command.split()]
        job = partial(seconds, subprocess.run, words, cwd=folder, check=True, capture_output=True)
        yield f"`{command}`", f"{in_turns({command: job}, rounds)[command] * 1e3:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["readers", "commands"])
    parser.add_argument("--rows", type=int, nargs="+", default=SIZES)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    measure, lines = time_readers if given.what == "readers" else time_commands, {}
    for count in given.rows:
        with tempfile.TemporaryDirectory() as folder:
            for name, cell in measure(Path(folder), count, given.rounds):
                lines.setdefault(name, []).append(cell)
    print("| Milliseconds |", " | ".join(f"{count:,} rows" for count in given.rows), "|")
    print("|---" * (1 + len(given.rows)) + "|")
    for name, cells in lines.items():
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
