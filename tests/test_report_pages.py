"""Both pages, in Chromium, with every request blocked."""

import re
import shutil
import webbrowser
from pathlib import Path

import numpy as np
import pytest
import test_cli
from playwright.sync_api import expect, sync_playwright

import vorodex
from vorodex.report.traps import traps

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = "</script><img src=x onerror=document.title=1>&amp;"
GRID, K = traps()["3 x 3 grid, heavy corners"]
RANDOM = np.random.default_rng(0)
ROWS = (RANDOM.normal(size=(3000, 6)) @ RANDOM.normal(size=(6, 20))).astype(np.float32)


run = test_cli.run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-gpu", "--no-first-run"])


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page asks for anything else or logs any error."""
    page, faults, requests = browser.new_page(offline=True, viewport={"width": 1200, "height": 2000}), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def visit(name):
        page.goto(Path(name).resolve().as_uri())
        return page

    yield visit
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not re.search("NaN|Infinity|undefined", page.inner_html("main"))
    assert not faults and requests == [page.url]
    page.close()


def marks(page, selector):
    read = "circles => circles.map(circle => [circle.cx.baseVal.value, circle.cy.baseVal.value])"
    return np.array(page.eval_on_selector_all(selector, read))


def drawn(page, selector):
    return np.array(re.findall(r"M([^,]+),([^h]+)h0", page.get_attribute(selector, "d")), float).reshape(-1, 2)


def to_picture(page, x):
    """From the data's coordinates to the picture's, found from where the page drew the rows."""
    shift, scale = x.mean(axis=0), x.std(axis=0)
    rows = drawn(page, "#search .dots.faint")
    return lambda points: (points - shift) / scale * [1, -1] * rows.std(axis=0) + rows.mean(axis=0)


def test_eval_page_shows_the_readings_and_keeps_text_as_text(run, visit):
    index = vorodex.Index.build(ROWS, ids=[f"{MARKUP}{i}" for i in range(len(ROWS))], random_state=0)
    index.save(name := "<b>&lt;<!--<script>.vdx")
    printed = run("eval --sample 100 --html page.html", name).out
    page = visit("page.html")
    assert (page.inner_text("h1"), page.title()) == (name, f"{name}: Vorodex eval")
    lines = [line.split() for line in page.locator("#readings tr").all_inner_texts()[1:]]
    assert lines == [line.split() for line in printed.splitlines() if "=" in line]
    assert len(marks(page, "#curve circle")) == len(lines)
    assert sum(int(bar.split()[0]) for bar in page.locator("#sizes title").all_text_contents()) == index.nlist
    heights = re.findall(r",([\d.]+)", page.get_attribute("#training .curve", "d"))
    assert float(heights[0]) < float(heights[-1])  # the error falls

    assert len(marks(page, "#map .bubble")) == index.nlist
    page.locator("#map .bubble").nth(7).hover(force=True)
    nearest = index.search(index.centroids[7], 1, exact=True).ids[0]
    assert page.text_content("#pointed") == f"List 7: {index.list_sizes[7]} rows; nearest id {nearest}"
    assert not page.locator("img, b").count()
    page.set_viewport_size({"width": 380, "height": 800})


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (ROWS[:100], ""),
        (ROWS[:, :1], ""),
        (ROWS[:200], "--nlist 1 --metric cosine"),
        (ROWS, "--metric ip"),
        (np.ones((3000, 4)), ""),
        (ROWS.astype(float) + 1.7e9, ""),
    ],
)
def test_eval_page_of_odd_rows(run, visit, rows, options):
    np.save("rows.npy", rows)
    run(f"eval rows.npy --sample 20 --html page.html {options}")
    page = visit("page.html")
    assert page.is_visible("#no-lists") == (len(rows) == 100) != page.is_visible("#map")


@pytest.fixture
def playground(run, visit):
    run("playground --no-open --seeds 4")
    return visit("vorodex-playground.html")


def test_playground_plays_the_librarys_fits(playground):
    page, place = playground, to_picture(playground, GRID)
    for seed in (0, 3):
        page.select_option("#seed", str(seed))
        page.press("#moment", "Home")
        start = marks(page, "#lloyd .mark")
        np.testing.assert_array_equal(start, marks(page, "#emeans .mark"))
        page.click("#next")  # a part of a pass: only e-means has moved
        assert (marks(page, "#lloyd .mark") == start).all() and (marks(page, "#emeans .mark") != start).any()
        page.press("#moment", "End")
        for method in ("lloyd", "emeans"):
            model = eval(page.inner_text(f"#{method}-call"), {"KMeans": vorodex.KMeans}).fit(GRID)
            assert (model.algorithm, model.n_clusters, model.random_state) == (method, K, seed)
            np.testing.assert_allclose(marks(page, f"#{method} .mark"), place(model.cluster_centers_), atol=0.02)
            shown = float(re.findall(r"error ([\d.]+)", page.inner_text(f"#{method}-state"))[0])
            assert shown == pytest.approx(model.inertia_ / len(GRID), rel=1e-3)


def test_playground_controls(playground):
    page = playground
    page.click("#play")
    expect(page.locator("#time")).not_to_have_text("pass 0.00")
    page.click("#back")
    assert page.inner_text("#play") == "Play"
    page.press("#moment", "End")
    verdicts = []
    for seed in range(4):
        page.locator("#outcomes .seed").nth(seed).click()
        assert page.input_value("#seed") == str(seed)
        verdicts.append("stuck" in page.inner_text("#lloyd-state"))
    assert any(verdicts) and f"Lloyd {sum(verdicts)} of 4, e-means 0 of 4" in page.inner_text("#tally")
    for name, (x, k) in traps().items():
        page.get_by_role("button", name=name).click()
        assert (len(marks(page, "#emeans .mark")), len(drawn(page, "#search .dots.faint"))) == (k, len(x))
    page.set_viewport_size({"width": 380, "height": 800})


def test_dragging_the_query_finds_what_the_library_finds(playground):
    page, missed = playground, []
    rows, cells = drawn(page, "#search .dots.faint"), marks(page, "#search .mark")
    index, box = vorodex.Index.build(rows, kind="flat", centroids=cells), page.locator("#search").bounding_box()
    page.hover("#search")
    for nprobe, across, down in [(1, 0.5, 0.5), (2, 0.25, 0.2), (1, 0.4, 0.85), (3, 0.7, 0.3), (len(cells), 0.7, 0.4)]:
        page.fill("#nprobe", str(nprobe))
        page.mouse.down()
        page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=2)
        page.mouse.up()
        query = marks(page, "#search .ring")[0]
        np.testing.assert_allclose(query, [520 * across, 400 * down], atol=1)
        truth = index.search(query, 25, exact=True).ids
        lost = truth[~np.isin(truth, index.search(query, 25, nprobe=nprobe).ids)]
        np.testing.assert_array_equal(drawn(page, "#search .dots.red"), rows[lost])
        assert (page.inner_text("#missed"), page.inner_text("#found")) == (str(len(lost)), str(25 - len(lost)))
        assert page.locator("#search .cell.blue").count() == int(page.inner_text("#probed").split()[0]) >= nprobe
        missed.append(len(lost))
    assert max(missed) > 0 == missed[-1]
    page.press("#search", "ArrowLeft")
    assert marks(page, "#search .ring")[0, 0] < query[0]


@pytest.mark.parametrize("count", [4, 6000])
def test_playground_on_a_users_file(run, visit, count, monkeypatch):
    opened, name = [], "<i>places&amp;.npy"
    monkeypatch.setattr(webbrowser, "open", lambda address: opened.append(address) or True)
    np.save(name, 1.7e9 + RANDOM.normal(size=(count, 2)))
    run("playground -k 3 --seeds 1 -o own.html", name)
    page = visit("own.html")
    page.press("#moment", "End")
    assert opened == [page.url]
    assert page.inner_text("#sets") == name + (", 5,000 of its 6,000 rows" if count > 5000 else "")
    assert len(np.unique(marks(page, "#emeans .mark"), axis=0)) == 3


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS, "has 20 dimensions, and the playground draws 2"),
        (np.ones((50, 2)), "more than 8 distinct rows"),
        (np.where(np.arange(9000)[:, None] == 8765, np.nan, [1, 2]), "8765"),
    ],
)
def test_playground_names_bad_input(run, rows, message):
    np.save("rows.npy", rows)
    assert message in run("playground rows.npy --no-open", status=1).err.replace("8,765", "8765")
    assert not Path("vorodex-playground.html").exists()
