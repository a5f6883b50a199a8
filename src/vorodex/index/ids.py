"""The user's ids: checking them, and finding their rows."""

import threading
from collections.abc import Mapping, Set
from itertools import repeat
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from vorodex.rows.checks import without_tensors

if TYPE_CHECKING:
    from vorodex.index.snapshot import Snapshot


def as_ids(ids: Any) -> np.ndarray:
    """One id or many, as a 1-D array of int64 or of str objects."""
    if type(ids) is list and len(ids) == 1:
        ids = ids[0] if type(ids[0]) is int else ids
    if type(ids) is int and -(2**63) <= ids < 2**63:  # single writes notice the checks below
        return np.array([ids], np.int64)
    if isinstance(ids, str | Integral):
        ids = [ids]
    elif isinstance(ids, Set | range):
        ids = list(ids)
    elif hasattr(ids, "is_cuda") or (isinstance(ids, list | tuple) and ids and hasattr(ids[0], "is_cuda")):
        ids = np.atleast_1d(without_tensors(ids))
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
        return array.copy() if kinds == {str} else np.array([str.__str__(name) for name in array], object)
    if not all(issubclass(kind, Integral) and kind is not bool for kind in kinds):
        given = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise TypeError(f"ids must be all whole numbers or all strings, not {given}")
    if array.dtype.kind != "i" and not -(2**63) <= int(array.min()) <= int(array.max()) < 2**63:
        raise ValueError(f"ids must fit in int64, but run from {array.min()} to {array.max()}")
    return array.astype(np.int64)


def ids_for(given: Any, count: int, next_id: int, named: bool) -> np.ndarray:
    """The ids of `count` rows about to be stored: the user's, checked, or new ones from `next_id` on.

    `named` tells that the index holds rows whose ids are strings.
    """
    if given is None:
        if named:
            raise ValueError("the ids of this index are strings, so rows need ids=")
        if next_id + count > 2**63:
            raise ValueError(f"there are no automatic ids left above {next_id - 1}; give ids=")
        return np.arange(count) + min(next_id, 2**63 - 1)
    ids = as_ids(given)
    if len(ids) != count:
        raise ValueError(f"there are {len(ids):,} ids for {count:,} rows")
    if ids.dtype != object and np.count_nonzero(ids == -1):
        raise ValueError("-1 is not a legal id: it marks padding in results")
    refuse_repeats(ids)
    return ids


def next_id_after(ids: np.ndarray, earlier: int) -> int:
    return earlier if ids.dtype == object else max(earlier, int(ids[ids.argmax()]) + 1)


def stored_rows(snapshot: "Snapshot", ids: np.ndarray) -> np.ndarray:
    """The rows of ids that must all be in the index."""
    return all_found(ids, snapshot.generation.directory.rows(ids, snapshot))


def all_found(ids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    for absent in ids[rows < 0][:1].tolist():
        raise ValueError(f"id {absent!r} is not in the index")
    return rows


def already_stored(name: Any) -> ValueError:
    return ValueError(f"id {name!r} is already in the index; upsert replaces rows")


def check_removal(ids: Any, where: Any) -> None:
    if (ids is None) == (where is None):
        raise ValueError("give either ids or where")
    if isinstance(where, Mapping) and not where:
        raise ValueError("where is empty, and would remove every row; to mean that, pass index.ids")


def refuse_repeats(ids: np.ndarray) -> None:
    if len(ids) > 1 and (ids.dtype != object or len(set(ids)) < len(ids)):
        ordered = np.sort(ids)
        for repeated in ordered[1:][ordered[1:] == ordered[:-1]][:1].tolist():
            raise ValueError(f"id {repeated!r} is given more than once")


def kind_of(ids: np.ndarray) -> str:
    return "strings" if ids.dtype == object else "whole numbers"


class Directory:
    """Finds rows by id in any snapshot of one base. It learns of rows only once a published snapshot has them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._sorted: tuple[np.ndarray, np.ndarray] | None = None  # the base's whole-number ids, and their rows
        self._latest: dict[Any, int] = {}  # the rows of all other ids
        self._earlier: dict[int, int] = {}  # the row in `_latest` that had the same id before
        self._known = 0  # rows

    def rows(self, ids: np.ndarray, snapshot: "Snapshot") -> np.ndarray:
        """The live row of each id, or -1."""
        if not len(ids) or not snapshot.live:
            return np.full(len(ids), -1)
        if ids.dtype != snapshot.base.ids.dtype:
            raise TypeError(f"the ids of this index are {kind_of(snapshot.base.ids)}, not {kind_of(ids)}")
        if self._known < snapshot.count:
            with self.lock:
                self._catch_up(snapshot)
        if len(ids) == 1:
            return np.array([self._row(ids.item(), snapshot)])
        rows = np.full(len(ids), -1)
        if self._latest:
            rows = np.fromiter(map(self._latest.get, ids.tolist(), repeat(-1)), np.int64, len(ids))
            for i in np.flatnonzero(rows >= snapshot.count):
                rows[i] = self._row(ids.item(i), snapshot)
        if self._sorted:
            ordered, order = self._sorted
            places = ordered[:-1].searchsorted(ids)
            rows = np.where((rows < 0) & (ordered[places] == ids), order[places], rows)
        if snapshot.removed:
            rows[~snapshot.is_live(np.maximum(rows, 0))] = -1
        return rows

    def _row(self, name: Any, snapshot: "Snapshot") -> int:
        row = self._latest.get(name, -1)
        while row >= snapshot.count:
            row = self._earlier.get(row, -1)
        if row < 0 and self._sorted:
            ordered, order = self._sorted
            place = ordered[:-1].searchsorted(name)
            row = order.item(place) if ordered.item(place) == name else -1
        return -1 if row < 0 or snapshot.is_removed(row) else row

    def _catch_up(self, snapshot: "Snapshot") -> None:
        """Safe to begin again if it is interrupted."""
        split = snapshot.split
        if not self._known:
            ids = snapshot.whole("ids")
            if ids.dtype == object:
                self._latest = dict(zip(ids.tolist(), range(split), strict=True))
            else:
                order = np.argsort(ids)
                self._sorted = ids[order], order
            self._known = split
        for row, name in enumerate(
            snapshot.tail.ids[self._known - split : snapshot.count - split].tolist(), self._known
        ):
            if (earlier := self._latest.setdefault(name, row)) < row:
                self._earlier[row], self._latest[name] = earlier, row
        self._known = max(self._known, snapshot.count)
