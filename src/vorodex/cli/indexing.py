"""The commands that write an index: `build`, `add`, `remove` and `retrain`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

import vorodex
from vorodex.cli import outputs, terminal
from vorodex.cli.describing import describe_index, describe_layout, describe_shards
from vorodex.cli.opening import compare_metrics, kept_by, load_index, open_rows
from vorodex.cli.options import (
    Attributes,
    Device,
    IdColumn,
    Ids,
    Memory,
    Rows,
    SavedIndex,
    Seed,
    Threads,
    VectorColumn,
    Where,
    given,
    parsed_filter,
)
from vorodex.cli.sharding import Ray, any_index, on_ray

if TYPE_CHECKING:
    from vorodex.rows.sources import Source


def build(
    file: Rows,
    output: Annotated[Path, Option("--output", "-o", help="Folder to save the index as, such as pages.vdx.")],
    metric: Annotated[str | None, Option(help="l2, cosine or ip. Default: the one the file names, else l2.")] = None,
    kind: Annotated[str | None, Option(help="fast (default), flat, or pq: smallest, with estimated distances.")] = None,
    ids: Ids = None,
    attributes: Attributes = None,
    nlist: Annotated[int | None, Option(help="Number of lists. Default: chosen from the data.")] = None,
    spill: Annotated[int | None, Option(help="The most lists that a row may be in, 1 to 3.")] = None,
    code_bytes: Annotated[int | None, Option(help="For pq, bytes a row. Default: one for 8 dimensions.")] = None,
    dtype: Annotated[str | None, Option(help="The type to keep the vectors in, such as float16.")] = None,
    vector_column: VectorColumn = None,
    id_column: IdColumn = None,
    memory: Memory = None,
    device: Device = None,
    shards: Annotated[int | None, Option(help="Split the index into this many shards, on Ray.")] = None,
    ray: Ray = None,
    threads: Threads = None,
    seed: Seed = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an index that is there already.")] = False,
) -> None:
    """Build an index of the rows of a file, and save it."""
    from vorodex.storage import check_destination, holds_index

    if ray and shards is None:
        raise BadParameter("--ray needs --shards")
    if shards is not None and given(code_bytes=code_bytes, memory=memory, device=device):
        raise BadParameter("--code-bytes, --memory and --device do not go with --shards")
    source = open_rows(file, vector_column, id_column)
    check_destination(output)
    if not overwrite and holds_index(output):
        raise FileExistsError(f"there is already an index at {output}; --overwrite replaces it")
    outputs.check_folder_of(output)
    outputs.check_apart(output, file)
    settings = given(metric=metric, kind=kind, nlist=nlist, spill=spill, code_bytes=code_bytes, dtype=dtype)
    settings |= given(memory=memory, device=device, threads=threads, random_state=seed)
    settings |= given(path=output, verbose=terminal.shows_progress())
    started = time.perf_counter()
    if shards is None or ids or attributes:  # else the shards read their own
        settings |= _labels(source, ids, attributes)
    if shards is None:
        facts = describe_index(vorodex.Index.build(source, **settings))
    else:
        with on_ray(ray) as distributed, distributed.ShardedIndex.build(source, shards=shards, **settings) as index:
            facts = describe_shards(index)
    terminal.show_facts(describe_layout(source) | facts | {"Seconds": f"{time.perf_counter() - started:.2f}"})


def add(
    path: SavedIndex,
    file: Rows,
    ids: Ids = None,
    attributes: Attributes = None,
    replace: Annotated[bool, Option("--replace", help="Replace rows whose ids exist, instead of refusing.")] = False,
    vector_column: VectorColumn = None,
    id_column: IdColumn = None,
    ray: Ray = None,
    threads: Threads = None,
) -> None:
    """Add the rows of a file to a saved index."""
    with any_index(path, threads, ray) as index:
        source = open_rows(file, vector_column, id_column, kept=kept_by(index))
        labels = _labels(source, ids, attributes)
        if replace and "ids" not in labels:
            raise BadParameter("--replace needs --ids, or a column of ids")
        if "ids" in labels and not ids and index.id_type is str:  # in CSV, these may happen to be all digits
            labels["ids"] = labels["ids"].astype(object if labels["ids"].dtype == object else str)
        compare_metrics(file, source.metric, index)
        before, numbered = len(index), (index.upsert if replace else index.add)(source, **labels)
        index.save(path)
        after = len(index)
    facts = describe_layout(source) | {"Added": f"{after - before:,}"}
    if replace:
        facts["Replaced"] = f"{len(source) + before - after:,}"
    if "ids" not in labels:
        facts["Ids"] = f"{numbered[0]} to {numbered[-1]}"
    terminal.show_facts(facts | {"Rows": f"{after:,}"})


def remove(
    path: SavedIndex,
    names: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Ids of the rows to remove.")] = None,
    ids: Ids = None,
    where: Where = None,
    ray: Ray = None,
    threads: Threads = None,
) -> None:
    """Remove rows from a saved index, by id or by filter."""
    from vorodex.rows.labels import read_ids

    if bool(names) + (ids is not None) + (where is not None) != 1:
        raise BadParameter("name the rows in one way: by their ids, by --ids or by --where")
    named, condition = read_ids(ids) if ids else names or (), parsed_filter(where)
    with any_index(path, threads, ray) as index:
        try:
            typed = [index.id_type(name) if isinstance(name, str) else name for name in named]
        except ValueError as error:
            raise ValueError(f"the ids of this index are whole numbers: {error}") from None
        if removed := index.remove(where=condition) if condition else index.remove(typed):
            index.save(path)
        terminal.show_facts({"Removed": f"{removed:,}", "Rows": f"{len(index):,}"})


def retrain(
    path: SavedIndex,
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="For a pq index, all of its rows again.")] = None,
    ids: Ids = None,
    vector_column: VectorColumn = None,
    id_column: IdColumn = None,
    threads: Threads = None,
) -> None:
    """Build the lists of a saved index anew. Ids and attributes stay."""
    from vorodex.rows.labels import read_ids

    if ids and not file:
        raise BadParameter("--ids needs the FILE of rows that they belong to")
    index = load_index(path, threads)
    index.retrain(file and open_rows(file, vector_column, id_column, kept=kept_by(index)), ids=ids and read_ids(ids))
    index.save(path)
    terminal.show_facts(describe_index(index))


def _labels(source: "Source", ids: Path | None, attributes: Path | None) -> dict[str, Any]:
    """The ids of `--ids` replace the file's own; the columns of `--attributes` join its own."""
    from vorodex.rows.labels import read_ids, with_attributes

    names = read_ids(ids) if ids else source.ids
    return given(ids=names, attributes=with_attributes(source, attributes, names) if attributes else source.attributes)
