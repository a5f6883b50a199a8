"""`vorodex info` and `vorodex check`, and the facts that other commands end with."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import vorodex
from vorodex.cli import terminal
from vorodex.cli.opening import is_index, is_sharded, load_index, open_rows
from vorodex.cli.options import IdColumn, SavedIndex, VectorColumn, given
from vorodex.cli.sharding import Ray, any_index

if TYPE_CHECKING:
    from vorodex.rows.sources import Source


def info(
    path: Annotated[Path | None, Argument(metavar="FILE_OR_INDEX", help="A saved index or a file of vectors.")] = None,
    vector_column: VectorColumn = None,
    id_column: IdColumn = None,
    ray: Ray = None,
) -> None:
    """Describe an index or a file, and this installation."""
    from vorodex.simd import CPU

    facts: dict[str, object] = {}
    if path and is_index(path):
        with any_index(path, None, ray) as index:
            facts = describe_shards(index) if is_sharded(path) else describe_index(index) | _describe_health(index)
    elif path:
        source = open_rows(path, vector_column, id_column)
        facts = describe_layout(source) | {"Rows": f"{len(source):,}", "Dimensions": f"{source.dim:,}"}
        facts |= given(Metric=source.metric, Type=source.dtype.name, Size=terminal.size(source.nbytes))
    terminal.show_facts(facts | {"Vorodex": vorodex.__version__, "Instructions": CPU.name})


def check(path: SavedIndex) -> None:
    """Verify all of a saved index against its checksums."""
    if is_sharded(path):  # which needs no Ray
        from vorodex import storage

        commit = storage.load(path)
        for name in commit.arrays:
            commit.verify(name)
        size = f"{len(commit.meta['shards']):,} shards"
    else:
        index = load_index(path)
        index.verify()
        size = f"{len(index):,} rows"
    terminal.say(f"{path} is whole: {size}, and every checksum passes.")


def describe_layout(source: "Source") -> dict[str, object]:
    return given(Found=source.layout)


def _describe_rows(index: Any) -> dict[str, object]:
    return {"Rows": f"{len(index):,}", "Dimensions": f"{index.dim:,}", "Metric": index.metric, "Kind": index.kind}


def describe_shards(index: Any) -> dict[str, object]:
    import numpy as np

    return _describe_rows(index) | {"Shards": describe_sizes(np.array(index.shard_sizes))}


def describe_index(index: "vorodex.Index") -> dict[str, object]:
    return _describe_rows(index) | {
        "Lists": describe_sizes(index.list_sizes),
        **({"Code bytes": index.code_bytes} if index.kind == "pq" else {"Type": index.dtype}),
        "Size": terminal.size(index.nbytes),
    }


def describe_sizes(sizes: Any) -> str:
    if not len(sizes):
        return "none; every row is compared"
    return f"{len(sizes):,}, of {sizes.min():,} to {sizes.max():,} rows (mean {sizes.mean():,.0f})"


def _describe_health(index: "vorodex.Index") -> dict[str, object]:
    health = index.health()
    return {
        "Changes": f"{health.added:,} rows added and {health.removed:,} removed since the last build",
        "Drift": f"{health.drift:.1%}",
        "Recall": f"{health.recall:.3f} for a default search",
        "Retraining": f"would pay: {health.reason}" if health.retrain else "not needed",
    }
