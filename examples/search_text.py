"""Search Python's standard library by meaning.

    pip install sentence-transformers
    python examples/search_text.py "remove a folder and all that is in it" "does February have 29 days?"

The first run downloads the model, embeds the first paragraph of each docstring, and saves an index. Later runs load it.
"""

import argparse
import ast
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from sentence_transformers import SentenceTransformer

import vorodex

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def summaries(scope: ast.Module | ast.ClassDef, prefix: str) -> Iterator[tuple[str, str]]:
    """The full name and the first paragraph of each public function, class and method."""
    for node in scope.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
            if text := ast.get_docstring(node):
                yield f"{prefix}.{node.name}", " ".join(text.split("\n\n")[0].split())
            if isinstance(node, ast.ClassDef):
                yield from summaries(node, f"{prefix}.{node.name}")


def build(model: SentenceTransformer, folder: Path) -> vorodex.Index:
    texts: dict[str, str] = {}
    for path in sorted(folder.glob("[!_]*.py")):
        texts.update(summaries(ast.parse(path.read_bytes()), path.stem))
    if not texts:
        raise SystemExit(f"there is no module with docstrings in {folder}")
    vectors = model.encode(list(texts.values()), show_progress_bar=True)
    attributes = {"module": [name.split(".")[0] for name in texts], "text": list(texts.values())}
    return vorodex.Index.build(vectors, metric="cosine", ids=list(texts), attributes=attributes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", nargs="+")
    parser.add_argument("--module", help="search this module only")
    parser.add_argument("--index", type=Path, default="docstrings.vdx", help="where the index is kept")
    parser.add_argument("--folder", type=Path, default=sysconfig.get_path("stdlib"), help="modules for a new index")
    given = parser.parse_args()

    model = SentenceTransformer(MODEL)
    if not given.index.exists():
        build(model, given.folder).save(given.index)
    index = vorodex.Index.load(given.index)

    for question in given.questions:
        hits = index.search(model.encode(question), k=3, where={"module": given.module} if given.module else None)
        names = hits.ids[hits.found]
        print(question)
        for name, distance, text in zip(names, hits.distances, index.attributes(names)["text"], strict=False):
            print(f"  {1 - distance:.2f}  {name}: {text.as_py()[:80]}")


if __name__ == "__main__":
    main()
