"""What a search returns."""

from collections.abc import Iterator

import numpy as np


class Hits:
    """Ids and distances, nearest first: one row for each query, or 1-D for a 1-D query.

    Where fewer than k rows exist, the rest is padding: id -1 (None for string ids) at infinite distance.
    `ids, distances = hits` unpacks it.
    """

    __slots__ = ("distances", "ids")

    def __init__(self, ids: np.ndarray, distances: np.ndarray) -> None:
        self.ids = ids
        self.distances = distances

    @property
    def found(self) -> np.ndarray:
        """False on padding."""
        return np.asarray(self.ids != (None if self.ids.dtype == object else -1))

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.ids, self.distances))

    def __repr__(self) -> str:
        return f"Hits(ids={self.ids!r}, distances={self.distances!r})"
