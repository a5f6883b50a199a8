"""When an index calibrates again, and when it builds its lists anew.

Each cause takes changes in proportion to the index, so a change's amortised cost does not grow with it.
"""

import numpy as np

from vorodex.index import changes
from vorodex.index.calibration import DEFAULT_K, DEFAULT_RECALL, dials_for_recall
from vorodex.index.snapshot import Calibration, Snapshot

MOST_REMOVED = 1 / 3  # of the stored rows
SMALL = 8192  # rows; up to here an index may double between builds, whose fixed cost then dominates
REVIEW_AFTER = 1 / 8  # wear, as a share of the rows
LEAST_ADDED = 1 / 16  # as a share of the base: fewer rows cannot bring on a build, however far they lie
MOST_DRIFT = 0.1
MOST_CROWDING = 2.0
FEW = 64  # rows


def settled(snapshot: Snapshot, threads: int, verbose: bool) -> Snapshot:
    """After a change: list the new rows, and build or calibrate again if the rows have changed enough."""
    shared = snapshot.generation
    if not _outgrown(snapshot):
        snapshot = changes.with_lists(snapshot, threads, verbose)
        if snapshot.wear - snapshot.calibration.wear <= REVIEW_AFTER * snapshot.live:
            return snapshot
        if not _drifted(snapshot):
            return snapshot.but(calibration=Calibration(snapshot.wear))
    return calibrated(changes.rebuilt(snapshot, shared.settings, shared.given, threads, verbose), threads)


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


def _drifted(snapshot: Snapshot) -> bool:
    shared, added = snapshot.generation, snapshot.count - snapshot.split
    if not shared.partition or shared.given is not None or added < max(LEAST_ADDED * snapshot.split, FEW):
        return False
    return drift(snapshot) > MOST_DRIFT or crowding(snapshot) > MOST_CROWDING


def drift(snapshot: Snapshot) -> float:
    """How much the rows' mean squared distance from their centroids has grown since training, as a share."""
    return snapshot.excess_error / max(snapshot.count, 1)


def crowding(snapshot: Snapshot) -> float:
    """How many times more uneven the lists are than at training. Rows may pile up near a centroid without drift."""

    def unevenness(sizes: np.ndarray) -> float:  # the share of all rows that a row has in its own list
        return float(np.square(sizes / max(sizes.sum(), 1)).sum())

    at_training = unevenness(np.bincount(snapshot.base.homes))
    return unevenness(list_sizes(snapshot)) / at_training if at_training else 1.0


def list_sizes(snapshot: Snapshot) -> np.ndarray:
    """How many live rows have each list as their nearest. The few that wait to be listed are not counted."""
    homes = np.concatenate([snapshot.base.homes, snapshot.tail.numbers[: max(snapshot.listed - snapshot.split, 0), 0]])
    partition = snapshot.generation.partition
    return np.bincount(homes[snapshot.is_live(np.arange(len(homes)))], minlength=partition.count if partition else 0)
