"""The user's ids: checking them, and finding their rows."""

import threading
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from vorodex.index.snapshot import Snapshot


def as_ids(ids: Any) -> np.ndarray:
    """One id or many, as a 1-D array of int64 or of str objects."""
    if isinstance(ids, str | Integral):
        ids = [ids]
    elif isinstance(ids, set | frozenset | range):
        ids = list(ids)
    # Lists go through objects: NumPy would turn [1, "a"] into text, and large ints into floats.
    array = np.array(ids, object) if isinstance(ids, list | tuple) else np.asarray(ids)
    if array.ndim != 1:
        raise ValueError(f"ids must be one id or a flat sequence of them, not shape {array.shape}")
    if not len(array):
        return np.empty(0, np.int64)
    if array.dtype.kind in "UT":
        array = array.astype(object)
    kinds = set(map(type, array)) if array.dtype == object else {array.dtype.type}
    if all(issubclass(kind, str) for kind in kinds):
        try:
            "".join(array).encode()
        except UnicodeEncodeError:
            raise ValueError("ids must be valid Unicode, but one holds a lone surrogate") from None
        return array if kinds == {str} else np.array([str.__str__(name) for name in array], object)
    if not all(issubclass(kind, Integral) and kind is not bool for kind in kinds):
        given = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise TypeError(f"ids must be all whole numbers or all strings, not {given}")
    if array.dtype.kind != "i" and not -(2**63) <= int(array.min()) <= int(array.max()) < 2**63:
        raise ValueError(f"ids must fit in int64, but run from {array.min()} to {array.max()}")
    return array.astype(np.int64)


def new_ids(ids: Any, count: int) -> np.ndarray:
    """The ids of `count` rows about to be stored."""
    ids = as_ids(ids)
    if len(ids) != count:
        raise ValueError(f"there are {len(ids):,} ids for {count:,} rows")
    if ids.dtype != object and -1 in ids:
        raise ValueError("-1 is not a legal id: it marks padding in results")
    refuse_repeats(ids)
    return ids


def refuse_repeats(ids: np.ndarray) -> None:
    if len(ids) > 1 and (ids.dtype != object or len(set(ids)) < len(ids)):
        ordered = np.sort(ids)
        for repeated in ordered[1:][ordered[1:] == ordered[:-1]][:1].tolist():
            raise ValueError(f"id {repeated!r} is given more than once")


def kind_of(ids: np.ndarray) -> str:
    return "strings" if ids.dtype == object else "whole numbers"


class Directory:
    """Finds rows by id in any snapshot of one base. It learns of rows only once a snapshot has them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sorted: tuple[np.ndarray, np.ndarray] | None = None
        self._latest: dict[Any, int] = {}  # for ids in the tail
        self._earlier: dict[int, int] = {}  # the tail row that had the same id before
        self._known = 0

    def rows(self, ids: np.ndarray, snapshot: "Snapshot") -> np.ndarray:
        """The live row of each id, or -1."""
        if not len(ids) or not snapshot.live:
            return np.full(len(ids), -1)
        if kind_of(ids) != kind_of(snapshot.base.ids):
            raise TypeError(f"the ids of this index are {kind_of(snapshot.base.ids)}, not {kind_of(ids)}")
        with self._lock:
            ordered, order = self._catch_up(snapshot)
        places = ordered[:-1].searchsorted(ids)
        rows = np.where(ordered[places] == ids, order[places], -1)
        if self._latest:
            for i, name in enumerate(ids.tolist()):
                row = self._latest.get(name, -1)
                while row >= snapshot.count:
                    row = self._earlier.get(row, -1)
                if row >= 0:
                    rows[i] = row
        if snapshot.removed:
            found = rows >= 0
            rows[found] = np.where(snapshot.is_live(rows[found]), rows[found], -1)
        return rows

    def _catch_up(self, snapshot: "Snapshot") -> tuple[np.ndarray, np.ndarray]:
        if self._sorted is None:
            ids = snapshot.whole("ids")
            order = np.argsort(ids.astype(np.dtypes.StringDType()) if ids.dtype == object else ids)
            self._sorted = ids[order], order
        fresh = snapshot.tail.ids[self._known : snapshot.count - snapshot.split].tolist()
        for row, name in enumerate(fresh, snapshot.split + self._known):
            if self._latest.get(name, row) < row:
                self._earlier[row] = self._latest[name]
            self._latest[name] = row
        self._known += len(fresh)
        return self._sorted
