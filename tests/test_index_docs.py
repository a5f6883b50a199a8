import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["../README", "changes", "filters", "search", "storage"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    text = (Path(__file__).parents[1] / "docs" / f"{page}.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    assert len(names["index"])
