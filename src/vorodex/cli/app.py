"""The list of commands."""

from typing import Annotated

from typer import Option, Typer

from vorodex.cli import clustering, describing, indexing, reports, searching

app = Typer(
    help="Cluster vectors with e-means, and search them with an IVF index.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def demo(
    rows: Annotated[int, Option(min=1_000, max=500_000, help="Patches to cluster and index.")] = 200_000,
) -> None:
    """Cluster, index and search patches of two photographs."""
    from vorodex.cli.demo import run

    run(rows)


for command in (
    clustering.cluster,
    indexing.build,
    searching.search,
    indexing.add,
    indexing.remove,
    indexing.retrain,
    searching.dedup,
    describing.check,
    describing.info,
):
    app.command()(command)
app.command("eval")(reports.evaluate)
app.command()(reports.playground)
