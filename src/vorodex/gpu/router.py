"""Nearest centroids in low precision: among all of them, or among the groups that a row lies nearest to."""

import numpy as np
import torch

from vorodex.gpu.codes import Codes, encode, encode_centroids
from vorodex.gpu.keys import Nearest, distances_of, lowest
from vorodex.gpu.nearest import MOST_LANES, Lists, among_all, keys_in_groups
from vorodex.gpu.sums import summed

GROUPED_FROM = 32_768  # centroids; with fewer, the launches that groups need would cost more than they save
AT_HOME = 256  # centroids in a group, on average; as many again are guests
MOST_PROBES = MOST_LANES
TRIAL_ROWS = 4096


class Router:
    """Holds a coded copy of the centroids, so call `refresh` after they move. Nothing here waits for the GPU.

    With `grouped`, a row visits only `probes` groups of centroids that lie together; 0 stands for all centroids.
    """

    def __init__(self, centroids: torch.Tensor, dim: int, precision: torch.dtype, grouped: bool) -> None:
        self.dim, self.precision, self.probes, k = dim, precision, 0, len(centroids)
        self.refresh(centroids)
        self.means = centroids[::AT_HOME].clone() if grouped and k >= GROUPED_FROM else None
        for _ in range(0 if self.means is None else 3):
            self._regroup(self.means)
        self._lists: Lists | None = None

    def refresh(self, centroids: torch.Tensor) -> None:
        self.centroids, self._codes, self._lists = (
            centroids,
            encode_centroids(centroids, self.dim, self.precision),
            None,
        )

    def encode(self, values: torch.Tensor) -> Codes:
        return encode(values, self.dim, self.precision)

    def nearest(self, rows: Codes, wanted: int, previous: torch.Tensor | None = None) -> Nearest:
        """`previous` holds each row's last centroid or -1. A row meets it again, so no miss leaves it worse off."""
        if not self.probes:
            return among_all(rows, self._codes, wanted)
        lists = self._grouped()
        probed = among_all(rows, self._coarse, self.probes).found
        if previous is not None:
            homes = self._homes[previous]
            met = (probed[:, :, None] == homes[:, None, :]).flatten(1).any(1) | (previous < 0)
            probed = torch.cat([probed, homes[:, :1].masked_fill(met[:, None], -1)], 1)
        return lowest(keys_in_groups(rows, lists, probed, wanted).flatten(1), wanted)

    def trial(self, rows: Codes) -> torch.Tensor:
        """The error of some of these rows for each value of `probes`. Only for a router with `means`."""
        rows, lists = rows.first(TRIAL_ROWS), self._grouped()
        keys = keys_in_groups(rows, lists, among_all(rows, self._coarse, MOST_PROBES).found, 1)
        errors = [among_all(rows, self._codes, 1).distances, distances_of(keys[:, :, 0].cummin(1).values)]
        return torch.cat(errors, 1).sum(0, dtype=torch.float64)

    def calibrate(self, errors: np.ndarray, tolerance: float) -> None:
        """Visit the fewest groups with which a `trial` ended within `tolerance` of its error among all."""
        worthwhile = len(self.centroids) // (4 * AT_HOME)  # half as many comparisons as with all
        enough = 1 + np.flatnonzero(errors[1 : worthwhile + 1] <= (1 + tolerance) * errors[0])
        # Among very many groups, the most that a row can visit loses little and saves a great deal.
        self.probes = int(enough[0]) if len(enough) else MOST_PROBES * (worthwhile > 4 * MOST_PROBES)

    def _grouped(self) -> Lists:
        self._lists = self._lists or self._regroup(self.means)
        return self._lists

    def _regroup(self, means: torch.Tensor) -> Lists:
        """Put each centroid in the groups of its two nearest means, and take one step of k-means."""
        nearest = among_all(
            self._codes.first(len(self.centroids)), encode_centroids(means, self.dim, self.precision), 2
        )
        sums = summed(self.centroids, nearest, means)
        sizes = sums.totals[0]
        means += sums.residuals / sizes.clamp(min=1).float()[:, None]
        self._homes, self._coarse = nearest.found, encode_centroids(means, self.dim, self.precision)
        self._coarse.norms[: len(means)].masked_fill_(sizes == 0, torch.inf)  # so a row's first group is never empty
        return Lists.of(self.centroids, self.dim, self.precision, nearest.found, len(means))
