"""python -m benchmarks.paper FILE..."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..__main__ import OUT, Out
from ..data import load
from ..report import Report
from . import embeddings, traps


def main(
    files: Annotated[list[Path] | None, Argument(exists=True, dir_okay=False, help="ann-benchmarks files.")] = None,
    clusters: Annotated[int, Option(min=2, help="Each gets 61 training rows, as in the paper's Table 1.")] = 1024,
    seeds: Annotated[int, Option(min=1, help="Runs of each method on the files; the median counts.")] = 3,
    starts: Annotated[int, Option(min=0, help="Random starts on each 2-D trap.")] = 200,
    out: Out = OUT,
) -> None:
    """Measure the claims of the e-means paper."""
    report = Report(out, "paper")
    usual, own = "python -m benchmarks", "python -m benchmarks.paper"
    report.text = report.text.replace(usual, own, 1)
    report.keep("command", report.record["command"].replace(usual, own, 1))
    for file in files or []:
        embeddings.run(load(file), clusters, seeds, report)
    if starts:
        traps.run(starts, report)


if __name__ == "__main__":
    typer.run(main)
