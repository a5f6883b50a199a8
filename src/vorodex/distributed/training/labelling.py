"""`predict`: tasks that label a share of the rows each, straight into Parquet files."""

import os
import secrets
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from vorodex.cluster.devices import device_name, opened
from vorodex.cluster.model import nearest
from vorodex.distributed.runtime import connect, results
from vorodex.distributed.seats import live_nodes
from vorodex.distributed.shares import Scattered, Share
from vorodex.distributed.training.team import needed_resource
from vorodex.progress import progress
from vorodex.rows.frame import Frame
from vorodex.storage import disk

if TYPE_CHECKING:
    from vorodex.cluster.estimator import KMeans

FEWEST_ROWS, MOST_ROWS = 1 << 14, 1 << 24  # in a file
PIECE_BYTES = 128 << 20


def predict(
    model: "KMeans",
    source: Any,
    path: str | os.PathLike[str],
    *,
    vector_column: Any = None,
    id_column: str | None = None,
) -> list[Path]:
    """Write the nearest centroid of each row to Parquet files in the new folder `path`, and return them in row order.

    The columns are `cluster`, and `id` if the source has ids, else `row`. The folder appears only when it is whole.
    """
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(model)
    device, folder = device_name(model.device), Path(path).resolve()
    resource = needed_resource(device)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"refusing to write labels to {path}: it exists, and is not an empty folder")
    if not folder.parent.is_dir():
        raise FileNotFoundError(f"cannot write labels to {path}: there is no folder {folder.parent}")
    connect()
    rows = Scattered.of(source, vector_column=vector_column, id_column=id_column)
    if rows.dim != model.n_features_in_:
        raise ValueError(f"the rows have {rows.dim} dimensions, but the model was fitted on {model.n_features_in_}")
    room = int(sum(node[resource] for node in live_nodes(resource).values()))
    shares = rows.divided([1] * max(min(room, -(-rows.rows // FEWEST_ROWS)), -(-rows.rows // MOST_ROWS)))
    names = [f"part-{number:05}.parquet" for number in range(len(shares))]
    draft, task = (
        folder.with_name(f".{folder.name}.{secrets.token_hex(4)}"),
        _label.options(num_gpus=int(device != "cpu")),
    )
    draft.mkdir()
    common = model._model.frame, ray.put(model.cluster_centers_), device
    refs = [task.remote(share, draft / name, *common) for share, name in zip(shares, names, strict=True)]
    try:
        with progress("Labelling", 1, model.verbose) as advance:
            results(refs, advance)
        disk.sync_folder(draft)
        draft.replace(folder)
    except BaseException:
        for ref in refs:
            ray.cancel(ref)
        shutil.rmtree(draft, ignore_errors=True)
        raise
    return [folder / name for name in names]


@ray.remote
def _label(share: Share, file: Path, frame: Frame, centres: np.ndarray, device: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    source, labels, first = share.opened(), [], share.first
    for x in source.pieces(PIECE_BYTES // (4 * share.dim)):
        frame.survey(x, 1, first=first)
        labels.append(nearest(x, frame, centres, 1, False, None, opened(device))[0])
        first += len(x)
    names = {"row": np.arange(share.first, first)} if source.ids is None else {"id": source.ids}
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(names | {"cluster": np.concatenate(labels)}), sink)
    file.unlink(missing_ok=True)  # what a killed attempt left
    disk.write_new(file, [memoryview(sink.getvalue())])
