"""`kram audit`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from kram_cli.commands.options import InputOptions, Report, RunOptions, grouped
from kram_cli.errors import GATE_CODES, KramError

if TYPE_CHECKING:
    from kram_cli.io import Dataset

DEFAULT_LIMIT = 0.05
_FALSE_MATCHES = 1e-3
"""The most of a fresh file's rows that a model's record of its training rows wrongly claims."""


@grouped
def audit(
    source: InputOptions,
    *,
    model: Annotated[
        str | None,
        Option("--model", metavar="MODEL", help="Erase INPUT's unseen rows with this model first."),
    ] = None,
    original: Annotated[
        str | None, Option(metavar="INPUT", help="The same rows before they were erased.")
    ] = None,
    tasks: Annotated[
        list[str] | None,
        Option("--task", metavar="COLUMN", help="Score this task and its fairness. Repeatable."),
    ] = None,
    max_leakage: Annotated[
        float | None,
        Option(min=0, max=1, metavar="X", help="Exit 3 if leakage is over X, and 4 if undecided."),
    ] = None,
    report: Report = None,
    run: RunOptions,
) -> None:
    """Find out whether a concept can be recovered from embeddings.

    Example: kram audit emb.parquet --concept age --model emb.kram --max-leakage 0.05
    """
    if model and original:
        raise KramError(
            "--model and --original cannot go together. Use --model when INPUT is not yet erased, "
            "and --original when it is."
        )
    inputs = [*source.files, *filter(None, [model, original])]
    terminal = run.start(report, inputs)
    data, trained = source.load(run.seed, original, tasks=tasks), None
    if model:
        data, trained = through_model(data, source.path, model, run.device)
    terminal.tell(data.notes, data.warnings)

    from kram_cli import io
    from kram_cli.measure.audit import audit as measure
    from kram_cli.report import audit as shown

    with terminal.progress() as progress:
        result = measure(
            data.vectors, data.concepts, original=data.original, tasks=data.tasks,
            groups=data.groups, limit=DEFAULT_LIMIT if max_leakage is None else max_leakage,
            pictures=bool(report), seed=run.seed, device=run.device, progress=progress,
        )  # fmt: skip
    scope = shown.Scope(data.total_rows, trained, data.warnings)
    if report:
        from kram_cli.report.audit_page import audit_page

        files = {name: io.sha256_of(name) for name in inputs}
        io.write_bytes(report, audit_page(result, scope, files, run.seed).encode())
        terminal.note(f"Wrote {report}.")
    terminal.tell((), shown.warnings(result, every=run.as_json))
    if result.verdict == "inconclusive" and data.total_rows > source.max_rows:
        terminal.note(f"The input has {data.total_rows:,} rows: a larger --max-rows may decide.")
    terminal.result(shown.audit_data(result, scope), *shown.audit_views(result, scope))
    raise Exit(0 if max_leakage is None else GATE_CODES[result.verdict])


def through_model(data: "Dataset", path: str, model: str, device: str) -> "tuple[Dataset, int]":
    """The rows that a model never trained on, erased by it, and how many were left out."""
    import numpy as np

    from kram_cli.api import load
    from kram_cli.measure.cross_validation import FEWEST_UNITS

    eraser = load(model)
    eraser.check_width(data.vectors.shape[1], path)
    seen = eraser.trained_on(data.vectors)
    expected = _FALSE_MATCHES * len(seen)
    # A few false matches must not cost a fresh file whole groups.
    if data.groups is not None and seen.sum() > expected + 4 * expected**0.5:
        seen = np.isin(data.groups, data.groups[seen])
    if seen.any() and (~seen).sum() < FEWEST_UNITS:
        raise KramError(
            f"{model} was trained on {seen.sum():,} of these {len(seen):,} rows"
            f"{'' if data.groups is None else ' or on their groups'}, and its scores on them would "
            "say nothing of new rows. Audit a file that it never saw, or fit again with --holdout."
        )
    data = data.take(np.flatnonzero(~seen))
    erased = eraser.transform(data.vectors, device=device)
    warnings = (*data.warnings, *eraser.input_warnings(data.vectors[:4000]))
    return replace(data, vectors=erased, original=data.vectors, warnings=warnings), int(seen.sum())
