"""What people call their vectors and their ids, and what ids look like."""

import re
from collections.abc import Collection, Iterable

import numpy as np

VECTOR_NAMES = ("vector", "vectors", "embedding", "embeddings", "emb", "vec", "features", "values")
ID_NAMES = ("id", "ids", "_id")
HEAD_ROWS = 256  # from which a table's columns are judged
LISTED = 8

_LABEL = re.compile(
    r"(?i:(.*[\W_])?(u?u?ids?)|id[\W_].*|key|pk|index|idx|row[\W_]?(id|no|num|number|nr|index)?|no\.?|nr\.?|#"
    r"|unnamed: 0(\.\d+)?|level_0|__index_level_\d+__)|.*[a-z](Id|ID)"
)


def named_like(names: Iterable[str], usual: Collection[str]) -> list[str]:
    return [name for name in names if name.casefold() in usual]


def is_label(name: str) -> bool:
    """Whether a column of this name holds ids or row numbers of some kind, and so is no dimension."""
    return _LABEL.fullmatch(name.strip()) is not None


def id_like_column(rows: np.ndarray) -> int | None:
    """The first column of these few rows whose values look more like ids or row numbers than like a dimension."""
    if min(rows.shape) < 2:
        return None
    rows = rows.astype(np.float64)
    whole = (rows == np.floor(rows)).all(axis=0)
    for column in np.flatnonzero(whole & np.isfinite(rows).all(axis=0)):
        values = rows[:, column]
        if len(set(values.tolist())) < len(rows):
            continue
        steps, counting = np.diff(values), np.ptp(values) == len(rows) - 1
        if not whole.all():
            like_ids = counting or len(rows) >= 4
        elif len(rows) < 16:  # among whole numbers, being distinct is not enough
            like_ids = counting and len(rows) >= (3 if (steps == 1).all() else 6)
        else:
            others = np.delete(np.abs(rows).max(axis=0), column)
            like_ids = counting or (steps > 0).all() or values.max() > 4 * others.max()
        if like_ids:
            return int(column)
    return None


def listed(names: Iterable[str]) -> str:
    shown = list(map(repr, names))
    if len(shown) > LISTED:
        shown[LISTED - 2 : -1] = [f"{len(shown) - LISTED + 1:,} more"]
    return ", ".join(shown) or "nothing"
