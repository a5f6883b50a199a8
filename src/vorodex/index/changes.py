"""Each change to an index, as a function from one snapshot to the next."""

from typing import TYPE_CHECKING, Any

import numpy as np

from vorodex.index import lists
from vorodex.index.base import Built, build
from vorodex.index.means import Means
from vorodex.index.reach import measured_powers
from vorodex.index.settings import Settings
from vorodex.index.snapshot import Calibration, Generation, Snapshot
from vorodex.index.tail import TailLists, TailRows
from vorodex.progress import progress
from vorodex.rows.frame import Frame, picked

if TYPE_CHECKING:
    from vorodex.index.attributes import Attributes

UNLISTED = 32  # added rows wait until this many can be listed at once
MOST_ADDED = 1 / 4  # as a share of the base. On 300,000 sentence embeddings, that many slow searches by about a quarter
MOST_ERROR = 10.0  # that one row counts for, in units of the base's mean


def first_snapshot(generation: Generation, next_id: int) -> Snapshot:
    base, count = generation.base, len(generation.removals)
    tail = TailRows(base, generation.frame, generation.settings.most_lists(), 0)
    listed = count if generation.partition else 0
    return Snapshot(generation, tail, None, count, listed, base.crowds, next_id, Calibration(0))


def snapshot_of(
    made: Built,
    attributes: "Attributes | None",
    frame: Frame,
    settings: Settings,
    given: np.ndarray | None,
    next_id: int,
) -> Snapshot:
    generation = Generation(settings, frame, made.base, made.partition, made.fitted, made.quantiser, given)
    return first_snapshot(generation, next_id).but(attributes=attributes and attributes.reordered(made.order))


def built(
    x: np.ndarray,
    hashes: np.ndarray,
    ids: np.ndarray,
    attributes: "Attributes | None",
    frame: Frame,
    settings: Settings,
    given: np.ndarray | None,
    next_id: int,
    means: Means,
) -> Snapshot:
    """A new index of the checked, narrowed rows."""
    made = build(x, hashes, ids, frame, settings, given, means)
    snapshot = snapshot_of(made, attributes, frame, settings, given, next_id)
    if made.quantiser:
        powers = measured_powers(snapshot, x, made.order, means.threads)
        snapshot.generation.fitted = made.fitted._replace(reach_powers=powers)
    return snapshot


def rebuilt(
    old: Snapshot, settings: Settings, given: np.ndarray | None, means: Means, shift: np.ndarray | None = None
) -> Snapshot:
    """An index trained anew on the live rows, with new centroids unless they are `given`.

    With a `shift`, the rows become float32, and their origin moves by it.
    """
    rows = old.live_rows()
    room = means.room(settings, len(rows), 4 * settings.dim)
    x = old.gathered(rows, means.threads, room) if len(rows) else old.vectors(rows)
    if shift is not None:
        x = np.subtract(x, shift, dtype=np.float64, out=room.zeros(x.shape, np.float32), casting="same_kind")
        settings = settings._replace(compacted=None)
    frame = Frame.around(x, settings.metric)
    hashes = frame.survey(x, means.threads)
    frame.origin[:] = old.generation.frame.origin + (0 if shift is None else shift)  # already taken off
    attributes = old.attributes and old.attributes.reordered(rows)
    new = built(x, hashes, old.take("ids", rows), attributes, frame, settings, given, old.next_id, means)
    return with_tuning_of(old, new)


def with_tuning_of(old: Snapshot, new: Snapshot) -> Snapshot:
    """Kernels take the origin off float64 queries only."""
    widen = old.tuning is not None and new.generation.shifted
    return new.but(tuning=np.asarray(old.tuning, np.float64) if widen else old.tuning)


def with_room(old: Snapshot, rows: int) -> Snapshot:
    """`old` with a tail that has room for `rows` more."""
    shared, tail, used = old.generation, old.tail, old.count - old.split
    if used + rows <= tail.capacity:
        return old
    # Room that is not written takes no memory, and making more means a copy.
    capacity = max(used + rows, int(MOST_ADDED * old.split) + UNLISTED, 2 * tail.capacity, 256)
    return old.but(tail=TailRows(shared.base, shared.frame, shared.settings.most_lists(), capacity, tail, used))


def with_rows(old: Snapshot, x: np.ndarray, ids: np.ndarray, threads: int, **fields: Any) -> Snapshot:
    """`old` and the narrowed rows, not yet listed, with other `fields` changed too."""
    old = with_room(old, len(x))
    old.tail.put(old.count - old.split, x, ids, threads)
    return old.but(count=old.count + len(x), **fields)


def as_records(old: Snapshot, x: np.ndarray, threads: int) -> tuple[Snapshot, np.ndarray]:
    """The narrowed rows as the tail takes them, after `old` with the error of their codes noted."""
    shared = old.generation
    if not (shared.quantiser and shared.partition):
        return old, x
    rows = shared.frame.narrowed_rows(x)
    anchors = shared.partition.assigner(old.sample, threads).assign(rows, 1, threads)[0]
    records, error = shared.quantiser.encode(rows, anchors[:, 0], threads)
    return old.but(code_excess=old.code_excess + len(x) * (error - shared.fitted.code_error)), records


def with_lists(old: Snapshot, means: Means, least: int = UNLISTED) -> Snapshot:
    """`old` with its waiting rows in lists, if there are at `least` so many."""
    shared, partition, threads = old.generation, old.generation.partition, means.threads
    if not partition or old.count - old.listed < least:
        return old
    assigner, unit, error = partition.assigner(old.sample, threads), max(shared.fitted.error, 1e-30), 0.0
    waiting = slice(old.listed - old.split, old.count - old.split)
    with progress("Assigning rows", old.count - old.listed, means.verbose) as advance:
        for piece in lists.pieces(old.count - old.listed):
            x = old.tail.originals[waiting][piece]
            rows = shared.frame.narrowed_rows(shared.quantiser.decode(x, threads) if shared.quantiser else x)
            numbers, losses = assigner.assign(rows, old.tail.numbers.shape[1], threads)
            lists.drop_spills(numbers, losses, shared.fitted.most_loss)
            old.tail.numbers[waiting][piece] = numbers
            error += float(np.minimum(losses[:, 0], min(MOST_ERROR * unit, 3e38)).sum(dtype=np.float64)) / unit
            advance(len(x))
    return entered(old, old.count, threads).but(tail_error=old.tail_error + error)


def entered(old: Snapshot, listed: int, threads: int) -> Snapshot:
    """`old` with the rows before `listed` written into the lists that the tail has noted for them."""
    partition, chains = old.generation.partition, old.tail_lists
    if not partition or listed == old.listed:
        return old
    start, stop = old.listed - old.split, listed - old.split
    numbers = old.tail.numbers[start:stop].copy()
    names = lists.name_entries(numbers, old.listed, old.crowds[old.crowds[:, 0] < listed])
    needed = (int(chains.used[0]) if chains else 1) + numbers.size // 16 + min(numbers.size, partition.count) + 1
    if chains is None or needed > len(chains.blocks):
        chains = TailLists(old.base, partition.words, needed * 3 // 2, chains)
    chains.enter(picked(old.tail.part.originals, np.arange(start, stop)), names, numbers, partition, threads)
    return old.but(tail_lists=chains, listed=listed)


def without_rows(old: Snapshot, rows: np.ndarray) -> Snapshot:
    """`old` less these live, distinct rows."""
    if not len(rows):
        return old
    version, earlier = old.generation.last_removal
    if version > old.version:  # its call failed, or ran in a thread that a fork left behind
        _mark(old, earlier, 0)
    old.generation.last_removal = old.version + 1, rows
    _mark(old, rows, old.version + 1)
    return old.but(removed=old.removed + len(rows), version=old.version + 1)


def _mark(snapshot: Snapshot, rows: np.ndarray, version: int) -> None:
    early = rows < snapshot.split
    snapshot.generation.removals[rows[early]] = version
    snapshot.tail.removals[rows[~early] - snapshot.split] = version
