"""Each change to an index, as a function from one snapshot to the next."""

from typing import TYPE_CHECKING, Any

import numpy as np

from vorodex.index import lists
from vorodex.index.base import build
from vorodex.index.parts import gather_into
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


def built(
    x: np.ndarray,
    hashes: np.ndarray,
    ids: np.ndarray,
    attributes: "Attributes | None",
    frame: Frame,
    settings: Settings,
    given: np.ndarray | None,
    next_id: int,
    threads: int,
    verbose: bool,
) -> Snapshot:
    """A new index of the checked, narrowed rows."""
    base, partition, fitted, order = build(x, hashes, ids, frame, settings, given, threads, verbose)
    snapshot = first_snapshot(Generation(settings, frame, base, partition, fitted, given), next_id)
    return snapshot.but(attributes=attributes and attributes.reordered(order))


def rebuilt(
    old: Snapshot,
    settings: Settings,
    given: np.ndarray | None,
    threads: int,
    verbose: bool,
    shift: np.ndarray | None = None,
) -> Snapshot:
    """Base, tail and removals folded into one new base, on new centroids unless they are `given`.

    With a `shift`, the rows become float32, and their origin moves by it.
    """
    rows = old.live_rows()
    early = rows[rows < old.split]
    x = np.empty((len(rows), settings.dim), old.base.originals.dtype)
    gather_into(x, old.whole("originals"), early, threads)
    gather_into(x[len(early) :], old.tail.originals, rows[len(early) :] - old.split, threads)
    x = (
        x
        if shift is None
        else np.subtract(x, shift, dtype=np.float64, out=np.empty(x.shape, np.float32), casting="same_kind")
    )
    frame = Frame.around(x, settings.metric)
    hashes = frame.survey(x, threads)
    frame.origin[:] = old.generation.frame.origin + (0 if shift is None else shift)  # already taken off
    attributes = old.attributes and old.attributes.reordered(rows)
    new = built(x, hashes, old.take("ids", rows), attributes, frame, settings, given, old.next_id, threads, verbose)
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


def with_lists(old: Snapshot, threads: int, verbose: bool) -> Snapshot:
    """`old` with its waiting rows in lists, if there are enough of them."""
    shared, partition = old.generation, old.generation.partition
    if not partition or old.count - old.listed < UNLISTED:
        return old
    start, stop = old.listed - old.split, old.count - old.split
    rows = picked(old.tail.part.originals, np.arange(start, stop))
    assigner = partition.assigner(shared.sample, threads)
    with progress("Assigning rows", 1, verbose) as advance:
        numbers, losses = assigner.assign(rows, old.tail.numbers.shape[1], threads, None, advance)
    lists.drop_spills(numbers, losses, shared.fitted.most_loss)
    old.tail.numbers[start:stop] = numbers
    unit = max(shared.fitted.error, 1e-30)
    error = float(np.minimum(losses[:, 0], min(MOST_ERROR * unit, 3e38)).sum(dtype=np.float64)) / unit
    return entered(old, old.count, threads).but(tail_error=old.tail_error + error)


def entered(old: Snapshot, listed: int, threads: int) -> Snapshot:
    """`old` with the rows before `listed` written into the lists that the tail has noted for them."""
    partition, chains = old.generation.partition, old.tail_lists
    if not partition or listed == old.listed:
        return old
    start, stop = old.listed - old.split, listed - old.split
    numbers = old.tail.numbers[start:stop].copy()
    names = lists.name_entries(numbers, old.listed, old.crowds[old.crowds[:, 0] < listed])
    words = partition.words(old.generation.settings.kind)
    needed = (int(chains.used[0]) if chains else 1) + numbers.size // 16 + min(numbers.size, partition.count) + 1
    if chains is None or needed > len(chains.blocks):
        chains = TailLists(old.base, words, needed * 3 // 2, chains)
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
