"""One query from start to finish: project it, find its lists, scan them, and rank the likeliest rows again.

The centroids are themselves kept in coded lists, under a few groups, so routing is the same search one level up.
"""

import numpy as np

from vorodex.kernels.floats import INFINITY, SHORTEST, add_scaled, f32, inner
from vorodex.kernels.probe import PIECE_BLOCKS, Level, Workspace, begin, eligible, search_lists
from vorodex.kernels.quantised import fill_tables
from vorodex.kernels.rerank import READ_ID, log_read, part_of, place_of, rerank, settle
from vorodex.kernels.rows import (
    ERROR,
    NORM,
    SIGNED_LIMIT,
    STEP,
    address,
    prefetch_row,
    quantise,
    read_row,
    usable,
)
from vorodex.kernels.scan import Matrix, multiply
from vorodex.kernels.select import cut, rough_cut, sift
from vorodex.simd.compiler import inline, kernel, routine
from vorodex.simd.memory import Bytes, Floats, Ints, Longs, Struct, exchange, given, view
from vorodex.simd.vector import LANES, count, load, splat, store

MOST_BOOST = f32(1e5)  # past this much more effort for want of rows, every row is ranked
REMOTE_BOOST = f32(16)  # enough for queries of another kind; only those far beyond all rows get more
MOST_SPINS = 1000  # a few microseconds
DONE, UNUSABLE, OVERFLOW, LONG_TRACE = range(4)
STATUS, SCANNED, RANKED, PROBED = range(4)


class Searchable(Struct):
    """One state of an index."""

    rows: Level
    listed: int  # rows from here on are in no list, and every query ranks them
    centroids: Level
    projection: Matrix
    groups: Matrix  # the projections of the points that the centroids are listed under
    group_norms: Floats  # for inner products, their biases
    radius: float  # the typical length of a residual
    unscale: float  # brings a score to the user's units, applied twice so that it cannot overflow
    halve: float


class Filter(Struct):
    rows: Bytes  # a bit for each
    lists: Bytes  # if given, a bit for each list that holds a match
    matches: Ints
    count: int
    share: float  # of all rows


class Effort(Struct):
    k: int  # 0 asks for all rows up to `limit`
    limit: float
    probes: float
    leeway: float  # infinite for exactly `probes` lists; otherwise fewer, the more the nearest list stands out
    groups: float
    remote: float  # a query that is more remote than this from its nearest centroid is unlike the trial queries,
    remote_power: float  # and probes more lists by this power of the ratio
    remoteness: Floats  # if given, receives each query's
    cost: float  # the bytes that a query is expected to read, or 0 if it must go through the lists whatever the cost
    margin: float  # the cosine allowed for between a code's error and the query
    route_margin: float
    confidence: float
    named: int  # whether to return ids rather than row numbers
    copies: int  # the most rows to take from one crowd
    exhaustive: int  # whether to rank every row, and use no list
    among: Filter
    live_share: float
    least_share: float  # if fewer of the likely rows pass the filter, the lists are not trusted


@routine
def _route(index: Searchable, work: Workspace, effort: Effort, boost: float, blur: float) -> int:
    """Leave the lists to probe, and their centroids' scores, in the workspace. Returns their number."""
    query, best, visit, groups, scores = work.query, work.best, work.visit, index.groups, work.bounds
    multiply(groups, visit.query, visit.total, f32(-2) * visit.step, scores)
    own = (f32(0) if query.by_product else query.header[NORM]) - f32(2) * blur * query.length
    for i in range(0, groups.count, LANES):
        store(scores, i, load(scores, i) + load(index.group_norms, i) * visit.weight + own)
    leeway = effort.leeway * index.radius * (query.length if query.by_product else index.radius)
    if not leeway > 0:
        leeway = INFINITY
    upto = rough_cut(scores, groups.count, effort.groups * boost, leeway, work.spare)
    probes = sift(scores, work.counting, groups.count, -INFINITY, upto, work.probe_scores, work.probes)
    trace_capacity, best.trace_capacity = best.trace_capacity, 0  # the router is small, and is verified whole
    begin(work, effort.probes * boost, leeway, INFINITY, effort.among.lists, f32(1))
    search_lists(index.centroids, work, probes, effort.route_margin, blur)
    if index.rows.lists.words == 0 and not given(
        index.rows.store.decoder
    ):  # flat lists promise the very nearest centroids
        settle(index.centroids.store, query, best)
    best.trace_capacity = trace_capacity
    for i in range(best.size):
        best.highs[i] = f32(0.5) * (best.lows[i] + best.highs[i])
    upto = cut(best.highs, best.size, best.wanted, leeway)
    return sift(best.highs, best.rows, best.size, -INFINITY, upto, work.probe_scores, work.probes)


@inline
def _remoteness(index: Searchable, work: Workspace, probes: int) -> float:
    """The score of the nearest centroid; for inner products, 1 - the cosine with it."""
    nearest = 0
    for i in range(probes):
        nearest = i if work.probe_scores[i] < work.probe_scores[nearest] else nearest
    if not probes or not work.query.by_product:
        return work.probe_scores[nearest] if probes else f32(0)
    part, number = index.centroids.store.base, work.probes[nearest]
    product = work.probe_scores[nearest] / work.visit.weight - part.biases[number]
    return f32(1) + product / max(f32(2) * np.sqrt(view(address(part.coded, number), f32)[NORM]), SHORTEST)


@routine
def _find(index: Searchable, work: Workspace, effort: Effort) -> None:
    """Leave the query's best rows in `work.best`, with exact scores and in no order."""
    query, best, visit, stored = work.query, work.best, work.visit, index.rows.store
    add_scaled(query.row, query.values, f32(-1), work.queries.centre, query.width)
    query.total = quantise(query.row, query.width, SIGNED_LIMIT, 0, query.codes, query.header)
    query.length, query.confidence = np.sqrt(query.header[NORM]), effort.confidence
    among, unlisted, work.copies = effort.among, 0, effort.copies
    if given(stored.decoder):
        fill_tables(stored.decoder, query.values, query.tables)
        query.anchor = 1 << 32
    if index.listed and not effort.exhaustive:
        header, boost, widened = work.projected_header, f32(1), False
        multiply(index.projection, query.codes, query.total, query.header[STEP], work.projected)
        visit.total = quantise(work.projected, index.projection.count, SIGNED_LIMIT, 0, visit.query, header)
        visit.step, visit.weight = header[STEP], max(query.length, SHORTEST) if query.by_product else f32(1)
        blur = effort.confidence * (header[ERROR] + query.header[ERROR])
        while not unlisted and boost < MOST_BOOST:
            probes = _route(index, work, effort, boost, blur)
            if boost == 1:
                work.remoteness = _remoteness(index, work, probes)
                more = (
                    (work.remoteness / effort.remote) ** effort.remote_power
                    if work.remoteness > effort.remote
                    else boost
                )
                if more > 1.4:  # less is not worth routing again for
                    boost = max(min(more, REMOTE_BOOST), more / REMOTE_BOOST)
                    if boost >= MOST_BOOST:
                        break
                    probes = _route(index, work, effort, boost, blur)
            begin(work, f32(effort.k), INFINITY, effort.limit, among.rows, among.share)
            search_lists(index.rows, work, probes, effort.margin, f32(3) * blur)
            work.counters[SCANNED] += work.scanned
            work.counters[PROBED] += probes
            if work.passed < effort.least_share * work.met:
                break
            # Where removals or a filter have thinned the query's surroundings, its neighbours lie farther out.
            thinned = f32(work.met) * among.share * effort.live_share / f32(max(work.passed, 1))
            if best.size < effort.k and not best.overflowed:
                boost *= f32(4)
            elif thinned > 1.4 and not widened and effort.leeway < INFINITY:
                boost, widened = boost * min(thinned**4, f32(64)), True
            else:
                unlisted = index.listed
    if not unlisted:
        begin(work, f32(effort.k), INFINITY, effort.limit, among.rows, among.share)
    by_matches, size = given(among.matches) and not unlisted, 0
    for i in range(unlisted, among.count if by_matches else stored.count):
        work.rows[size] = among.matches[i] if by_matches else i
        size += eligible(stored, among.rows, work.rows[size])
        if size == PIECE_BLOCKS:
            rerank(stored, work.rows, size, query, best)
            size = 0
    if size:
        rerank(stored, work.rows, size, query, best)
    settle(stored, query, best)
    work.counters[RANKED] += best.scored


@routine
def _write_sorted(index: Searchable, work: Workspace, effort: Effort, size: int, scores: Floats, ids: Longs) -> None:
    """The first `size` results, by counting how many come before each. Equal scores go by row."""
    best, stored = work.best, index.rows.store
    store(best.highs, best.size, splat(INFINITY))
    for i in range(best.size):
        own, row, rank = best.highs[i], best.rows[i], 0 if effort.k else i
        for j in range(0, best.size if effort.k else 0, LANES):
            others = load(best.highs, j)
            rank += count((others < own) | ((others == own) & (load(best.rows, j) < row)))
        if rank < size:
            log_read(best, row, READ_ID)
            scores[rank] = own * index.unscale * index.halve * index.unscale
            ids[rank] = part_of(stored, row).ids[place_of(stored, row)] if effort.named else row
    for i in range(best.size, size):
        scores[i], ids[i] = INFINITY, -1


@kernel
def search(
    index: Searchable,
    work: Workspace,
    effort: Effort,
    queries: Bytes,
    kind: int,
    stride: int,
    size: int,
    scores: Floats,
    ids: Longs,
    room: int,
    ends: Longs,
) -> int:
    """Search for `size` queries and return how many were answered; counters[STATUS] says why if not all.

    Results lie end to end: k for each query or, for k = 0, up to ends[i], unsorted, and no more than `room` in all.
    """
    rows, query, best, written = work.queries, work.query, work.best, 0
    rows.data, rows.kind, rows.stride, best.overflowed = queries, kind, stride, 0
    exchange(work.in_python, 0)
    for i in range(size):
        if best.trace_capacity and 4 * best.trace[0] > best.trace_capacity:
            work.counters[STATUS] = LONG_TRACE
            return i
        read_row(rows, i, query.values)
        if not usable(rows, inner(query.values, query.values, query.width)):
            work.counters[STATUS] = UNUSABLE
            return i
        prefetch_row(rows, min(i + 1, size - 1))
        _find(index, work, effort)
        found = effort.k if effort.k else best.size
        if best.overflowed or written + found > room:
            work.counters[STATUS] = OVERFLOW if best.overflowed else DONE
            return i
        _write_sorted(index, work, effort, found, scores + written, ids + written)
        written += found
        if given(effort.remoteness):
            effort.remoteness[i] = work.remoteness
        if not effort.k:
            ends[i] = written
    # A thread that finds the GIL taken goes to sleep, and waking it takes longer than a query. So wait a moment here.
    for _ in range(MOST_SPINS):
        if not exchange(work.in_python, 1):
            break
    return size
