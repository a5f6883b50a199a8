"""The actor that holds a share of the rows of a fit."""

from functools import cached_property

import numpy as np

from vorodex.cluster import seeding
from vorodex.cluster.averages import Running
from vorodex.cluster.budget import Budget, copy_limit
from vorodex.cluster.devices import opened
from vorodex.cluster.feeds import Feed, SpilledFeed
from vorodex.cluster.model import nearest, total_error
from vorodex.cluster.options import Options
from vorodex.cluster.settings import Plan, Step
from vorodex.cluster.training import Outcome
from vorodex.distributed.shares import Share, lots
from vorodex.distributed.training.exchange import Arrays, Exchange, Sums, Update
from vorodex.rows import checks
from vorodex.rows.frame import Frame

Drawn = tuple[np.ndarray, np.ndarray]  # some rows' lots, and the rows


class Worker:
    """A row's lot decides its batch, so the batches are the same however the rows are shared out."""

    def __init__(self, share: Share, options: Options) -> None:
        self._share, self._options = share, options
        self._hints: np.ndarray | None = None

    @cached_property
    def _x(self) -> np.ndarray:
        return checks.as_matrix(self._share.opened().matrix(copy_limit(self._options.memory)))

    # Starting. One worker gathers what it needs from all the others.

    def every(self, stride: int) -> np.ndarray:
        return self._x[-self._share.first % stride :: stride].copy()

    def frame(self, *samples: np.ndarray) -> Frame:
        return Frame.around(np.concatenate(samples), self._options.metric)

    def survey(self, frame: Frame) -> tuple[int, str | None]:
        """Refuse unusable rows. Returns a checksum that adds up over shares, and what float32 would blur."""
        first = self._share.first
        self._frame, self._hashes = frame, frame.survey(self._x, self._options.threads, first=first)
        fault = frame.blurring(self._x)
        checksum = int((self._hashes * (2 * np.arange(first, first + len(self._x)) + 1)).sum())
        return checksum, fault and f"counting from row {first}, {fault}"

    def draw(self, seed: int, chance: float, distinct: bool) -> Drawn:
        """The rows with the highest lots or, if `distinct`, the first k + 1 of them that differ."""
        drawn = lots(seed, self._share)
        rows = np.flatnonzero(drawn >= 1 - chance)
        rows = rows[np.argsort(-drawn[rows])]
        rows = seeding.distinct_rows(self._hashes, rows, self._options.k + 1) if distinct else rows
        return drawn[rows], self._x[rows]

    def distinct(self, *drawn: Drawn) -> np.ndarray:
        x = _in_order(drawn)
        return x[seeding.distinct_rows(self._frame.survey(x, 1), np.arange(len(x)), self._options.k + 1)]

    def seeds(self, method: str, seed: int, *drawn: Drawn) -> np.ndarray:
        arguments = self._frame.rows(_in_order(drawn)), None, self._options.k, np.random.default_rng(seed)
        return seeding.plus_plus(*arguments) if method == "k-means++" else seeding.local_search(*arguments)[0].centroids

    # Training

    def begin(self, plan: Plan, seed: int, cuts: list[int], number: int, saved: Arrays) -> None:
        """Go on from a saved state, or from seeds, as the owner of clusters cuts[number]:cuts[number + 1]."""
        options, x, self._seed = self._options, self._x, seed
        places = (lots(seed, self._share) * plan.rows).astype(np.int64)
        whole = len(plan.bounds) == 2 and plan.epochs % 1 == 0  # then rows are read faster in order
        order = np.arange(len(x)) if whole else np.argsort(places)
        self._places = np.zeros_like(order) if whole else places[order]
        bounds, budget = (
            self._places.searchsorted(plan.bounds).tolist(),
            Budget.of(x, options.k, False, False, options.memory),
        )
        threads, rows = min(options.threads, budget.threads), self._frame.rows(x)
        if budget.spill:
            feed: Feed = SpilledFeed(rows, order, bounds, threads, budget.batch_rows)
        else:
            feed = Feed(rows, order, bounds, threads, budget.keep and plan.epochs > 1)
        if options.memory and feed.largest > 1.5 * budget.batch_rows:
            raise ValueError(
                f"a worker's {feed.largest:,} rows of a batch do not fit in memory, which has room for "
                f"{budget.batch_rows:,}: lower batch_size, raise memory or use more workers"
            )
        state = Running(saved["centroids"])
        for name in saved.keys() & vars(state).keys():
            getattr(state, name)[:] = saved[name]
        self._exchange = Exchange(state, feed, plan, threads, opened(options.device), cuts, number)

    def alone(self, step: Step) -> tuple[Outcome, int]:
        """With nobody to exchange sums with, a batch is what it is on one machine."""
        step = self._own(step)
        if step.start == step.stop:
            return Outcome(0.0, 0, 0), 0
        return self._exchange.concluded(step, self._exchange.step(step), self._seed)

    def measure(self, step: Step) -> list[Sums | None]:
        return self._exchange.measure(self._own(step))

    def absorb(self, step: Step, *others: Sums | None) -> Update:
        return self._exchange.absorb(step, [other for other in others if other])

    def catch_up(self, step: Step, *others: Update) -> tuple[Outcome, int]:
        return self._exchange.catch_up(step, list(others), self._seed)

    def _own(self, step: Step) -> Step:
        start, stop = self._places.searchsorted([step.start, step.stop]).tolist()
        return step._replace(start=start, stop=stop)

    def snapshot(self) -> Arrays:
        return vars(self._exchange.own)

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        """The centroids that this worker owns, and their running counts."""
        exchange = self._exchange
        self._hints = np.empty_like(exchange.labels)
        self._hints[exchange.feed.order] = exchange.labels
        exchange.feed.close()
        return exchange.own.result(), exchange.own.counts

    def label(self, centres: np.ndarray) -> tuple[np.ndarray | None, float]:
        options = self._options
        labels, errors = nearest(
            self._x, self._frame, centres, options.threads, False, self._hints, opened(options.device)
        )
        return labels if options.labelled else None, total_error(errors, None, self._frame)


def _in_order(drawn: tuple[Drawn, ...]) -> np.ndarray:
    numbers, x = (np.concatenate(side) for side in zip(*drawn, strict=True))
    return np.asarray(x[np.argsort(-numbers)])
