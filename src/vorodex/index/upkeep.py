"""When an index calibrates again, when it folds its changes into the base, and when it trains anew.

Each cause takes changes in proportion to the index, so a change's amortised cost does not grow with it.
"""

import numpy as np

from vorodex.index import changes
from vorodex.index.calibration import DEFAULT_K, DEFAULT_RECALL, dials_for_recall
from vorodex.index.folding import folded
from vorodex.index.means import Means
from vorodex.index.snapshot import Calibration, Snapshot

MOST_REMOVED = 1 / 3  # of the stored rows
SMALL = 8192  # rows; up to here an index may double between builds, whose fixed cost then dominates
REVIEW_AFTER = 1 / 8  # wear, as a share of the rows
LEAST_ADDED = 1 / 16  # as a share of the base: fewer rows cannot bring on a build, however far they lie
MOST_GROWTH = 2.0  # or shrinking, since training
MOST_DRIFT = 0.1
FOLDED_DRIFT = 0.02  # folding in more than this, where new topics come, leaves searches a quarter slower
MOST_CROWDING = 2.0
FEW = 64  # rows


def settled(snapshot: Snapshot, means: Means) -> Snapshot:
    """After a change: list the new rows; and if the rows have changed enough, calibrate, fold or train again."""
    shared, outgrown = snapshot.generation, _outgrown(snapshot)
    if not (outgrown and _wants_training(snapshot)):
        snapshot = changes.with_lists(snapshot, means, 1 if outgrown else changes.UNLISTED)
        if not outgrown and snapshot.wear - snapshot.calibration.wear <= REVIEW_AFTER * snapshot.live:
            return snapshot
        if not outgrown and not _decayed(snapshot):
            return snapshot.but(calibration=Calibration(snapshot.wear))
        if not _wants_training(snapshot):
            return calibrated(folded(changes.with_lists(snapshot, means, 1), means), means.threads)
    return calibrated(changes.rebuilt(snapshot, shared.settings, shared.given, means), means.threads)


def calibrated(snapshot: Snapshot, threads: int) -> Snapshot:
    """Ready for a default search. Other levels are calibrated when first asked for."""
    dials_for_recall(snapshot, DEFAULT_K, DEFAULT_RECALL, threads)
    return snapshot


def _outgrown(snapshot: Snapshot) -> bool:
    shared, split = snapshot.generation, snapshot.split
    if snapshot.removed > MOST_REMOVED * snapshot.count and (snapshot.removed >= FEW or not snapshot.live):
        return True
    if not shared.partition:
        return shared.settings.list_count(snapshot.live) > 0 or snapshot.count > 4 * split
    return snapshot.count - split > max(changes.MOST_ADDED * split, min(split, SMALL))


def _decayed(snapshot: Snapshot) -> bool:
    shared, added = snapshot.generation, snapshot.count - snapshot.split
    if not shared.partition or shared.given is not None or added < max(LEAST_ADDED * snapshot.split, FEW):
        return False
    past_help = shared.fitted.drift if shared.quantiser else 0  # a fold has done what it can about that
    return snapshot.drift - past_help > MOST_DRIFT or crowding(snapshot) > MOST_CROWDING


def _wants_training(snapshot: Snapshot) -> bool:
    """Whether splitting and merging lists would not do. Product codes cannot be trained without the rows."""
    shared, live = snapshot.generation, snapshot.live
    if shared.quantiser:
        return not live
    if not shared.partition or live < 2 * SMALL or shared.settings.quantises(live):
        return True
    if not shared.fitted.trained / MOST_GROWTH < live < shared.fitted.trained * MOST_GROWTH:
        return True
    stuck = bool(shared.settings.nlist) and crowding(snapshot) > MOST_CROWDING  # a split would change their number
    return shared.given is None and (stuck or snapshot.drift > FOLDED_DRIFT)


def crowding(snapshot: Snapshot) -> float:
    """How many times more uneven the lists are than in the base. Rows may pile up near a centroid without drift."""

    def unevenness(sizes: np.ndarray) -> float:  # the share of all rows that a row has in its own list
        return float(np.square(sizes / max(sizes.sum(), 1)).sum())

    at_training = unevenness(np.bincount(snapshot.generation.homes()))
    return unevenness(list_sizes(snapshot)) / at_training if at_training else 1.0


def list_sizes(snapshot: Snapshot) -> np.ndarray:
    """How many live rows have each list as their nearest. The few that wait to be listed are not counted."""
    homes = np.concatenate(
        [snapshot.generation.homes(), snapshot.tail.numbers[: max(snapshot.listed - snapshot.split, 0), 0]]
    )
    partition = snapshot.generation.partition
    return np.bincount(homes[snapshot.is_live(np.arange(len(homes)))], minlength=partition.count if partition else 0)
