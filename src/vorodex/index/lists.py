"""Choosing each row's lists, and laying the entries out in blocks."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from vorodex.cluster.devices import Routing
from vorodex.index.means import IN_MEMORY, Room
from vorodex.kernels.listing import Codebook, choose_lists, place_entries, write_entries
from vorodex.kernels.rows import Rows
from vorodex.kernels.scan import LINE, NO_ROW, Lists
from vorodex.rows.frame import rows_per_piece
from vorodex.simd.vector import LANES
from vorodex.threads import spread

SOAR_WEIGHT = 1.5
CANDIDATES = 20  # nearest centroids among which a row's lists are chosen
ROUTED_AT_ONCE = 1 << 16
CROWD = 16  # more equal rows than this share their entries
_NO_TAIL = np.zeros(1, np.int64)


def nearest_lists(
    rows: Rows,
    start: int,
    candidates: np.ndarray,
    centroids: np.ndarray,
    spill: int,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """For rows from `start`, their `spill` best lists among `candidates`, and the loss of each; see `choose_lists`."""
    count, choices = candidates.shape
    numbers, losses = np.empty((count, spill), np.int32), np.empty((count, spill), np.float32)

    def work(low: int, high: int) -> None:
        given = (rows, start + low, high - low, centroids, candidates[low:], choices, spill, SOAR_WEIGHT)
        choose_lists(*given, numbers[low:], losses[low:])

    spread(work, count, rows_per_piece(rows) // 4 + 1, threads)
    return numbers, losses


def route(
    rows: Rows,
    router: Routing,
    centroids: np.ndarray,
    spill: int,
    hints: np.ndarray | None = None,
    advance: Callable[[float], None] = lambda share: None,
    room: Room = IN_MEMORY,
) -> tuple[np.ndarray, np.ndarray]:
    """`nearest_lists` for all rows, among the candidates that `router` finds."""
    numbers, losses = room.zeros((rows.count, spill), np.int32), room.zeros((rows.count, spill), np.float32)
    for start in range(0, rows.count, ROUTED_AT_ONCE):
        stop = min(start + ROUTED_AT_ONCE, rows.count)
        last = None if hints is None else hints[start:]
        candidates = router.nearest(rows, start, stop, CANDIDATES if spill > 1 else 3, last)[0]
        found = nearest_lists(rows, start, candidates, centroids, spill, router.threads)
        numbers[start:stop], losses[start:stop] = found
        advance((stop - start) / rows.count)
    return numbers, losses


def pieces(count: int) -> Iterator[slice]:
    """So that NumPy's temporary arrays stay small."""
    return (slice(start, start + ROUTED_AT_ONCE) for start in range(0, count, ROUTED_AT_ONCE))


def sizes_of(numbers: np.ndarray, count: int) -> np.ndarray:
    sizes = np.zeros(count + 1, np.int64)  # the last counts the places that hold no list
    for piece in pieces(len(numbers)):
        np.add.at(sizes, numbers[piece].ravel(), 1)
    return sizes[:-1]


def drop_spills(numbers: np.ndarray, losses: np.ndarray, most_loss: float) -> None:
    """Keep a later list only if it is nearly as good for the row as the first: the others are seldom needed."""
    numbers[:, 1:][losses[:, 1:] > most_loss] = -1


def empty_blocks(count: int, words: int, room: Room = IN_MEMORY) -> np.ndarray:
    blocks = room.zeros((count, LINE * (words + 3 if words else 1)), np.uint8)
    blocks.view(np.int32)[:, -LANES:] = NO_ROW
    if words:
        blocks.view(np.float32)[:, words * LANES : (words + 1) * LANES] = np.inf
    return blocks


def as_lists(blocks: np.ndarray | None, starts: np.ndarray, repeats: float = 1.5) -> Lists:
    size = LINE if blocks is None else blocks.shape[1]
    return Lists(blocks=blocks, starts=starts, words=max(size // LINE - 3, 0), size=size, repeats=repeats)


def lay_out(
    rows: Rows,
    names: np.ndarray,
    numbers: np.ndarray,
    book: Codebook,
    count: int,
    words: int,
    threads: int,
    room: Room = IN_MEMORY,
) -> tuple[np.ndarray, np.ndarray]:
    """The blocks and starts of `count` lists that hold each row in its `numbers`, under its name."""
    starts = np.concatenate([[0], np.cumsum(-(-sizes_of(numbers, count) // LANES))])
    blocks = empty_blocks(int(starts[-1]), words, room)
    enter(rows, names, numbers, book, as_lists(blocks, starts), starts[:-1] * LANES, _NO_TAIL, threads)
    return blocks, starts


def enter(
    rows: Rows,
    names: np.ndarray,
    numbers: np.ndarray,
    book: Codebook,
    lists: Lists,
    ends: np.ndarray,
    used: np.ndarray,
    threads: int,
) -> None:
    """Write the rows' entries after those that `ends` and `used` tell of; see `place_entries`."""
    spill = numbers.shape[1]

    def work(first: int, places: np.ndarray, start: int, stop: int) -> None:
        write_entries(rows, first + start, first + stop, names, numbers, spill, places[start:], book, lists.words)

    for piece in pieces(len(numbers)):
        places = np.empty(numbers[piece].shape, np.int64)
        place_entries(numbers[piece], places.size, lists, ends, used, places)
        spread(partial(work, piece.start, places), len(places), rows_per_piece(rows), threads)


def find_crowds(take: Callable[[np.ndarray], np.ndarray], hashes: np.ndarray) -> list[np.ndarray]:
    """The places of each large set of equal rows. `take` gives the rows at some places."""
    if len(hashes) <= CROWD:
        return []
    ordered = np.sort(hashes)
    common = np.unique(ordered[CROWD:][ordered[CROWD:] == ordered[:-CROWD]])
    if not len(common):
        return []
    del ordered
    places = np.flatnonzero(common[common[:-1].searchsorted(hashes)] == hashes)
    places = places[np.argsort(hashes[places], kind="stable")]
    alike = np.split(places, np.flatnonzero(np.diff(hashes[places])) + 1)

    def equal(crowd: np.ndarray) -> np.ndarray:  # equal hashes are only a hint
        parts = np.array_split(crowd, 1 + len(crowd) // 1024)
        return np.concatenate([part[(take(part) == take(crowd[:1])).all(axis=1)] for part in parts])

    return [equal(crowd) for crowd in alike]


def arrange(keys: np.ndarray, crowds: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows by `keys`, with the crowds last, and each crowd's start and stop in it."""
    keys = keys.astype(np.int64)
    for number, crowd in enumerate(crowds):
        keys[crowd] = 2**31 + number
    keys <<= 31
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()  # a stable argsort, but vectorised and in place
    order = np.bitwise_and(keys, 2**31 - 1, out=keys)
    sizes = np.array([len(crowd) for crowd in crowds], np.int64)
    stops = len(order) - sizes.sum() + np.cumsum(sizes)
    return order, np.stack([stops - sizes, stops], axis=1).astype(np.int32)


def name_entries(numbers: np.ndarray, first: int, crowds: np.ndarray) -> np.ndarray:
    """Names for rows from `first` on. Of a crowd, only the first row keeps its lists, and its name is complemented."""
    names = np.arange(first, first + len(numbers), dtype=np.int32)
    for start, stop in crowds[crowds[:, 0] >= first] - first:
        numbers[start + 1 : stop], names[start] = -1, ~names[start]
    return names
