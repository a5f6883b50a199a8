"""Rows interleaved 64 at a time, so that one load feeds many dot products, and the tiles that read them."""

from vorodex.kernels.floats import add_scaled, clear, f32, i8, i32, rescale
from vorodex.kernels.rows import BYTE_OFFSET, ERROR, HEADER, NORM, SIGNED_LIMIT, STEP, Rows, quantise, read_centred
from vorodex.simd import CPU
from vorodex.simd.compiler import inline, kernel
from vorodex.simd.memory import Bytes, Floats, Ints, Struct, given, scratch, view
from vorodex.simd.vector import FloatVector, dot4, fma, load, load_tile, quad, store, to_floats

PANEL = 64
TILE_ROWS = 4
TILE_LANES = CPU.tile_lanes
FAR = f32(3e38)  # the squared length of an empty slot


class Panels(Struct):
    """`data` is [panel][word][slot]. A word is one float32 or, if `coded`, four signed bytes."""

    data: Ints
    count: int
    words: int
    coded: int
    members: Ints  # the row in each slot, or -1
    steps: Floats
    norms: Floats
    errors: Floats
    offsets: Ints  # cancel the offset of the unsigned bytes in a dot product
    means: Floats  # if given, receives the mean of each panel


@kernel
def pack_panels(rows: Rows, panels: Panels, start: int, stop: int) -> None:
    """Fill panels[start:stop] with their members."""
    width, words = rows.width, panels.words
    row, codes, header = scratch(width, f32), scratch(width, i8), scratch(3, f32)
    source = view(codes, i32) if panels.coded else view(row, i32)
    for panel in range(start, stop):
        mean, size = panels.means + panel * width, 0
        for slot in range(panel * PANEL, (panel + 1) * PANEL):
            panels.norms[slot], panels.steps[slot] = FAR, 0
            if panels.members[slot] < 0:
                continue
            read_centred(rows, panels.members[slot], row)
            panels.norms[slot] = 0
            if panels.coded:
                panels.offsets[slot] = -BYTE_OFFSET * quantise(row, width, SIGNED_LIMIT, 0, codes, header)
                panels.steps[slot], panels.norms[slot], panels.errors[slot] = header[STEP], header[NORM], header[ERROR]
            target = panels.data + (panel * words * PANEL + slot % PANEL)
            for word in range(words):
                target[word * PANEL] = source[word]
            if given(panels.means):
                if size == 0:
                    clear(mean, width)
                add_scaled(mean, mean, f32(1), row, width)
                size += 1
        if size:
            rescale(mean, f32(1) / f32(size), width)


@inline
def coded_tile(panels: Panels, panel: int, a: Bytes, b: Bytes, c: Bytes, d: Bytes, out: Ints) -> None:
    """Dot products of four coded rows with a panel, as out[4][64]. The sums stay in registers."""
    words = panels.words
    data = view(panels.data + panel * words * PANEL, i8)
    for lane in range(0, PANEL, TILE_LANES):
        sum_a = sum_b = sum_c = sum_d = load_tile(panels.offsets, panel * PANEL + lane)
        for word in range(words):
            values, at = load_tile(data, 4 * (word * PANEL + lane)), HEADER + 4 * word
            sum_a = dot4(sum_a, quad(a, at, values), values)
            sum_b = dot4(sum_b, quad(b, at, values), values)
            sum_c = dot4(sum_c, quad(c, at, values), values)
            sum_d = dot4(sum_d, quad(d, at, values), values)
        store(out, lane, sum_a)
        store(out, lane + PANEL, sum_b)
        store(out, lane + 2 * PANEL, sum_c)
        store(out, lane + 3 * PANEL, sum_d)


@inline
def coded_scores(panels: Panels, slot: int, row: Bytes, products: Ints, norm_weight: float) -> FloatVector:
    """Squared distances from a row to 16 slots, given their dot products; with no weight, -2 x the product."""
    header = view(row, f32)
    norms = (load(panels.norms, slot) + header[NORM]) * norm_weight
    return fma(to_floats(load(products, 0)), load(panels.steps, slot) * (f32(-2) * header[STEP]), norms)


@inline
def float_tile(panels: Panels, panel: int, a: Floats, b: Floats, c: Floats, d: Floats, out: Floats) -> None:
    """Squared distances of four rows from a panel, as out[4][64]. Summing differences avoids cancellation."""
    words = panels.words
    data = view(panels.data + panel * words * PANEL, f32)
    for lane in range(0, PANEL, TILE_LANES):
        sum_a = sum_b = sum_c = sum_d = load_tile(panels.norms, panel * PANEL + lane)
        for word in range(words):
            values = load_tile(data, word * PANEL + lane)
            gap_a, gap_b, gap_c, gap_d = values - a[word], values - b[word], values - c[word], values - d[word]
            sum_a, sum_b = fma(gap_a, gap_a, sum_a), fma(gap_b, gap_b, sum_b)
            sum_c, sum_d = fma(gap_c, gap_c, sum_c), fma(gap_d, gap_d, sum_d)
        store(out, lane, sum_a)
        store(out, lane + PANEL, sum_b)
        store(out, lane + 2 * PANEL, sum_c)
        store(out, lane + 3 * PANEL, sum_d)
