"""The true nearest rows of many queries."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from vorodex.kernels.exact import Queries, improve, improve_directly, tabulate
from vorodex.kernels.floats import padded
from vorodex.kernels.heap import NO_ITEM, sort_heaps
from vorodex.kernels.panels import PANEL
from vorodex.kernels.rows import Rows, coded_size
from vorodex.routing.packing import in_order
from vorodex.rows.frame import encode, rows_per_piece, to_floats
from vorodex.threads import spread

SLAB_BYTES = 1 << 23  # rows are coded a slab at a time, which then stays in the last cache
PIECE_PRODUCTS = 1 << 30
FEW_QUERIES = 3


def true_nearest(
    queries: Rows,
    parts: Sequence[Rows],
    k: int,
    threads: int,
    by_product: bool = False,
    hints: np.ndarray | None = None,
    advance: Callable[[float], None] = lambda share: None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's k lowest scores and their rows, numbered through `parts`; infinity and NO_ITEM past the last.

    `hints` (for k = 1) are likely winners, and only save time. `advance` is told each share of the work.
    """
    scores, items = np.full((queries.count, k), np.inf, np.float32), np.full((queries.count, k), NO_ITEM)
    plain, pairs = queries.replace(centre=None), queries.count * sum(rows.count for rows in parts)

    def block(start: int, stop: int) -> Queries:
        return Queries(
            panels=in_order(queries, True, 1, start, stop) if queries.count > FEW_QUERIES else None,
            values=to_floats(plain, start, stop),
            count=stop - start,
            by_product=by_product,
            k=k,
            scores=scores[start:stop],
            items=items[start:stop],
            hints=None if hints is None else hints[start:stop],
        )

    def through_slab(rows: Rows, slab: Rows, first: int, first_item: int, start: int, stop: int) -> None:
        improve(block(start, stop), rows, slab, first, first_item)
        advance((stop - start) * slab.count / pairs)

    def directly(rows: Rows, first_item: int, start: int, stop: int) -> None:
        own = block(0, queries.count).replace(scores=scores.copy(), items=items.copy())
        improve_directly(own, rows, start, stop, first_item)
        heaps.append((own.scores, own.items))

    first_item, heaps = 0, [(scores, items)]
    for rows in parts if queries.count else ():
        if queries.count <= FEW_QUERIES:
            piece = max(16 * rows_per_piece(rows), 16 * k)
            spread(partial(directly, rows, first_item), rows.count, piece, threads)
        else:
            slab_rows = SLAB_BYTES // coded_size(rows.dim)
            for first in range(0, rows.count, slab_rows):
                slab = encode(rows, threads, first, min(first + slab_rows, rows.count))
                piece = min(PIECE_PRODUCTS // (slab.count * rows.width), (1 << 18) // rows.width)
                piece = padded(max(1, min(piece, max(queries.count // threads, piece // 8))), PANEL)
                spread(partial(through_slab, rows, slab, first, first_item), queries.count, piece, threads)
        first_item += rows.count
    if len(heaps) > 1:
        return merged(heaps, k)
    if k > 1:
        sort_heaps(scores, items, len(scores), k)
    return scores, items


def merged(results: Sequence[tuple[np.ndarray, np.ndarray]], k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k lowest of several scores and items for the same queries."""
    scores, items = (np.hstack(side) for side in zip(*results, strict=True))
    order = np.lexsort((items, scores))[:, :k]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(items, order, 1)


def all_distances(rows: Rows, others: Rows, threads: int) -> np.ndarray:
    """The table of squared distances."""
    table = np.empty((rows.count, others.count), np.float32)
    panels = in_order(others.replace(centre=None), False, threads)
    piece = max(4, PIECE_PRODUCTS // 8 // (panels.count * PANEL * rows.width))
    spread(lambda start, stop: tabulate(rows, start, stop, panels, others.count, table), rows.count, piece, threads)
    return table
