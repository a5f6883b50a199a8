"""Filters, and how a search goes about each: through the lists, or by ranking every match."""

import math
from collections.abc import Hashable, Mapping, Set
from functools import cached_property
from typing import Any

import numpy as np

from vorodex.index import changes
from vorodex.index.calibration import (
    MOST_K,
    Examiner,
    calibrate,
    dials_for_nprobe,
    dials_for_recall,
    level_of,
    row_bytes,
    trial_of,
)
from vorodex.index.effort import EVERY_ROW, Dials, effort_for
from vorodex.index.ids import as_ids
from vorodex.index.means import Means
from vorodex.index.snapshot import Snapshot
from vorodex.kernels.search import Effort, Filter
from vorodex.simd.vector import LANES

WORTH_CALIBRATING = 4e9  # bytes read on one filter's account: about what calibrating it reads
FILTER_TRIALS = 1000
MOST_WIDENED_K = 512
# A narrow prepared filter gets an index of its matches, once ranking them all has cost about as much as building it.
OWN_INDEX_AFTER = 2000  # queries without a write between them
OWN_INDEX_ROWS, OWN_INDEX_SHARE = 256, 1 / 8  # the fewest matches, and the most
RECENT_FILTERS, RECENT_BYTES = 4096, 1 << 26


class Matches:
    """The rows that a filter matches among the first `count` of one generation, removed ones included."""

    def __init__(self, snapshot: Snapshot, rows: np.ndarray, earlier: "Matches | None" = None) -> None:
        self.token, self.count, self.rows = snapshot.generation.token, snapshot.count, rows
        self.share = max(len(rows), 1) / max(snapshot.count, 1)
        # What was worked out for fewer rows, so that a search after a write need only see to the new ones.
        self._bits: tuple[int, np.ndarray] = earlier._bits if earlier else (0, np.zeros(0, np.uint8))
        self._lists: tuple[int, np.ndarray] | None = earlier._lists if earlier else None

    @cached_property
    def listed(self) -> Filter:
        """Enough to rank every match."""
        return Filter(matches=self.rows, count=len(self.rows), share=self.share)

    @cached_property
    def marked(self) -> Filter:
        """Also fit for a scan."""
        known, bits = self._bits
        first = known // 8 * 8
        bits = np.concatenate([bits[: first // 8], np.packbits(self._mask(first), bitorder="little")])
        self._bits = self.count, bits
        return self.listed.replace(rows=bits)

    @cached_property
    def bare(self) -> float:
        """The share of rows in long runs without a match. Rows lie in list order, so queries there find few."""
        gaps = np.diff(self.rows, prepend=np.int32(0), append=np.int32(self.count))
        return float(gaps[gaps > 8 / self.share].sum() / self.count)

    def routed(self, snapshot: Snapshot) -> Filter:
        """Also keeps the router to the lists that hold a match."""
        known, lists = self._lists or (snapshot.split, self._base_lists(snapshot))
        if known < snapshot.listed:
            numbers, lists = snapshot.tail.numbers[self._between(known, snapshot.listed) - snapshot.split], lists.copy()
            lists[numbers[numbers >= 0]] = True
        self._lists = max(known, snapshot.listed), lists
        return self.marked.replace(lists=np.packbits(lists, bitorder="little"))

    def _base_lists(self, snapshot: Snapshot) -> np.ndarray:
        if snapshot.base.blocks is None:
            return np.diff(self.rows.searchsorted(snapshot.whole("starts"))) > 0
        names = snapshot.whole("blocks").view(np.int32)[:, -LANES:]
        holds = (self._mask(0).take(names, mode="clip") | (names < 0)).any(axis=1)
        return np.diff(np.concatenate([[0], holds.cumsum()])[snapshot.whole("starts")]) > 0

    def _between(self, start: int, stop: int) -> np.ndarray:
        return self.rows[slice(*self.rows.searchsorted(np.array([start, stop], np.int32)))]

    def _mask(self, first: int) -> np.ndarray:
        """For the rows from `first` on, and one past the last."""
        mask = np.zeros(self.count + 1 - first, bool)
        mask[self._between(first, self.count) - first] = True
        return mask


class Use:
    """What is settled about one filter on one snapshot."""

    def __init__(self, token: object, patience: float) -> None:
        self.token, self.patience = token, patience  # the queries to come before it gets an index of its own
        self.efforts: dict[Any, Effort] = {}  # by a search's arguments
        self.own: Snapshot | None = None


class Selection:
    """A filter prepared by `Index.select`. It always reflects the index as it is when a search uses it."""

    def __init__(self, where: Any, among: Any, prepared: bool) -> None:
        if isinstance(where, Mapping):  # a copy, since the caller may go on to change theirs
            where = {name: _as_list(given) for name, given in where.items()}
        self._where, self._among = where, None if among is None else as_ids(among)
        self._spent = math.inf if prepared else 0.0
        self._matches: Matches | None = None
        self._levels: tuple[object, int, dict[tuple[int, float], Dials]] = (None, 0, {})
        self._patience = OWN_INDEX_AFTER if prepared else math.inf
        self._use = Use(None, 0)

    def __repr__(self) -> str:
        among = "" if self._among is None else f", among {len(self._among):,} ids"
        return f"Selection(where={self._where!r}{among})"

    def use(self, snapshot: Snapshot) -> Use:
        use = self._use
        if use.token is not snapshot.token:
            self._use = use = Use(snapshot.token, self._patience)
        return use

    def own_index(self, snapshot: Snapshot, queries: int, threads: int) -> Snapshot | None:
        """An index of the matches alone, if it is due after these queries. It is calibrated on all of the rows."""
        use = self.use(snapshot)
        use.patience -= queries
        if use.patience < 0:
            use.patience, rows, shared = math.inf, self.live_rows(snapshot), snapshot.generation
            if (
                shared.partition
                and not shared.quantiser
                and OWN_INDEX_ROWS <= len(rows) <= OWN_INDEX_SHARE * snapshot.live
            ):
                x, settings, trial = snapshot.take("originals", rows), shared.settings, trial_of(snapshot)
                settings = settings._replace(nlist=settings._replace(nlist=None).list_count(len(x)) or len(x) // 32)
                hashes, ids = shared.hashes(x, threads), snapshot.take("ids", rows)
                own = changes.built(x, hashes, ids, None, shared.frame, settings, None, 0, Means(threads))
                others = trial.queries[~np.isin(trial.own, rows)]
                use.own = own.but(tuning=others if len(others) else None)
        return use.own

    def matches(self, snapshot: Snapshot) -> Matches:
        known = self._matches
        if known and known.token is snapshot.generation.token and known.count <= snapshot.count:
            if known.count == snapshot.count:
                return known
            added = self._find(snapshot, known.count)
            known = Matches(snapshot, np.concatenate([known.rows, added]) if len(added) else known.rows, known)
        else:
            known = Matches(snapshot, self._find(snapshot, 0))
        self._matches = known
        return known

    def live_rows(self, snapshot: Snapshot) -> np.ndarray:
        rows = self.matches(snapshot).rows
        return rows[snapshot.is_live(rows)] if snapshot.removed else rows

    def _find(self, snapshot: Snapshot, first: int) -> np.ndarray:
        rows = None
        if self._among is not None:
            rows = np.sort(snapshot.generation.directory.rows(self._among, snapshot)).astype(np.int32)
            rows = rows[(rows >= first) & (np.diff(rows, prepend=-1) > 0)]
        if isinstance(self._where, Selection):
            found = self._where.matches(snapshot).rows
            found = found[np.searchsorted(found, first) :]
        elif self._where is not None and (snapshot.attributes or snapshot.count):
            from vorodex.index.attributes import Attributes
            from vorodex.index.conditions import matching_rows

            found = matching_rows(snapshot.attributes or Attributes.blank(snapshot.count), self._where, first)
        else:
            return np.arange(first, snapshot.count, dtype=np.int32) if rows is None else rows
        return found if rows is None else np.intersect1d(rows, found, assume_unique=True)

    def effort(
        self, snapshot: Snapshot, k: int, recall: float, nprobe: int | None, queries: int, threads: int, named: bool
    ) -> tuple[Effort, bool]:
        """Also whether it is settled. If not, a better one is calibrated once enough queries have come."""
        matches = self.matches(snapshot)
        every_match = len(matches.rows) * row_bytes(snapshot)
        dials = (
            dials_for_nprobe(snapshot, nprobe, threads) if nprobe else dials_for_recall(snapshot, k, recall, threads)
        )
        # Lists cost about this much more when few of their rows match.
        if dials == EVERY_ROW or k > MOST_K or every_match < 1.5 * dials.cost * matches.share**-0.6:
            dials, among = EVERY_ROW, matches.listed
        elif nprobe:
            among = matches.marked
        elif (
            self._spent > WORTH_CALIBRATING
            or self._spent + queries * every_match * max(matches.bare, 1 / 8) > WORTH_CALIBRATING
        ):
            among = matches.routed(snapshot)
            far = self._calibrated(snapshot, among, k, recall, threads)
            # Queries among the matches need no less than they would without a filter.
            dials = far._replace(probes=max(far.probes, dials.probes), margin=max(far.margin, dials.margin))
        else:
            # Where matches are common near the query, its nearest k are among its nearest `wide` rows of all.
            wide = 1 << math.ceil(math.log2(2 * k / matches.share))
            dials = dials_for_recall(snapshot, wide, recall, threads) if wide <= MOST_WIDENED_K else EVERY_ROW
            self._spent += queries * every_match * (1 if dials == EVERY_ROW else max(matches.bare, 1 / 8))
            among = matches.listed if dials == EVERY_ROW else matches.marked
            # A flat search meets whole lists, where the share of matches says less about the nearest rows.
            common = 0.7 * matches.share if snapshot.generation.settings.kind == "flat" else 0.8 * k / wide
            return effort_for(snapshot, dials, k, among, common, named), False
        return effort_for(snapshot, dials, k, among, named=named), True

    def _calibrated(self, snapshot: Snapshot, among: Filter, k: int, recall: float, threads: int) -> Dials:
        calibration, count, levels = self._levels
        if calibration is not snapshot.calibration.token or abs(among.count - count) > count / 8:
            self._levels = calibration, count, levels = snapshot.calibration.token, among.count, {}
        level = level_of(k, recall)
        if level not in levels:
            levels[level] = calibrate(Examiner(snapshot, level[0], threads, among, FILTER_TRIALS), level[1])
        return levels[level]


class RecentFilters:
    """Remembers the filters given as `where=`, so that one that comes again is as good as prepared."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Selection] = {}
        self._bytes = 0

    def selection(self, where: Any, among: Any, snapshot: Snapshot) -> Selection:
        if among is None and isinstance(where, Selection):
            return where
        if among is not None:
            return Selection(where, among, prepared=False)
        try:
            key = _key(where)
            selection = self._known.get(key)
        except TypeError:  # a value that cannot be hashed
            return Selection(where, None, prepared=False)
        if selection is None:
            selection = Selection(where, None, prepared=False)
            self._bytes += selection.matches(snapshot).rows.nbytes + snapshot.count // 64
            if self._bytes > RECENT_BYTES or len(self._known) >= RECENT_FILTERS:
                self._known, self._bytes = {}, 0
            self._known[key] = selection
        return selection


def _key(where: Any) -> Any:
    if type(where) is not dict and not isinstance(where, Mapping):
        return id(where)  # an expression cannot change, and its selection keeps it alive
    # With types, since 1 == True but only one of them fits a column.
    return tuple([(name, *[(type(value), value) for value in _as_list(given)]) for name, given in where.items()])


def _as_list(given: Any) -> list[Any]:
    """A new list of the values that one column is compared with."""
    if type(given) in (str, int) or not (isinstance(given, list | tuple | Set | range) or np.ndim(given) == 1):
        return [given.item() if isinstance(given, np.integer) else given]
    return given.tolist() if isinstance(given, np.ndarray) and given.dtype.kind in "iuU" else list(given)
