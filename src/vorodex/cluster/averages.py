"""The running state of a fit, and the rules that update it. A back end does the arithmetic on whole rows.

The rules run on NumPy arrays, and on the tensors that a GPU puts in their place.
"""

import math

import numpy as np

from vorodex.cluster.settings import Step
from vorodex.simd.memory import aligned


class Running:
    """Per cluster, a running count and mean: the paper's running sum is their product.

    `closing` is a second mean that forgets little or nothing, and is the result of the fit.
    """

    def __init__(self, seeds: np.ndarray) -> None:
        self.centroids, self.closing, self.axes = (aligned(seeds.shape, np.float32) for _ in range(3))
        self.centroids[:] = seeds
        self.counts, self.closing_counts, self.removal_costs = np.zeros((3, len(seeds)))
        # A cluster of a few far rows is met once a pass, and would look free to remove in between.
        self.pass_costs, self.pass_done = np.zeros((2, len(seeds))), np.zeros(1)  # in this pass and the last
        self.pass_rows = np.zeros((2, len(seeds)))
        self.gains, self.closing_gains, self.spreads = np.zeros((3, len(seeds)), np.float32)
        self.rivals = np.arange(len(seeds), dtype=np.int32)

    def absorb(self, rows: np.ndarray, mass: np.ndarray, removal_costs: np.ndarray, step: Step) -> None:
        """Blend a batch into the counts, and set how far each mean moves per unit of summed residual."""
        self.removal_costs += step.size * (removal_costs - self.removal_costs)
        if self.pass_done[0] > 1 - step.share / 2:
            self.pass_costs[1], self.pass_costs[0], self.pass_done[0] = self.pass_costs[0], 0, 0
            self.pass_rows[1], self.pass_rows[0] = self.pass_rows[0], 0
        self.pass_rows[0] += rows
        self.pass_costs[0] += step.share * removal_costs
        self.pass_done += step.share
        self.counts += step.size * (mass - self.counts)
        self.gains[:] = step.size * (mass > 0) / (self.counts + (mass == 0))
        if step.closing is not None:
            self.closing_counts *= step.closing
            self.closing_counts += mass
            self.closing_gains[:] = (mass > 0) / (self.closing_counts + (mass == 0))

    def half_offsets(self, donors: np.ndarray) -> np.ndarray:
        """From each centroid to the mean of one half of its cluster, cut across its long axis."""
        offsets, counts = self.axes[donors], self.counts[donors]
        offsets *= (2 / math.pi * self.spreads[donors] / (counts + (counts == 0)))[:, None] ** 0.5
        return offsets  # type: ignore[no-any-return]

    def split(self, donors: np.ndarray, moved: np.ndarray, offsets: np.ndarray) -> None:
        """Put each moved centroid and its donor on opposite sides of where the donor was."""
        for means in (self.centroids, self.closing):
            means[moved] = means[donors] + offsets
            means[donors] -= offsets
        # What removing either half would cost is what the split gained.
        self.removal_costs[moved] = self.removal_costs[donors] = 4 / math.pi * self.spreads[donors]
        for forgotten in (self.pass_costs, self.pass_rows):  # a plain 0 would be sent to a GPU, and waited for
            forgotten[:, moved] = forgotten[:, donors] = 0 * forgotten[:, donors]
        for halved in (self.counts, self.closing_counts):
            halved[moved] = halved[donors] = halved[donors] / 2
        self.axes[moved] = self.axes[donors]
        self.spreads[moved] = self.spreads[donors] = self.spreads[donors] * (1 - 2 / math.pi) / 2
        self.rivals[moved], self.rivals[donors] = donors, moved

    def restart(self, moved: np.ndarray, places: np.ndarray) -> None:
        self.centroids[moved], self.counts[moved], self.closing_counts[moved] = places, 0, 0

    def assume(self, shares: np.ndarray, batch_size: int, rows: float) -> None:
        """Take the centroids as the means of `rows` rows, dealt out in these shares."""
        self.closing[:], self.counts[:], self.closing_counts[:] = self.centroids, shares * batch_size, shares * rows

    def result(self) -> np.ndarray:
        unseen = self.closing_counts == 0
        self.closing[unseen] = self.centroids[unseen]
        return self.closing
