"""The command line. Each command imports its race only after the environment is set."""

from collections.abc import Mapping
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option, Typer

from .environment import HOME, prepare

if TYPE_CHECKING:
    from .data import Dataset
    from .report import Report

app = Typer(
    help="Race Vorodex against the peers that are installed.", add_completion=False, pretty_exceptions_enable=False
)

File = Annotated[Path, Argument(exists=True, dir_okay=False, help="An ann-benchmarks HDF5 file.")]
Peers = Annotated[str | None, Option(help="Names with commas between, or 'none'. Default: all that are installed.")]
Rounds = Annotated[int, Option(min=1, help="Turns for each contender; the median counts.")]
Neighbours = Annotated[int, Option("-k", min=1, max=100, help="Neighbours for each query.")]
InnerProduct = Annotated[bool, Option("--ip", help="Scale the rows to log-normal lengths; search by inner product.")]
Avx2 = Annotated[bool, Option("--avx2", help="Hold Vorodex and Faiss to AVX2, and leave out the other peers.")]
Cache = Annotated[Path, Option(help="Where the peers' indexes, settings and errors are kept.")]
Out = Annotated[Path, Option(help="Where the tables, JSON and plots go.")]
CACHE, OUT = HOME / "peers", Path("build/benchmarks")


class Lloyd(StrEnum):
    full = "full"
    scaled = "scaled"
    cached = "cached"


class Part(StrEnum):
    filters = "filters"
    writes = "writes"
    batches = "batches"
    growth = "growth"
    saves = "saves"


def pick(names: str | None, known: Mapping[str, Any]) -> list[str]:
    installed = [name for name, peer in known.items() if find_spec(peer.module)]
    if names is None:
        return installed
    wanted = set(names.split(",")) - {"none"}
    if missing := wanted - set(installed):
        raise BadParameter(
            f"no such peer is installed: {', '.join(sorted(missing))}. Installed: {', '.join(installed)}"
        )
    return [name for name in installed if name in wanted]


def open_set(file: Path, cache: Path = CACHE, ip: bool = False, avx2: bool = False) -> "Dataset":
    prepare(avx2)
    from .data import load, with_lognormal_lengths

    return with_lognormal_lengths(load(file), cache) if ip else load(file)


def open_report(out: Path, name: str, avx2: bool = False) -> "Report":
    from .report import Report

    return Report(out, f"{name}-avx2" if avx2 else name)


def search_peers(names: str | None, avx2: bool) -> list[str]:
    from .peers import PEERS

    return pick(names, {"faiss": PEERS["faiss"]} if avx2 else PEERS)


@app.command()
def data(names: Annotated[list[str] | None, Argument(help="Default: all four.")] = None, folder: Path = HOME) -> None:
    """Make the sets fashion, sift, minilm and bert. Those that exist are kept."""
    prepare(avx2=False)
    from .make_data import RECIPES, run

    if unknown := set(names or ()) - set(RECIPES):
        raise BadParameter(f"no such set: {', '.join(sorted(unknown))}. There are: {', '.join(RECIPES)}")
    for name in names or RECIPES:
        run(name, folder)


@app.command()
def tune(
    file: File,
    peers: Peers = None,
    k: Neighbours = 10,
    ip: InnerProduct = False,
    avx2: Avx2 = False,
    again: Annotated[bool, Option("--again", help="Sweep the search settings anew; the indexes are kept.")] = False,
    cache: Cache = CACHE,
) -> None:
    """Build the search peers and find their best settings. `search` does this itself where it is missing."""
    dataset = open_set(file, cache, ip, avx2)
    from .tuning import tuned

    for peer in search_peers(peers, avx2):
        for setting in [setting for _, setting in tuned(dataset, peer, k, cache, again)]:
            print(peer, *setting.values(), flush=True)


@app.command()
def search(
    file: File,
    peers: Peers = None,
    k: Neighbours = 10,
    ip: InnerProduct = False,
    avx2: Avx2 = False,
    rounds: Rounds = 3,
    cache: Cache = CACHE,
    out: Out = OUT,
) -> None:
    """Queries a second at recall 0.90, 0.95 and 0.99; build time, size, latency and two threads."""
    dataset = open_set(file, cache, ip, avx2)
    from .search import run

    run(dataset, search_peers(peers, avx2), k, rounds, cache, open_report(out, f"search-{dataset.name}-k{k}", avx2))


@app.command()
def flat(file: File, k: Neighbours = 10, avx2: Avx2 = False, rounds: Rounds = 3, out: Out = OUT) -> None:
    """kind="flat" against Faiss's IVF-Flat on the same lists."""
    dataset = open_set(file, avx2=avx2)
    from .flat import run

    run(dataset, k, rounds, open_report(out, f"flat-{dataset.name}", avx2))


@app.command()
def cluster(
    file: File,
    ks: Annotated[list[int], Option("-k", min=1, help="Number of clusters; may be repeated.")],
    peers: Peers = None,
    lloyd: Annotated[
        Lloyd, Option(help="Time Lloyd in full, scale up 2 passes, or take its first run's time.")
    ] = Lloyd.full,
    sample: Annotated[int, Option(min=1, help="Training rows on which every error is measured.")] = 100_000,
    rounds: Rounds = 3,
    cache: Cache = CACHE,
    out: Out = OUT,
) -> None:
    """Time to reach each peer's k-means error, and the default fit against Faiss's e-means."""
    dataset = open_set(file)
    from .cluster import run
    from .cluster_peers import TRAINERS

    for k in ks:
        run(
            dataset,
            k,
            pick(peers, TRAINERS),
            rounds,
            sample,
            lloyd,
            cache,
            open_report(out, f"cluster-{dataset.name}-k{k}"),
        )


@app.command()
def everyday(seeds: Annotated[int, Option(min=1)] = 20, out: Out = OUT) -> None:
    """Three small clustering jobs against scikit-learn."""
    prepare(avx2=False)
    from .everyday import run

    run(seeds, open_report(out, "everyday"))


@app.command()
def dedup(
    file: File,
    radius: Annotated[
        float | None, Option(help="Default: a tenth of the rows have a near, not exact, copy within it.")
    ] = None,
    rounds: Rounds = 3,
    cache: Cache = CACHE,
    out: Out = OUT,
) -> None:
    """neighbors, duplicates and range_search against Faiss's IVF searching for every row."""
    dataset = open_set(file)
    from .dedup import run

    run(dataset, radius, rounds, cache, open_report(out, f"dedup-{dataset.name}"))


@app.command()
def living(
    file: File,
    parts: Annotated[list[Part] | None, Option("--part", help="May be repeated. Default: all.")] = None,
    rounds: Rounds = 3,
    cache: Cache = CACHE,
    out: Out = OUT,
) -> None:
    """Filters and adds against Faiss; single writes, growth into new topics, and saving changes."""
    dataset = open_set(file)
    from .living import run

    run(
        dataset,
        parts or list(Part),
        rounds,
        cache,
        open_report(out, "-".join(["living", dataset.name, *(parts or ())])),
    )


@app.command()
def codes(
    file: File,
    size: Annotated[int | None, Option("--bytes", min=1, help="Of a row's code. Default: a 32nd of the row.")] = None,
    rounds: Rounds = 3,
    cache: Cache = CACHE,
    out: Out = OUT,
) -> None:
    """kind="pq" against Faiss's OPQ with IVF-PQ, fast-scan and RaBitQ: size, highest recall and speed."""
    dataset = open_set(file)
    from .codes import run

    size = size or dataset.rows.shape[1] // 8
    run(dataset, size, rounds, cache, open_report(out, f"codes-{dataset.name}-{size}"))


@app.command()
def large(
    file: File,
    rows: Annotated[int, Option(min=100_000, help="Made from the rows of FILE.")] = 10_000_000,
    memory: str = "2GB",
    peer: Annotated[bool, Option(help="Also race Faiss, whose index takes minutes to build.")] = True,
    rounds: Rounds = 3,
    cache: Cache = CACHE,
    out: Out = OUT,
) -> None:
    """A streaming build under a cap on private memory; loading; searching from the disk, and warm against Faiss."""
    dataset = open_set(file)
    from .large import run

    run(dataset, rows, memory, peer, rounds, cache, open_report(out, f"large-{dataset.name}-{rows}"))


@app.command()
def startup(file: File, rounds: Rounds = 3, out: Out = OUT) -> None:
    """Seconds to a first result, with and without compiling."""
    dataset = open_set(file)
    from .startup import run

    run(dataset, rounds, open_report(out, f"startup-{dataset.name}"))


if __name__ == "__main__":
    app(prog_name="python -m benchmarks")
