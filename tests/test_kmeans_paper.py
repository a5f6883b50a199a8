"""The parts of the paper's reproduction that compute something themselves."""

import sys
from pathlib import Path

import numpy as np
import pytest
from kmeans_data import clumpy, squared_distances

sys.path.append(str(Path(__file__).parents[1]))  # the benchmarks are not installed with the package

from benchmarks.data import Dataset
from benchmarks.paper import embeddings


def test_recall_at_a_share_of_the_rows_is_that_of_a_plain_search(monkeypatch):
    x = clumpy(3050, 8)
    study = embeddings.Study(Dataset("clumpy", "l2", x[50:], x[:50], np.empty(0)), 10, 1)
    centres, table = study.indexed[:10], squared_distances(x[:50], study.indexed)
    lists, probed = squared_distances(study.indexed, centres).argmin(1), squared_distances(x[:50], centres).argsort()
    scanned = (lists[None, :, None] == probed[:, None, :2]).any(2)
    truth, found = table.argsort()[:, :10], np.where(scanned, table, np.inf).argsort()[:, :10]
    expected = np.mean([np.isin(a, b) for a, b in zip(truth, found, strict=True)])
    monkeypatch.setattr(embeddings, "SCANNED", (scanned.mean(), 1))
    assert expected < 1
    assert study._recall(centres, truth) == pytest.approx([expected, 1])
