"""Cluster vectors with e-means, and search them with an IVF index built on those clusters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vorodex.cluster.estimator import KMeans
    from vorodex.index.hits import Hits
    from vorodex.index.index import Index
    from vorodex.neighbors import NeighborsTransformer
    from vorodex.storage import StorageError

__all__ = ["Hits", "Index", "KMeans", "NeighborsTransformer", "StorageError"]

# Imported on first use: a search should not wait for scikit-learn, nor `--help` for Numba.
_HOMES = {
    "Hits": "index.hits",
    "Index": "index.index",
    "KMeans": "cluster.estimator",
    "NeighborsTransformer": "neighbors",
    "StorageError": "storage",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("vorodex")
    if name not in _HOMES:
        raise AttributeError(f"module 'vorodex' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"vorodex.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
