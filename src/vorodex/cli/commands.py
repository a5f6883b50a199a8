"""The commands and their options. Defaults and checks of settings are the library's."""

import json
import time
import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option, Typer

import vorodex
from vorodex.cli import outputs, terminal
from vorodex.cli.outputs import Result

app = Typer(
    help="Cluster vectors with e-means, and search them with an IVF index.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Rows = Annotated[Path, Argument(metavar="FILE", help="Vectors: .npy, or ann-benchmarks HDF5 (its 'train' part).")]
SavedIndex = Annotated[Path, Argument(metavar="INDEX", help="A folder written by 'vorodex build'.")]
Threads = Annotated[int | None, Option(help="Threads to use. Default: all cores.")]
Ids = Annotated[
    Path | None, Option(help="A .npy file of integers or strings, or a .txt file with a string on each line.")
]
Attributes = Annotated[Path | None, Option(help="A table with a line for each row: .csv, .jsonl or .parquet.")]
Where = Annotated[str | None, Option(help="""A filter in JSON, such as '{"lang": "en", "year": [2025, 2026]}'.""")]
Seed = Annotated[int | None, Option(help="Makes the result repeatable.")]


@app.command()
def demo(
    rows: Annotated[int, Option(min=1_000, max=500_000, help="Patches to cluster and index.")] = 200_000,
) -> None:
    """Cluster, index and search patches of two photographs."""
    from vorodex.cli.demo import run

    run(rows)


@app.command()
def cluster(
    file: Rows,
    clusters: Annotated[int, Option("--clusters", "-k", help="Number of clusters.")],
    labels: Annotated[Path | None, Option(help="Write each row's cluster here (.npy or .csv).")] = None,
    centroids: Annotated[Path | None, Option(help="Write the centroids here (.npy or .csv).")] = None,
    metric: Annotated[str | None, Option(help="l2 or cosine. Default: cosine if the file says so, else l2.")] = None,
    algorithm: Annotated[str | None, Option(help="emeans (default) or lloyd.")] = None,
    epochs: Annotated[float | None, Option(help="Passes over the rows; may be fractional.")] = None,
    n_init: Annotated[int | None, Option(help="Fit this many times and keep the best.")] = None,
    balance: Annotated[float | None, Option(help="Largest cluster allowed, in multiples of the mean size.")] = None,
    checkpoint: Annotated[Path | None, Option(help="Keep progress here, and go on from it after a kill.")] = None,
    memory: Annotated[str | None, Option(help="Most working memory to use, such as 2GB.")] = None,
    threads: Threads = None,
    seed: Seed = None,
) -> None:
    """Group the rows of a file into clusters."""
    import numpy as np

    from vorodex.rows.files import open_file

    source = open_file(file)
    outputs.check_files([labels, centroids], inputs=[file, checkpoint])
    if checkpoint:
        outputs.check_apart(checkpoint, file)
    metric = metric or ("cosine" if source.metric == "cosine" else "l2")
    settings = _given(algorithm=algorithm, epochs=epochs, n_init=n_init, balance=balance, checkpoint=checkpoint)
    settings |= _given(memory=memory, threads=threads, random_state=seed)
    model = vorodex.KMeans(clusters, metric=metric, verbose=terminal.shows_progress(), **settings)
    started = time.perf_counter()
    model.fit(source.rows)
    seconds = time.perf_counter() - started
    if labels:
        outputs.deliver(Result({"row": np.arange(len(model.labels_)), "cluster": model.labels_}, model.labels_), labels)
    if centroids:
        columns = {f"x{axis}": column for axis, column in enumerate(model.cluster_centers_.T)}
        outputs.deliver(Result(columns, model.cluster_centers_), centroids)
    terminal.show_facts(
        {
            "Rows": f"{len(source.rows):,}",
            "Metric": metric,
            "Clusters": _describe_sizes(np.bincount(model.labels_, minlength=clusters)),
            "Error per row": f"{model.inertia_ / len(source.rows):.6g}",
            "Seconds": f"{seconds:.2f}",
        }
    )


@app.command()
def build(
    file: Rows,
    output: Annotated[Path, Option("--output", "-o", help="Folder to save the index as, such as pages.vdx.")],
    metric: Annotated[str | None, Option(help="l2, cosine or ip. Default: the one the file names, else l2.")] = None,
    kind: Annotated[str | None, Option(help="fast (default) or flat.")] = None,
    ids: Ids = None,
    attributes: Attributes = None,
    nlist: Annotated[int | None, Option(help="Number of lists. Default: chosen from the data.")] = None,
    spill: Annotated[int | None, Option(help="The most lists that a row may be in, 1 to 3.")] = None,
    dtype: Annotated[str | None, Option(help="The type to keep the vectors in, such as float16.")] = None,
    threads: Threads = None,
    seed: Seed = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an index that is there already.")] = False,
) -> None:
    """Build an index of the rows of a file, and save it."""
    from vorodex.rows.files import open_file
    from vorodex.storage import check_destination, holds_index

    source = open_file(file)
    check_destination(output)
    if not overwrite and holds_index(output):
        raise FileExistsError(f"there is already an index at {output}; --overwrite replaces it")
    outputs.check_folder_of(output)
    settings = _given(metric=metric or source.metric, kind=kind, nlist=nlist, spill=spill)
    settings |= _given(dtype=dtype, threads=threads, random_state=seed) | _labels(ids, attributes)
    started = time.perf_counter()
    index = vorodex.Index.build(source.rows, verbose=terminal.shows_progress(), **settings)
    index.save(output)
    terminal.show_facts(_describe_index(index) | {"Seconds": f"{time.perf_counter() - started:.2f}"})


@app.command()
def search(
    path: SavedIndex,
    file: Annotated[Path, Argument(metavar="QUERIES", help=".npy, or ann-benchmarks HDF5 (its 'test' part).")],
    k: Annotated[int, Option("-k", help="Neighbours for each query.")] = 10,
    recall: Annotated[float | None, Option(help="Share of the true neighbours to find. Default: 0.95.")] = None,
    nprobe: Annotated[int | None, Option(help="Lists to scan, instead of --recall.")] = None,
    exact: Annotated[bool, Option("--exact", help="Compare with every row, instead of --recall.")] = False,
    where: Where = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write to .csv, or just the ids to .npy.")] = None,
    threads: Threads = None,
) -> None:
    """Find the nearest rows of each query."""
    import numpy as np

    from vorodex.rows.files import open_file

    source = open_file(file, "test")
    outputs.check_files([output], inputs=[path, file])
    index = _load(path, threads)
    _compare_metrics(file, source.metric, index)
    hits = index.search(source.rows, k, recall=recall, nprobe=nprobe, exact=exact, where=_filter(where))
    query, place = found = np.nonzero(hits.found)
    columns = {"query": query, "rank": place + 1, "id": hits.ids[found], "distance": hits.distances[found]}
    outputs.deliver(Result(columns, hits.ids), output)


@app.command()
def add(
    path: SavedIndex,
    file: Rows,
    ids: Ids = None,
    attributes: Attributes = None,
    replace: Annotated[bool, Option("--replace", help="Replace rows whose ids exist, instead of refusing.")] = False,
    threads: Threads = None,
) -> None:
    """Add the rows of a file to a saved index."""
    from vorodex.rows.files import open_file

    if replace and not ids:
        raise BadParameter("--replace needs --ids")
    source, labels, index = open_file(file), _labels(ids, attributes), _load(path, threads)
    _compare_metrics(file, source.metric, index)
    before, numbered = len(index), (index.upsert if replace else index.add)(source.rows, **labels)
    index.save(path)
    facts: dict[str, object] = {"Added": f"{len(index) - before:,}"}
    if replace:
        facts["Replaced"] = f"{len(source.rows) + before - len(index):,}"
    if numbered is not None and not ids:
        facts["Ids"] = f"{numbered[0]} to {numbered[-1]}"
    terminal.show_facts(facts | {"Rows": f"{len(index):,}"})


@app.command()
def remove(
    path: SavedIndex,
    names: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Ids of the rows to remove.")] = None,
    ids: Ids = None,
    where: Where = None,
    threads: Threads = None,
) -> None:
    """Remove rows from a saved index, by id or by filter."""
    from vorodex.rows.files import open_ids

    if bool(names) + (ids is not None) + (where is not None) != 1:
        raise BadParameter("name the rows in one way: by their ids, by --ids or by --where")
    index = _load(path, threads)
    if where is None:
        try:
            typed = [index.id_type(n) if isinstance(n, str) else n for n in (open_ids(ids) if ids else names or ())]
        except ValueError as error:
            raise ValueError(f"the ids of this index are whole numbers: {error}") from None
        removed = index.remove(typed)
    else:
        removed = index.remove(where=_filter(where))
    if removed:
        index.save(path)
    terminal.show_facts({"Removed": f"{removed:,}", "Rows": f"{len(index):,}"})


@app.command()
def retrain(path: SavedIndex, threads: Threads = None) -> None:
    """Build the lists of a saved index anew. Ids and attributes stay."""
    index = _load(path, threads)
    index.retrain()
    index.save(path)
    terminal.show_facts(_describe_index(index))


@app.command()
def check(path: SavedIndex) -> None:
    """Verify all of a saved index against its checksums."""
    index = _load(path)
    index.verify()
    terminal.say(f"{path} is whole: {len(index):,} rows, and every checksum passes.")


@app.command()
def dedup(
    path: Annotated[Path, Argument(metavar="FILE_OR_INDEX", help="A saved index, or vectors as for 'vorodex build'.")],
    radius: Annotated[float, Option(help="As a search distance: squared for l2, 1 - cosine for cosine.")],
    metric: Annotated[str | None, Option(help="For a file, as in 'vorodex build'. An index has its own.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write every id and its group (.csv, .npy).")] = None,
    threads: Threads = None,
) -> None:
    """Group the rows that lie within a radius of one another."""
    import numpy as np

    from vorodex.rows.files import open_file

    outputs.check_files([output], inputs=[path])
    if path.is_dir():
        index = _load(path, threads)
        if metric not in (None, index.metric):
            raise ValueError(f"--metric is {metric}, but the index was built with {index.metric}")
    else:
        source = open_file(path)
        settings = _given(metric=metric or source.metric, threads=threads)
        index = vorodex.Index.build(source.rows, random_state=0, verbose=terminal.shows_progress(), **settings)
    ids, groups = index.duplicates(radius)
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shared = np.flatnonzero(sizes[group_of] > 1)
    shown = np.arange(len(ids)) if output else shared[np.argsort(groups[shared], kind="stable")]
    columns = {"id": ids[shown], "group": groups[shown]}
    outputs.deliver(Result(columns, np.column_stack(list(columns.values()))), output)
    terminal.note(
        f"{len(shared):,} of {len(ids):,} rows have a duplicate; keeping one of each group leaves {len(sizes):,}"
    )


@app.command()
def info(
    path: Annotated[Path | None, Argument(metavar="FILE_OR_INDEX", help="A saved index or a file of vectors.")] = None,
) -> None:
    """Describe an index or a file, and this installation."""
    from importlib.metadata import version

    from vorodex.rows.files import open_file
    from vorodex.simd import CPU

    facts: dict[str, object] = {}
    if path and path.is_dir():
        index = _load(path)
        facts = _describe_index(index) | _describe_health(index)
    elif path:
        source = open_file(path)
        facts = {"Rows": f"{len(source.rows):,}", "Dimensions": f"{source.rows.shape[1]:,}"}
        facts |= _given(Metric=source.metric, Type=source.rows.dtype.name, Size=terminal.size(source.rows.nbytes))
    terminal.show_facts(facts | {"Vorodex": version("vorodex"), "Instructions": CPU.name})


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _load(path: Path, threads: int | None = None) -> "vorodex.Index":
    return vorodex.Index.load(path, threads=threads, verbose=terminal.shows_progress())


def _labels(ids: Path | None, attributes: Path | None) -> dict[str, Any]:
    from vorodex.rows.files import open_attributes, open_ids

    return _given(ids=ids and open_ids(ids), attributes=attributes and open_attributes(attributes))


def _filter(where: str | None) -> dict[str, Any] | None:
    if where is None:
        return None
    advice = """--where must be a JSON object that names a column, such as '{"lang": "en"}'"""
    try:
        columns = json.loads(where)
    except ValueError as error:
        raise BadParameter(f"{advice}: {error}") from None
    if not isinstance(columns, dict) or not columns:
        raise BadParameter(f"{advice}, not {where}")
    return columns


def _compare_metrics(file: Path, metric: str | None, index: "vorodex.Index") -> None:
    if metric not in (None, index.metric):
        warnings.warn(f"{file} names the metric {metric}, but the index uses {index.metric}", stacklevel=1)


def _describe_health(index: "vorodex.Index") -> dict[str, object]:
    health = index.health()
    return {
        "Changes": f"{health.added:,} rows added and {health.removed:,} removed since the last build",
        "Drift": f"{health.drift:.1%}",
        "Recall": f"{health.recall:.3f} for a default search",
        "Retraining": f"would pay: {health.reason}" if health.retrain else "not needed",
    }


def _describe_index(index: "vorodex.Index") -> dict[str, object]:
    return {
        "Rows": f"{len(index):,}",
        "Dimensions": f"{index.dim:,}",
        "Metric": index.metric,
        "Kind": index.kind,
        "Lists": _describe_sizes(index.list_sizes),
        "Type": index.dtype,
        "Size": terminal.size(index.nbytes),
    }


def _describe_sizes(sizes: Any) -> str:
    if not len(sizes):
        return "none; every row is compared"
    return f"{len(sizes):,}, of {sizes.min():,} to {sizes.max():,} rows (mean {sizes.mean():,.0f})"
