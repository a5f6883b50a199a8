"""Training and search across machines, on Ray. docs/distributed.md is the manual."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if find_spec("ray") is None:
    raise ImportError("vorodex.distributed needs Ray: pip install 'vorodex[ray]'")

if TYPE_CHECKING:
    from vorodex.distributed.runtime import connect
    from vorodex.distributed.serving.crew import LostWritesError
    from vorodex.distributed.serving.sharded import ShardedIndex
    from vorodex.distributed.training.fitting import fit
    from vorodex.distributed.training.labelling import predict

__all__ = ["LostWritesError", "ShardedIndex", "connect", "fit", "predict"]

# Imported on first use, so that a worker starts with only what it needs.
_HOMES = {
    "LostWritesError": "serving.crew",
    "ShardedIndex": "serving.sharded",
    "connect": "runtime",
    "fit": "training.fitting",
    "predict": "training.labelling",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
