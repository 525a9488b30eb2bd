"""`kram compare`."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from kram_cli.commands.options import InputOptions, MaxRows, Report, RunOptions, grouped, one_of
from kram_cli.erasers.methods import METHODS, check_method


@dataclass(frozen=True)
class _FewerRows(InputOptions):
    max_rows: MaxRows = 20_000


@grouped
def compare(
    source: _FewerRows,
    *,
    methods: Annotated[list[str] | None, one_of("--method", METHODS, "Default: all of")] = None,
    task: Annotated[
        str | None, Option(metavar="COLUMN", help="Score this task and its fairness.")
    ] = None,
    seeds: Annotated[
        int, Option(min=1, max=100, metavar="N", help="Fit N times and show the spreads.")
    ] = 1,
    report: Report = None,
    run: RunOptions,
) -> None:
    """Fit and score every method on one split of your data.

    Example: kram compare emb.parquet --concept age --task topic
    """
    for method in methods or ():
        check_method(method)
    terminal = run.start(report, source.files)
    data = source.load(run.seed, tasks=task and [task])
    terminal.tell(data.notes, data.warnings)

    from kram_cli.io import write_bytes
    from kram_cli.report import comparison as shown
    from kram_cli.workflows import comparison
    from kram_cli.workflows.labelled_rows import LabelledRows

    with terminal.progress() as progress:
        result = comparison.compare(
            LabelledRows(data.vectors, data.concepts, data.tasks, data.groups),
            list(dict.fromkeys(methods or METHODS)),
            seeds=seeds,
            seed=run.seed,
            device=run.device,
            progress=progress,
        )
    terminal.tell((), [f"{e.method} failed: {e.error}" for e in result.entries if e.error])
    words = list(source.words())
    if report:
        write_bytes(report, shown.comparison_page(result, words, run.seed).encode())
        terminal.note(f"Wrote {report}.")
    terminal.result(shown.comparison_data(result, words), *shown.comparison_views(result, words))
