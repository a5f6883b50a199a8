"""Nearest centroids in low precision: among all of them, or among the panels that a row lies nearest to."""

import numpy as np

from vorodex.kernels.nearest import MOST_CHOICES, Batch, Route, nearest, seat
from vorodex.kernels.panels import PANEL
from vorodex.kernels.rows import Rows, coded_size
from vorodex.routing.packing import empty_panels, in_order, pack
from vorodex.rows.frame import centred_rows
from vorodex.simd.memory import aligned
from vorodex.threads import spread

GROUPED_FROM = 512  # centroids; fewer are always compared in full
GROUP_SIZE = 60  # leaves a panel some room, so that few centroids are seated far from their first choice
PROBE_LADDER = (1, 2, 3, 4, 6, 8, 11, 14, 18, 24, MOST_CHOICES)
TRIAL_ROWS = 512
PIECE_BYTES = 1 << 19  # a piece's rows stay in the second-level cache while the panels go by


class Router:
    """Holds a packed copy of `centroids`. Call `refresh` after they move.

    With `grouped`, each panel holds centroids that lie together, and `calibrate` decides how many a row visits.
    """

    def __init__(self, centroids: Rows, coded: bool, threads: int, grouped: bool = False) -> None:
        self.centroids, self.coded, self.threads = centroids, coded, threads
        self.probes = 0
        self._rooms: list[Batch] = []
        self._coarse: Router | None = None
        self._panel_of = np.zeros(centroids.count, np.int32)
        if grouped and centroids.count >= GROUPED_FROM:
            count = -(-centroids.count // GROUP_SIZE)
            if 0 < count % PANEL <= count // 12 and (count - count % PANEL) * PANEL >= centroids.count:
                count -= count % PANEL  # a few groups more would cost every row a whole panel
            means = aligned((count, centroids.width), np.float32)
            self.panels = empty_panels(count, centroids.dim, coded, means)
            self.panels.members[::PANEL] = np.arange(count) * centroids.count // count
            pack(centroids, self.panels, threads)
            self._coarse = Router(centred_rows(means, centroids.dim), coded, threads)
            for _ in range(3):
                self.refresh()
        else:
            self.panels = in_order(centroids, coded, threads)
        self._route = Route(panels=self.panels, coarse=self._coarse and self._coarse.panels, panel_of=self._panel_of)

    def refresh(self) -> None:
        """Pack the centroids again. Grouping takes one step of balanced k-means each time."""
        if self._coarse:
            members, count = self.panels.members, self.centroids.count
            choices, distances = self._coarse.nearest(self.centroids, 0, count, min(8, self.panels.count))
            most_to_lose_first = np.argsort(distances[:, 0] - distances[:, 2], kind="stable")
            members[:] = -1
            sizes = np.zeros(self.panels.count, np.int32)
            seat(choices, choices.shape[1], most_to_lose_first, count, sizes, len(sizes), members, self._panel_of)
        pack(self.centroids, self.panels, self.threads)
        if self._coarse:
            self._coarse.refresh()

    def calibrate(self, rows: Rows, start: int, stop: int, previous: np.ndarray | None, tolerance: float) -> None:
        """Visit the fewest panels with which trial rows end within `tolerance` of their error among all."""
        self.probes = 0
        if not self._coarse:
            return
        stop = min(stop, start + TRIAL_ROWS)
        limit = (1 + tolerance) * self.nearest(rows, start, stop, 1, previous)[1].sum(dtype=np.float64)
        worthwhile = 0.7 * self.panels.count - self._coarse.panels.count
        ladder = [probes for probes in PROBE_LADDER if probes < worthwhile]
        for self.probes in ladder:
            if self.nearest(rows, start, stop, 1, previous)[1].sum(dtype=np.float64) <= limit:
                return
        # Among very many panels, the most that a row can visit loses little and saves a great deal.
        self.probes = MOST_CHOICES if worthwhile > 4 * MOST_CHOICES else 0

    def nearest(
        self, rows: Rows, start: int, stop: int, wanted: int, previous: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `wanted` nearest centroids of rows[start:stop], -1 past the last, and their squared distances.

        `previous` holds each row's last centroid or -1, from `start` on.
        """
        count = stop - start
        found, distances = np.empty((count, wanted), np.int32), np.empty((count, wanted), np.float32)
        route = self._route.replace(probes=self.probes) if self.probes else self._route
        last = np.full(count, -1, np.int32) if previous is None else previous
        stride = coded_size(rows.dim) if self.coded else 4 * rows.width
        most = max(PIECE_BYTES // (stride + 128), min(2 * self.panels.count, 4096) if self._coarse else 16)

        def work(low: int, high: int) -> None:
            room = self._take_room(min(most, count), stride)
            nearest(rows, start + low, high - low, route, last[low:], room, wanted, found[low:], distances[low:])
            self._rooms.append(room)

        pieces = -(-count // most)
        if count * self.panels.count * self.panels.words > 1 << 16:
            pieces += -pieces % self.threads
        spread(work, count, -(-count // max(pieces, 1)), self.threads)
        return found, distances

    def _take_room(self, count: int, stride: int) -> Batch:
        try:
            room = self._rooms.pop()
            if len(room.rows) >= count:
                return room
        except IndexError:
            pass
        visits = count * MOST_CHOICES if self._coarse else 0
        return Batch(
            rows=aligned((count, stride), np.uint8),
            stride=stride,
            keys=aligned((count, MOST_CHOICES), np.int32),
            probed=np.empty(visits, np.int32),
            visits=np.empty(visits, np.int32),
            ends=np.empty(self.panels.count + 1, np.int32),
        )
