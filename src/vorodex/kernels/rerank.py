"""Ranking candidates again: in int8 with an error bar, and exactly where the bar leaves a doubt."""

import numpy as np

from vorodex.kernels.floats import INFINITY, LONGEST, SHORTEST, f32
from vorodex.kernels.quantised import Decoder, Tables, anchor_of, fine_product, record_score
from vorodex.kernels.rows import BYTE_OFFSET, ERROR, FLOAT32, HEADER, NORM, STEP, Rows, address, prefetch_row, score_row
from vorodex.kernels.select import cut
from vorodex.simd.compiler import inline, routine
from vorodex.simd.memory import Bytes, Floats, Ints, Longs, SignedBytes, Struct, given, prefetch, request, view
from vorodex.simd.vector import LANES, append, bits, dot4, fma, lane_numbers, load, splat, total

AHEAD_BYTES = 6144
STREAM_AHEAD = 1024  # floats
MOST_TIES = 256
VAGUE = f32(0.05)  # an error bar above this share of a distance is not worth keeping
READ_CODED, READ_ORIGINAL, READ_ID, READ_LIST = range(4)


class Part(Struct):
    originals: Rows
    coded: Rows  # if not given, candidates are ranked exactly at once
    ids: Longs
    biases: Floats  # if given, added to scores, times the query's length
    removals: Ints  # for each row, the version that removed it, or 0


class Store(Struct):
    """The rows that one search sees: `split` of them in the base, then the tail."""

    base: Part
    tail: Part
    split: int
    count: int
    version: int  # later removals have not happened yet; 0 if none has
    crowds: Ints  # (start, stop) of each long run of equal rows, in order. Lists hold only ~start
    crowd_count: int
    outsized: int  # whether the base is too large to stay in memory
    decoder: Decoder  # if given, the originals are records of product codes


class Query(Struct):
    values: Floats
    width: int
    by_product: int
    codes: SignedBytes  # of the centred values; padded to whole cache lines
    header: Floats
    total: int
    length: float
    confidence: float  # the largest cosine expected between a rounding error and any one direction
    row: Floats  # room for one
    tables: Tables
    anchor: int  # the last that was met, and its score: a list's rows mostly share one
    anchor_score: float


class Best(Struct):
    """The candidates still in the running, each with the interval that its score lies in."""

    lows: Floats
    highs: Floats
    rows: Ints
    size: int
    capacity: int
    overflowed: int
    wanted: float  # 0 keeps all up to `limit`, repeats included
    leeway: float
    limit: float  # no higher score can win
    scored: int
    trace: Longs  # a log of what was read, as 4 * number + kind; trace[0] counts the entries
    trace_capacity: int  # 0 keeps no log


@inline
def log_read(best: Best, number: int, kind: int) -> None:
    if best.trace_capacity:
        best.trace[0] += 1
        best.trace[min(best.trace[0], best.trace_capacity - 1)] = 4 * number + kind


@inline
def part_of(store: Store, row: int) -> Part:
    return store.base if row < store.split else store.tail


@inline
def place_of(store: Store, row: int) -> int:
    return row if row < store.split else row - store.split


@inline
def removed(store: Store, row: int) -> bool:
    return store.version != 0 and 0 < part_of(store, row).removals[place_of(store, row)] <= store.version


@routine
def _request_rows(store: Store, stored: Rows, rows: Ints, count: int, named: bool) -> None:
    """Ask the disk for all of these rows of the base at once, rather than wait for each in turn."""
    first = 0
    for i in range(1, count + 1):
        if i == count or rows[i] != rows[i - 1] + 1:
            if rows[first] < store.split:
                run = min(i - first, store.split - rows[first])
                request(address(stored, rows[first]), run * stored.stride)
                if named and given(store.base.ids):
                    request(store.base.ids + rows[first], 8 * run)
            first = i


@routine
def _meet_anchor(decoder: Decoder, query: Query, anchor: int) -> None:
    by_product = query.by_product != 0 or decoder.unit != 0
    known = min(max(anchor, 0), decoder.anchors.count - 1)  # damage is found only afterwards
    query.anchor, query.anchor_score = anchor, score_row(query.values, decoder.anchors, known, by_product, query.row)


@inline
def decoded_score(decoder: Decoder, record: Bytes, product: float, query: Query) -> float:
    if anchor_of(record) != query.anchor:
        _meet_anchor(decoder, query, anchor_of(record))
    return record_score(decoder, record, product, query.anchor_score)


@inline
def exact_score(store: Store, row: int, query: Query, best: Best) -> float:
    log_read(best, row, READ_ORIGINAL)
    part = part_of(store, row)
    if given(store.decoder):
        record = address(part.originals, place_of(store, row))
        return decoded_score(store.decoder, record, fine_product(store.decoder, record, query.tables), query)
    found = score_row(query.values, part.originals, place_of(store, row), query.by_product != 0, query.row)
    return found + part.biases[row] * query.length if given(part.biases) else found


@inline
def _beyond(rows: Rows, i: int, query: Query, limit: float) -> bool:
    """Whether one streaming pass shows that a float32 row of a flat list cannot win."""
    if rows.kind != FLOAT32 or rows.dim != rows.width or rows.scale != 1 or query.by_product:
        return False
    values, own, unit = view(address(rows, i), f32), query.values, rows.unit
    sums = norms = splat(0.0)
    for j in range(0, rows.width, LANES):
        prefetch(values, j + STREAM_AHEAD)
        block = load(values, j)
        gap = block - load(own, j)
        sums, norms = fma(block, load(own, j), sums) if unit else fma(gap, gap, sums), fma(block, block, norms)
    if not unit:
        return total(sums) > limit * f32(1.001)
    norm = total(norms)
    return SHORTEST < norm < LONGEST and total(sums) < (f32(0.9999) - f32(0.5) * limit) * np.sqrt(norm)


@routine
def tighten(best: Best) -> None:
    """Lower the limit to what the candidates so far allow, and drop those beyond it."""
    if best.wanted:
        best.limit = min(best.limit, cut(best.highs, best.size, best.wanted, best.leeway))
    end = 0
    for i in range(0, best.size, LANES):
        lows, highs, rows = load(best.lows, i), load(best.highs, i), load(best.rows, i)
        mask = (lows <= best.limit) & (lane_numbers() < best.size - i)
        append(best.lows, end, lows, mask)
        append(best.highs, end, highs, mask)
        end = append(best.rows, end, rows, mask)
    best.size = end


@routine
def _break_ties(store: Store, query: Query, best: Best) -> None:
    """Keep no more rows at the very limit than are wanted, or many equal scores would take quadratic time."""
    settle(store, query, best)
    spare, end = int(best.wanted), 0
    for i in range(best.size):
        spare -= best.lows[i] == best.limit
        best.lows[end], best.highs[end], best.rows[end] = best.lows[i], best.highs[i], best.rows[i]
        end += best.lows[i] < best.limit or spare >= 0
    best.size = end


@routine
def rerank(store: Store, rows: Ints, count: int, query: Query, best: Best) -> None:
    """Score `count` rows and keep those that may win."""
    coded, header = given(store.base.coded), query.header
    lead = min(AHEAD_BYTES // (store.base.coded if coded else store.base.originals).stride + 1, count)
    crowded = min(2 * best.size + int(min(3 * best.wanted, f32(1e6))) + 48, best.capacity)
    best.scored += count
    if best.trace_capacity or store.outsized:
        _request_rows(store, store.base.coded if coded else store.base.originals, rows, count, False)
    for i in range(count if lead < count < 6 * lead else 0):  # starts all page walks at once
        part = part_of(store, rows[i])
        prefetch(address(part.coded if coded else part.originals, place_of(store, rows[i])), 0)
    for i in range(-lead, count):
        if i + lead < count and (coded or i < 0 or rows[i + lead] != rows[i] + lead):  # the CPU follows a run itself
            part = part_of(store, rows[i + lead])
            prefetch_row(part.coded if coded else part.originals, place_of(store, rows[i + lead]))
        if i < 0:
            continue
        row, middle, doubt = rows[i], f32(0), INFINITY
        if coded:
            log_read(best, row, READ_CODED)
            record, sums = address(part_of(store, row).coded, place_of(store, row)), splat(0)
            for j in range(0, query.width, 64):
                sums = dot4(sums, load(record, HEADER + j), load(query.codes, j))
            own = view(record, f32)
            middle = f32(-2) * own[STEP] * header[STEP] * f32(total(sums) - BYTE_OFFSET * query.total)
            norms, error = own[NORM] + header[NORM], f32(2) * (own[ERROR] * own[ERROR] + header[ERROR] * header[ERROR])
            if query.by_product:
                length = np.sqrt(own[NORM])
                middle += store.base.biases[row] * query.length if given(store.base.biases) else f32(0)
                doubt = f32(2) * query.confidence * (query.length * own[ERROR] + length * header[ERROR])
                doubt += f32(1e-6) * length * query.length
            else:
                middle = max(middle + norms, f32(0))
                doubt = f32(2) * query.confidence * np.sqrt(middle * error) + error + f32(1e-6) * norms
            if middle - doubt > best.limit:
                continue
        elif best.limit < INFINITY and _beyond(part_of(store, row).originals, place_of(store, row), query, best.limit):
            log_read(best, row, READ_ORIGINAL)
            continue
        if not doubt <= VAGUE * abs(middle):
            middle, doubt = exact_score(store, row, query, best), f32(0)
            if not middle <= best.limit:
                continue
        repeated = 0
        for j in range(0, best.size if best.wanted else 0, LANES):
            repeated |= bits((load(best.rows, j) == row) & (lane_numbers() < best.size - j))
        size = best.size
        best.lows[size], best.highs[size], best.rows[size] = middle - doubt, middle + doubt, row
        best.size = size + (repeated == 0)
        if best.size >= crowded:
            tighten(best)
            if best.wanted and best.size > 2 * best.wanted + MOST_TIES:
                _break_ties(store, query, best)
            crowded = min(max(crowded, 2 * best.size), best.capacity)
            if 2 * best.size > best.capacity:
                best.overflowed, best.size = 1, 0
    tighten(best)


@routine
def settle(store: Store, query: Query, best: Best) -> None:
    """Give the candidates their exact scores."""
    if best.trace_capacity or store.outsized:
        _request_rows(store, store.base.originals, best.rows, best.size, True)
    for i in range(best.size):  # the first lines start all page walks at once; the CPU follows on by itself
        part, place = part_of(store, best.rows[i]), place_of(store, best.rows[i])
        prefetch(address(part.originals, place), 0)
        prefetch(part.ids, place)
    for i in range(best.size):
        if i + 1 < best.size:
            prefetch_row(part_of(store, best.rows[i + 1]).originals, place_of(store, best.rows[i + 1]))
        if best.lows[i] != best.highs[i]:
            best.lows[i] = best.highs[i] = exact_score(store, best.rows[i], query, best)
    if best.wanted:  # an exact score may lie above its interval, and the old limit would leave too few
        best.limit = INFINITY
    tighten(best)
