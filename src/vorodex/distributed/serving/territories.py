"""Grouping centroids into shards of equal size, so that few neighbours end up in different ones."""

import numpy as np
from scipy import sparse

SLACK = 1.1  # the most rows in a shard, as a multiple of the mean
TRIES, MIXING_STEPS, SWEEPS = 8, 60, 40
MOVING = 0.7  # the share that move in one sweep: if all did, neighbours would keep changing places


def territories(nearest: np.ndarray, count: int, shards: int, rng: np.random.Generator) -> np.ndarray:
    """The shard of each of `count` centroids. `nearest` holds the nearest few centroids of some rows."""
    sizes, first, others = np.bincount(nearest[:, 0], minlength=count), nearest[:, :1], nearest[:, 1:]
    pairs = np.broadcast_to(first, others.shape).ravel(), others.ravel()
    links = sparse.coo_array((np.ones(others.size), pairs), (count, count)).tocsr()
    links = links + links.T
    tried = []
    for _ in range(TRIES):
        homes = _refined(_halved(links, sizes, shards, rng), links, sizes, shards, rng)
        crowding = max(np.bincount(homes, sizes).max() * shards / sizes.sum(), SLACK)
        tried.append(((crowding, np.count_nonzero(homes[first] != homes[others])), homes))
    return min(tried, key=lambda attempt: attempt[0])[1]


def _halved(links: sparse.csr_array, sizes: np.ndarray, shards: int, rng: np.random.Generator) -> np.ndarray:
    """Cut in two, again and again, across the direction in which a random walk mixes most slowly."""
    homes = np.zeros(len(sizes), np.int32)
    if shards == 1 or len(sizes) < 2:
        return homes
    degrees, values = links.sum(axis=1) + 1e-9, rng.standard_normal(len(sizes))
    for _ in range(MIXING_STEPS):
        values += links @ values / degrees
        values -= np.average(values, weights=degrees)
    order, left = np.argsort(values), shards // 2
    cut = np.abs(sizes[order].cumsum() - sizes.sum() * left / shards).argmin() + 1
    for side, first, count in ((order[:cut], 0, left), (order[cut:], left, shards - left)):
        homes[side] = first + _halved(links[side][:, side], sizes[side], count, rng)
    return homes


def _refined(
    homes: np.ndarray, links: sparse.csr_array, sizes: np.ndarray, shards: int, rng: np.random.Generator
) -> np.ndarray:
    """Move centroids to the shard that they have most links to, where it has room."""
    loads, everyone = np.bincount(homes, sizes, shards), np.arange(len(homes))
    most, least = SLACK * loads.mean(), loads.mean() / SLACK**2
    for _ in range(SWEEPS):
        pulls = (links @ sparse.csr_array((np.ones(len(homes)), (everyone, homes)), (len(homes), shards))).tocoo()
        strongest = np.zeros(len(homes), np.int64)  # its links to a shard, whether that is its own, and the shard
        np.maximum.at(
            strongest,
            pulls.row,
            (2 * pulls.data.astype(np.int64) + (pulls.col == homes[pulls.row])) * shards + pulls.col,
        )
        best = np.where(strongest, strongest % shards, homes)
        able = (best != homes) & (loads[best] + sizes <= most) & (loads[homes] - sizes >= least)
        if not able.any():
            break
        for centroid in rng.permutation(np.flatnonzero(able)):
            old, new, size = homes[centroid], best[centroid], sizes[centroid]
            if loads[new] + size <= most and loads[old] - size >= least and rng.random() < MOVING:
                loads[old], loads[new], homes[centroid] = loads[old] - size, loads[new] + size, new
    return homes
