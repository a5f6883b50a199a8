"""The index and the queries that `vorodex eval` measures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vorodex.index.index import Index
from vorodex.rows import checks
from vorodex.rows.frame import Frame
from vorodex.rows.sources import Source

MOST_HELD_OUT = 0.1  # of the rows


@dataclass(frozen=True)
class Trial:
    index: Index
    originals: Index  # the same rows, kept exactly; the index itself unless it keeps only codes
    queries: np.ndarray
    own: np.ndarray | None  # if the queries are stored rows, their ids
    origin: str  # of the queries, for people


def sample(count: int, most: int) -> np.ndarray:
    """The numbers of some of `count` rows, ascending, and the same on every run."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def of_index(index: Index, queries: Source | None, most: int) -> Trial:
    if index.kind == "pq":
        raise ValueError(
            "a pq index keeps only codes, and the true neighbours need the original rows: "
            "measure the file that it was built from, with --kind pq"
        )
    index.verify()  # reads it all, so that no timed query waits for the disk
    if queries is not None:
        return Trial(index, index, *_given(queries, index, most))
    own = index.ids[sample(len(index), most)]
    return Trial(index, index, index.get(own), own, f"{len(own):,} stored rows, each against the others")


def of_rows(source: Source, queries: Source | None, most: int, **settings: Any) -> Trial:
    """Builds an index. Without `queries`, some rows are kept out of it to be them."""
    x, ids = source.matrix(), np.arange(len(source)) if source.ids is None else source.ids
    if queries is None:
        threads = checks.thread_count(settings.get("threads"))
        Frame.around(x, settings["metric"]).survey(x, threads)  # while a bad row has the number that it has in the file
        held = sample(len(x), min(most, int(MOST_HELD_OUT * len(x))))
        if not len(held):
            raise ValueError(f"{source.name} has {len(x)} rows, too few to spare some as queries: give --queries")
        held_out, x, ids = x[held], np.delete(x, held, axis=0), np.delete(ids, held)
    index = originals = Index.build(x, ids=ids, **settings)
    if index.kind == "pq":
        originals = Index.build(x, ids=ids, metric=index.metric, kind="flat", nlist=1, threads=index.threads)
    if queries is not None:
        return Trial(index, originals, *_given(queries, index, most))
    return Trial(index, originals, held_out, None, f"{len(held):,} rows of the file, kept out of the index")


def _given(queries: Source, index: Index, most: int) -> tuple[np.ndarray, None, str]:
    x = checks.as_matrix(queries.matrix(), "queries", index.dim)
    Frame.around(x, index.metric).survey(x, 1, "query")
    chosen = sample(len(x), most)
    return x[chosen], None, f"{len(chosen):,} from {Path(queries.name).name}"
