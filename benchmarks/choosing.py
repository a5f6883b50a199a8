"""python -m benchmarks.choosing FILE: exact search against the lists, as the rows grow."""

from functools import partial
from pathlib import Path

import typer

import vorodex

from .__main__ import OUT, Out
from .data import load
from .report import Report
from .timing import in_turns, seconds

SIZES = (1_000, 10_000, 100_000, 1_000_000)
BATCH, SINGLES = 1000, 200


def main(file: Path, rounds: int = 3, out: Out = OUT) -> None:
    """Time a build on all cores, and searches for 10 neighbours on one."""
    data, lines = load(file, BATCH), []
    build = partial(vorodex.Index.build, metric=data.metric, random_state=0)
    build(data.rows[:5000])  # compiles
    for size in sorted({min(size, len(data.rows)) for size in SIZES}):
        rows = data.rows[:: len(data.rows) // size][:size]
        line, index, jobs = {"rows": f"{size:,}", "build s": seconds(build, rows)}, build(rows), {}
        for name, exact in {"exact": True, "default": False}.items():
            search = partial(index.search, exact=exact, threads=1)
            jobs[f"{name}, singly"] = partial(microseconds, search, data.queries[:SINGLES], SINGLES)
            jobs[f"{name}, in a batch"] = partial(microseconds, search, [data.queries], len(data.queries))
        lines.append(line | in_turns(jobs, rounds))
    Report(out, f"choosing-{data.name}").table("Exact search or lists", lines, "Microseconds a query.")


def microseconds(search, calls, queries: int) -> float:
    return 1e6 * seconds(lambda: [search(call) for call in calls]) / queries


if __name__ == "__main__":
    typer.run(main)
