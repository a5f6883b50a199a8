import doctest
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import vorodex

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
RUN_ELSEWHERE = {"gpu", "distributed"}  # by the tests that set up a device or Ray
CHECKED_BELOW = {"faiss", "scikit-learn"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def examples(page):
    """Each with its place in the page, so that a traceback gives the page's line."""
    text = PAGES[page]
    blocks = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [compile("\n" * text.count("\n", 0, block.start(1)) + block[1], f"{page}.md", "exec") for block in blocks]


def run(page):
    names = {}
    for example in examples(page):
        exec(example, names)
    return names


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page not in RUN_ELSEWHERE | CHECKED_BELOW]
)
def test_the_examples_run(page):
    assert "vorodex" in run(page)


@pytest.mark.parametrize("name", ["Index", "KMeans", "NeighborsTransformer"])
def test_the_docstrings_run(name):
    failed, tried = doctest.testmod(import_module(getattr(vorodex, name).__module__))
    assert tried and not failed


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README" else ROOT / "docs"
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", PAGES[page]):
        assert (folder / file).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[Path(file).stem or page], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_version_is_the_projects():
    assert f'version = "{vorodex.__version__}"' in (ROOT / "pyproject.toml").read_text("utf-8")


def test_faiss_recipes():
    names = run("faiss")
    faiss, theirs, x = names["faiss"], names["theirs"], names["x"][:3000]
    np.testing.assert_array_equal(theirs.quantizer.reconstruct_n(), names["model"].cluster_centers_)

    def moved(layout, metric=faiss.METRIC_L2):
        source = faiss.index_factory(64, layout, metric)
        source.train(x)
        source.add(x) if layout == "Flat" else source.add_with_ids(x, 2**60 - np.arange(len(x)))
        faiss.write_index(source, "other.faiss")
        return source, names["from_faiss"]("other.faiss")

    for layout in ["Flat", "IDMap,Flat", "IDMap2,Flat", "IVF1,Flat", "IVF16,Flat", "IDMap,IVF16,Flat"]:
        for metric, sign in [(faiss.METRIC_L2, 1), (faiss.METRIC_INNER_PRODUCT, -1)]:
            source, index = moved(layout, metric)
            if "IVF" in layout:
                faiss.extract_index_ivf(source).nprobe = 16
            distances, ids = source.search(x[:5], 3)
            hits = index.search(x[:5], 3, exact=True)
            np.testing.assert_array_equal(hits.ids, ids)
            np.testing.assert_allclose(hits.distances, sign * distances, rtol=1e-4, atol=1e-3)
    with pytest.raises(TypeError, match="IndexIVFScalarQuantizer"):
        moved("IVF16,SQ8")


@pytest.mark.filterwarnings("ignore:precomputed_knn")
def test_scikit_learn_recipes():
    from sklearn.manifold import trustworthiness
    from sklearn.metrics import adjusted_rand_score

    names = run("scikit-learn")
    x = names["x"]
    assert adjusted_rand_score(names["labels"], names["DBSCAN"](eps=21, min_samples=5).fit_predict(x)) > 0.99
    assert trustworthiness(x[:300], names["tsne_map"]) > 0.97
    assert trustworthiness(x, names["umap_map"]) > 0.97
