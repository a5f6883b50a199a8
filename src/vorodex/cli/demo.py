"""`vorodex demo`: the whole path on real vectors, with no download."""

import time
from typing import Any

import numpy as np

import vorodex
from vorodex.cli import terminal
from vorodex.report.evaluation import recalls
from vorodex.simd import CPU

PATCH = (8, 8, 3)  # pixels down, across, and colours
QUERIES = 1000
NEIGHBOURS = 10
ROWS_PER_CLUSTER = 200
RECALLS = (0.9, 0.95, 0.99)
TIMED_SECONDS = 0.2


def run(count: int) -> None:
    vectors = photograph_patches(count + QUERIES)
    rows, queries = vectors[:count], vectors[count:]
    verbose = terminal.shows_progress()
    terminal.say(f"{count:,} patches of two photographs, {rows.shape[1]} dimensions each. Instructions: {CPU.name}.")

    model = vorodex.KMeans(count // ROWS_PER_CLUSTER, random_state=0, verbose=verbose)
    started = time.perf_counter()
    model.fit(rows)
    seconds = time.perf_counter() - started
    explained = 1 - model.inertia_ / (count * rows.var(axis=0).sum())
    terminal.say(
        f"Found {model.n_clusters:,} clusters in {seconds:.1f} s. They explain {explained:.1%} of the variance."
    )

    started = time.perf_counter()
    index = vorodex.Index.build(rows, random_state=0, verbose=verbose)
    seconds = time.perf_counter() - started
    terminal.say(f"Built an index of {terminal.size(index.nbytes)} in {seconds:.1f} s.")

    terminal.say(f"Searching for the {NEIGHBOURS} nearest of {QUERIES:,} other patches, on one thread:")
    runs = {"exact": _timed_search(index, queries, exact=True)}
    runs |= {f"recall={recall}": _timed_search(index, queries, recall=recall) for recall in RECALLS}
    truth, exact_speed = runs["exact"][0].distances, runs["exact"][1]
    terminal.say("")
    terminal.show_table(
        ["Search", "Recall", "Queries a second", "Speed-up"],
        [
            (name, f"{recalls(hits.distances, truth).mean():.3f}", f"{speed:,.0f}", f"{speed / exact_speed:.1f}x")
            for name, (hits, speed) in runs.items()
        ],
    )


def photograph_patches(count: int) -> np.ndarray:
    """Patches from distinct places in scikit-learn's two sample photographs, in random order."""
    from sklearn.datasets import load_sample_images

    photographs = np.stack(load_sample_images().images)
    patches = np.lib.stride_tricks.sliding_window_view(photographs, PATCH, axis=(1, 2, 3))
    places = patches.shape[:3]
    chosen = np.random.default_rng(0).choice(np.prod(places), count, replace=False)
    return patches[np.unravel_index(chosen, places)].reshape(count, -1).astype(np.float32)


def _timed_search(index: "vorodex.Index", queries: np.ndarray, **effort: Any) -> tuple["vorodex.Hits", float]:
    """The hits, and queries a second."""
    index.search(queries[:64], NEIGHBOURS, threads=1, **effort)  # so that compiling is not timed
    started, answered = time.perf_counter(), 0
    while True:
        hits = index.search(queries, NEIGHBOURS, threads=1, **effort)
        answered += len(queries)
        if (seconds := time.perf_counter() - started) >= TIMED_SECONDS:
            return hits, answered / seconds
