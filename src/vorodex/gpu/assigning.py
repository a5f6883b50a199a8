"""The nearest centroids of any number of rows, for callers on the host. Rows go through the GPU a piece at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from vorodex.gpu.codes import INT8
from vorodex.gpu.exact import Exact
from vorodex.gpu.keys import Nearest
from vorodex.gpu.router import TRIAL_ROWS, Router
from vorodex.gpu.tensors import loaded, piece_rows
from vorodex.gpu.transfers import fetched, sent
from vorodex.kernels.rows import Rows


class HostRouter:
    """Stands in for `routing.router.Router`. If not `coded`, it is exact."""

    def __init__(self, centroids: Rows, coded: bool, threads: int, grouped: bool, device: torch.device) -> None:
        self.centroids, self.coded, self.threads, self.device = centroids, coded, threads, device
        values = loaded(centroids, device, threads)
        self._inner: Any = Router(values, centroids.dim, INT8, grouped) if coded else Exact(values, centroids.dim)

    def refresh(self) -> None:
        values = loaded(self.centroids, self.device, self.threads)
        if self.coded:
            self._inner.refresh(values)
        else:
            self._inner = Exact(values, self.centroids.dim)

    def calibrate(self, rows: Rows, start: int, stop: int, previous: np.ndarray | None, tolerance: float) -> None:
        if self.coded and self._inner.means is not None:
            trial = self._inner.encode(loaded(rows, self.device, self.threads, start, min(stop, start + TRIAL_ROWS)))
            self._inner.calibrate(fetched(self._inner.trial(trial)), tolerance)

    def nearest(
        self, rows: Rows, start: int, stop: int, wanted: int, previous: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        def begin(values: torch.Tensor, part: slice) -> Callable[[], Nearest]:
            if not self.coded:
                return self._inner.begin(values, wanted)  # type: ignore[no-any-return]
            last = None if previous is None else sent(previous[part], self.device)
            nearest = self._inner.nearest(self._inner.encode(values), wanted, last)
            return lambda: nearest

        return _in_pieces(rows, start, stop, wanted, begin, self.device, self.threads)


def true_nearest(
    rows: Rows, centroids: Rows, wanted: int, device: torch.device, threads: int, advance: Callable[[float], None]
) -> tuple[np.ndarray, np.ndarray]:
    """The squared distances and the numbers of each row's nearest centroids, as from `Exact`."""
    centre = None if rows.centre is None else sent(rows.centre, device)
    exact = Exact(loaded(centroids.replace(centre=None), device, threads), rows.dim, centre)

    def begin(values: torch.Tensor, part: slice) -> Callable[[], Nearest]:
        advance(len(values) / rows.count)
        return exact.begin(values, wanted)

    return _in_pieces(rows.replace(centre=None), 0, rows.count, wanted, begin, device, threads)[::-1]


def _in_pieces(
    rows: Rows,
    start: int,
    stop: int,
    wanted: int,
    begin: Callable[[torch.Tensor, slice], Callable[[], Nearest]],
    device: torch.device,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The next piece is read and sent while the GPU works on this one."""
    count, piece = stop - start, piece_rows(rows.width)
    found, distances = np.empty((count, wanted), np.int32), np.empty((count, wanted), np.float32)
    parts = [slice(first, min(first + piece, count)) for first in range(0, count, piece)]
    pieces = (loaded(rows, device, threads, start + part.start, start + part.stop) for part in parts)
    values = next(pieces, None)
    for part in parts:
        finish, values = begin(values, part), next(pieces, None)
        for out, result in zip((found, distances), finish(), strict=True):
            torch.from_numpy(out[part]).copy_(result)
    return found, distances
