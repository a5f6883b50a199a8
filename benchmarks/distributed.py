"""Fits and shards on a local Ray: python -m benchmarks.distributed {error,speed,traffic,million,shards} DATA.hdf5"""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import ray

from benchmarks import data
from benchmarks.timing import seconds
from vorodex import Index, KMeans, distributed
from vorodex.distributed.training.exchange import Exchange
from vorodex.distributed.training.team import Team
from vorodex.routing.router import PROBE_LADDER, REGROUP_EVERY, Router
from vorodex.rows.frame import Frame

FILES = 8


def write_files(rows: np.ndarray, folder: Path) -> Path:
    folder.mkdir()
    for number, part in enumerate(np.array_split(rows, FILES)):
        np.save(folder / f"part-{number}.npy", part)
    return folder


def error(dataset: data.Dataset, scratch: Path, options: argparse.Namespace) -> None:
    """Against one machine, with the files as they come and sorted by cluster. Errors are exact: `inertia_`."""
    rows, seeds = dataset.rows, range(options.rounds)
    local = [KMeans(options.k, random_state=seed).fit(rows) for seed in seeds]
    usual = statistics.mean(model.inertia_ for model in local)
    print("one machine, by seed:", *(f"{model.inertia_ / usual - 1:+.3%}" for model in local))
    coarse = KMeans(64, random_state=0).fit(local[0].cluster_centers_).labels_  # near clusters share a file too
    order = np.lexsort((local[0].labels_, coarse[local[0].labels_]))
    for name, x in (("as they come", rows), ("sorted", rows[order])):
        folder = write_files(x, scratch / name)
        fits = [distributed.fit(KMeans(options.k, random_state=100 + seed), folder, workers=3) for seed in seeds]
        print(f"three workers, files {name}: {statistics.mean(fit.inertia_ for fit in fits) / usual - 1:+.3%}")


def speed(dataset: data.Dataset, scratch: Path, options: argparse.Namespace) -> None:
    """From a file to centroids, on a running Ray. The whole includes starting the workers and reading the rows."""
    np.save(path := scratch / "rows.npy", dataset.rows)
    jobs = {
        "local": lambda model, rows: model.fit(rows),
        "local, two threads": lambda model, rows: model.set_params(threads=2).fit(rows),
        "one worker": lambda model, rows: distributed.fit(model, rows, workers=1),
        "two workers": lambda model, rows: distributed.fit(model, rows, workers=2),
    }
    for job in list(jobs.values())[::3]:  # compiles
        job(KMeans(1024, epochs=1, compute_labels=False), dataset.rows[:20_000])
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in jobs}
    for seed in range(options.rounds):
        for name, job in jobs.items():
            model = KMeans(options.k, threads=1, compute_labels=False, random_state=seed)
            time.sleep(1)  # Ray replaces the worker processes that the last job ended
            times[name].append((seconds(job, model, path), model.history_[-1].seconds))
    local, _, one, two = medians = [np.median(runs, axis=0) for runs in times.values()]
    for name, (whole, loop) in zip(jobs, medians, strict=True):
        print(f"{name}: {whole:.2f} s, of which the {len(model.history_)} batches {loop:.2f} s")
    print("one worker over local: {:.2f}x, batches {:.2f}x".format(*one / local))
    print("two workers' speed-up: {:.2f}x, batches {:.2f}x".format(*one / two))


def traffic(dataset: data.Dataset, scratch: Path, options: argparse.Namespace) -> None:
    """What one of two one-core workers spends and sends in a batch."""
    hire, close, meters = Team._hire, Team.close, []

    def metered_hire(team: Team) -> None:
        hire(team)
        ray.get([worker.__ray_call__.remote(_install_meter) for worker in team.workers])

    def read_and_close(team: Team) -> None:
        meters.extend(ray.get([worker.__ray_call__.remote(lambda it: it.meter) for worker in team.workers]))
        close(team)

    with patch.object(Team, "_hire", metered_hire), patch.object(Team, "close", read_and_close):
        model = distributed.fit(KMeans(options.k, threads=1, compute_labels=False), dataset.rows, workers=2)
    batches, last = len(model.history_), model.history_[-1]
    print(f"{batches} batches of {last.rows / batches:,.0f} rows, {1e3 * last.seconds / batches:.1f} ms each")
    for name in meters[0]:
        print(f"  {name}: {statistics.mean(meter[name] for meter in meters) / batches:.2f}")


def _install_meter(worker) -> None:
    meter = worker.meter = Counter()

    def metered(method):
        def call(*arguments):
            began = time.perf_counter()
            result = method(*arguments)
            meter[f"ms in {method.__name__}"] += 1e3 * (time.perf_counter() - began)
            if method.__name__ == "measure":
                meter["MB of sums sent"] += sum(array.nbytes for sums in result if sums for array in sums) / 1e6
            elif method.__name__ == "absorb":
                meter["MB of centroids published"] += sum(array.nbytes for array in result.arrays.values()) / 1e6
            return result

        return call

    for owner, name in [(Exchange, "measure"), (Router, "_regroup"), (Exchange, "absorb"), (Exchange, "catch_up")]:
        setattr(owner, name, metered(getattr(owner, name)))


def million(dataset: data.Dataset, scratch: Path, options: argparse.Namespace) -> None:
    """The two costs of a batch on one thread, with all rows as centroids: per row, and per centroid."""
    frame, rng = Frame.around(dataset.rows, "l2"), np.random.default_rng(0)
    router = Router(frame.rows(dataset.rows, rng.permutation(len(dataset.rows))), True, 1, grouped=True)
    router.probes = PROBE_LADDER[-1]
    batch = frame.rows(dataset.rows, rng.integers(len(dataset.rows), size=200_000))
    print(f"{1e6 * seconds(router.nearest, batch, 0, batch.count, 2) / batch.count:.1f} microseconds a row")
    packing = [(router.refresh(), seconds(router.nearest, batch, 0, 1, 2))[1] for _ in range(REGROUP_EVERY)]
    print(f"{statistics.mean(packing):.1f} s a batch to group and pack {len(dataset.rows):,} centroids")


def shards(dataset: data.Dataset, scratch: Path, options: argparse.Namespace) -> None:
    folder, queries = write_files(dataset.rows, scratch / "rows"), dataset.queries
    began = time.perf_counter()
    settings = {"shards": 8, "metric": dataset.metric, "local": options.local, "random_state": 0}
    with distributed.ShardedIndex.build(folder, path=scratch / "index.vdx", **settings) as index:
        largest = max(index.shard_sizes) / statistics.mean(index.shard_sizes)
        print(f"built in {time.perf_counter() - began:.0f} s; the largest shard is {largest:.2f}x the mean")
        for recall in (0.9, 0.95, 0.99):
            found = dataset.recall(index.search(queries, recall=recall).ids)
            asked = index.shards_asked(queries, recall=recall).sum(axis=1).mean()
            batch = seconds(index.search, queries, recall=recall) / len(queries)
            single = statistics.median(seconds(index.search, query, recall=recall) for query in queries[:300])
            print(f"recall {recall}: {found:.4f} from {asked:.2f} shards")
            print(f"  {1 / batch:,.0f} queries a second in a batch, {1e3 * single:.1f} ms for one")
        whole = Index.build(dataset.rows, metric=dataset.metric, kind="flat", nlist=16)
        among = np.flatnonzero(dataset.rows[:, 0] > np.quantile(dataset.rows[:, 0], 0.9))
        for name, how in (("unfiltered", {}), ("a tenth of the rows", {"among": among})):
            ours, theirs = (each.search(queries[:500], nprobe=each.nlist, **how) for each in (index, whole))
            same = np.allclose(ours.distances, theirs.distances, rtol=1e-5, atol=1e-6)
            print(f"every list, {name}: same distances {same}, same ids {np.mean(ours.ids == theirs.ids):.2%}")
        found = index.search(queries[:500], among=among).distances <= theirs.distances[:, -1:] * (1 + 1e-5)
        print(f"recall 0.95 among that tenth: {found.mean():.4f}")


def main() -> None:
    jobs = {job.__name__: job for job in (error, speed, traffic, million, shards)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("file", type=Path)
    parser.add_argument("-k", type=int, default=16_384)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--local", default="ivf")
    options = parser.parse_args()
    distributed.connect("local")
    with tempfile.TemporaryDirectory() as scratch:
        jobs[options.job](data.load(options.file), Path(scratch), options)


if __name__ == "__main__":
    main()
