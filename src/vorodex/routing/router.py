"""Nearest centroids in low precision: among all of them, or among the panels that a row lies nearest to."""

import numpy as np

from vorodex.kernels.nearest import MOST_CHOICES, Batch, Route, nearest
from vorodex.kernels.rows import Rows, coded_size
from vorodex.routing.groups import Groups
from vorodex.routing.packing import in_order, pack
from vorodex.rows.frame import centred_rows
from vorodex.simd.memory import aligned
from vorodex.threads import spread

GROUPED_FROM = 512  # centroids; fewer are always compared in full
PROBE_LADDER = (1, 2, 3, 4, 5, 6, 8, 11, 14, 18, 24, MOST_CHOICES - 1)
TRIAL_ROWS = 1024
REGROUP_EVERY = 2  # moves; revival, which alone moves a centroid far, comes no more often
PIECE_BYTES = 1 << 19  # a piece's rows stay in the second-level cache while the panels go by


class Router:
    """Holds a packed copy of `centroids`. Call `refresh` after they move.

    With `grouped`, a row visits only `probes` panels of centroids that lie together; 0 stands for all centroids.
    """

    def __init__(self, centroids: Rows, coded: bool, threads: int, grouped: bool = False) -> None:
        self.centroids, self.coded, self.threads = centroids, coded, threads
        self.probes = self.moves = 0
        self._rooms: list[Batch] = []
        self._all = Route(panels=in_order(centroids, coded, threads))
        self._all_stale = self._groups_stale = False
        self.groups = Groups(centroids, coded, threads) if grouped and centroids.count >= GROUPED_FROM else None
        if self.groups:
            self._coarse = Router(centred_rows(self.groups.means, centroids.dim), coded, threads)
            for _ in range(3):
                self._regroup(self.groups)

    def refresh(self) -> None:
        self._all_stale = self._groups_stale = True
        self.moves += 1

    def _regroup(self, groups: Groups) -> None:
        if self.moves % REGROUP_EVERY == 0:
            self._coarse.refresh()
            groups.regroup(self._coarse.nearest)
        groups.pack()
        self._coarse.refresh()
        self._grouped = Route(panels=groups.panels, coarse=self._coarse._route().panels, homes=groups.homes)
        self._groups_stale = False

    def _route(self) -> Route:
        """The panels that `probes` asks for, packed again if the centroids have moved."""
        if self.probes and self.groups:
            if self._groups_stale:
                self._regroup(self.groups)
            return self._grouped.replace(probes=self.probes)
        if self._all_stale:
            pack(self.centroids, self._all.panels, self.threads)
            self._all_stale = False
        return self._all

    def calibrate(self, rows: Rows, start: int, stop: int, previous: np.ndarray | None, tolerance: float) -> None:
        """Visit the fewest panels with which trial rows end within `tolerance` of their error among all."""
        self.probes = 0
        if not self.groups:
            return
        stop = min(stop, start + TRIAL_ROWS)
        limit = (1 + tolerance) * self.nearest(rows, start, stop, 1, previous)[1].sum(dtype=np.float64)
        worthwhile = 0.75 * self._all.panels.count - self._grouped.coarse.count
        ladder = [probes for probes in PROBE_LADDER if probes < worthwhile]
        for self.probes in ladder:
            if self.nearest(rows, start, stop, 1, previous)[1].sum(dtype=np.float64) <= limit:
                return
        # Among very many panels, the most that a row can visit loses little and saves a great deal.
        self.probes = PROBE_LADDER[-1] if worthwhile > 4 * MOST_CHOICES else 0

    def nearest(
        self, rows: Rows, start: int, stop: int, wanted: int, previous: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `wanted` nearest centroids of rows[start:stop], -1 past the last, and their squared distances.

        `previous` holds each row's last centroid or -1, from `start` on.
        """
        count = stop - start
        found, distances = np.empty((count, wanted), np.int32), np.empty((count, wanted), np.float32)
        route = self._route()
        if previous is not None and route.probes:
            route = route.replace(probes=min(route.probes + 1, MOST_CHOICES), hinted=True)
        panels = route.panels
        last = np.full(count, -1, np.int32) if previous is None else previous
        stride = coded_size(rows.dim) if self.coded else 4 * rows.width
        most = max(PIECE_BYTES // (stride + 128), min(2 * self.groups.panels.count, 4096) if self.groups else 16)

        def work(low: int, high: int) -> None:
            room = self._take_room(min(most, count), stride)
            nearest(rows, start + low, high - low, route, last[low:], room, wanted, found[low:], distances[low:])
            self._rooms.append(room)

        pieces = -(-count // most)
        if count * panels.count * panels.words > 1 << 16:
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
        visits = count * MOST_CHOICES if self.groups else 0
        return Batch(
            rows=aligned((count, stride), np.uint8),
            stride=stride,
            keys=aligned((count, MOST_CHOICES), np.int32),
            probed=np.empty(visits, np.int32),
            visits=np.empty(visits, np.int32),
            ends=np.empty(self.groups.panels.count + 1 if self.groups else 0, np.int32),
        )
