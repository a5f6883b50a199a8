"""The k lowest (score, item) pairs, as a binary heap with the worst on top. Equal scores go to the lower item."""

from vorodex.simd.compiler import inline, kernel, routine
from vorodex.simd.memory import Floats, Longs

NO_ITEM = 2**62


@inline
def before(score: float, item: int, other_score: float, other_item: int) -> bool:
    return (score < other_score) | ((score == other_score) & (item < other_item))


@routine
def replace_worst(scores: Floats, items: Longs, size: int, score: float, item: int) -> None:
    at, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += before(scores[child], items[child], scores[child + 1], items[child + 1])
        if not before(score, item, scores[child], items[child]):
            break
        scores[at], items[at] = scores[child], items[child]
        at, child = child, 2 * child + 1
    scores[at], items[at] = score, item


@routine
def sort_heap(scores: Floats, items: Longs, size: int) -> None:
    for last in range(size - 1, 0, -1):
        score, item = scores[last], items[last]
        scores[last], items[last] = scores[0], items[0]
        replace_worst(scores, items, last, score, item)


@kernel
def sort_heaps(scores: Floats, items: Longs, count: int, size: int) -> None:
    for i in range(count):
        sort_heap(scores + i * size, items + i * size, size)
