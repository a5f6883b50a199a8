"""Puts a page together: its markup, style, scripts and data in one file that can load nothing else."""

import base64
import hashlib
import html
import json
from importlib.resources import files
from typing import Any

import numpy as np

SIDE = 1000  # of the square that a page draws points in


def render(name: str, title: str, data: dict[str, Any]) -> str:
    """The scripts put `data` into the page as text only, and no script but they may run."""
    body, style, *scripts = (
        files(__package__).joinpath(file).read_text("utf-8")
        for file in (f"{name}.html", "page.css", "draw.js", f"{name}.js")
    )
    script = "\n".join(scripts)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    payload = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<title>{html.escape(title)}</title>
<style>{style}</style>
{body}
<script type="application/json" id="data">{payload}</script>
<script type="module">{script}</script>
</html>
"""


class Plane:
    """Moves 2-D points into the page's square, with one scale for both axes and the second pointing up."""

    def __init__(self, points: np.ndarray) -> None:
        low, high = points.min(axis=0).astype(np.float64), points.max(axis=0).astype(np.float64)
        self._corner, self._scale = np.array([low[0], high[1]]), SIDE / ((high - low).max() or 1) * np.array([1, -1])

    def __call__(self, points: np.ndarray) -> Any:
        return (((points - self._corner) * self._scale).round(2) + 0.0).tolist()
