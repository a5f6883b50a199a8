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
STRAYING = 0.005  # of the error
PIECE_VALUES = 1 << 23  # rows are worked on as vectors in pieces, since product codes are far smaller


def folded(old: Snapshot, means: Means) -> Snapshot:
    """All rows of `old` must have their lists noted."""
    shared, live, threads = old.generation, _LiveRows(old, means), means.threads
    assert shared.partition
    settings, rows, rng = shared.settings, live.rows, np.random.default_rng(shared.settings.seed)
    kept = live.lists_to_keep()
    centroids = live.centroids_after(shared.partition.centroids, kept, rng)
    renumbered = np.where(kept, kept.cumsum() - 1, -1).astype(np.int32)
    live.move_to(centroids, renumbered)
    sample = residual_sample(len(rows))
    homes = live.numbers[sample, 0]
    partition, radius = learn(centroids, live.vectors(sample), homes, shared.frame, settings, rng, threads)
    quantiser = None
    if shared.quantiser:
        partition = partition if len(shared.partition.learnt.centroids) else partition.rounded()
        quantiser, anchors = _anchored(old, shared.quantiser, rows, partition, renumbered)
    room = means.room(settings, len(rows), old.base.originals.strides[0])

    def in_order(order: np.ndarray) -> np.ndarray:
        originals = old.gathered(rows[order], threads, room)
        for piece in lists.pieces(len(originals) if quantiser else 0):
            renumber_anchors(originals[piece], anchors)
        return originals

    dealt = Dealt(partition, live.numbers, live.held_out, live.crowds, bool(quantiser))
    base, order = store(in_order, old.take("ids", rows), dealt, shared.frame, settings, means, room)
    made = Built(base, rows[order], partition, shared.fitted._replace(radius=radius, drift=old.drift), quantiser)
    new = changes.snapshot_of(made, old.attributes, shared.frame, settings, shared.given, old.next_id)
    return new.but(tuning=old.tuning, code_excess=min(old.code_excess, 2.0 * len(rows)))


class _LiveRows:
    """The rows that stay, and their lists. A place is a position among them."""

    def __init__(self, old: Snapshot, means: Means) -> None:
        self._old, self._means, self._settings = old, means, old.generation.settings
        self.rows = rows = old.live_rows()
        self.numbers = _numbers(old)[rows]
        self.crowds = lists.find_crowds(
            lambda places: old.take("originals", rows[places]), old.hashes(means.threads)[rows]
        )
        self._crowded, self.held_out = np.zeros((2, len(rows)), bool)
        self._crowded[np.concatenate([rows[:0], *self.crowds])] = True
        self.held_out[rows.searchsorted(unseen_rows(old))] = True
        self._list_size = len(rows) / max(self._settings.list_count(len(rows)), len(rows) // 100, 1)

    def vectors(self, places: np.ndarray) -> Rows:
        return self._old.generation.frame.narrowed_rows(self._old.vectors(self.rows[places], self._means.threads))

    def lists_to_keep(self) -> np.ndarray:
        """All that have neither grown too long nor shrunk too short. Equal rows cannot be split, so add no length."""
        homes, count = self.numbers[:, 0], len(self._old.whole("starts")) - 1
        if self._settings.nlist:
            return np.ones(count, bool)
        sizes, before = lists.sizes_of(homes, count), lists.sizes_of(self._old.generation.homes(), count)
        long = sizes - lists.sizes_of(homes[self._crowded], count) > LONG * self._list_size
        short = (sizes < SHORT * self._list_size) & (sizes < np.maximum(before, 1))
        return np.asarray(~np.where(sizes > before, long, short))

    def centroids_after(self, earlier: Centroids, kept: np.ndarray, rng: np.random.Generator) -> Centroids:
        """Those that are kept, then new ones, trained on the rows of the other lists."""
        homes, by_product = self.numbers[:, 0], self._settings.metric == "ip"
        pool = np.flatnonzero(~(kept[homes] | self._crowded | self.held_out))
        pool = pool if len(pool) or kept.any() else np.arange(len(homes))
        found = [Centroids(earlier.points[kept], earlier.lifted[kept[: len(earlier.lifted)]])]
        for piece in self._in_pieces(pool[np.argsort(homes[pool], kind="stable")]):
            hashes = self._old.generation.hashes(self._old.take("originals", self.rows[piece]), self._means.threads)
            count, every = max(round(len(piece) / self._list_size), 1), np.arange(len(piece))
            found.append(train(self.vectors(piece), hashes, every, count, by_product, rng, self._means)[0])
        return Centroids(*map(np.concatenate, zip(*found, strict=True)))

    def move_to(self, centroids: Centroids, renumbered: np.ndarray) -> None:
        """Number the lists anew, and find new ones for the rows that were in one that has gone."""
        old, numbers, unsettled = self._old, self.numbers, self._crowded.copy()
        for piece in lists.pieces(len(numbers)):
            listed = numbers[piece] >= 0
            numbers[piece] = np.where(listed, renumbered[numbers[piece]], -1)
            unsettled[piece] |= (listed & (numbers[piece] < 0)).any(axis=1)
        if old.excess_error > STRAYING * old.count:  # rows on new topics lie scattered, until there are lists for them
            unsettled[self.rows.searchsorted(old.split) :] = True
        places = np.flatnonzero(unsettled)
        if not len(places):
            return
        assigner = Assigner(centroids, self.vectors(residual_sample(len(numbers))), self._means)
        with progress("Assigning rows", len(places), self._means.verbose) as advance:
            for some in self._in_pieces(places):
                found, losses = assigner.assign(self.vectors(some), numbers.shape[1], self._means.threads)
                lists.drop_spills(found, losses, old.generation.fitted.most_loss)
                numbers[some] = found
                advance(len(some))

    def _in_pieces(self, places: np.ndarray) -> list[np.ndarray]:
        return np.array_split(places, -(-len(places) * self._settings.dim // PIECE_VALUES)) if len(places) else []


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
