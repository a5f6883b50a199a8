"""The settings of `KMeans`, checked, and the plan that they ask for."""

import math
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from vorodex.cluster.budget import Budget, byte_count
from vorodex.cluster.devices import device_name
from vorodex.cluster.seeding import search_tries, searches_all
from vorodex.cluster.settings import Plan
from vorodex.rows import checks

_DEFAULTS = {"algorithm": "emeans", "metric": "l2", "average": "last-pass", "n_init": None, "compute_labels": True}


class Options(NamedTuple):
    k: int
    algorithm: str
    metric: str
    epochs: float | None
    init: Any
    tries: int
    batch_size: int | None
    step: float | None
    average: str
    balance: float | None
    labelled: bool
    checkpoint: Path | None
    memory: int | None
    device: str  # a checked name; the device itself may be on another machine
    threads: int
    verbose: bool

    @classmethod
    def checked(cls, given: Any) -> "Options":
        """From an object that has the settings as attributes."""

        def optional(name: str, check: Any, **limits: float) -> Any:
            value = getattr(given, name)
            return None if value is None else check(name, value, **limits)

        init = given.init
        options = cls(
            k=checks.whole_number("n_clusters", given.n_clusters),
            algorithm=checks.one_of("algorithm", given.algorithm, ("emeans", "lloyd")),
            metric=checks.one_of("metric", given.metric, ("l2", "cosine")),
            epochs=optional("epochs", checks.real_number, above=0),
            init=checks.one_of("init", init, ("random", "k-means++")) if isinstance(init, str) else init,
            tries=1 if given.n_init in (None, "auto") else checks.whole_number("n_init", given.n_init),
            batch_size=optional("batch_size", checks.whole_number),
            step=optional("step", checks.real_number, above=0, at_most=1),
            average=checks.one_of("average", given.average, ("last-pass", "slow")),
            balance=optional("balance", checks.real_number),
            labelled=bool(given.compute_labels),
            checkpoint=optional("checkpoint", _path),
            memory=optional("memory", byte_count),
            device=device_name(given.device),
            threads=checks.thread_count(given.threads),
            verbose=bool(given.verbose),
        )
        if options.balance is not None and options.balance < 1:
            raise ValueError(f"balance is a multiple of the mean size, so it must be at least 1, not {given.balance}")
        if options.algorithm == "lloyd" and options.sets_batches:
            raise ValueError("batch_size, step and average are settings of algorithm='emeans', not of 'lloyd'")
        if options.checkpoint and options.tries > 1:
            raise ValueError(f"a checkpoint holds one fit, so it needs n_init=1, not {options.tries}")
        return options

    @classmethod
    def of(cls, n_clusters: int, **settings: Any) -> "Options":
        """From some of the keywords of `KMeans`, for callers that do without scikit-learn."""
        return cls.checked(SimpleNamespace(**dict.fromkeys(cls._fields) | _DEFAULTS | settings, n_clusters=n_clusters))

    @property
    def sets_batches(self) -> bool:
        return bool(self.batch_size or self.step or self.average == "slow")

    def start(self, rows: int, dim: int) -> Any:
        if self.init is not None:
            return self.init
        return "search" if self.algorithm == "emeans" and search_tries(rows, self.k, dim) else "random"

    def plan(self, rows: int, dim: int, budget: Budget) -> Plan:
        untouched = not (self.sets_batches or self.epochs or self.balance) and self.init is None
        if self.algorithm == "lloyd":
            plan = Plan.lloyd(rows, self.epochs)
        elif untouched and searches_all(rows, self.k, dim) and rows <= budget.batch_rows:
            # The search that starts it is the whole fit, except that it knows nothing of directions.
            plan = Plan.lloyd(rows)._replace(epochs=0) if self.metric == "l2" else Plan.lloyd(rows)
        else:
            plan = Plan.emeans(rows, self.k, dim, self.epochs, self.batch_size, self.step, self.average)
            if plan.batch_size > budget.batch_rows and not self.batch_size:
                plan = Plan.emeans(rows, self.k, dim, self.epochs, budget.batch_rows, self.step, self.average)
        if plan.batch_size > budget.batch_rows:
            advice = "use algorithm='emeans'" if self.algorithm == "lloyd" else "lower batch_size"
            raise ValueError(
                f"a batch of {plan.batch_size:,} rows does not fit in memory, which has room for "
                f"{budget.batch_rows:,}: {advice}, or raise memory"
            )
        return plan._replace(balance=self.balance or math.inf)


def checked_weights(sample_weight: Any, count: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(checks.without_tensors(sample_weight), np.float64)
    if weights.shape not in ((), (count,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {count} rows")
    weights = np.broadcast_to(weights, count)
    for row in np.flatnonzero(~np.isfinite(weights) | (weights < 0))[:1]:
        raise ValueError(f"sample_weight must be finite and not negative, but row {row} has {weights[row]}")
    if count and not weights.any():
        raise ValueError("sample_weight is zero for all rows; at least one weight must be above zero")
    return weights


def _path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be the path of a file, not {value!r}")
    return Path(value)
