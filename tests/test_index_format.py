"""Indexes that were stored earlier, on whatever CPU, still open and search. A failure here means a new format."""

from pathlib import Path

import numpy as np
import pytest
from fixtures.make import IDS, PQ_ROWS, REMOVED, ROWS
from index_data import assert_finds, kinds, recall_of

from vorodex import Index

pytestmark = pytest.mark.usefixtures("through_lists")


@kinds
def test_format_1(kind, tmp_path):
    index = Index.load(Path(__file__).parent / "fixtures" / f"format-1-{kind}.vdx")
    index.verify()
    live = np.delete(np.arange(len(ROWS)), REMOVED)
    ids = np.array(IDS[kind], object)
    assert (len(index), index.nlist, index.health().added) == (len(live), 12, 40)
    np.testing.assert_array_equal(index.get(ids[live]), ROWS[live])
    assert_finds(index, ROWS + 0.5, ROWS[live], ids[live])
    assert recall_of(index.search(ROWS[live], 1, nprobe=1), ROWS[live], ROWS[live], ids[live]) > 0.95  # by the codes
    assert_finds(index, ROWS[:20], ROWS[3::10], ids[3::10], where={"digit": 3})
    index.upsert(-ROWS[:40], ids=ids[:40])
    index.save(tmp_path)
    assert Index.load(tmp_path).search(-ROWS[:40], 1).ids.ravel().tolist() == ids[:40].tolist()


def test_format_1_of_product_codes():
    index = Index.load(Path(__file__).parent / "fixtures" / "format-1-pq.vdx")
    index.verify()
    ids = np.flatnonzero((PQ_ROWS[:, 0] >= 1200) | (np.arange(len(PQ_ROWS)) >= len(PQ_ROWS) - 50))
    assert index.ids.tolist() == ids.tolist() and len(index._snapshot.generation.quantiser.retired)
    assert np.median(np.abs(index.get(ids) - PQ_ROWS[ids])) < 3
    assert (index.search(PQ_ROWS[ids], 1).ids[:, 0] == ids).mean() > 0.99
