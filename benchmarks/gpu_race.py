"""One size of the GPU race: the time to reach the error of 25 passes of Flash-KMeans."""

import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch

import vorodex

from .report import Report, Row, ratio
from .timing import in_turns, passes_to_reach, seconds

PASSES, MOST_PASSES, ROUNDS = 25, 8, 3
CLUMPS, SAMPLE, PIECE = 2000, 1 << 18, 1 << 12
Fit = Callable[[float], torch.Tensor]  # from passes to centroids


def embeddings(count: int, dim: int, device: str) -> torch.Tensor:
    """Seeded unit rows in overlapping clumps of unequal sizes, with a falling spectrum in no particular axes."""
    torch.manual_seed(0)
    normal = partial(torch.randn, device=device)
    mixing = torch.linalg.qr(normal(dim, dim))[0] * torch.arange(1, dim + 1, device=device)[:, None] ** -0.5
    centres, sizes, x = normal(CLUMPS, dim), normal(CLUMPS).exp(), torch.empty(count, dim, device=device)
    for part in x.split(SAMPLE):
        rows = centres[torch.multinomial(sizes, len(part), replacement=True)] + 0.8 * normal(part.shape)
        part[:] = torch.nn.functional.normalize(rows @ mixing)
    return x


def mean_error(rows: torch.Tensor, centroids: torch.Tensor) -> float:
    """Chosen in float32 and summed in float64, outside all contenders."""
    centroids = centroids.to(rows)
    bias = centroids.square().sum(1) / 2
    gaps = (part - centroids[torch.addmm(bias, part, centroids.T, alpha=-1).argmin(1)] for part in rows.split(PIECE))
    return float(sum(gap.square().sum(dtype=torch.float64) for gap in gaps)) / len(rows)


def ours(x: torch.Tensor, k: int, device: str | None = None) -> Fit:
    def fit(passes: float | None) -> torch.Tensor:
        model = vorodex.KMeans(k, epochs=passes, compute_labels=False, device=device, random_state=0)
        return torch.from_numpy(model.fit(x).cluster_centers_)

    return fit


def flash(x: torch.Tensor, k: int) -> Fit:
    from flash_kmeans.kmeans_triton_impl import batch_kmeans_Euclid  # by its module, which has no fallback

    halves = x.half()[None]
    return lambda passes: batch_kmeans_Euclid(halves, k, max_iters=int(passes))[1][0]


def emeans(x: torch.Tensor, k: int, precision: str, kernels: str) -> Fit:
    from faiss.contrib.e_means import Emeans, QuantizedEmeans
    from faiss.contrib.e_means.quantizer_int8 import Int8Quantizer

    if precision == "int8":
        quantizer = Int8Quantizer(x.shape[1])
        quantizer.train(x[:SAMPLE])
        quantizer.to(x.device)
        kind, rows = partial(QuantizedEmeans, quantizer=quantizer), quantizer.compute_codes(x)
    else:
        kind, rows = Emeans, x.bfloat16()
    made = partial(kind, x.shape[1], k, assignment_backend=kernels, capture_assignments=False)
    return lambda passes: made(nepochs=passes).train(rows)[0]


PEERS = {
    f"Faiss e-means, {precision}, {kernels}": partial(emeans, precision=precision, kernels=kernels)
    for kernels in ("triton", "cute")
    for precision in ("bf16", "int8")
}


def finished(fit: Fit, passes: float) -> torch.Tensor:
    centroids = fit(passes)
    if centroids.is_cuda:
        torch.cuda.synchronize()
    return centroids


def race(count: int, dim: int, k: int, device: str, report: Report) -> None:
    x = embeddings(count, dim, device)
    error, yardstick, found = partial(mean_error, x[:SAMPLE]), flash(x, k), []
    finished(yardstick, 1)  # compiles
    flash_seconds = seconds(lambda: found.append(finished(yardstick, PASSES)))
    target, jobs, rows = error(found[0]), {}, {}
    for name, contender in {"Vorodex": ours, **PEERS}.items():
        try:
            fit = contender(x, k)
            passes = passes_to_reach(cache(lambda p, fit=fit: error(fit(p))), target, 2, MOST_PASSES)
        except Exception as failure:
            if contender is ours:
                raise
            rows[name] = {"note": f"did not run: {failure!r:.120}"}
        else:
            rows[name] = {"passes": passes} if passes else {"note": f"not reached in {MOST_PASSES} passes"}
            jobs |= {name: partial(seconds, finished, fit, passes)} if passes else {}
        print(name, rows[name], flush=True)
    took = {"Flash-KMeans": flash_seconds, **in_turns(jobs, ROUNDS)}
    table: list[Row] = [
        {"fit": name, "seconds": took.get(name), "seconds / ours": ratio(took.get(name), took.get("Vorodex")), **row}
        for name, row in {"Flash-KMeans": {"passes": PASSES}, **rows}.items()
    ]
    note = (
        f"{torch.cuda.get_device_name() if x.is_cuda else 'No GPU'}, PyTorch {torch.__version__}. Flash-KMeans ran "
        f"once; the others are medians of {ROUNDS}. Peers get rows already converted, and Vorodex gets float32. "
        f"The target is {target:.6g}, on {min(count, SAMPLE):,} training rows."
    )
    report.table("Time to reach Flash-KMeans's error", table, note)
    errors = {name: error(ours(x, k, name)(None)) for name in (device, "cpu")}
    table = [{"device": name, "error / the CPU's": f"{own / errors['cpu'] - 1:+.3%}"} for name, own in errors.items()]
    report.table("Final error with default settings", table)


if __name__ == "__main__":
    job, folder = sys.argv[1:]
    race(*map(int, job.split("x")), "cuda", Report(Path(folder), f"gpu-{job}"))
