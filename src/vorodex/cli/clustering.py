"""`vorodex cluster`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import vorodex
from vorodex.cli import outputs, terminal
from vorodex.cli.describing import describe_layout, describe_sizes
from vorodex.cli.formats import Result
from vorodex.cli.opening import open_rows
from vorodex.cli.options import Device, IdColumn, Memory, Rows, Seed, Threads, VectorColumn, given
from vorodex.cli.sharding import Ray, on_ray

if TYPE_CHECKING:
    import numpy as np

    from vorodex.rows.sources import Source


def cluster(
    file: Rows,
    clusters: Annotated[int, Option("--clusters", "-k", help="Number of clusters.")],
    labels: Annotated[Path | None, Option(help="Write each row's cluster to .npy, .csv, .jsonl or .parquet.")] = None,
    centroids: Annotated[Path | None, Option(help="Write the centroids to .npy, .csv, .jsonl or .parquet.")] = None,
    metric: Annotated[str | None, Option(help="l2 or cosine. Default: cosine if the file says so, else l2.")] = None,
    algorithm: Annotated[str | None, Option(help="emeans (default) or lloyd.")] = None,
    epochs: Annotated[float | None, Option(help="Passes over the rows; may be fractional.")] = None,
    n_init: Annotated[int | None, Option(help="Fit this many times and keep the best.")] = None,
    balance: Annotated[float | None, Option(help="Largest cluster allowed, in multiples of the mean size.")] = None,
    checkpoint: Annotated[Path | None, Option(help="Keep progress here, and go on from it after a kill.")] = None,
    memory: Memory = None,
    vector_column: VectorColumn = None,
    id_column: IdColumn = None,
    device: Device = None,
    ray: Ray = None,
    threads: Threads = None,
    seed: Seed = None,
) -> None:
    """Group the rows of a file into clusters."""
    import numpy as np

    source = open_rows(file, vector_column, id_column)
    outputs.check_files([labels, centroids], inputs=[file, checkpoint])
    if checkpoint:
        outputs.check_apart(checkpoint, file)
    metric = metric or ("cosine" if source.metric == "cosine" else "l2")
    settings = given(algorithm=algorithm, epochs=epochs, n_init=n_init, balance=balance, checkpoint=checkpoint)
    settings |= given(metric=metric, memory=memory, device=device, threads=threads, verbose=terminal.shows_progress())
    ids = source.ids if labels else None  # now, so that a fault in them costs no fit
    started = time.perf_counter()
    centres, found, inertia = _fitted(source, clusters, settings, seed, ray)
    seconds = time.perf_counter() - started
    if labels:
        rows = {"row": np.arange(len(source))} if ids is None else {"id": ids}
        outputs.deliver(Result(rows | {"cluster": found}, found), labels)
    if centroids:
        columns = {f"x{axis}": column for axis, column in enumerate(centres.T)}
        outputs.deliver(Result(columns, centres), centroids)
    terminal.show_facts(
        describe_layout(source)
        | {
            "Rows": f"{len(source):,}",
            "Metric": metric,
            "Clusters": describe_sizes(np.bincount(found, minlength=clusters)),
            "Error per row": f"{inertia / len(source):.6g}",
            "Seconds": f"{seconds:.2f}",
        }
    )


def _fitted(
    source: "Source", k: int, settings: dict[str, Any], seed: int | None, address: str | None
) -> "tuple[np.ndarray, Any, float]":
    """The centroids, the labels and the error."""
    if address:
        estimator = vorodex.KMeans(k, random_state=seed, **settings)
        with on_ray(address) as distributed:
            distributed.fit(estimator, source)
        return estimator.cluster_centers_, estimator.labels_, estimator.inertia_
    from vorodex.cluster.inputs import placed
    from vorodex.cluster.model import fit_rows
    from vorodex.cluster.options import Options

    options = Options.of(k, **settings)  # not KMeans, because scikit-learn takes a second to import
    model = fit_rows(placed(source, options.device, options.memory)[0], None, options, seed)
    return model.centres, model.labels, model.inertia
