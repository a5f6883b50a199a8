"""The calls that change an index: their checks, and the choice between appending and building anew."""

from typing import Any

import numpy as np

from vorodex.index import changes, lists, upkeep
from vorodex.index.base import TRIAL_ROWS
from vorodex.index.ids import already_stored, as_ids, ids_for, next_id_after, refuse_repeats, stored_rows
from vorodex.index.means import Means
from vorodex.index.parts import compact_type, narrowed
from vorodex.index.querying import as_queries, one_or_many
from vorodex.index.settings import LISTS_FROM, STORED_TYPES, Settings
from vorodex.index.snapshot import Calibration, Snapshot
from vorodex.rows.checks import MAX_ROWS
from vorodex.rows.frame import SAMPLE, Frame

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
    return changes.built(nothing, _NO_ROWS, _NO_ROWS, None, frame, settings, given, 0, Means())


def stored(
    old: Snapshot, x: Any, given_ids: Any, attributes: Any, replacing: bool, means: Means
) -> tuple[Snapshot, np.ndarray]:
    """The index after `add` or, if `replacing`, `upsert`; and the rows' ids."""
    x = one_or_many(x, "rows", old.generation.settings.dim)[0]
    named = old.live > 0 and old.base.ids.dtype == object
    ids, table = ids_for(given_ids, len(x), old.next_id, named), _table_for(attributes, len(x))
    if not len(x):
        return old, ids
    if not old.live:
        attributes = _attributes_after(old.attributes, 0, table, len(x))
        return _started(old, x, ids, attributes, old.generation.settings, old.generation.given, means), ids
    old, kept, hashes = _with_type_for(old, x, means)
    stale = _NO_ROWS
    if given_ids is not None:
        earlier = old.generation.directory.rows(ids, old)
        stale = earlier[earlier >= 0]
        if len(stale) and not replacing:
            raise already_stored(ids[earlier >= 0].item(0))
        if len(stale) and old.attributes:
            table = old.attributes.updated(earlier, table)
    old, kept = changes.as_records(old, kept, means.threads)
    return without(_appended(old, kept, hashes, ids, table, means.threads), stale, means), ids


def updated(old: Snapshot, ids: Any, attributes: Any, means: Means) -> Snapshot:
    """The rows are stored again with their new attributes, so that running searches keep the old ones."""
    refuse_repeats(ids := as_ids(ids))
    rows, table = stored_rows(old, ids), _table_for({} if attributes is None else attributes, len(ids))
    if not len(rows) or not table.num_columns:
        return old
    table = old.attributes.updated(rows, table) if old.attributes else table
    kept = old.take("originals", rows)
    hashes = old.generation.hashes(kept, means.threads)
    return without(_appended(old, kept, hashes, ids, table, means.threads), rows, means)


def without(old: Snapshot, rows: np.ndarray, means: Means) -> Snapshot:
    return upkeep.settled(changes.without_rows(old, rows), means)


def retrained(old: Snapshot, x: Any, given_ids: Any, means: Means) -> Snapshot:
    settings, rows = old.generation.settings._replace(nlist=None), old.live_rows()
    if settings.kind != "pq" and (x is not None or given_ids is not None):
        raise ValueError(f"kind={settings.kind!r} keeps its rows, so retrain takes none")
    if settings.kind != "pq" or (x is None and not old.live):
        return upkeep.calibrated(changes.rebuilt(old, settings, None, means), means.threads)
    if x is None:
        raise ValueError("kind='pq' keeps no originals, so retrain needs them again: retrain(x, ids=...)")
    x = one_or_many(x, "rows", settings.dim)[0]
    if len(x) != old.live:
        raise ValueError(f"retrain needs all {old.live:,} rows of the index, and no others; got {len(x):,}")
    ids = np.sort(old.take("ids", rows)) if given_ids is None else ids_for(given_ids, len(x), old.next_id, False)
    rows = stored_rows(old, ids)
    old.generation.frame.survey(x, means.threads)
    _refuse_other_rows(old, x, ids, rows, means.threads)
    return _started(old, x, ids, old.attributes and old.attributes.reordered(rows), settings, None, means)


def _refuse_other_rows(old: Snapshot, x: np.ndarray, ids: np.ndarray, rows: np.ndarray, threads: int) -> None:
    """Rows in the wrong order would silently swap their ids."""
    shared, piece = old.generation, 1 + (1 << 22) // x.shape[1]
    for start in range(0, len(x), piece):
        given, stored = x[start : start + piece], old.take("originals", rows[start : start + piece])
        if shared.quantiser:
            wrong = shared.quantiser.misfits(shared.frame.rows(given), stored, threads)
        else:
            wrong = np.flatnonzero(((given - shared.frame.origin).astype(np.float32) != stored).any(axis=1))
        for row in (start + wrong[:1]).tolist():
            raise ValueError(
                f"row {row} is not the one stored as id {ids[row : row + 1].tolist()[0]!r}: are ids= right?"
            )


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


def _started(
    old: Snapshot,
    x: np.ndarray,
    ids: np.ndarray,
    attributes: Any,
    settings: Settings,
    given: np.ndarray | None,
    means: Means,
) -> Snapshot:
    """An index of these rows alone. Of `old`, it keeps what outlasts its rows."""
    frame = Frame.around(x, settings.metric)
    if settings.dtype not in (None, "float32") and frame.origin.any():
        frame = Frame.around(x[:: -(-len(x) // SAMPLE)].astype(np.float32), settings.metric)
    hashes = frame.survey(x, means.threads)
    _refuse_blurring(frame, x)
    if frame.scale < LEAST_SCALE:
        raise ValueError(f"the rows' lengths are about {1 / frame.scale:.0e}, and the limit is {1 / LEAST_SCALE:.0e}")
    dtype = np.dtype(settings.dtype or (x.dtype if x.dtype.name in STORED_TYPES else np.float32))
    room = means.room(settings, len(x), x.shape[1] * dtype.itemsize)
    kept = narrowed(x, frame, dtype, True, room)
    if kept is None:
        raise _misfit(dtype)
    free = not settings.dtype and dtype == np.float32 and len(x) >= LISTS_FROM and not frame.origin.any()
    settings = settings._replace(compacted=compact_type(kept, means.threads) if free else None)
    if given is not None:
        frame.survey(given, means.threads, "centroid")
    next_id = next_id_after(ids, old.next_id)
    new = changes.built(kept, hashes, ids, attributes, frame, settings, given, next_id, means)
    return upkeep.calibrated(changes.with_tuning_of(old, new), means.threads)


def _with_type_for(old: Snapshot, x: np.ndarray, means: Means) -> tuple[Snapshot, np.ndarray, np.ndarray]:
    """An index that can hold the rows without loss, the rows as it stores them, and their hashes."""
    shared = old.generation
    dtype = np.dtype(np.float32) if shared.quantiser else old.base.originals.dtype
    settings, hashes = shared.settings, shared.frame.survey(x, means.threads)
    if (
        old.live < UNSETTLED_ORIGIN
        and x.dtype == np.float64
        and settings.dtype in (None, "float32")
        and not (shared.shifted or shared.quantiser)
    ):
        origin = Frame.around(x, settings.metric).origin
        if (
            origin.any()
            and (np.abs(old.take("originals", old.live_rows()) - origin) <= np.abs(origin) / 2)[:, origin != 0].all()
        ):
            return _with_type_for(changes.rebuilt(old, settings, shared.given, means, origin), x, means)
    _refuse_blurring(shared.frame, x)
    kept = narrowed(x, shared.frame, dtype, rounding=bool(settings.dtype))
    if kept is not None:
        return old, kept, hashes
    if settings.dtype:
        raise _misfit(dtype)
    wider = changes.rebuilt(old, settings, shared.given, means, np.zeros(settings.dim))
    return _with_type_for(wider, x, means)


def _appended(
    old: Snapshot, kept: np.ndarray, hashes: np.ndarray, ids: np.ndarray, table: Any, threads: int
) -> Snapshot:
    if old.count + len(kept) > MAX_ROWS:
        raise ValueError(f"an index holds at most {MAX_ROWS:,} rows")
    ranges = old.crowds
    if crowds := lists.find_crowds(kept.__getitem__, hashes):
        order, added = lists.arrange(np.zeros(len(kept)), crowds)
        kept, ids, ranges = kept[order], ids[order], np.concatenate([ranges, added + old.count])
        table = table.take(order) if table is not None and table.num_columns else table
    attributes = _attributes_after(old.attributes, old.count, table, len(kept))
    next_id = next_id_after(ids, old.next_id)
    return changes.with_rows(old, kept, ids, threads, attributes=attributes, crowds=ranges, next_id=next_id)
