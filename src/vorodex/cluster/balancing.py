"""Labels under a limit on the size of a cluster."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from vorodex.cluster.devices import CPU, Device
from vorodex.kernels.rows import Rows
from vorodex.rows.frame import picked

CANDIDATES, ROUNDS = 6, 40
OVERBID = 2  # prices that only just suffice rise too slowly
FEWEST_PLACED = 1024  # rows that look for a place at a time

Nearest = Callable[[Rows, Rows, int], tuple[np.ndarray, np.ndarray]]


def size_limit(rows: int, k: int, balance: float) -> int:
    return max(math.floor(min(balance, k) * rows / k), -(-rows // k))


def cap_sizes(
    rows: Rows, centroids: Rows, labels: np.ndarray, errors: np.ndarray, limit: int, threads: int, device: Device = CPU
) -> None:
    """Change nearest `labels` and their `errors`, in place, so that no cluster has more than `limit` rows."""
    nearest = partial(device.true_nearest, threads=threads)
    _auction(rows, centroids, labels, errors, limit, nearest)
    _evict(rows, centroids, labels, errors, limit, nearest)


def _auction(rows: Rows, centroids: Rows, labels: np.ndarray, errors: np.ndarray, limit: int, nearest: Nearest) -> None:
    """Raise the price of each crowded cluster until enough rows prefer another, which may then be crowded in turn."""
    k, known = centroids.count, np.zeros(len(labels), bool)
    shape = (len(labels), min(CANDIDATES, k))
    candidates, distances, prices = np.empty(shape, np.int32), np.empty(shape, np.float32), np.zeros(k, np.float32)
    for _ in range(ROUNDS):
        excess = np.bincount(labels, minlength=k) - limit
        crowded = np.flatnonzero((excess > 0)[labels])
        if not len(crowded):
            return
        new = crowded[~known[crowded]]
        distances[new], candidates[new] = nearest(picked(rows, new), centroids, shape[1])
        known[new], own, choices = True, labels[crowded], candidates[crowded]
        costs = np.where(choices == own[:, None], np.inf, distances[crowded] + prices[choices])
        best = costs.argmin(axis=1)
        margins = costs[np.arange(len(best)), best] - prices[own] - errors[crowded]
        leaving = _first_in_groups(own, margins, excess)
        np.maximum.at(prices, own[leaving], prices[own[leaving]] + OVERBID * margins[leaving])
        moving, best = crowded[leaving], best[leaving]
        labels[moving], errors[moving] = candidates[moving, best], distances[moving, best]


def _evict(rows: Rows, centroids: Rows, labels: np.ndarray, errors: np.ndarray, limit: int, nearest: Nearest) -> None:
    """Move the rows that lose least by it from crowded clusters to the nearest with room."""
    room = limit - np.bincount(labels, minlength=centroids.count)

    def nearest_with_room(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        roomy = np.flatnonzero(room > 0)
        distances, found = nearest(picked(rows, chosen), picked(centroids, roomy), 1)
        return roomy[found[:, 0]], distances[:, 0]

    crowded = np.flatnonzero(room[labels] < 0)
    if not len(crowded):
        return
    losses = nearest_with_room(crowded)[1] - errors[crowded]
    leaving = _first_in_groups(labels[crowded], losses, -room)
    waiting = crowded[leaving[np.argsort(-losses[leaving], kind="stable")]]
    count = len(waiting)
    while len(waiting):
        # Where many rows want the same few places, as copies of one row do, only as many ask as may find one.
        asking, waiting = waiting[:count], waiting[count:]
        targets, distances = nearest_with_room(asking)
        placed = _first_in_groups(targets, distances - errors[asking], room)
        labels[asking[placed]], errors[asking[placed]] = targets[placed], distances[placed]
        room -= np.bincount(targets[placed], minlength=len(room))
        waiting, count = np.concatenate([np.delete(asking, placed), waiting]), max(2 * len(placed), FEWEST_PLACED)


def _first_in_groups(groups: np.ndarray, keys: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """The places of the `quotas[group]` lowest keys in each group."""
    order = np.lexsort((keys, groups))
    grouped = groups[order]
    return order[np.arange(len(order)) - np.searchsorted(grouped, grouped) < quotas[grouped]]
