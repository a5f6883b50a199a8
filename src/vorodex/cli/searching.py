"""The commands that ask an index: `search` and `dedup`."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import vorodex
from vorodex.cli import outputs, terminal
from vorodex.cli.formats import Result
from vorodex.cli.opening import compare_metrics, is_index, kept_by, load_index, open_rows
from vorodex.cli.options import IdColumn, SavedIndex, Threads, VectorColumn, Where, given, parsed_filter
from vorodex.cli.sharding import Ray, any_index


def search(
    path: SavedIndex,
    file: Annotated[
        Path, Argument(metavar="QUERIES", help="Vectors, as for 'vorodex build'; of HDF5, its 'test' part.")
    ],
    k: Annotated[int, Option("-k", help="Neighbours for each query.")] = 10,
    recall: Annotated[float | None, Option(help="Share of the true neighbours to find. Default: 0.95.")] = None,
    nprobe: Annotated[int | None, Option(help="Lists to scan, instead of --recall.")] = None,
    exact: Annotated[bool, Option("--exact", help="Compare with every row, instead of --recall.")] = False,
    where: Where = None,
    show: Annotated[list[str] | None, Option(metavar="NAME", help="An attribute to add to the results.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write to .csv, .jsonl or .parquet, or just the ids to .npy.")
    ] = None,
    vector_column: VectorColumn = None,
    id_column: IdColumn = None,
    ray: Ray = None,
    threads: Threads = None,
) -> None:
    """Find the nearest rows of each query."""
    import numpy as np

    if show and output and output.suffix.lower() == ".npy":
        raise BadParameter("--show needs a table to write to, and .npy holds only the ids")
    outputs.check_files([output], inputs=[path, file])
    condition = parsed_filter(where)
    with any_index(path, threads, ray) as index:
        source = open_rows(file, vector_column, id_column, "test", kept_by(index))
        queries, ids = source.matrix(), source.ids
        compare_metrics(file, source.metric, index)
        hits = index.search(queries, k, recall=recall, nprobe=nprobe, exact=exact, where=condition)
        query, place = found = np.nonzero(hits.found)
        attributes = index.attributes(hits.ids[found]) if show else None
    names = query if ids is None else ids[query]
    columns = {"query": names, "rank": place + 1, "id": hits.ids[found], "distance": hits.distances[found]}
    if show:
        columns |= _shown(attributes, show, taken=columns)
    outputs.deliver(Result(columns, hits.ids), output)


def _shown(attributes: Any, names: list[str], taken: Collection[str]) -> dict[str, Any]:
    from vorodex.rows.names import listed

    for name in names:
        if name not in attributes.column_names:
            raise ValueError(f"there is no attribute {name!r} to show; the index has {listed(attributes.column_names)}")
    return {f"attribute {name}" if name in taken else name: attributes[name] for name in names}


def dedup(
    path: Annotated[Path, Argument(metavar="FILE_OR_INDEX", help="A saved index, or vectors as for 'vorodex build'.")],
    radius: Annotated[float, Option(help="As a search distance: squared for l2, 1 - cosine for cosine.")],
    metric: Annotated[str | None, Option(help="For a file, as in 'vorodex build'. An index has its own.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write every id and its group to .csv, .jsonl, .parquet or .npy.")
    ] = None,
    vector_column: VectorColumn = None,
    id_column: IdColumn = None,
    threads: Threads = None,
) -> None:
    """Group the rows that lie within a radius of one another."""
    import numpy as np

    outputs.check_files([output], inputs=[path])
    if is_index(path):
        index = load_index(path, threads)
        if metric not in (None, index.metric):
            raise ValueError(f"--metric is {metric}, but the index was built with {index.metric}")
    else:
        source = open_rows(path, vector_column, id_column)
        settings = given(metric=metric, threads=threads, ids=source.ids)
        index = vorodex.Index.build(
            source, attributes={}, random_state=0, verbose=terminal.shows_progress(), **settings
        )
    ids, groups = index.duplicates(radius)
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shared = np.flatnonzero(sizes[group_of] > 1)
    shown = np.arange(len(ids)) if output else shared[np.argsort(groups[shared], kind="stable")]
    columns = {"id": ids[shown], "group": groups[shown]}
    outputs.deliver(Result(columns, np.column_stack(list(columns.values()))), output)
    terminal.note(
        f"{len(shared):,} of {len(ids):,} rows have a duplicate; keeping one of each group leaves {len(sizes):,}"
    )
