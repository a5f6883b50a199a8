"""Seeded rows and plain NumPy measures for the clustering tests."""

import numpy as np


def clumpy(count, dim, seed=0):
    """Overlapping clumps of unequal sizes and widths."""
    rng = np.random.default_rng(seed)
    centres, widths = rng.standard_normal((150, dim)), rng.uniform(0.3, 0.9, (150, 1))
    clump = rng.choice(150, count, p=rng.dirichlet(np.ones(150)))
    return (centres[clump] + widths[clump] * rng.standard_normal((count, dim))).astype(np.float32)


def blobs(count, dim, k, seed=0):
    """Rows in `k` blobs that lie far apart, and the blob of each."""
    rng = np.random.default_rng(seed)
    centres = 20 * rng.permuted(np.tile(np.arange(k), (dim, 1)), axis=1).T
    truth = rng.permutation(count) % k
    return (centres[truth] + rng.standard_normal((count, dim))).astype(np.float32), truth


def squared_distances(a, b):
    a, b = np.asarray(a, np.float64) - np.mean(b, 0), np.asarray(b, np.float64) - np.mean(b, 0)
    return np.maximum(np.square(a).sum(1)[:, None] - 2 * a @ b.T + np.square(b).sum(1), 0)


def error_of(x, centres):
    return squared_distances(x, centres).min(1).mean()


def same_partition(labels, truth):
    return len(set(zip(labels, truth, strict=True))) == len(set(labels)) == len(set(truth))
