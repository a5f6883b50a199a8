"""The true nearest centroids, at nearly the speed of float16."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from vorodex.gpu.codes import FLOAT16, FLOAT32, Codes, encode, encode_centroids
from vorodex.gpu.keys import NO_KEY, Nearest, key_of, lowest
from vorodex.gpu.launching import launch_on_rows
from vorodex.gpu.nearest import MOST_LANES, among_all

CANDIDATES = 6
ROUNDING = 1.01 * 2**-11  # the most that float16 moves a row, as a share of its length


class Exact:
    """Candidates are found in float16 and measured in float32. Rows for which that proves nothing start again.

    `centre` is taken off rows and centroids only for the rough comparison, so that measuring loses no digit.
    """

    def __init__(self, centroids: torch.Tensor, dim: int, centre: torch.Tensor | None = None) -> None:
        self.centroids, self.dim, self.centre = centroids, dim, centre
        self._rough = encode_centroids(self._centred(centroids), dim, FLOAT16)
        self._fine = encode_centroids(centroids, dim, FLOAT32)

    def begin(self, values: torch.Tensor, wanted: int) -> Callable[[], Nearest]:
        """Launch most of the work. What is returned waits for it, and does the rest.

        A row's first centroid is its nearest, and the lowest on a tie. The others are nearly the next nearest.
        """
        codes, choices = encode(self._centred(values), self.dim, FLOAT16), max(wanted, CANDIDATES)
        rough = among_all(codes, self._rough, choices)
        nearest = self._measure(values, rough.found, wanted)
        doubtful = ~(_floor(rough) > self._highest_rival(codes, nearest.distances[:, 0]))

        def finish() -> Nearest:
            rows = torch.nonzero(doubtful)[:, 0]
            if len(rows):
                some = values[rows]
                found = among_all(encode(some, self.dim, FLOAT32), self._fine, choices).found
                nearest.found[rows], nearest.distances[rows] = self._measure(some, found, wanted)
            return nearest

        return finish

    def _centred(self, values: torch.Tensor) -> torch.Tensor:
        return values if self.centre is None else values - self.centre

    def _measure(self, values: torch.Tensor, found: torch.Tensor, wanted: int) -> Nearest:
        keys = torch.empty_like(found, dtype=torch.int64)
        launch_on_rows(_measure, *values.shape, values, self.centroids, found, keys, found.shape[1])
        return lowest(keys, wanted)

    def _highest_rival(self, codes: Codes, errors: torch.Tensor) -> torch.Tensor:
        """The highest rough distance that a centroid can have, if it is truly within these squared distances."""
        reach = errors.sqrt()
        lengths = 2 * codes.norms.sqrt() + reach  # the row's and such a centroid's, together
        summing = (32 + self.dim / 4) * 2**-23  # tensor cores cut each partial sum short
        return (reach + ROUNDING * lengths).square() + summing * lengths.square()


def _floor(rough: Nearest) -> torch.Tensor:
    """A rough distance that no other centroid is below: the last, unless a lane ran out before it."""
    lanes = rough.found % MOST_LANES
    last = (lanes[:, :, None] == lanes[:, None, :]).tril(-1).any(2)
    return torch.minimum(rough.distances.masked_fill(~last, torch.inf).amin(1), rough.distances[:, -1])


@triton.jit(do_not_specialize=["choices", "count"])
def _measure(
    values: tl.tensor,
    centroids: tl.tensor,
    found: tl.tensor,
    keys: tl.tensor,
    choices: int,
    count: int,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, SPAN)[None, :]
    x = tl.load(values + row[:, None] * WIDTH + column, (row[:, None] < count) & (column < WIDTH), 0.0)
    for turn in range(choices):
        centroid = tl.load(found + row * choices + turn, row < count, -1).to(tl.int64)
        gaps = x - tl.load(
            centroids + centroid[:, None] * WIDTH + column, (centroid[:, None] >= 0) & (column < WIDTH), 0.0
        )
        key = key_of(tl.sum(gaps * gaps, 1).to(tl.int32, bitcast=True), centroid)
        tl.store(keys + row * choices + turn, tl.where(centroid >= 0, key, NO_KEY), row < count)
