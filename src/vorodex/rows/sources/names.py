"""What people call their vectors and their ids."""

from collections.abc import Collection, Iterable

VECTOR_NAMES = ("vector", "vectors", "embedding", "embeddings", "emb", "vec", "features", "values")
ID_NAMES = ("id", "ids", "_id")
LISTED = 8


def named_like(names: Iterable[str], usual: Collection[str]) -> list[str]:
    return [name for name in names if name.casefold() in usual]


def listed(names: Iterable[str]) -> str:
    shown = list(map(repr, names))
    if len(shown) > LISTED:
        shown[LISTED - 2 : -1] = [f"{len(shown) - LISTED + 1:,} more"]
    return ", ".join(shown) or "nothing"
