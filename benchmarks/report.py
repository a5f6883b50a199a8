"""Results as Markdown tables, JSON and a plot."""

import json
import os
import platform
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from .environment import CORES

PACKAGES = {"vorodex", "numba", "faiss-cpu", "rabitqlib", "lorann", "scann", "hnswlib", "superkmeans", "scikit-learn"}
Row = dict[str, Any]
Curves = Mapping[str, Sequence[tuple[float, float]]]


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "-" if value is None else str(value)


def ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def machine() -> str:
    import vorodex.simd

    versions = sorted({f"{d.name} {d.version}" for d in distributions() if d.name in PACKAGES})
    settings = [f"{key}={os.environ[key]}" for key in ("OPENBLAS_CORETYPE", "FAISS_SIMD_LEVEL") if key in os.environ]
    return ", ".join([f"{CORES} cores", platform.machine(), f"{vorodex.simd.CPU.name} kernels", *settings, *versions])


class Report:
    """Prints each table as it comes and keeps the files up to date, so that an interrupted run loses little."""

    def __init__(self, folder: Path, name: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.name = folder, name
        self.record: dict[str, Any] = {
            "command": " ".join(["python -m benchmarks", *sys.argv[1:]]),
            "machine": machine(),
        }
        self.text = f"# {name}\n\n`{self.record['command']}`\n\n{self.record['machine']}\n"

    def table(self, title: str, rows: Sequence[Row], note: str = "") -> None:
        columns = list(dict.fromkeys(column for row in rows for column in row))
        grid = [columns, *([cell(row.get(column)) for column in columns] for row in rows)]
        widths = [max(3, *map(len, column)) for column in zip(*grid, strict=True)]
        grid.insert(1, ["-" * width for width in widths])
        lines = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in grid]
        section = "\n".join([f"\n## {title}\n", *lines, f"\n{note}\n" if note else ""])
        print(section, end="", flush=True)
        self.text += section
        (self.folder / f"{self.name}.md").write_text(self.text)
        self.keep(title, rows)

    def keep(self, key: str, value: Any) -> None:
        self.record[key] = value
        (self.folder / f"{self.name}.json").write_text(json.dumps(self.record, indent=1))

    def plot(self, panels: Mapping[str, Curves], **axes: Any) -> None:
        from matplotlib.figure import Figure

        self.keep("curves", panels)
        figure = Figure(figsize=(6 * len(panels), 4.5), layout="constrained")
        for number, (title, curves) in enumerate(panels.items(), 1):
            panel = figure.add_subplot(1, len(panels), number, title=title, **axes)
            for label, points in curves.items():
                panel.plot([x for x, _ in points], [y for _, y in points], marker="o", markersize=4, label=label)
            panel.grid(alpha=0.3, which="both")
            panel.legend(fontsize="small")
        figure.savefig(self.folder / f"{self.name}.png", dpi=120)
