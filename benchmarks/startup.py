"""Seconds from starting Python to a first result: on the first run ever, which compiles, and on later ones."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import vorodex

from .data import Dataset
from .report import Report, Row
from .timing import in_turns, seconds

PRELUDE = "import numpy as np, vorodex; "
JOBS = {
    "load and search": ["-c", PRELUDE + "vorodex.Index.load('all.vdx').search(np.load('query.npy'), 10)"],
    "KMeans(64) on 10,000 rows": ["-c", PRELUDE + "vorodex.KMeans(64).fit(np.load('rows.npy'))"],
    "vorodex search": ["-m", "vorodex", "search", "all.vdx", "query.npy"],
    "vorodex cluster": ["-m", "vorodex", "cluster", "rows.npy", "-k", "64"],
    "vorodex demo": ["-m", "vorodex", "demo"],
}


def run(data: Dataset, rounds: int, report: Report) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder, rows = Path(temporary), []
        vorodex.Index.build(data.rows, metric=data.metric).save(folder / "all.vdx")
        np.save(folder / "rows.npy", data.rows[:10_000])
        np.save(folder / "query.npy", data.queries[:1])
        for number, (name, arguments) in enumerate(JOBS.items()):
            env = os.environ | {"NUMBA_CACHE_DIR": str(folder / f"kernels{number}")}
            command = [sys.executable, *arguments]
            job = partial(seconds, subprocess.run, command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
            row: Row = {"job": name, "first run s": job()}
            rows.append(row | {"later s": in_turns({name: job}, rounds)[name]})
    report.table(
        "Start to first result", rows, f"Each job starts from an empty kernel cache. Later: median of {rounds}."
    )
