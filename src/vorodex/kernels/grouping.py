"""Connected components, by union-find."""

from vorodex.simd.compiler import inline, kernel
from vorodex.simd.memory import Longs


@inline
def _root(parents: Longs, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@kernel
def join(parents: Longs, first: Longs, second: Longs, count: int) -> None:
    """Put each pair in one group. A parent is never higher than its child."""
    for i in range(count):
        one, other = _root(parents, first[i]), _root(parents, second[i])
        parents[max(one, other)] = min(one, other)
