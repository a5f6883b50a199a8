"""The immutable bulk of an index, and how it is built."""

from typing import NamedTuple

import numpy as np

from vorodex.index import lists
from vorodex.index.centroids import Assigner, Centroids, train
from vorodex.index.partition import Partition, learn
from vorodex.index.parts import byte_copy, gather_into
from vorodex.index.settings import Settings
from vorodex.progress import progress
from vorodex.rows.frame import Frame, to_floats
from vorodex.simd.memory import aligned

TRIAL_ROWS = 1024
CROWDING = 0.4  # a spill's loss grows with this power of its list's size: long lists are probed most, and set the p99


class Base(NamedTuple):
    """Rows in the order of their nearest lists. Arrays that an index does without are None."""

    originals: np.ndarray
    coded: np.ndarray | None
    ids: np.ndarray
    blocks: np.ndarray | None
    starts: np.ndarray | None
    crowds: np.ndarray
    held_out: np.ndarray  # rows that training did not see, so that they behave like new queries
    homes: np.ndarray  # each row's nearest list


class Fitted(NamedTuple):
    """What is measured while building."""

    error: float = 0.0  # the mean squared residual of rows that training did not see
    radius: float = 0.0  # the median length of a residual
    most_loss: float = 0.0  # above which a row does not spill
    entries_per_row: float = 1.0


class Built(NamedTuple):
    base: Base
    partition: Partition | None
    fitted: Fitted
    order: np.ndarray  # the input row that each stored row came from


def build(
    x: np.ndarray,
    hashes: np.ndarray,
    ids: np.ndarray,
    frame: Frame,
    settings: Settings,
    given: np.ndarray | None,
    threads: int,
    verbose: bool,
) -> Built:
    """Index the checked, narrowed rows `x`, on `given` centroids if there are any."""
    rng, rows = np.random.default_rng(settings.seed), frame.narrowed_rows(x)
    count = settings.list_count(len(x)) if given is None or not len(x) else len(given)
    partition, fitted, blocks, starts = None, Fitted(), None, None
    order, crowds, held_out, homes = (
        np.arange(len(x)),
        np.empty((0, 2), np.int32),
        np.zeros(len(x), bool),
        np.zeros(0, "i4"),
    )
    if count:
        held_out[rng.choice(len(x), min(TRIAL_ROWS, len(x) // 4, max(len(x) - count, 0)), replace=False)] = True
        by_product, seen = settings.metric == "ip", np.flatnonzero(~held_out)
        if given is None:
            with progress("Training lists", 1, verbose) as advance:
                centroids, hints = train(
                    rows, hashes, seen, count, by_product, rng, threads, advance, bool(settings.nlist)
                )
        else:
            centroids, hints = Centroids.plain(to_floats(frame.rows(given).replace(centre=None))), None
        with progress("Assigning rows", 1, verbose) as advance:
            assigner = Assigner(centroids, rows, threads)
            numbers, losses = assigner.assign(rows, settings.most_lists(), threads, hints, advance)
        partition, radius = learn(centroids, rows, numbers[:, 0], frame, by_product, rng, threads)
        fitted = _measure(numbers, losses, held_out, settings, partition)._replace(radius=radius)
        order, crowds = lists.arrange(numbers[:, 0], lists.find_crowds(x, hashes))
        numbers = numbers[order]
        homes = numbers[:, 0].astype(np.min_scalar_type(partition.count))
        names = lists.name_entries(numbers, 0, crowds)
    with progress("Storing rows", 3, verbose) as advance:
        originals = aligned(x.shape, x.dtype)
        gather_into(originals, x, order, threads)
        advance(1)
        rows = frame.narrowed_rows(originals)
        coded = byte_copy(rows, threads) if settings.keeps_bytes(x.itemsize) else None
        advance(1)
        if partition:
            blocks, starts = lists.lay_out(
                rows, names, numbers, partition.book, partition.words(settings.kind), threads
            )
    base = Base(originals, coded, ids[order], blocks, starts, crowds, np.flatnonzero(held_out[order]), homes)
    return Built(base, partition, fitted, order)


def _measure(
    numbers: np.ndarray, losses: np.ndarray, held_out: np.ndarray, settings: Settings, partition: Partition
) -> Fitted:
    """Also drop the spills that gain least, as many as the memory budget asks; all stay if the user gave `spill`."""
    step, most_loss = -(-len(losses) // 20_000), 3e38
    if not settings.spill and numbers.shape[1] > 1:
        sizes = np.bincount(numbers.ravel() + 1)[1:].astype(np.float32)
        losses[:, 1:] *= ((sizes / sizes.mean() + 1e-3) ** CROWDING)[numbers[:, 1:]]
        entries = settings.entries_per_row(1.07 * (4 * partition.words(settings.kind) + 12))
        most_loss = min(float(np.quantile(losses[::step, 1:], (entries - 1) / 2, method="lower")), most_loss)
        lists.drop_spills(numbers, losses, most_loss)
    error = float((losses[held_out] if held_out.any() else losses)[:, 0].mean(dtype=np.float64))
    entries = float(np.count_nonzero(numbers >= 0) / len(numbers))
    return Fitted(error, 0, most_loss, entries)
