"""Panels of centroids that lie together, so that a row need visit only a few."""

from collections.abc import Callable

import numpy as np

from vorodex.kernels.floats import padded
from vorodex.kernels.panels import PANEL
from vorodex.kernels.rows import Rows
from vorodex.kernels.seating import CHOICES, Seating, copy_guests, seat
from vorodex.routing.packing import empty_panels, pack
from vorodex.rows.frame import picked, to_floats
from vorodex.threads import spread

# Half of each panel is left for guests. On text embeddings that finds the same centroids in 2.5x fewer visits.
# With very many centroids, comparing a row with the means of twice as many panels would cost more than it saves.
AT_HOME, AT_HOME_IF_MANY, MANY = 32, 48, 32_768


class Groups:
    """Overlapping panels of `centroids`, and the `means` of those at home in each."""

    def __init__(self, centroids: Rows, coded: bool, threads: int) -> None:
        self.centroids, self.threads = centroids, threads
        k = centroids.count
        count = -(-k // (AT_HOME if k < MANY else AT_HOME_IF_MANY))
        if count > PANEL:  # the means are compared a whole panel at a time
            count = padded(count - PANEL // 3, PANEL)
        self.means = to_floats(picked(centroids, np.arange(count) * k // count))
        self.panels = empty_panels(count, centroids.dim, coded)
        self.homes = np.zeros(k, np.int32)
        self._residents = self.panels.replace(members=self.panels.members.copy(), means=self.means)

    def arrays(self) -> dict[str, np.ndarray]:
        """All that `pack` goes by."""
        seats = {"group_members": self.panels.members, "group_residents": self._residents.members}
        return {"group_means": self.means, "group_homes": self.homes, **seats}

    def regroup(self, nearest_means: Callable[[Rows, int, int, int], tuple[np.ndarray, np.ndarray]]) -> None:
        """Take one step of balanced k-means on the centroids. They must then be packed."""
        k, panels = self.centroids.count, self.panels
        choices, distances = nearest_means(self.centroids, 0, k, CHOICES)
        margins = distances - distances[:, :1]
        panels.members[:] = self._residents.members[:] = -1
        seating = Seating(
            count=k,
            panels=panels.count,
            choices=choices,
            order=np.argsort(-margins[:, 2]),  # those with the most to lose choose first
            guest_order=np.argsort(margins, axis=None),
            sizes=np.zeros(panels.count, np.int32),
            homes=self.homes,
            residents=self._residents.members,
            members=panels.members,
        )
        seat(seating)

    def pack(self) -> None:
        panels = self.panels
        pack(self.centroids, self._residents, self.threads)
        piece = max(1, 4096 // panels.words)
        spread(lambda start, stop: copy_guests(panels, self.homes, start, stop), panels.count, piece, self.threads)
