"""`kram audit`."""

from typing import Annotated

from typer import Exit, Option

from kram_cli.commands import options as shared
from kram_cli.errors import ExitCode, KramError

DEFAULT_LIMIT = 0.05


def audit(
    path: shared.Input,
    concepts: shared.Concepts,
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help="Erase INPUT with this model, and show before and after on rows it never saw.",
        ),
    ] = None,
    original: Annotated[
        str | None,
        Option("--original", metavar="INPUT", help="The same rows before they were erased."),
    ] = None,
    tasks: Annotated[
        list[str] | None,
        Option("--task", metavar="COLUMN", help="Score this task and its fairness. Repeatable."),
    ] = None,
    max_leakage: Annotated[
        float | None,
        Option(
            "--max-leakage",
            min=0,
            max=1,
            metavar="X",
            help="Exit 3 if leakage is over X, 4 if undecided. Default: judge at 0.05, exit 0.",
        ),
    ] = None,
    report: shared.Report = None,
    embedding: shared.Embedding = None,
    labels: shared.Labels = None,
    id_column: shared.Id = None,
    missing: shared.Missing = None,
    group: shared.Group = None,
    max_rows: shared.MaxRows = 50_000,
    as_json: shared.Json = False,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    device: shared.Device = "auto",
    quiet: shared.Quiet = False,
    force: shared.Force = False,
) -> None:
    """Find out whether a concept can be recovered from embeddings.

    Example: kram audit emb.parquet --concept age --model emb.kram --max-leakage 0.05
    """
    from kram_cli.runtime import set_threads

    if model and original:
        raise KramError(
            "--model and --original cannot go together. Use --model when INPUT is not yet erased, "
            "and --original when it is."
        )
    set_threads(threads)
    from kram_cli import io
    from kram_cli.commands.subject import load_subject
    from kram_cli.report.terminal import Terminal

    terminal = Terminal(as_json=as_json, quiet=quiet)
    inputs = [path, *filter(None, [model, original]), *(labels or ())]
    if report:
        io.check_output(report, force=force, inputs=inputs)
    subject = load_subject(
        path,
        model=model,
        original=original,
        device=device,
        embedding=embedding,
        labels=labels or (),
        id_column=id_column,
        missing=missing or (),
        concepts=concepts,
        tasks=tasks or (),
        group=group,
        max_rows=max_rows,
        seed=seed,
    )
    data = subject.data
    terminal.tell(data.notes, data.warnings)

    from kram_cli.measure.audit import audit as measure
    from kram_cli.report.audit import audit_data, audit_views

    with terminal.progress() as progress:
        result = measure(
            data.vectors,
            data.concepts,
            original=subject.original,
            tasks=data.tasks,
            groups=data.groups,
            limit=DEFAULT_LIMIT if max_leakage is None else max_leakage,
            seed=seed,
            device=device,
            progress=progress,
        )
        if report:
            from kram_cli.report.audit_page import audit_page

            progress("Drawing the report", 1)
            files = {name: io.sha256_of(name) for name in inputs}
            page = audit_page(result, subject, files, seed=seed, device=device)
            io.write_bytes(report, page.encode())
    for concept in result.concepts:
        for finding in concept.findings:
            if as_json or finding.kind == "near-duplicates":
                terminal.warn(f"{concept.name}: {finding.message}")
    if result.verdict == "inconclusive" and data.total_rows > max_rows:
        terminal.note(f"The input has {data.total_rows:,} rows: a larger --max-rows may decide.")
    terminal.result(audit_data(result, subject), *audit_views(result, subject))
    if report:
        terminal.note(f"Wrote {report}.")
    if max_leakage is not None and result.verdict != "pass":
        raise Exit(ExitCode.GATE_FAILED if result.verdict == "fail" else ExitCode.GATE_UNDECIDED)
