"""Time to reach each peer's k-means error, and the plain `KMeans(k).fit(x)` against Faiss's e-means."""

import ctypes
import json
import math
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import vorodex

from .cluster_peers import TRAINERS, emeans_labels, lloyd_seconds_from_two_passes
from .data import Dataset, mean_squared_error
from .report import Report, Row, ratio
from .timing import in_turns, passes_to_reach, seconds

LLOYD_NOTES = {
    "full": "",
    "scaled": " Lloyd's time is scaled up from 2 passes timed in this run; its error is that of a full run.",
    "cached": " Lloyd's time is from an earlier run.",
}


def peak_extra_bytes(job: Callable[[], Any]) -> float | None:
    """Run the job, and say how far the resident memory rose above its level at the start (Linux with glibc)."""

    def status(field: str) -> float:
        return 1024 * float(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    if sys.platform != "linux":
        job()
        return None
    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be used again unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = status("VmRSS")
    job()
    return status("VmHWM") - before


class Race:
    """One set at one k. A peer's error at a number of passes is measured once and kept in the cache folder."""

    def __init__(self, data: Dataset, k: int, sample: int, folder: Path) -> None:
        self.data, self.k, self.folder = data, k, folder / data.name / f"kmeans-k{k}-sample{sample}"
        self.sample = data.rows[np.sort(np.random.default_rng(0).permutation(len(data.rows))[:sample])]
        self.trained: dict[tuple[str, float], np.ndarray] = {}  # the centroids of peers that ran in this race
        self.our_error = cache(lambda epochs: mean_squared_error(self.sample, self.fit(epochs)))

    def fit(self, epochs: float) -> np.ndarray:
        model = vorodex.KMeans(self.k, epochs=epochs, compute_labels=False, random_state=0)
        return model.fit(self.data.rows).cluster_centers_

    def plain_fit(self) -> Any:
        return vorodex.KMeans(self.k, random_state=0).fit(self.data.rows)

    def measure(self, fit: Callable[[], np.ndarray]) -> Row:
        found: list[np.ndarray] = []
        took: list[float] = []
        memory = peak_extra_bytes(lambda: took.append(seconds(lambda: found.append(fit()))))
        return {
            "seconds": took[0],
            "error": mean_squared_error(self.sample, found[0]),
            "unseen": mean_squared_error(self.data.queries, found[0]),
            "memory": ratio(memory, self.data.rows.nbytes),
        }

    def peer(self, name: str, passes: float) -> Row:
        path = self.folder / f"{name}-{passes:g}.json"
        if not path.exists():
            print(f"{self.data.name}: {name}, k={self.k}, {passes:g} passes", flush=True)
            self.folder.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(self.measure(partial(self.train, name, passes))))
        return json.loads(path.read_text())

    def train(self, name: str, passes: float) -> np.ndarray:
        self.trained[name, passes] = TRAINERS[name].fit(self.data.rows, self.k, passes)
        return self.trained[name, passes]

    def peer_job(self, name: str, passes: float) -> Callable[[], float]:
        """Seconds for one round. A fit that was timed earlier in this race counts as the first."""
        earlier = [self.peer(name, passes)["seconds"]] if (name, passes) in self.trained else []
        return lambda: earlier.pop() if earlier else seconds(self.train, name, passes)

    def peer_passes(self, name: str, target: float) -> float | None:
        """The fewest passes, up to its usual number, in which a peer reaches an error."""
        trainer = TRAINERS[name]
        snap = math.ceil if trainer.whole_passes else float
        passes = passes_to_reach(lambda p: self.peer(name, snap(p))["error"], target, trainer.passes, trainer.passes)
        return passes and snap(passes)


def empty_share(labels: np.ndarray, k: int) -> str:
    return f"{1 - len(np.unique(labels)) / k:.2%}"


def run(
    data: Dataset, k: int, peers: list[str], rounds: int, sample: int, lloyd: str, folder: Path, report: Report
) -> None:
    race, x = Race(data, k, sample, folder), data.rows
    for name in peers:
        import_module(TRAINERS[name].module)  # off the clock
    labels = race.plain_fit().labels_  # also compiles the kernels
    plain = race.measure(lambda: race.plain_fit().cluster_centers_)
    usual = {name: race.peer(name, TRAINERS[name].passes) for name in peers}
    epochs = {name: passes_to_reach(race.our_error, result["error"]) for name, result in usual.items()}
    to_lloyd = {
        name: race.peer_passes(name, usual["lloyd"]["error"]) for name in peers if name != "lloyd" and "lloyd" in peers
    }

    runs = [(name, TRAINERS[name].passes) for name in peers] + [(n, p) for n, p in to_lloyd.items() if p]
    jobs = {(name, passes): race.peer_job(name, passes) for name, passes in runs}
    if "lloyd" in peers and lloyd != "full":
        scaled = partial(lloyd_seconds_from_two_passes, x, k, TRAINERS["lloyd"].passes)
        jobs["lloyd", TRAINERS["lloyd"].passes] = scaled if lloyd == "scaled" else lambda: usual["lloyd"]["seconds"]
    jobs |= {("vorodex", e): partial(seconds, race.fit, e) for e in epochs.values() if e}
    jobs["plain", 0] = partial(seconds, race.plain_fit)
    emeans: dict[str, np.ndarray] = {}
    if "emeans" in peers:
        key = "emeans", TRAINERS["emeans"].passes
        jobs["labelling", 0] = partial(seconds, lambda: emeans.update(labels=emeans_labels(x, race.trained[key])))
    took = in_turns(jobs, rounds)

    base = usual[peers[0]] if peers else plain

    def excess(result: Row, rows: str = "error") -> str:
        return f"{result[rows] / base[rows] - 1:+.2%}"

    def our_seconds(name: str) -> float | None:
        return took.get(("vorodex", epochs[name] or 0))

    note = (
        f"Medians of {rounds} rounds. Errors are mean squared distances relative to {(peers or ['vorodex'])[0]}'s "
        f"({base['error']:.6g}), on the same {len(race.sample):,} training rows "
        f"and {len(data.queries):,} unseen rows for all."
    )
    peer_seconds = {name: took[name, TRAINERS[name].passes] for name in peers}
    rows: list[Row] = [
        {"peer": name, "passes": TRAINERS[name].passes, "seconds": peer_seconds[name], "error": excess(result)}
        | {"unseen": excess(result, "unseen"), "extra memory / input": result["memory"]}
        | {"our epochs": epochs[name], "our seconds": our_seconds(name)}
        | {"speed-up": ratio(peer_seconds[name], our_seconds(name))}
        for name, result in usual.items()
    ]
    if rows:
        report.table("Time to reach each peer's error", rows, note + LLOYD_NOTES[lloyd if "lloyd" in peers else "full"])
    if to_lloyd:
        rows = [
            {"peer": name, "passes": passes, "seconds": took.get((name, passes or 0))}
            | {"our speed-up": ratio(took.get((name, passes or 0)), our_seconds("lloyd"))}
            for name, passes in to_lloyd.items()
        ]
        report.table("Other peers' time to reach Lloyd's error", rows, "A dash: not reached in the passes above.")

    fits = [("vorodex", took["plain", 0], plain, labels)]
    if emeans:
        fits.append(
            ("emeans + labelling", peer_seconds["emeans"] + took["labelling", 0], usual["emeans"], emeans["labels"])
        )
    rows = [
        {"fit": name, "seconds": spent, "seconds / ours": spent / fits[0][1], "error": excess(result)}
        | {"unseen": excess(result, "unseen"), "empty": empty_share(found, k), "extra memory / input": result["memory"]}
        for name, spent, result, found in fits
    ]
    report.table("Default settings, labels included", rows, note)

    errors = {
        key: race.our_error(key[1]) if key[0] == "vorodex" else race.peer(*key)["error"] for key in took if key[1]
    }
    curves = {
        name: sorted((took[key], 100 * (error / base["error"] - 1)) for key, error in errors.items() if key[0] == name)
        for name in ("vorodex", *peers)
    }
    report.plot({f"{data.name}, k = {k:,}": curves}, xlabel="seconds", xscale="log", ylabel="relative error, %")
