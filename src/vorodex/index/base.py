"""The immutable bulk of an index, and how it is built."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vorodex.index import lists
from vorodex.index.centroids import Assigner, Centroids, train
from vorodex.index.means import Means, Room
from vorodex.index.partition import Partition, learn, residual_sample
from vorodex.index.parts import byte_copy, gathered
from vorodex.index.quantiser import Quantiser, learn_quantiser
from vorodex.index.settings import Settings
from vorodex.kernels.rows import Rows
from vorodex.progress import progress
from vorodex.rows.frame import Frame, picked, to_floats

TRIAL_ROWS = 1024
CROWDING = 0.4  # a spill's loss grows with this power of its list's size: long lists are probed most, and set the p99


class Base(NamedTuple):
    """Rows in the order of their nearest lists. Arrays that an index does without are None."""

    originals: np.ndarray  # or their records, once there is a quantiser
    coded: np.ndarray | None
    ids: np.ndarray
    blocks: np.ndarray | None  # product codes that are in one list each need none: a list is a run of them
    starts: np.ndarray | None
    crowds: np.ndarray
    held_out: np.ndarray  # rows that training did not see, so that they behave like new queries
    homes: np.ndarray  # each row's nearest list, if there are blocks


class Fitted(NamedTuple):
    """What is measured while building."""

    error: float = 0.0  # the mean squared residual of rows that training did not see
    radius: float = 0.0  # the median length of a residual
    most_loss: float = 0.0  # above which a row does not spill
    entries_per_row: float = 1.0
    trained: int = 0  # the rows that there were then
    drift: float = 0.0  # of rows that have joined the base since
    code_error: float = 0.0  # for product codes, as a share of the squared residual
    reach_powers: tuple[float, ...] = ()  # see `reach.py`


class Dealt(NamedTuple):
    """Rows and their lists, before they are put in order."""

    partition: Partition
    numbers: np.ndarray
    held_out: np.ndarray  # a flag for each row
    crowds: list[np.ndarray]
    quantised: bool


class Built(NamedTuple):
    base: Base
    order: np.ndarray  # the input row that each stored row came from
    partition: Partition | None = None
    fitted: Fitted = Fitted()
    quantiser: Quantiser | None = None


def build(
    x: np.ndarray,
    hashes: np.ndarray,
    ids: np.ndarray,
    frame: Frame,
    settings: Settings,
    given: np.ndarray | None,
    means: Means,
) -> Built:
    """Index the checked, narrowed rows `x`, on `given` centroids if there are any."""
    rng, rows, threads = np.random.default_rng(settings.seed), frame.narrowed_rows(x), means.threads
    room, dealt, fitted, quantiser = means.room(settings, len(x), rows.stride), None, Fitted(), None
    if count := settings.list_count(len(x)) if given is None or not len(x) else len(given):
        held_out = np.zeros(len(x), bool)
        held_out[rng.choice(len(x), min(TRIAL_ROWS, len(x) // 4, max(len(x) - count, 0)), replace=False)] = True
        if given is None:
            with progress("Training lists", 1, means.verbose) as advance:
                fixed, by_product = bool(settings.nlist), settings.metric == "ip"
                seen = np.flatnonzero(~held_out)
                centroids, hints = train(rows, hashes, seen, count, by_product, rng, means, advance, fixed, room=room)
                del seen
        else:
            centroids, hints = Centroids.plain(to_floats(frame.rows(given).replace(centre=None))), None
        with progress("Assigning rows", 1, means.verbose) as advance:
            assigner = Assigner(centroids, rows, means)
            numbers, losses = assigner.assign(rows, settings.most_lists(), threads, hints, advance, room)
            del assigner, hints
        sample = residual_sample(len(x))
        partition, radius = learn(centroids, picked(rows, sample), numbers[sample, 0], frame, settings, rng, threads)
        fitted = _measure(numbers, losses, held_out, settings, partition)._replace(radius=radius, trained=len(x))
        del losses
        crowds = lists.find_crowds(x.__getitem__, hashes)
        if settings.quantises(len(x)) and settings.quantises(len(np.unique(hashes))):
            partition = partition.rounded() if partition.rounding() < 0.01 * radius**2 else partition
            quantiser, x, error = _quantised(rows, numbers[:, 0], partition, settings, rng, means, room)
            fitted = fitted._replace(code_error=error)
        dealt = Dealt(partition, numbers, held_out, crowds, bool(quantiser))
    dtype = None if quantiser else settings.compacted
    base, order = store(
        lambda order: gathered(x, order, threads, room, dtype), ids, dealt, frame, settings, means, room
    )
    return Built(base, order, dealt and dealt.partition, fitted, quantiser)


def store(
    in_order: Callable[[np.ndarray], np.ndarray],
    ids: np.ndarray,
    dealt: Dealt | None,
    frame: Frame,
    settings: Settings,
    means: Means,
    room: Room,
) -> tuple[Base, np.ndarray]:
    """Put rows in the order of their lists, and write the lists. Also returns that order."""
    in_runs = bool(dealt and dealt.quantised and settings.most_lists() == 1)
    keys = dealt.numbers[:, 0] if dealt else np.zeros(len(ids))
    order, crowds = lists.arrange(keys, dealt.crowds if dealt and not in_runs else [])
    blocks, starts, held_out, homes = None, None, np.zeros(0, np.int64), np.zeros(0, np.int32)
    with progress("Storing rows", 3, means.verbose) as advance:
        originals = in_order(order)
        advance(1)
        rows = frame.narrowed_rows(originals)
        coded = byte_copy(rows, means.threads, room) if settings.keeps_bytes(originals.itemsize) else None
        advance(1)
        if dealt:
            partition, held_out = dealt.partition, np.flatnonzero(dealt.held_out[order])
            if in_runs:
                starts = np.append(0, lists.sizes_of(dealt.numbers, partition.count).cumsum())
            else:
                numbers = gathered(dealt.numbers, order, means.threads, room)
                homes = numbers[:, 0].astype(np.min_scalar_type(partition.count))
                entries = (rows, lists.name_entries(numbers, 0, crowds), numbers, partition.book, partition.count)
                blocks, starts = lists.lay_out(*entries, partition.words, means.threads, room)
        advance(1)
    return Base(originals, coded, ids[order], blocks, starts, crowds, held_out, homes), order


def _quantised(
    rows: Rows,
    homes: np.ndarray,
    partition: Partition,
    settings: Settings,
    rng: np.random.Generator,
    means: Means,
    room: Room,
) -> tuple[Quantiser, np.ndarray, float]:
    """A quantiser for the rows, their records, and the error of those."""
    with progress("Training codes", 1, means.verbose) as advance:
        given = (rows, homes, partition, settings.code_bytes, settings.metric)
        quantiser = learn_quantiser(*given, rng, means.threads, advance)
    with progress("Coding rows", 1, means.verbose) as advance:
        records = room.zeros((rows.count, quantiser.record_bytes), np.uint8)
        return quantiser, *quantiser.encode(rows, homes, means.threads, records, advance)


def _measure(
    numbers: np.ndarray, losses: np.ndarray, held_out: np.ndarray, settings: Settings, partition: Partition
) -> Fitted:
    """Also drop the spills that gain least, as many as the memory budget asks; all stay if the user gave `spill`."""
    step, most_loss = -(-len(losses) // 20_000), 3e38
    if not settings.spill and numbers.shape[1] > 1:
        sizes = lists.sizes_of(numbers, partition.count).astype(np.float32)
        weights = (sizes / sizes.mean() + 1e-3) ** CROWDING
        entries = settings.entries_per_row(1.07 * (4 * partition.words + 12))
        some = losses[::step, 1:] * weights[numbers[::step, 1:]]
        most_loss = min(float(np.quantile(some, (entries - 1) / 2, method="lower")), most_loss)
        for piece in lists.pieces(len(numbers)):
            lists.drop_spills(numbers[piece], losses[piece] * weights[numbers[piece]], most_loss)
    error = float((losses[held_out] if held_out.any() else losses)[:, 0].mean(dtype=np.float64))
    return Fitted(error, 0, most_loss, float(np.count_nonzero(numbers >= 0) / len(numbers)))
