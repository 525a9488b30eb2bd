"""`kram compare`."""

from typing import Annotated

from typer import Option

from kram_cli.commands import options as shared
from kram_cli.erasers.methods import METHODS, check_method
from kram_cli.errors import KramError


def compare(
    path: shared.Input,
    concepts: shared.Concepts,
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="NAME",
            help="A method to try. Repeatable. Default: all.",
            autocompletion=lambda: list(METHODS),
        ),
    ] = None,
    task: Annotated[
        str | None, Option("--task", metavar="COLUMN", help="Score this task and its fairness.")
    ] = None,
    seeds: Annotated[
        int,
        Option("--seeds", min=1, max=100, metavar="N", help="Fit N times and show the spreads."),
    ] = 1,
    report: shared.Report = None,
    embedding: shared.Embedding = None,
    labels: shared.Labels = None,
    id_column: shared.Id = None,
    missing: shared.Missing = None,
    group: shared.Group = None,
    max_rows: shared.MaxRows = 20_000,
    as_json: shared.Json = False,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    device: shared.Device = "auto",
    quiet: shared.Quiet = False,
    force: shared.Force = False,
) -> None:
    """Fit and score every method on one split of your data.

    Example: kram compare emb.parquet --concept age --task topic
    """
    from kram_cli.runtime import set_threads

    for method in methods or ():
        check_method(method)
    set_threads(threads)
    from kram_cli import io
    from kram_cli.report.terminal import Terminal

    terminal = Terminal(as_json=as_json, quiet=quiet)
    if report:
        io.check_output(report, force=force, inputs=[path, *(labels or ())])
    data = io.load_dataset(
        path,
        embedding=embedding,
        labels=labels or (),
        id_column=id_column,
        missing=missing or (),
        concepts=concepts,
        tasks=[task] if task else (),
        group=group,
        max_rows=max_rows,
        seed=seed,
    )
    terminal.tell(data.notes, data.warnings)

    from kram_cli.report import comparison as shown
    from kram_cli.workflows import comparison
    from kram_cli.workflows.labelled_rows import LabelledRows

    with terminal.progress() as progress:
        result = comparison.compare(
            LabelledRows(data.vectors, data.concepts, data.tasks, data.groups),
            list(dict.fromkeys(methods or METHODS)),
            seeds=seeds,
            seed=seed,
            device=device,
            progress=progress,
        )
    failed = [entry for entry in result.entries if entry.error]
    if len(failed) == len(result.entries) - 1:
        raise KramError(f"No method could be fitted. {failed[0].method}: {failed[0].error}")
    terminal.tell((), [f"{entry.method} failed: {entry.error}" for entry in failed])

    repeated = {"--concept": concepts, "--labels": labels, "--missing": missing}
    single = {"--embedding": embedding, "--id": id_column, "--group": group}
    pairs = [(flag, value) for flag, values in repeated.items() for value in values or ()]
    pairs += [(flag, value) for flag, value in single.items() if value]
    arguments = [path, *(word for pair in pairs for word in pair)]
    if report:
        io.write_bytes(report, shown.comparison_page(result, arguments, seed).encode())
        terminal.note(f"Wrote {report}.")
    terminal.result(
        shown.comparison_data(result, arguments), *shown.comparison_views(result, arguments)
    )
