"""Estimating distances from short codes: two bits for each of a residual's leading principal components."""

from vorodex.kernels.floats import f32, i32
from vorodex.kernels.rows import BYTE_OFFSET
from vorodex.simd.compiler import inline, routine
from vorodex.simd.memory import Bytes, Floats, Ints, Longs, SignedBytes, Struct, bytes_at, prefetch, view
from vorodex.simd.vector import LANES, IntVector, dot4, fma, load, quad, reinterpret, splat, store, to_floats

LINE = 64
NO_ROW = 2**31 - 1
AHEAD_BYTES = 4096


class Lists(Struct):
    """Entries in blocks of 16. A block is a cache line for each word of the codes, then three lines of 16 values:

    the constant of the estimate; its factor and the code's error, as two bfloat16; the row. A word holds 16
    components, the j-th at bit 2 * (j // 4) of byte j % 4. Lists without codes have only the line of rows.
    """

    blocks: Bytes  # not given if each list is simply a run of the base's rows
    starts: Longs  # of each list, in blocks or else in rows
    words: int
    size: int  # of a block, in bytes
    repeats: float  # how many of a near row's entries a query expects to meet
    # Rows added since the lists were laid out hang in a chain of blocks per list. Block 0 ends a chain.
    tail_blocks: Bytes
    tail_first: Ints
    tail_next: Ints


class Matrix(Struct):
    """Rows in bytes about 128, as [16 rows][word][row][4 bytes]."""

    data: Bytes
    count: int  # padded, as is `width`
    width: int
    steps: Floats


class Visit(Struct):
    """The blocks that a query is about to scan, and the query's projection."""

    blocks: Longs  # their locations
    bases: Floats  # the score of each block's centroid
    doubts: Floats  # what to take off an estimate per unit of a code's error
    query: SignedBytes
    step: float
    total: int
    weight: float  # of the constants: 1, or for inner products the query's length
    zeros: Bytes


@routine
def multiply(matrix: Matrix, vector: SignedBytes, total: int, step: float, out: Floats) -> None:
    """out = matrix @ vector, for a quantised vector with the given sum and step."""
    width = matrix.width
    for row in range(0, matrix.count, LANES):
        data, first = matrix.data + row * width, splat(-BYTE_OFFSET * total)
        second = third = fourth = splat(0)
        for j in range(0, width, LANES):
            line = load(data, LANES * j)
            first = dot4(first, line, quad(vector, j, line))
            second = dot4(second, load(data, LANES * j + LINE), quad(vector, j + 4, line))
            third = dot4(third, load(data, LANES * j + 2 * LINE), quad(vector, j + 8, line))
            fourth = dot4(fourth, load(data, LANES * j + 3 * LINE), quad(vector, j + 12, line))
        store(out, row, to_floats(first + second + third + fourth) * load(matrix.steps, row) * step)


@inline
def block_products(block: Bytes, step: int, words: int, query: SignedBytes, ahead: Bytes) -> IntVector:
    """The 16 codes times the query. Each field is masked where it lies, and its sum is shifted down afterwards."""
    first = second = third = fourth = splat(0)
    for word in range(words):
        prefetch(ahead, word * step)
        codes, at = load(block, word * step), LANES * word
        first = dot4(first, codes & 0x03, quad(query, at, codes))
        second = dot4(second, codes & 0x0C, quad(query, at + 4, codes))
        third = dot4(third, codes & 0x30, quad(query, at + 8, codes))
        fourth = dot4(fourth, codes & 0xC0, quad(query, at + 12, codes))
    return first + (second >> 2) + (third >> 4) + (fourth >> 6)


@routine
def scan(lists: Lists, visit: Visit, count: int, bounds: Floats) -> None:
    """A likely lower bound on the score of each entry of `count` blocks; infinite where there is none."""
    words, query, step, blocks = lists.words, visit.query, visit.step, visit.blocks
    weight, lead = splat(visit.weight), AHEAD_BYTES // lists.size + 1
    for i in range(min(lead, count)):
        for j in range(0, lists.size - LINE, LINE):
            prefetch(bytes_at(blocks[i]), j)
    middle = to_floats(block_products(visit.zeros, 0, words, query, visit.zeros)) + f32(1.5) * f32(visit.total)
    for i in range(count):
        block, ahead = bytes_at(blocks[i]), bytes_at(blocks[min(i + lead, count - 1)])
        products = (to_floats(block_products(block, LINE, words, query, ahead)) - middle) * step
        prefetch(ahead, words * LINE)
        prefetch(ahead, words * LINE + LINE)
        constants, halves = load(view(block, f32), words * LANES), load(view(block, i32), words * LANES + LANES)
        estimates = fma(reinterpret(halves & -0x10000), products, fma(constants, weight, splat(visit.bases[i])))
        store(bounds, i * LANES, fma(reinterpret(halves << 16), splat(-visit.doubts[i]), estimates))
