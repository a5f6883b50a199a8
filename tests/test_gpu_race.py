"""The GPU race's own logic, on the CPU, so that no time on a GPU is lost to a slip in it."""

import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from kmeans_data import error_of

from vorodex import KMeans

sys.path.append(str(Path(__file__).parents[1]))  # the benchmarks are not installed with the package

from benchmarks import gpu, gpu_race
from benchmarks.report import Report


def lloyd(x, k):
    model = partial(KMeans, k, algorithm="lloyd", random_state=0)
    return lambda passes: torch.tensor(model(epochs=passes).fit(x).cluster_centers_)


def test_the_error_is_the_mean_squared_distance():
    x = gpu_race.embeddings(5000, 8, "cpu")
    assert gpu_race.mean_error(x, x[:20]) == pytest.approx(error_of(x.numpy(), x[:20].numpy()), 1e-5)


def test_a_race_names_the_peers_that_cannot_run(tmp_path, monkeypatch):
    peers = {name: partial(gpu_race.emeans, precision="bf16", kernels=name) for name in ("native", "cute")}
    monkeypatch.setattr(gpu_race, "PEERS", peers)
    monkeypatch.setattr(gpu_race, "flash", lloyd)
    report = Report(tmp_path, "race")
    gpu_race.race(4000, 24, 200, "cpu", report)
    flash, ours, native, cute = report.record["Time to reach Flash-KMeans's error"]
    assert flash["seconds / ours"] == pytest.approx(flash["seconds"] / ours["seconds"])
    assert 0 < ours["passes"] <= 8 and native["seconds"] > 0
    assert cute["seconds"] is None and "did not run" in cute["note"]


def test_a_stage_that_hangs_is_stopped(capsys):
    assert not gpu.stage("slow", ["timeit", "-n1", "import time; time.sleep(60)"], 0.2)
    assert "slow: stopped" in capsys.readouterr().out
