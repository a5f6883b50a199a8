"""Folding added and removed rows into a new base without training anew: only lists that grew or shrank change."""

import numpy as np

from vorodex.index import changes, lists
from vorodex.index.base import Built, Dealt, store
from vorodex.index.calibration import unseen_rows
from vorodex.index.centroids import Assigner, Centroids, train
from vorodex.index.means import Means
from vorodex.index.partition import Partition, learn, residual_sample
from vorodex.index.quantiser import Quantiser, anchors_of, renumber_anchors
from vorodex.index.snapshot import Snapshot
from vorodex.kernels.rows import Rows
from vorodex.progress import progress
from vorodex.simd.vector import LANES

LONG, SHORT = 2.5, 1 / 6  # times the size that lists would be trained to
PIECE_VALUES = 1 << 24  # rows are worked on as vectors in pieces, since product codes are far smaller


def folded(old: Snapshot, means: Means) -> Snapshot:
    """All rows of `old` must have their lists noted."""
    shared, rows, threads = old.generation, old.live_rows(), means.threads
    settings, earlier, rng = shared.settings, shared.partition, np.random.default_rng(shared.settings.seed)
    assert earlier
    room = means.room(settings, len(rows), old.base.originals.strides[0])
    numbers, hashes = _numbers(old)[rows], old.hashes(threads)[rows]
    crowds = lists.find_crowds(lambda places: old.take("originals", rows[places]), hashes)
    crowded, held_out = np.zeros((2, len(rows)), bool)
    crowded[np.concatenate([rows[:0], *crowds])] = held_out[rows.searchsorted(unseen_rows(old))] = True

    def vectors(places: np.ndarray) -> Rows:
        return shared.frame.narrowed_rows(old.vectors(rows[places], threads))

    def in_pieces(places: np.ndarray) -> list[np.ndarray]:
        return np.array_split(places, -(-len(places) * settings.dim // PIECE_VALUES)) if len(places) else []

    size = len(rows) / max(settings.list_count(len(rows)), len(rows) // 100, 1)
    kept = _lists_to_keep(old, numbers[:, 0], crowded, size)
    centroids = [Centroids(*(side[kept[: len(side)]] for side in earlier.centroids))]
    pool = np.flatnonzero(~kept[numbers[:, 0]] & ~crowded & (~held_out | ~kept.any()))
    pool = pool if len(pool) or kept.any() else np.arange(len(rows))
    for piece in in_pieces(pool[np.argsort(numbers[pool, 0], kind="stable")]):
        count, own = max(round(len(piece) / size), 1), np.arange(len(piece))
        centroids.append(train(vectors(piece), hashes[piece], own, count, settings.metric == "ip", rng, means)[0])
    joined = Centroids(*map(np.concatenate, zip(*centroids, strict=True)))

    renumbered = np.append(np.where(kept, kept.cumsum() - 1, -1), -1).astype(np.int32)
    unsettled = np.flatnonzero(crowded | np.append(~kept, False)[numbers].any(axis=1) | (numbers[:, 0] < 0))
    numbers, sample = renumbered[numbers], residual_sample(len(rows))
    if len(unsettled):
        assigner = Assigner(joined, vectors(sample), means)
        with progress("Assigning rows", len(unsettled), means.verbose) as advance:
            for piece in in_pieces(unsettled):
                found, losses = assigner.assign(vectors(piece), numbers.shape[1], threads)
                lists.drop_spills(found, losses, shared.fitted.most_loss)
                numbers[piece] = found
                advance(len(piece))
    partition, radius = learn(joined, vectors(sample), numbers[sample, 0], shared.frame, settings, rng, threads)
    quantiser, anchors = None, renumbered[:-1]
    if shared.quantiser:
        partition = partition if len(earlier.learnt.centroids) else partition.rounded()
        quantiser, anchors = _anchored(old, shared.quantiser, rows, partition, anchors)

    def in_order(order: np.ndarray) -> np.ndarray:
        originals = old.gathered(rows[order], threads, room)
        if quantiser:
            renumber_anchors(originals, anchors)
        return originals

    dealt = Dealt(partition, numbers, held_out, crowds, bool(quantiser))
    base, order = store(in_order, old.take("ids", rows), dealt, shared.frame, settings, means, room)
    fitted = shared.fitted._replace(radius=radius, drift=old.drift)
    built = Built(base, rows[order], partition, fitted, quantiser)
    return changes.snapshot_of(built, old.attributes, shared.frame, settings, shared.given, old.next_id).but(
        tuning=old.tuning
    )


def _numbers(old: Snapshot) -> np.ndarray:
    """The lists of every stored row. Those of the base's rows are read back from their entries."""
    numbers = np.full((old.count, old.tail.numbers.shape[1]), -1, np.int32)
    numbers[: old.split, 0], numbers[old.split :] = old.generation.homes(), old.tail.numbers[: old.count - old.split]
    if numbers.shape[1] == 1:
        return numbers
    starts, blocks = old.whole("starts"), old.whole("blocks").view(np.int32)[:, -LANES:]
    owners = np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
    for turn in range(1, numbers.shape[1]):
        for piece in lists.pieces(len(blocks)):
            names = blocks[piece].ravel()
            real = (names >= 0) & (names < old.split)
            names, own = names[real], owners[piece].repeat(LANES)[real]
            new = (numbers[names, 0] != own) & (numbers[names, turn - 1] != own)
            numbers[names[new], turn] = own[new]
    return numbers


def _lists_to_keep(old: Snapshot, homes: np.ndarray, crowded: np.ndarray, size: float) -> np.ndarray:
    """All but those that have grown too long or shrunk too short. Equal rows cannot be split, so they add no length."""
    count = len(old.whole("starts")) - 1
    if old.generation.settings.nlist:
        return np.ones(count, bool)
    sizes, before = np.bincount(homes, minlength=count), np.bincount(old.generation.homes(), minlength=count)
    long = sizes - np.bincount(homes[crowded], minlength=count) > LONG * size
    return np.asarray(~np.where(sizes > before, long, (sizes < SHORT * size) & (sizes < np.maximum(before, 1))))


def _anchored(
    old: Snapshot, quantiser: Quantiser, rows: np.ndarray, partition: Partition, kept: np.ndarray
) -> tuple[Quantiser, np.ndarray]:
    """The quantiser for a new partition, and each old anchor's number in it. `kept` holds those of the old lists."""
    numbers = np.append(kept, np.full(len(quantiser.retired), -1, np.int32))
    used = np.zeros(len(numbers), bool)
    for piece in lists.pieces(len(rows)):
        used[anchors_of(old.take("originals", rows[piece]))] = True
    retired = np.flatnonzero(used & (numbers < 0))
    numbers[retired] = partition.count + np.arange(len(retired))
    return Quantiser(quantiser.books, partition, quantiser.anchors[retired], old.generation.settings.metric), numbers
