"""One whole state of an index. Writers make a new snapshot; searches keep the one that they began with."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from vorodex.cluster.budget import is_mapped, machine_memory
from vorodex.index import lists
from vorodex.index.base import Base, Fitted
from vorodex.index.ids import Directory
from vorodex.index.means import Room
from vorodex.index.partition import Partition
from vorodex.index.parts import as_part, cached_rows
from vorodex.index.quantiser import Quantiser
from vorodex.index.settings import Settings
from vorodex.index.tail import TailLists, TailRows
from vorodex.index.verification import Verifier
from vorodex.kernels.probe import Level, Workspace
from vorodex.kernels.rerank import Store
from vorodex.kernels.rows import Rows
from vorodex.kernels.search import Effort, Searchable
from vorodex.rows.frame import Frame, picked
from vorodex.threads import spread

if TYPE_CHECKING:
    from vorodex.index.attributes import Attributes

DRIFT_WEAR = 4  # keeps recall within 0.01 between calibrations while topics that training never saw arrive


class Generation:
    """What all snapshots share from one build to the next."""

    def __init__(
        self,
        settings: Settings,
        frame: Frame,
        base: Base,
        partition: Partition | None,
        fitted: Fitted,
        quantiser: Quantiser | None,
        given: np.ndarray | None,
        verifier: Verifier | None = None,
    ) -> None:
        self.settings, self.frame, self.base, self.partition = settings, frame, base, partition
        self.fitted, self.quantiser, self.given, self.verifier = fitted, quantiser, given, verifier
        self.removals = np.zeros(len(base.ids), np.int32)  # takes memory only where it is written
        self.last_removal = 0, np.empty(0, np.int64)  # its version and its rows
        self.part = as_part(frame, base.originals, base.coded, base.ids, self.removals)
        self.lists = None if base.starts is None else lists.as_lists(base.blocks, base.starts)
        self.token = object()  # stands for this in caches, without keeping it alive
        self.outsized = is_mapped(base.originals) and base.originals.nbytes > machine_memory() / 2
        self.shifted = bool(frame.origin.any())
        # The shapes of one float32 query that kernels can read as it is.
        self.query_shape = None if self.shifted else (settings.dim,)
        self.row_shape = None if self.shifted else (1, settings.dim)
        self.stored_ids: dict[str, np.ndarray] | None = None  # what was saved, so that a later save knows it
        self.saved_tail: list[Any] = []
        self.directory = Directory()
        self.workspaces: list[Workspace] = []
        self.halve = 1.0 if settings.metric == "l2" else 0.5
        self.unscale = 1.0 if frame.unit else 1 / frame.scale

    def homes(self) -> np.ndarray:
        """The nearest list of each row of the base."""
        base = self.base
        if base.blocks is None and base.starts is not None:
            return np.repeat(np.arange(len(base.starts) - 1, dtype=np.int32), np.diff(base.starts))
        return base.homes

    def hashes(self, stored: np.ndarray, threads: int) -> np.ndarray:
        """Of rows, or records, as they are stored."""
        return (Frame.plain(stored.shape[1]) if self.quantiser else self.frame.without_origin()).survey(stored, threads)


@dataclass(frozen=True)
class Calibration:
    """What has been learnt about the effort that each recall takes, while the rows stay much the same."""

    wear: int  # the snapshot's, when this began
    levels: dict[tuple[int, float], Any] = field(default_factory=dict)  # stored with the index
    kept: dict[Any, Any] = field(default_factory=dict)  # what can be worked out again
    token: object = field(default_factory=object)


@dataclass(frozen=True)
class Snapshot:
    """Rows are numbered through the base, then the tail. The last few may be in no list yet."""

    generation: Generation
    tail: TailRows
    tail_lists: TailLists | None
    count: int
    listed: int
    crowds: np.ndarray
    next_id: int
    calibration: Calibration
    attributes: "Attributes | None" = None
    tuning: np.ndarray | None = None  # the user's trial queries
    removed: int = 0
    version: int = 0
    tail_error: float = 0.0  # the sum of the listed tail rows' squared residuals, in units of the base's mean
    code_excess: float = 0.0  # the sum, over all rows since training, of their codes' errors beyond training's

    token: object = field(default_factory=object, init=False)
    efforts: dict[Any, Effort] = field(default_factory=dict, init=False)  # by a search's arguments

    def but(self, **fields: Any) -> Self:
        """Like `dataclasses.replace`, at a fifth of the cost, which single writes notice."""
        new = object.__new__(type(self))
        new.__dict__.update(self.__dict__, token=object(), efforts={}, **fields)
        new.__dict__.pop("searchable", None)
        return new

    @property
    def base(self) -> Base:
        return self.generation.base

    @property
    def split(self) -> int:
        return len(self.generation.removals)

    @property
    def live(self) -> int:
        return self.count - self.removed

    @property
    def excess_error(self) -> float:
        """The squared residuals of added rows beyond the expected, in units of the base's mean."""
        return max(self.tail_error - max(self.listed - self.split, 0), 0)

    @property
    def drift(self) -> float:
        """How much the rows' mean squared distance from their centroids has grown since training, as a share."""
        return (self.generation.fitted.drift * self.split + self.excess_error) / max(self.count, 1)

    @property
    def code_error(self) -> float:
        """The mean squared error of a product code, as a share of the squared residual."""
        return self.generation.fitted.code_error + max(self.code_excess, 0) / max(self.count, 1)

    @property
    def wear(self) -> int:
        """The rows added and removed since the build; one that lies far from its centroid counts for more."""
        return self.count - self.split + self.removed + int(DRIFT_WEAR * self.excess_error)

    @cached_property
    def searchable(self) -> Searchable:
        shared, partition = self.generation, self.generation.partition
        store = Store(
            base=shared.part,
            tail=self.tail.part,
            split=self.split,
            count=self.count,
            version=self.version,
            crowds=self.crowds,
            crowd_count=len(self.crowds),
            outsized=shared.outsized,
            decoder=shared.quantiser and shared.quantiser.decoder,
        )
        return Searchable(
            rows=Level(lists=self.tail_lists.lists if self.tail_lists else shared.lists, store=store),
            listed=self.listed,
            centroids=partition and partition.level,
            projection=partition and partition.projection,
            groups=partition and partition.groups,
            group_norms=partition and partition.learnt.group_norms,
            radius=shared.fitted.radius,
            unscale=shared.unscale,
            halve=shared.halve,
        )

    @property
    def nbytes(self) -> int:
        shared, used = self.generation, self.count - self.split
        arrays = [*self.base, *(shared.partition.learnt if shared.partition else ())]
        arrays += [*shared.quantiser.books, shared.quantiser.retired] if shared.quantiser else []
        arrays += [None if array is None else array[:used] for array in self.tail.arrays()]
        if self.tail_lists:
            arrays += [self.tail_lists.blocks, self.tail_lists.next, self.tail_lists.first, self.tail_lists.ends]
        arrays += [shared.removals] if self.removed else []
        return sum(array.nbytes for array in arrays if array is not None)

    def verify(self) -> None:
        """Check all that a loaded index has not checked yet."""
        if self.generation.verifier:
            self.generation.verifier.check_all()

    def whole(self, name: str) -> np.ndarray:
        """An array of the base, verified."""
        if self.generation.verifier:
            self.generation.verifier.check(name)
        return np.asarray(getattr(self.base, name))

    def take(self, name: str, rows: np.ndarray) -> np.ndarray:
        """The "originals", "ids" or "removals" of these rows."""
        base = self.generation.removals if name == "removals" else getattr(self.base, name)
        early = rows < self.split
        if self.generation.verifier and name != "removals":
            self.generation.verifier.check(name, rows[early])
        in_base = np.count_nonzero(early)
        if in_base == len(rows):
            return np.asarray(base[rows])
        taken = np.asarray(getattr(self.tail, name).take(rows - self.split, axis=0, mode="clip"))
        if in_base:
            taken[early] = base[rows[early]]
        return taken

    def vectors(self, rows: np.ndarray, threads: int = 1) -> np.ndarray:
        """The originals of these rows or, for product codes, their decoded rows."""
        stored, quantiser = self.take("originals", rows), self.generation.quantiser
        return quantiser.decode(stored, threads) if quantiser else stored

    def gathered(self, rows: np.ndarray, threads: int, room: Room) -> np.ndarray:
        """`take("originals", rows)`, for very many."""
        base = self.whole("originals")
        out = room.zeros((len(rows), base.shape[1]), base.dtype)

        def work(start: int, stop: int) -> None:
            out[start:stop] = self.take("originals", rows[start:stop])

        spread(work, len(rows), cached_rows(base), threads)
        return out

    def hashes(self, threads: int) -> np.ndarray:
        parts = self.whole("originals"), self.tail.originals[: self.count - self.split]
        return np.concatenate([self.generation.hashes(part, threads) for part in parts])

    def sample(self) -> Rows:
        """Some rows of the base, evenly spread."""
        return self.generation.frame.narrowed_rows(self.vectors(np.arange(0, self.split, -(-self.split // 512))))

    def is_live(self, rows: np.ndarray) -> np.ndarray:
        removals = self.take("removals", rows)
        return np.asarray((removals == 0) | (removals > self.version))

    def is_removed(self, row: int) -> bool:
        split = self.split
        return bool(
            0 < (self.generation.removals[row] if row < split else self.tail.removals[row - split]) <= self.version
        )

    def live_rows(self) -> np.ndarray:
        rows = np.arange(self.count)
        return rows[self.is_live(rows)] if self.removed else rows

    def parts(self, rows: np.ndarray | None = None) -> list[Rows]:
        """The originals of the ascending `rows`, or of all, for kernels to read in place."""
        base, tail = self.generation.part.originals, self.tail.part.originals
        early = None if rows is None else rows[: np.searchsorted(rows, self.split)]
        if self.generation.verifier:
            self.generation.verifier.check("originals", early)
        if rows is None or early is None:
            return [base, tail.replace(count=self.count - self.split)]
        return [picked(base, early), picked(tail, rows[len(early) :] - self.split)]

    def ids_of(self, rows: np.ndarray) -> np.ndarray:
        """The ids of rows in an array of any shape, where -1 is padding."""
        found = rows >= 0
        ids = np.full(rows.shape, None if self.base.ids.dtype == object else -1, self.base.ids.dtype)
        ids[found] = self.take("ids", rows[found])
        return ids
