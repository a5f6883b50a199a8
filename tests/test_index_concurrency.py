import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pyarrow.compute as pc
import pytest
from index_data import (
    LISTED,
    UNLISTED,
    assert_finds,
    assert_same,
    build,
    clumps,
    copies_of,
    kinds,
)

from vorodex import Index
from vorodex.index import changes, upkeep

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = [pytest.mark.usefixtures("through_lists"), pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]


@kinds
def test_searches_see_whole_states_while_one_thread_writes(kind, tmp_path):
    x, marked, done = clumps(2500), np.arange(10_000, 10_040), threading.Event()
    index = build(x, kind=kind)

    def move(step):  # all marked rows at once, to one distance from the origin
        index.upsert(
            np.eye(24)[marked % 24] * step / 1024, ids=marked, attributes={"step": [step] * 40, "on": [1] * 40}
        )

    def read(settings):
        steps = []
        while not done.is_set():
            hits = index.search(np.zeros(24, np.float32), 40, **settings)
            assert sorted(hits.ids) == marked.tolist() and len(set(hits.distances)) == 1
            assert len(set(index.attributes(marked)["step"].to_pylist())) == 1 and len(index) == 2540
            steps.append(hits.distances[0])
        return steps

    move(0)
    with ThreadPoolExecutor() as pool:
        readers = [
            pool.submit(read, settings) for settings in ({"exact": True}, {"where": {"on": 1}}, {"among": marked})
        ]
        try:
            for step in range(1, 45):
                move(step)
                if step == 5:
                    index.save(tmp_path)
        finally:
            done.set()
    assert index.health().added < 40 * 44  # it was built anew on the way
    for reader in readers:
        assert reader.result() == sorted(reader.result()) and len(set(reader.result())) > 1


@kinds
def test_lists_that_are_being_written_give_right_results(kind):
    x, done = clumps(6000), threading.Event()
    index = build(x[:LISTED], kind=kind)

    def read():
        while not done.is_set():
            hits = index.search(x[-20:], nprobe=4)
            assert hits.found.all() and (np.diff(np.sort(hits.ids)) > 0).all()
            np.testing.assert_allclose(hits.distances, np.square(x[hits.ids] - x[-20:, None]).sum(axis=2), rtol=1e-4)

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for part in np.split(x[LISTED:], 100):
                index.add(part)
        finally:
            done.set()
    for reader in readers:
        reader.result()
    assert_finds(index, x[-100:], x)


def test_writers_take_turns():
    index, x = Index(24), clumps(LISTED)
    with ThreadPoolExecutor(4) as pool:
        ids = np.concatenate(list(pool.map(index.add, np.split(x, 100))))
    assert sorted(ids) == list(range(LISTED))
    np.testing.assert_array_equal(index.get(ids), x)


def test_searches_go_on_during_retraining(monkeypatch):
    index, real, seen = build(x := clumps(LISTED)), changes.build, []
    before = index.search(x[:50])
    with ThreadPoolExecutor() as pool:
        monkeypatch.setattr(
            changes, "build", lambda *given: seen.append(pool.submit(index.search, x[:50]).result(60)) or real(*given)
        )
        index.retrain()
    assert_same(seen[0], before)


def in_a_fork(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


@forks
@kinds
def test_a_child_searches_and_writes_after_the_parent_searched_on_threads(kind):
    x = clumps(LISTED)
    index = build(x[:-100], kind=kind, threads=2, attributes={"n": np.arange(LISTED - 100)})
    hits, some = index.search(x), index.search(x, where=pc.field("n") < 50)

    def work():
        assert_same(index.search(x), hits)
        assert_same(index.search(x, where=pc.field("n") < 50), some)
        index.add(x[-100:])
        index.retrain()
        assert_finds(index, x[-100:], x)

    in_a_fork(work)
    assert len(index) == LISTED - 100


@forks
def test_a_fork_in_the_middle_of_another_threads_write(monkeypatch):
    index, settled, parent = build(clumps(UNLISTED)), upkeep.settled, os.getpid()
    begun, forked = threading.Event(), threading.Event()

    def slowly(*arguments):
        if os.getpid() == parent:
            begun.set()
            forked.wait(120)
        return settled(*arguments)

    def work():
        assert index.remove(2) == 1
        assert (1 in index, 2 in index, len(index)) == (True, False, UNLISTED - 1)

    monkeypatch.setattr(upkeep, "settled", slowly)
    with ThreadPoolExecutor() as pool:
        pool.submit(index.remove, 1)
        try:
            assert begun.wait(120)
            in_a_fork(work)
        finally:
            forked.set()
    assert (1 in index, 2 in index) == (False, True)


def test_spawned_workers(tmp_path):
    index = build(x := clumps(LISTED))
    index.add(x[:50] + 1)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for copy in copies_of(index, tmp_path)[:2]:
            assert_same(pool.submit(copy.search, x[:50]).result(), index.search(x[:50]))
