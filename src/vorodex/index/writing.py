"""The calls that change an index: their checks, and the choice between appending and building anew."""

from typing import Any

import numpy as np

from vorodex.index import changes, lists, upkeep
from vorodex.index.base import TRIAL_ROWS
from vorodex.index.ids import as_ids, ids_for, next_id_after, refuse_repeats, stored_rows
from vorodex.index.parts import compacted, narrowed
from vorodex.index.querying import as_queries, one_or_many
from vorodex.index.settings import LISTS_FROM, STORED_TYPES, Settings
from vorodex.index.snapshot import Calibration, Snapshot
from vorodex.rows.checks import MAX_ROWS
from vorodex.rows.frame import Frame

LEAST_SCALE = 2.0**-50
LEAST_TUNING = 20  # queries
UNSETTLED_ORIGIN = 16  # rows; so few may all be whole in float32 by chance
_NO_ROWS = np.empty(0, np.int64)


def empty(settings: Settings, given: np.ndarray | None) -> Snapshot:
    frame, nothing = (
        Frame.plain(settings.dim, settings.metric == "cosine"),
        np.empty((0, settings.dim), settings.dtype or "f4"),
    )
    if given is not None:
        Frame.around(given, settings.metric).survey(given, 1, "centroid")
    return changes.built(nothing, _NO_ROWS, _NO_ROWS, None, frame, settings, given, 0, 1, False)


def stored(
    old: Snapshot, x: Any, given_ids: Any, attributes: Any, replacing: bool, threads: int, verbose: bool
) -> tuple[Snapshot, np.ndarray]:
    """The index after `add` or, if `replacing`, `upsert`; and the rows' ids."""
    x = one_or_many(x, "rows", old.generation.settings.dim)[0]
    ids, table = ids_for(given_ids, len(x), old), _table_for(attributes, len(x))
    if not len(x):
        return old, ids
    if not old.live:
        return upkeep.calibrated(_started(old, x, ids, table, threads, verbose), threads), ids
    old, kept, hashes = _with_type_for(old, x, threads, verbose)
    stale = _NO_ROWS
    if given_ids is not None:
        earlier = old.generation.directory.rows(ids, old)
        stale = earlier[earlier >= 0]
        if len(stale) and not replacing:
            raise ValueError(f"id {ids[earlier >= 0].tolist()[0]!r} is already in the index; upsert replaces rows")
        if len(stale) and old.attributes:
            table = old.attributes.updated(earlier, table)
    return without(_appended(old, kept, hashes, ids, table, threads), stale, threads, verbose), ids


def updated(old: Snapshot, ids: Any, attributes: Any, threads: int, verbose: bool) -> Snapshot:
    """The rows are stored again with their new attributes, so that running searches keep the old ones."""
    refuse_repeats(ids := as_ids(ids))
    rows, table = stored_rows(old, ids), _table_for({} if attributes is None else attributes, len(ids))
    if not len(rows) or not table.num_columns:
        return old
    table = old.attributes.updated(rows, table) if old.attributes else table
    kept = old.take("originals", rows)
    hashes = old.generation.frame.without_origin().survey(kept, threads)
    return without(_appended(old, kept, hashes, ids, table, threads), rows, threads, verbose)


def without(old: Snapshot, rows: np.ndarray, threads: int, verbose: bool) -> Snapshot:
    return upkeep.settled(changes.without_rows(old, rows), threads, verbose)


def tuned(old: Snapshot, queries: Any, threads: int) -> Snapshot:
    matrix = None
    if queries is not None:
        matrix = as_queries(queries, old)[0]
        if len(matrix) < LEAST_TUNING:
            raise ValueError(
                f"tune needs at least {LEAST_TUNING} queries, and some hundreds are better; got {len(matrix)}"
            )
        old.generation.frame.survey(matrix, threads, "query")
        matrix = matrix[np.linspace(0, len(matrix) - 1, min(len(matrix), TRIAL_ROWS)).astype(np.int64)]
    return upkeep.calibrated(old.but(tuning=matrix, calibration=Calibration(old.wear)), threads)


def _table_for(attributes: Any, count: int) -> Any:
    if attributes is None:
        return None
    from vorodex.index.attributes import as_table  # pyarrow takes a while to import

    return as_table(attributes, count)


def _attributes_after(earlier: Any, stored: int, table: Any, count: int) -> Any:
    if earlier is None and table is not None:
        from vorodex.index.attributes import Attributes

        earlier = Attributes.blank(stored)
    return earlier and earlier.appended(table, count)


def _refuse_blurring(frame: Frame, x: np.ndarray) -> None:
    if fault := frame.blurring(x):
        raise ValueError(fault)


def _misfit(dtype: np.dtype[Any]) -> ValueError:
    return ValueError(f"some values of these rows do not fit dtype={dtype.name!r}; use dtype='float32'")


def _started(old: Snapshot, x: np.ndarray, ids: np.ndarray, table: Any, threads: int, verbose: bool) -> Snapshot:
    """An index of these rows alone. Of `old`, which has no live rows, it keeps what outlasts them."""
    settings, given = old.generation.settings, old.generation.given
    frame = Frame.around(x, settings.metric)
    if settings.dtype not in (None, "float32") and frame.origin.any():
        frame = Frame.around(x.astype(np.float32), settings.metric)
    hashes = frame.survey(x, threads)
    _refuse_blurring(frame, x)
    if frame.scale < LEAST_SCALE:
        raise ValueError(f"the rows' lengths are about {1 / frame.scale:.0e}, and the limit is {1 / LEAST_SCALE:.0e}")
    dtype = np.dtype(settings.dtype or (x.dtype if x.dtype.name in STORED_TYPES else np.float32))
    kept = narrowed(x, frame, dtype, rounding=True)
    if kept is None:
        raise _misfit(dtype)
    if not settings.dtype and dtype == np.float32 and len(x) >= LISTS_FROM and not frame.origin.any():
        kept = compacted(kept)
    settings = settings._replace(compacted=kept.dtype != dtype)
    if given is not None:
        frame.survey(given, threads, "centroid")
    attributes = _attributes_after(old.attributes, 0, table, len(x))
    next_id = next_id_after(ids, old.next_id)
    new = changes.built(kept, hashes, ids, attributes, frame, settings, given, next_id, threads, verbose)
    return changes.with_tuning_of(old, new)


def _with_type_for(
    old: Snapshot, x: np.ndarray, threads: int, verbose: bool
) -> tuple[Snapshot, np.ndarray, np.ndarray]:
    """An index that can hold the rows without loss, the rows as it stores them, and their hashes."""
    shared, dtype = old.generation, old.base.originals.dtype
    settings, hashes = shared.settings, shared.frame.survey(x, threads)
    if (
        old.live < UNSETTLED_ORIGIN
        and x.dtype == np.float64
        and settings.dtype in (None, "float32")
        and not shared.shifted
    ):
        origin = Frame.around(x, settings.metric).origin
        if (
            origin.any()
            and (np.abs(old.take("originals", old.live_rows()) - origin) <= np.abs(origin) / 2)[:, origin != 0].all()
        ):
            return _with_type_for(
                changes.rebuilt(old, settings, shared.given, threads, verbose, origin), x, threads, verbose
            )
    _refuse_blurring(shared.frame, x)
    kept = narrowed(x, shared.frame, dtype, rounding=bool(settings.dtype))
    if kept is not None:
        return old, kept, hashes
    if settings.dtype:
        raise _misfit(dtype)
    wider = changes.rebuilt(old, settings, shared.given, threads, verbose, np.zeros(settings.dim))
    return _with_type_for(wider, x, threads, verbose)


def _appended(
    old: Snapshot, kept: np.ndarray, hashes: np.ndarray, ids: np.ndarray, table: Any, threads: int
) -> Snapshot:
    if old.count + len(kept) > MAX_ROWS:
        raise ValueError(f"an index holds at most {MAX_ROWS:,} rows")
    ranges = old.crowds
    if crowds := lists.find_crowds(kept, hashes):
        order, added = lists.arrange(np.zeros(len(kept)), crowds)
        kept, ids, ranges = kept[order], ids[order], np.concatenate([ranges, added + old.count])
        table = table.take(order) if table is not None and table.num_columns else table
    attributes = _attributes_after(old.attributes, old.count, table, len(kept))
    next_id = next_id_after(ids, old.next_id)
    return changes.with_rows(old, kept, ids, threads, attributes=attributes, crowds=ranges, next_id=next_id)
