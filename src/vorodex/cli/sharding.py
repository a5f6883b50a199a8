"""What `--ray` and `--shards` do. Ray is imported only if one of them is given, or an index is sharded."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from vorodex.cli.opening import is_sharded, load_index

Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="The Ray to work on: host:port, auto, or local for a private one.")
]


@contextmanager
def on_ray(address: str | None) -> Iterator[Any]:
    """`vorodex.distributed`, connected."""
    from vorodex import distributed

    import ray  # isort: skip  # second, because the first says which extra to install

    ours = not ray.is_initialized()
    distributed.connect(address)
    try:
        yield distributed
    finally:
        if ours:  # here and not at exit: the processes of a local Ray end with the thread that started them
            ray.shutdown()


@contextmanager
def any_index(path: Path, threads: int | None, address: str | None) -> Iterator[Any]:
    """A saved `Index` or `ShardedIndex`."""
    if is_sharded(path):
        with on_ray(address) as distributed, distributed.ShardedIndex.load(path, threads=threads) as index:
            yield index
    elif address:
        raise BadParameter(f"--ray is for an index that was built with --shards, and {path} is not one")
    else:
        yield load_index(path, threads)
