"""Searching some lists: scan their blocks, then rank the entries whose bounds leave them a chance."""

import numpy as np

from vorodex.kernels.floats import INFINITY, f32, i32
from vorodex.kernels.quantised import fine_product, rough_products
from vorodex.kernels.rerank import READ_LIST, Best, Query, Store, decoded_score, log_read, removed, rerank
from vorodex.kernels.rows import Rows
from vorodex.kernels.scan import LINE, Lists, Visit, scan
from vorodex.kernels.select import rough_cut, sift
from vorodex.simd.compiler import inline, routine
from vorodex.simd.lookups import AVAILABLE, ROWS
from vorodex.simd.memory import Bytes, Floats, Ints, Longs, Struct, bytes_at, given, location, prefetch, scratch, view
from vorodex.simd.vector import LANES, append, load

PIECE_BLOCKS = 1024  # scanned before their candidates are ranked
RECENT = 512
FEW_PASSED = 12  # rows of a run that wait to be ranked, and so to lower the limit


class Level(Struct):
    lists: Lists
    store: Store


class Workspace(Struct):
    """All that one thread writes to."""

    queries: Rows
    query: Query
    best: Best
    visit: Visit
    projected: Floats
    projected_header: Floats
    probes: Ints  # the lists to scan
    probe_scores: Floats
    bounds: Floats
    places: Ints  # of the bounds that are left, among the blocks' entries
    counting: Ints  # 0, 1, 2, ...
    spare: Floats
    picks: Ints
    rows: Ints
    allowed: Bytes  # if given, a bit for each row of the level in hand
    share: float
    copies: int
    met: int
    passed: int
    scanned: int
    recent: Longs  # rows that were just ranked, plus `round`
    round: int
    in_python: Longs  # shared by all threads: whether one has left a search and not yet begun its next
    remoteness: float
    counters: Longs  # STATUS: why a call ended early; then running totals for the lists of rows


@inline
def eligible(stored: Store, allowed: Bytes, row: int) -> bool:
    return (not given(allowed) or (allowed[row >> 3] >> (row & 7)) & 1 != 0) and not removed(stored, row)


@routine
def _rank_entries(level: Level, work: Workspace, picks: Ints, picked: int) -> None:
    """Rank the rows of the entries at the given places among the visited blocks."""
    stored, blocks, rows, size = level.store, work.visit.blocks, work.rows, 0
    offset, recent = level.lists.size - LINE, work.recent
    for i in range(picked):
        prefetch(bytes_at(blocks[picks[i] >> 4]), offset)
    for i in range(picked):
        row = int(view(bytes_at(blocks[picks[i] >> 4]) + offset, i32)[picks[i] & 15])
        stop = row + 1
        if row < 0:
            row, low, high = ~row, 0, stored.crowd_count
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if stored.crowds[2 * middle] <= row else (low, middle)
            stop = max(row + 1, stored.crowds[2 * low - 1] if low else 0)
        taken, stop = 0, min(stop, stored.count)
        work.met += row < stop
        for member in range(row, stop):
            if not eligible(stored, work.allowed, member):
                continue
            if taken == work.copies:
                break
            work.passed += taken == 0
            taken += 1
            rows[size], mark = member, work.round + member
            size += recent[member % RECENT] != mark  # spares most rows that were met in another list too
            recent[member % RECENT] = mark
            if size == PIECE_BLOCKS:
                rerank(stored, rows, size, work.query, work.best)
                size = 0
    if size:
        rerank(stored, rows, size, work.query, work.best)


@routine
def _drain(level: Level, work: Workspace, blocks: int) -> None:
    """Scan the visited blocks, then rank their entries, lowest bounds first, until no bound is under the limit."""
    best, bounds, places, size = work.best, work.bounds, work.counting, blocks * LANES
    work.scanned += size
    if level.lists.words == 0:
        stored, found = level.store, 0
        if given(work.allowed) or stored.version or stored.crowd_count:
            _rank_entries(level, work, places, size)
            return
        for i in range(blocks):
            rows = load(view(bytes_at(work.visit.blocks[i]), i32), 0)
            found = append(work.picks, found, rows, (rows >= 0) & (rows < stored.count))
        rerank(stored, work.picks, found, work.query, best)
        return
    scan(level.lists, work.visit, blocks, bounds)
    wanted, done = min((best.wanted * level.lists.repeats + f32(4)) / work.share, f32(1e9)), -INFINITY
    while done < best.limit:
        if best.limit < INFINITY or done > -INFINITY:
            size, places = sift(bounds, places, size, done, best.limit, bounds, work.places), work.places
        if (size <= wanted and best.leeway == INFINITY) or not best.wanted or size < 2 * LANES:
            upto = INFINITY
        else:
            upto = rough_cut(bounds, size, wanted, best.leeway, work.spare)
        _rank_entries(level, work, work.picks, sift(bounds, places, size, done, upto, work.spare, work.picks))
        wanted, done = min(wanted * f32(2), f32(1e9)), upto if upto > done else INFINITY


@routine
def _search_runs(level: Level, work: Workspace, probes: int) -> None:
    """Lists that are runs of product codes. The nearest goes first, since it sets the lowest limit."""
    stored, query, best, starts = level.store, work.query, work.best, level.lists.starts
    records, decoder, stride = stored.base.originals.data, stored.decoder, stored.base.originals.stride
    products = scratch(ROWS, f32)
    nearest, size, plain = 0, 0, not given(work.allowed) and stored.version == 0
    for i in range(probes):
        prefetch(records, starts[work.probes[i]] * stride)
        nearest = i if work.probe_scores[i] < work.probe_scores[nearest] else nearest
    for i in range(probes):
        number, following = work.probes[(nearest + i) % probes], work.probes[(nearest + i + 1) % probes]
        start, stop, skipped = starts[number], starts[number + 1], 0
        for first in range(start, stop, ROWS):
            last, rough = min(first + ROWS, stop), AVAILABLE and first + ROWS + 1 < stored.split
            upcoming = last if last < stop else starts[following]
            ahead, share = records + upcoming * stride, min(ROWS * stride // (last - first) + 1, 4 * stride)
            if rough:
                rough_products(decoder, records + first * stride, query.tables, products)
            for row in range(first, last):
                for j in range(0, share, LINE):  # between rows, since a burst would stall
                    prefetch(ahead, (row - first) * share + j)
                if not (plain or eligible(stored, work.allowed, row)):
                    skipped += 1
                    continue
                record = records + row * stride
                product = products[row - first] if rough else fine_product(decoder, record, query.tables)
                score = decoded_score(decoder, record, product, query)
                if score < best.limit or (score == best.limit and not best.wanted):
                    work.rows[size] = row
                    size += 1
            if size >= FEW_PASSED:
                rerank(stored, work.rows, size, query, best)
                size = 0
        work.scanned += stop - start
        work.met += stop - start
        work.passed += stop - start - skipped
    if size:
        rerank(stored, work.rows, size, query, best)


@routine
def search_lists(level: Level, work: Workspace, probes: int, margin: float, blur: float) -> None:
    lists, visit, query, filled = level.lists, work.visit, work.query, 0
    size, blocks, bases, doubts = lists.size, visit.blocks, visit.bases, visit.doubts
    if not given(lists.blocks):
        _search_runs(level, work, probes)
    laid_out = size if given(lists.blocks) else 0
    for i in range(probes):
        prefetch(lists.blocks, lists.starts[work.probes[i]] * laid_out)
    for i in range(probes):
        number, base = work.probes[i], work.probe_scores[i]
        log_read(work.best, number, READ_LIST)
        reach = query.length if query.by_product else np.sqrt(max(base, f32(0)))
        doubt = f32(2) * (margin * reach + blur)
        block = location(lists.blocks) + lists.starts[number] * laid_out
        stop = location(lists.blocks) + lists.starts[number + 1] * laid_out
        chained = lists.tail_first[number] if given(lists.tail_first) else 0
        while block < stop or chained:
            if block >= stop:
                block, chained = location(lists.tail_blocks) + chained * size, lists.tail_next[chained]
                stop = block + size
            blocks[filled], bases[filled], doubts[filled] = block, base, doubt
            filled, block = filled + 1, block + size
            if filled == PIECE_BLOCKS:
                _drain(level, work, filled)
                filled = 0
    if filled:
        _drain(level, work, filled)


@inline
def begin(work: Workspace, wanted: float, leeway: float, limit: float, allowed: Bytes, share: float) -> None:
    best = work.best
    best.size, best.wanted, best.leeway, best.limit, best.scored = 0, wanted, leeway, limit, 0
    work.allowed, work.share, work.met, work.passed, work.scanned = allowed, share, 0, 0, 0
    work.round += 1 << 31
