"""The benchmark harness's own arithmetic. No peer is needed."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1]))  # the benchmarks are not installed with the package

from benchmarks.data import Dataset, load, mean_squared_error, true_neighbors
from benchmarks.make_data import write
from benchmarks.timing import in_turns, passes_to_reach, speed_at
from benchmarks.tuning import EFFORTS, bracket


@pytest.mark.parametrize(
    ("answer", "recall"),
    [([1, 0], 1), ([0, 2], 1), ([0, 3], 0.5), ([0, 0], 0.5), ([2, 2], 0.5), ([0, -1], 0.5), ([3, 9], 0)],
    ids=["true", "tie", "farther", "repeat", "repeated tie", "padding", "no such row"],
)
def test_recall(answer, recall):
    rows = np.array([[0], [1], [-1], [1.001], [-1]], np.float32)  # padding must not be read as the last row
    data = Dataset("line", "l2", rows, np.zeros((1, 1), np.float32), np.array([[0, 1, 2]]))
    assert data.recall(np.array([answer])) == recall


def test_true_neighbors_follow_the_metric():
    rows, query = np.array([[1, 0], [5, 1], [-1, 0]], np.float32), np.array([[1, 0]], np.float32)
    assert true_neighbors(rows, query, "l2").tolist() == [[0, 2, 1]]
    assert true_neighbors(rows, query, "ip").tolist() == [[1, 0, 2]]


def test_a_written_set_loads_with_its_neighbors(tmp_path):
    rows = np.random.default_rng(0).normal(size=(300, 8))
    write(tmp_path / "noise.hdf5", rows, rows[:5] + 1e-3, "euclidean")
    data = load(tmp_path / "noise.hdf5")
    assert (data.name, data.metric, data.neighbors[:, 0].tolist()) == ("noise", "l2", [0, 1, 2, 3, 4])


def test_speed_is_interpolated_along_the_frontier_only():
    points = [(0.9, 400.0), (0.94, 50.0), (1.0, 100.0)]
    assert speed_at(points, 0.95) == pytest.approx(200)
    assert speed_at(points, 0.5) == 400
    assert speed_at(points[:2], 0.95) is None
    assert speed_at([], 0.95) is None


@pytest.mark.parametrize("start", [1, 8, 64])
def test_bracket_finds_the_least_effort_from_any_start(start):
    efforts = [1, 2, 4, 8, 16, 32, 64]
    assert bracket(lambda effort: 1 - 0.5 / effort, efforts, start, 0.95) == [8, 16]
    assert bracket(lambda effort: 1.0, efforts, start, 0.95) == [1]
    assert bracket(lambda effort: 0.9, efforts, start, 0.95) == []


def test_bracket_keeps_going_while_a_low_recall_rises_slowly():
    assert bracket(lambda effort: np.log(effort) / np.log(1000), EFFORTS, 1, 0.9) == [492, 591]


@pytest.mark.parametrize("needed", [0.3, 1, 2.7, 20])
def test_passes_to_reach_never_understates(needed):
    assert needed <= passes_to_reach(lambda passes: -passes, -needed) < 1.1 * needed


def test_an_error_out_of_reach_has_no_passes():
    assert passes_to_reach(lambda passes: 2, 1) is None


def test_contenders_take_turns_and_the_median_counts():
    clock = iter([1, 2, 100, 4, 5, 6])
    assert in_turns({"a": lambda: next(clock), "b": lambda: next(clock)}, 3) == {"a": 5, "b": 4}


def test_error_is_the_mean_squared_distance_to_the_nearest_centroid():
    rows, centroids = np.array([[1], [3], [12]], np.float32), np.array([[0], [10]], np.float32)
    assert mean_squared_error(rows + 1e6, centroids + 1e6) == pytest.approx((1 + 9 + 4) / 3)
