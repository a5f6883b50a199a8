"""How well an index still fits its rows."""

from typing import NamedTuple

import numpy as np

from vorodex.index import upkeep
from vorodex.index.calibration import DEFAULT_K, DEFAULT_RECALL, Examiner, dials_for_recall
from vorodex.index.effort import EVERY_ROW
from vorodex.index.reach import reach
from vorodex.index.settings import FEW_ROWS_PER_LIST
from vorodex.index.snapshot import Calibration, Snapshot


class Health(NamedTuple):
    """What `Index.health` reports."""

    rows: int
    added: int  # since the lists were last built
    removed: int  # rows whose space has not come back yet
    lists: int
    list_sizes: tuple[int, int, int]  # the least, the median and the greatest, counting each row in its nearest
    drift: float  # how much farther rows now lie from their centroids than at training, as a share of the error
    recall: float  # of a default search, on trial queries against exact search
    retrain: bool  # whether retraining would pay
    reason: str


def health(snapshot: Snapshot, threads: int) -> Health:
    shared, sizes = snapshot.generation, upkeep.list_sizes(snapshot)
    dials, recall = dials_for_recall(snapshot, DEFAULT_K, DEFAULT_RECALL, threads), 1.0
    if dials != EVERY_ROW:
        recall = Examiner(snapshot.but(calibration=Calibration(0)), DEFAULT_K, threads).measure(dials).recall
    recall *= reach(snapshot, DEFAULT_K, threads) if shared.quantiser else 1
    drift, crowding = snapshot.drift, upkeep.crowding(snapshot)
    suited = shared.settings._replace(nlist=None).list_count(snapshot.live)
    reason = ""
    if drift > upkeep.MOST_DRIFT / 2:
        reason = f"rows lie {drift:.0%} farther from their centroids than at training"
    elif snapshot.code_error > 1.25 * shared.fitted.code_error:
        reason = (
            f"codes now lose {snapshot.code_error:.0%} of a row's residual, and lost {shared.fitted.code_error:.0%}"
        )
    elif crowding > (1 + upkeep.MOST_CROWDING) / 2:
        reason = f"the lists are {crowding:.1f} times as uneven as they were"
    elif shared.quantiser and snapshot.live > 4 * shared.fitted.trained:
        reason = f"the codes were trained on {shared.fitted.trained:,} rows, and there are now {snapshot.live:,}"
    elif len(sizes) and (3 * len(sizes) < suited or snapshot.live < FEW_ROWS_PER_LIST / 2 * len(sizes)):
        reason = f"{snapshot.live:,} rows suit {suited:,} lists, not {len(sizes):,}"
    spread = (int(sizes.min()), int(np.median(sizes)), int(sizes.max())) if len(sizes) else (0, 0, 0)
    added = snapshot.count - snapshot.split
    return Health(
        snapshot.live, added, snapshot.removed, len(sizes), spread, drift, float(recall), bool(reason), reason
    )
