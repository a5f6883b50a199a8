"""One answer from those of several shards."""

import numpy as np

from vorodex.index.hits import Hits


def no_hits(queries: int, k: int, id_type: type) -> Hits:
    ids = np.full((queries, k), None, object) if id_type is str else np.full((queries, k), -1)
    return Hits(ids, np.full((queries, k), np.inf, np.float32))


def merge_into(best: Hits, queries: np.ndarray, more: Hits) -> None:
    """Keep the nearest of both for these rows of `best`."""
    ids, distances = (np.hstack([old[queries], new]) for old, new in zip(best, more, strict=True))
    order = np.lexsort((~Hits(ids, distances).found, distances))[:, : best.ids.shape[1]]
    rows = np.arange(len(order))[:, None]
    best.ids[queries], best.distances[queries] = ids[rows, order], distances[rows, order]
