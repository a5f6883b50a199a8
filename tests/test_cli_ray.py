import subprocess
import sys

import numpy as np
import pandas as pd
from ray_cluster import cluster
from test_cli import NEAREST, facts, folder, run, table
from test_cli_docs import run_examples
from test_storage import flip

__all__ = ["cluster", "folder", "run"]  # fixtures


def test_the_manual_then_changes_of_a_sharded_index(cluster, run, folder):
    _, built, found = run_examples(run, on_ray=True)
    assert pd.read_parquet("labels.parquet").groupby("cluster").size().agg(["size", "sum"]).tolist() == [64, 3000]
    assert facts(built)["Shards"].startswith("2, of ")
    assert [line["id"] for line in table(found) if line["rank"] == "1"] == [f"page-{i}" for i in range(5)]
    assert facts(run("add shards.vdx new.parquet --id-column url --replace").out)["Replaced"] == "100"
    assert facts(run("remove shards.vdx --where", '{"year": 2019}').out)["Removed"] == "1,000"
    assert facts(run("info shards.vdx").out)["Rows"] == "2,000"
    assert "is sharded" in run("retrain shards.vdx", status=1).err
    assert "is whole: 2 shards" in run("check shards.vdx").out
    flip(max((folder / "shards.vdx").iterdir(), key=lambda path: path.stat().st_size), 10_000)
    assert "is damaged" in run("check shards.vdx", status=1).err


def test_a_private_ray_puts_nothing_among_piped_results(cluster, run):
    np.save("ids.npy", np.arange(600) + 1000)
    run("build rows.npy -o rows.vdx --shards 2 --ids ids.npy")
    command = [
        sys.executable,
        "-m",
        "vorodex",
        *["search", "rows.vdx", "queries.npy", "-k", "1", "--exact", "--ray", "local"],
    ]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    assert [int(line["id"]) for line in table(ended.stdout)] == list(NEAREST[:, 0] + 1000)
