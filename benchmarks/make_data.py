"""Make the four benchmark sets from Debian packages and public models. Needs apt-get and dpkg, but not root.

fashion  Fashion-MNIST, by Zalando Research
sift     SIFT descriptors of the wallpaper photographs of four desktops
minilm   all-MiniLM-L6-v2 sentence embeddings of WordNet and GCIDE definitions
bert     DistilBERT token embeddings of the same texts
"""

import gzip
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np

from .data import METRICS, Dataset, true_neighbors, unit

HELD_OUT = 10_000
WALLPAPERS = [
    "plasma-workspace-wallpapers",
    "mate-backgrounds",
    "lomiri-wallpapers-16.04",
    "lomiri-wallpapers-20.04",
    "ukui-wallpapers",
]
Split = tuple[np.ndarray, np.ndarray]


def debian_files(work: Path, *packages: str) -> Path:
    subprocess.run(["apt-get", "download", *packages], cwd=work, check=True)
    for archive in work.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", archive, work], check=True)
    return work / "usr/share"


def shuffled(x: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(x)


def hold_out(x: np.ndarray, rows: int) -> Split:
    test, train = np.split(shuffled(x), [HELD_OUT])
    return train[:rows], test


def fashion(work: Path) -> Split:
    folder = debian_files(work, "dataset-fashion-mnist") / "datasets/fashion-mnist"

    def images(part: str) -> np.ndarray:
        raw = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
        return np.frombuffer(raw[16:], np.uint8).reshape(-1, 28 * 28)

    return images("train"), images("t10k")


def sift(work: Path) -> Split:
    import cv2

    def picture(path: Path) -> str:
        """One name for all sizes of a picture: NAME_WxH.jpg, or NAME/contents/images/WxH.jpg."""
        return re.sub(r"_?\d+x\d+$", "", path.stem) or path.parts[-4]

    files = [path for path in debian_files(work, *WALLPAPERS).rglob("*.jpg") if path.lstat().st_size >= 200_000]
    largest = {picture(path): path for path in sorted(files, key=lambda path: (path.stat().st_size, path))}
    detector, descriptors = cv2.SIFT_create(nfeatures=60_000, contrastThreshold=0.005), []
    for path in largest.values():
        grey = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        if (shrink := 2560 / max(grey.shape)) < 1:
            grey = cv2.resize(grey, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        descriptors.append(detector.detectAndCompute(grey, None)[1])
    return hold_out(np.concatenate([found for found in descriptors if found is not None]), 1_000_000)


def definitions(work: Path) -> list[str]:
    share = debian_files(work, "wordnet-base", "dict-gcide")
    wordnet = "".join(path.read_text() for path in (share / "wordnet").glob("data.*"))
    senses = re.findall(r"^\d+ \S+ \S+ \S+ (\S+) .*? \| (.*)", wordnet, re.MULTILINE)
    gcide = gzip.decompress((share / "dictd/gcide.dict.dz").read_bytes()).decode(errors="ignore")
    markup = re.compile(r"^\s*\d+\.|\[[^]]*]|\\[^\\]*\\|[{}]")  # sense numbers, sources, pronunciations, links
    entries = (" ".join(markup.sub(" ", paragraph).split()) for paragraph in gcide.split("\n\n"))
    texts = {f"{word.replace('_', ' ')}: {gloss.strip()}" for word, gloss in senses}
    return shuffled(np.array(sorted(texts | {entry for entry in entries if len(entry) > 30}), object)).tolist()


def token_vectors(model_name: str, texts: list[str]) -> Iterator[np.ndarray]:
    """For each text, the model's last layer at its first 32 tokens. Texts go by length, so little is padding."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(model_name), AutoModel.from_pretrained(model_name)
    texts = sorted(texts, key=len)
    for start in range(0, len(texts), 128):
        batch = tokenizer(texts[start : start + 128], padding=True, truncation=True, max_length=32, return_tensors="pt")
        with torch.no_grad():
            layer = model(**batch).last_hidden_state.numpy()
        yield from (
            vectors[:length] for vectors, length in zip(layer, batch["attention_mask"].sum(1).tolist(), strict=True)
        )


def minilm(work: Path) -> Split:
    tokens = token_vectors("sentence-transformers/all-MiniLM-L6-v2", definitions(work)[: 300_000 + HELD_OUT])
    return hold_out(unit(np.array([vectors.mean(0) for vectors in tokens])), 300_000)


def bert(work: Path) -> Split:
    def embed(texts: list[str], rows: int) -> np.ndarray:
        return unit(shuffled(np.concatenate(list(token_vectors("distilbert/distilbert-base-uncased", texts))))[:rows])

    texts = definitions(work)
    return embed(texts[:19_000], 400_000), embed(texts[-1_000:], HELD_OUT)  # no text gives both rows and queries


RECIPES: dict[str, tuple[Callable[[Path], Split], str]] = {
    "fashion": (fashion, "euclidean"),
    "sift": (sift, "euclidean"),
    "minilm": (minilm, "angular"),
    "bert": (bert, "angular"),
}


def write(path: Path, train: np.ndarray, test: np.ndarray, distance: str) -> None:
    train, test = np.asarray(train, np.float32), np.asarray(test, np.float32)
    data = Dataset(path.stem, METRICS[distance], train, test, true_neighbors(train, test, METRICS[distance]))
    squared = np.array([data.distances(np.full(len(row), query), row) for query, row in enumerate(data.neighbors)])
    distances = squared / 2 if distance == "angular" else np.sqrt(squared)
    unfinished = path.with_suffix(".unfinished")
    with h5py.File(unfinished, "w") as file:
        file.attrs["distance"] = distance
        file.update(train=train, test=test, neighbors=data.neighbors, distances=distances)
    unfinished.replace(path)


def run(name: str, folder: Path) -> None:
    (recipe, distance), path = RECIPES[name], folder / f"{name}.hdf5"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as work:
            write(path, *recipe(Path(work)), distance)
    print(path)
