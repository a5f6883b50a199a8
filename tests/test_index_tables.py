"""An index reads later tables as it read the first, and takes tensors wherever it takes arrays."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from vorodex import Index, KMeans, NeighborsTransformer
from vorodex.cluster.devices import device_for

ROWS = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
FRAME = pd.DataFrame(ROWS).add_prefix("f")
BACKWARDS = FRAME.iloc[:, ::-1]


@pytest.mark.parametrize("first", [FRAME, pl.from_pandas(FRAME), FRAME.assign(note="a")])
def test_dimensions_go_by_their_names(tmp_path, first):
    Index.build(first, path=tmp_path / "t.vdx")
    index = Index.load(tmp_path / "t.vdx")
    index.retrain()
    BACKWARDS.rename(columns=str.upper).assign(score=0.5).to_csv(tmp_path / "q.csv", index=False)
    for queries in BACKWARDS, pl.from_pandas(BACKWARDS), tmp_path / "q.csv", FRAME.add_prefix("other_"):
        assert index.search(queries, 1).ids[:, 0].tolist() == list(range(60))
    assert index.search(BACKWARDS.iloc[7], 1).ids.tolist() == [7]
    assert index.search(BACKWARDS[7:8], 1, where=[None]).ids.tolist() == [[7]]
    assert index.range_search(BACKWARDS[7:8], 1e-6)[0].ids.tolist() == [7]
    np.testing.assert_array_equal(index.get(index.add(BACKWARDS)), ROWS)
    np.testing.assert_array_equal(index.get(index.add(BACKWARDS.iloc[7])), ROWS[7:8])
    with pytest.raises(ValueError, match="lacks 'f0'"):
        index.add(FRAME.rename(columns={"f0": "g"}))
    with pytest.raises(ValueError, match="5 dimensions, but 4"):
        index.add(FRAME.assign(f4=0.5))


def test_estimators_read_files_and_tables_by_the_names_of_their_fit(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    BACKWARDS.to_csv(tmp_path / "b.csv", index=False)
    model, graph = KMeans(5).fit(tmp_path / "a.csv"), NeighborsTransformer().fit(FRAME.assign(note="a"))
    for later in tmp_path / "b.csv", BACKWARDS.assign(id=range(60)):
        np.testing.assert_array_equal(model.predict(later), model.labels_)
        assert graph.kneighbors(later, 1)[1].ravel().tolist() == list(range(60))
    np.testing.assert_array_equal(model.fit(tmp_path / "b.csv").predict(ROWS[:, ::-1]), model.labels_)


def test_an_empty_index_keeps_the_names_of_the_first_table_that_it_accepts():
    index = Index(4)
    with pytest.raises(ValueError, match="3 ids"):
        index.add(BACKWARDS, ids=[1, 2, 3])
    index.add(FRAME)
    assert pickle.loads(pickle.dumps(index)).search(BACKWARDS[7:8], 1).ids.tolist() == [[7]]


@pytest.mark.parametrize("id_column", ["doc", ""])
def test_later_tables_have_their_ids_where_the_first_had(id_column):
    index = Index.build(FRAME.assign(doc=range(1000, 1060), id=0), vector_column="f*", id_column=id_column)
    later = FRAME[:2].assign(doc=[5, 6], id=0)
    assert index.add(later).tolist() == ([5, 6] if id_column else [60, 61])
    assert index.add(pl.from_pandas(later.assign(doc=[7, 8])).to_dicts()).tolist() == (
        [7, 8] if id_column else [62, 63]
    )


def test_text_stays_text_in_a_later_file_where_it_is_all_digits(tmp_path):
    index = Index.build(FRAME.assign(zip="02134", version="1.2.3"))
    FRAME[:1].assign(zip="10001", version="1.10").to_csv(tmp_path / "t.csv", index=False)
    assert index.attributes(index.add(tmp_path / "t.csv")).to_pylist() == [{"zip": "10001", "version": "1.10"}]


def test_tensors_that_refuse_numpy_serve_as_ids_attributes_and_weights():
    torch = pytest.importorskip("torch")

    class OnGpu(torch.Tensor):
        def numpy(self, force=False):
            assert force
            return self.as_subclass(torch.Tensor).numpy()

        def __array__(self, *_, **__):
            return self.numpy()

    ids = torch.arange(100, 160).as_subclass(OnGpu)
    index = Index.build(ROWS, ids=ids, attributes={"y": ids % 3, "tags": ids.reshape(60, 1)})
    assert index.search(ROWS[0], 1, among=ids[5]).ids.tolist() == [105]
    assert index.attributes(ids[:1]).to_pylist() == [{"y": 1, "tags": [100]}]
    np.testing.assert_array_equal(index.get(list(ids[:2])), ROWS[:2])
    centre = KMeans(1).fit(ROWS, sample_weight=ids == 107).cluster_centers_
    np.testing.assert_allclose(centre, ROWS[7:8], atol=1e-5)


def test_a_tensor_keeps_its_gpu_unless_another_device_is_named():
    tensor = SimpleNamespace(is_cuda=True, device="cuda:1")
    chosen = [device_for(tensor, device) for device in (None, "cuda", "cuda:0", "cpu")]
    assert chosen == ["cuda:1", "cuda:1", "cuda:0", "cpu"]
