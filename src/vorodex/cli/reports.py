"""The commands that measure and draw: `eval` and `playground`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from vorodex.cli import outputs, terminal
from vorodex.cli.describing import describe_index, describe_layout
from vorodex.cli.formats import Result
from vorodex.cli.opening import compare_metrics, is_index, kept_by, load_index, open_rows
from vorodex.cli.options import IdColumn, Threads, VectorColumn, given

PAGE_SUFFIXES = (".html", ".htm")
ToBuild = Option(help="For a file, as in 'vorodex build'.")


def evaluate(
    path: Annotated[Path, Argument(metavar="FILE_OR_INDEX", help="A saved index, or vectors as for 'vorodex build'.")],
    queries: Annotated[Path | None, Option(help="A file of queries. Default: the file's own, else some rows.")] = None,
    k: Annotated[int, Option("-k", min=1, max=2000, help="Neighbours for each query.")] = 10,
    sample: Annotated[int, Option(min=10, help="The most queries to use.")] = 1000,
    html: Annotated[Path | None, Option(help="Also write a page with plots here.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Also write the table here, as for 'search'.")] = None,
    metric: Annotated[str | None, ToBuild] = None,
    kind: Annotated[str | None, ToBuild] = None,
    nlist: Annotated[int | None, ToBuild] = None,
    spill: Annotated[int | None, ToBuild] = None,
    code_bytes: Annotated[int | None, ToBuild] = None,
    vector_column: VectorColumn = None,
    id_column: IdColumn = None,
    threads: Threads = None,
) -> None:
    """Measure recall and latency against exact search."""
    import numpy as np

    from vorodex.report import evaluation, trial

    outputs.check_files([output], inputs=[path, queries])
    outputs.check_files([html], inputs=[path, queries], suffixes=PAGE_SUFFIXES)
    settings = given(metric=metric, kind=kind, nlist=nlist, spill=spill, code_bytes=code_bytes)
    verbose = terminal.shows_progress()
    saved, asked, found = is_index(path), None, {}
    if saved:
        for name in settings:
            raise BadParameter(f"--{name.replace('_', '-')} is for building from a file, and {path} is an index")
        index = load_index(path, threads)
        if queries:
            asked = open_rows(queries, vector_column, id_column, "test", kept_by(index))
        chosen = trial.of_index(index, asked, sample)
    else:
        source = open_rows(path, vector_column, id_column)
        found = describe_layout(source)
        if queries:
            alike = queries.suffix.lower() == path.suffix.lower()
            asked = open_rows(queries, vector_column if alike else None, None, "test", source.kept)
        elif source.has_queries:
            asked = open_rows(path, None, None, "test")
        settings = {"metric": source.metric or "l2", **settings, "threads": threads, "random_state": 0}
        chosen = trial.of_rows(source, asked, sample, verbose=verbose, **settings)
    if queries and asked:
        compare_metrics(queries, asked.metric, chosen.index)
    readings = evaluation.evaluate(chosen, k, verbose)
    facts = describe_index(chosen.index) | {"Queries": chosen.origin}
    terminal.show_facts(found | facts)
    terminal.say("")
    terminal.say(f"The {k:,} nearest, one query a call, on one thread:")
    terminal.show_table(evaluation.HEADINGS, evaluation.table(readings))
    if output:
        columns = dict(zip(readings[0]._fields, map(np.array, zip(*readings, strict=True)), strict=True))
        outputs.deliver(Result(columns, np.array([reading[1:] for reading in readings])), output)
    if html:
        from vorodex.report import portrait

        _write_page(html, portrait.page(terminal.plain(path.resolve().name), facts, chosen, k, readings))


def playground(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="2-D vectors. Default: four trap sets.")] = None,
    clusters: Annotated[
        int | None, Option("--clusters", "-k", min=2, max=64, help="Clusters, for a file. Default: 8.")
    ] = None,
    seeds: Annotated[int, Option(min=1, max=50, help="Random starts to choose among.")] = 20,
    output: Annotated[Path, Option("--output", "-o", help="The page to write.")] = Path("vorodex-playground.html"),
    show: Annotated[bool, Option("--open/--no-open", help="Open the page in a browser.")] = True,
    vector_column: VectorColumn = None,
    id_column: IdColumn = None,
) -> None:
    """Watch Lloyd, e-means and a search in a browser."""
    import webbrowser

    if not file and (clusters or vector_column or id_column):
        raise BadParameter("--clusters, --vector-column and --id-column need a FILE")
    outputs.check_files([output], inputs=[file], suffixes=PAGE_SUFFIXES)
    source = open_rows(file, vector_column, id_column) if file else None

    from vorodex.report.playground import own_set, page, trap_sets

    sets = own_set(terminal.plain(file.resolve().name), source, clusters or 8) if file and source else trap_sets()
    _write_page(output, page(sets, seeds, terminal.shows_progress()))
    if show and not webbrowser.open(output.resolve().as_uri()):
        terminal.note("found no browser; the page is one file, and opens on any machine")


def _write_page(path: Path, text: str) -> None:
    outputs.write_file(path, lambda file: file.write(text.encode()))
    terminal.note(f"wrote {path}")
