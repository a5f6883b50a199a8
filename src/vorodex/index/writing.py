"""Storing rows: the checks, and the choice between appending to an index and building it anew."""

from dataclasses import replace
from typing import Any

import numpy as np

from vorodex.index import changes, lists
from vorodex.index.calibration import DEFAULT_K, DEFAULT_RECALL, dials_for_recall
from vorodex.index.ids import kind_of, new_ids
from vorodex.index.parts import narrowed
from vorodex.index.settings import STORED_TYPES, Settings
from vorodex.index.snapshot import Calibration, Snapshot
from vorodex.rows.checks import MAX_ROWS
from vorodex.rows.frame import Frame

RECALIBRATE_AFTER = 0.125  # changes, as a share of the rows
LEAST_SCALE = 2.0**-50


def ids_for(ids: Any, count: int, old: Snapshot | None) -> np.ndarray:
    """The user's ids, checked, or new ones above all that the index has ever held."""
    first = old.next_id if old else 0
    if ids is not None:
        ids = new_ids(ids, count)
    elif old and old.live and old.base.ids.dtype == object:
        raise ValueError("the ids of this index are strings, so rows need ids=")
    elif first + count > 2**63:
        raise ValueError(f"there are no automatic ids left above {first - 1}; give ids=")
    else:
        ids = np.arange(count) + min(first, 2**63 - 1)
    if old and old.live and count and kind_of(ids) != kind_of(old.base.ids):
        raise TypeError(f"the ids of this index are {kind_of(old.base.ids)}, not {kind_of(ids)}")
    return np.asarray(ids)


def table_for(attributes: Any, count: int) -> Any:
    if attributes is None:
        return None
    from vorodex.index.attributes import as_table  # pyarrow takes a while to import

    return as_table(attributes, count)


def _attributes_after(earlier: Any, stored: int, table: Any, count: int) -> Any:
    if earlier is None and table is not None:
        from vorodex.index.attributes import Attributes

        earlier = Attributes.blank(stored)
    return earlier and earlier.appended(table, count)


def _next_id(ids: np.ndarray, earlier: int) -> int:
    return max(earlier, int(ids.max()) + 1) if len(ids) and ids.dtype != object else earlier


def _misfit(dtype: np.dtype[Any]) -> ValueError:
    return ValueError(f"some values of these rows do not fit dtype={dtype.name!r}; use dtype='float32'")


def start(
    x: np.ndarray,
    ids: np.ndarray,
    table: Any,
    settings: Settings,
    given: np.ndarray | None,
    threads: int,
    verbose: bool,
    old: Snapshot | None = None,
) -> Snapshot:
    """An index of these rows alone. Of `old`, which has no live rows, it keeps what outlasts them."""
    frame = Frame.around(x, settings.metric)
    if settings.dtype not in (None, "float32"):
        frame = Frame.around(x.astype(np.float32), settings.metric) if frame.origin.any() else frame
    hashes = frame.survey(x, threads)
    if frame.scale < LEAST_SCALE:
        raise ValueError(f"the rows' lengths are about {1 / frame.scale:.0e}, and the limit is {1 / LEAST_SCALE:.0e}")
    dtype = np.dtype(settings.dtype or (x.dtype if x.dtype.name in STORED_TYPES else np.float32))
    kept = narrowed(x, frame, dtype, rounding=True)
    if kept is None:
        raise _misfit(dtype)
    if given is not None:
        frame.survey(given, threads, "centroid")
    attributes = _attributes_after(old and old.attributes and old.attributes.reordered(np.arange(0)), 0, table, len(x))
    next_id = _next_id(ids, old.next_id if old else 0)
    new = changes.built(kept, hashes, ids, attributes, frame, settings, given, next_id, threads, verbose)
    return replace(new, tuning=old and old.tuning)


def checked(old: Snapshot, x: np.ndarray, threads: int, verbose: bool) -> tuple[Snapshot, np.ndarray, np.ndarray]:
    """The rows as they are stored, their hashes, and an index that can hold them without loss."""
    shared, dtype = old.generation, old.base.originals.dtype
    hashes = shared.frame.survey(x, threads)
    kept = narrowed(x, shared.frame, dtype, rounding=bool(shared.settings.dtype))
    if kept is not None:
        return old, kept, hashes
    if shared.settings.dtype:
        raise _misfit(dtype)
    return checked(
        changes.rebuilt(old, shared.settings, shared.given, threads, verbose, widen=True), x, threads, verbose
    )


def append(
    old: Snapshot, kept: np.ndarray, hashes: np.ndarray | None, ids: np.ndarray, table: Any, threads: int
) -> Snapshot:
    """`old` and rows in their stored form."""
    if old.count + len(kept) > MAX_ROWS:
        raise ValueError(f"an index holds at most {MAX_ROWS:,} rows")
    ranges = old.crowds
    if hashes is not None and (crowds := lists.find_crowds(kept, hashes)):
        order, added = lists.arrange(np.zeros(len(kept)), crowds)
        kept, ids, ranges = kept[order], ids[order], np.concatenate([ranges, added + old.count])
        table = table.take(order) if table is not None and table.columns else table
    attributes = _attributes_after(old.attributes, old.count, table, len(kept))
    return changes.with_rows(
        old, kept, ids, threads, attributes=attributes, crowds=ranges, next_id=_next_id(ids, old.next_id)
    )


def settled(snapshot: Snapshot, threads: int, verbose: bool) -> Snapshot:
    """After a change: list the new rows, and build or calibrate again if the rows have changed enough."""
    shared = snapshot.generation
    if not changes.needs_rebuild(snapshot):
        snapshot = changes.with_lists(snapshot, threads, verbose)
    if changes.needs_rebuild(snapshot):
        return calibrated(changes.rebuilt(snapshot, shared.settings, shared.given, threads, verbose), threads)
    if snapshot.changes - snapshot.calibration.changes > RECALIBRATE_AFTER * snapshot.live:
        return replace(snapshot, calibration=Calibration(snapshot.changes))
    return snapshot


def calibrated(snapshot: Snapshot, threads: int) -> Snapshot:
    """Ready for a default search. Other levels are calibrated when first asked for."""
    dials_for_recall(snapshot, DEFAULT_K, DEFAULT_RECALL, threads)
    return snapshot
