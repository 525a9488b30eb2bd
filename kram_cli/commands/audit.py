"""`kram audit`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from kram_cli.api.fitting import load
from kram_cli.commands import options as shared
from kram_cli.commands.options import InputOptions, Report, RunOptions, grouped
from kram_cli.criteria import Criteria, parse_limits
from kram_cli.errors import GATE_CODES, KramError

if TYPE_CHECKING:
    import numpy as np

    from kram_cli.dataset import Dataset
    from kram_cli.erasers.eraser import Eraser

_OWN_FILE = 0.01
"""A larger share of training rows than this is no false match: the model was fitted on the file."""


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
        list[str] | None,
        Option(metavar="[NAME=]X", help="Exit 3 if leakage is over X, 4 if undecided. Repeatable."),
    ] = None,
    attacker_labels: shared.AttackerLabels = None,
    pooled: shared.Pooled = False,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Judge within each value of this column too. Repeatable."),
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
    criteria = Criteria.of(parse_limits(max_leakage), attacker_labels, pooled)
    inputs = [*source.files, *filter(None, [model, original])]
    terminal = run.start(report, inputs)
    eraser = load(model) if model else None
    columns = {"tasks": tasks, "by": by, "whole_groups": pooled}
    data = (
        erased(source, eraser, run, **columns)
        if eraser
        else source.load(run.seed, original, **columns)
    )
    terminal.tell(data.notes, data.warnings)

    from kram_cli import io
    from kram_cli.io import safe_name
    from kram_cli.report import audit as shown
    from kram_cli.workflows import auditing

    with terminal.progress() as progress:
        result = auditing.audit(
            data, criteria, original=data.original, eraser=eraser,
            pictures=bool(report), seed=run.seed, device=run.device, progress=progress,
        )  # fmt: skip
    trained = data.skipped_rows if eraser else None
    scope = shown.Scope(safe_name(source.path), data.total_rows, trained, data.warnings, pooled)
    if report:
        from kram_cli.report.audit_page import audit_page

        files = {safe_name(name): io.sha256_of(name) for name in inputs}
        io.write_bytes(report, audit_page(result, scope, files, run.seed).encode(), force=run.force)
        terminal.note(f"Wrote {safe_name(report)}.")
    terminal.tell((), shown.warnings(result, every=run.as_json))
    if result.verdict == "inconclusive" and data.total_rows - data.skipped_rows > source.max_rows:
        terminal.note(f"The input has {data.total_rows:,} rows: a larger --max-rows may decide.")
    terminal.result(shown.audit_data(result, scope), *shown.audit_views(result, scope))
    raise Exit(GATE_CODES[result.verdict] if criteria.stated else 0)


def erased(source: InputOptions, eraser: "Eraser", run: RunOptions, **columns: Any) -> "Dataset":
    """The rows that a model never trained on, erased by it."""
    from kram_cli import duplicates, splits
    from kram_cli.io import safe_name

    def trained_on(x: "np.ndarray") -> "np.ndarray":
        eraser.check_width(x.shape[1], safe_name(source.path))
        # A vector that recurs, such as all zeros, is in every file and is no one's training row.
        return eraser.trained_on(x) & ~splits.common(duplicates.identical(x))

    data = source.load(run.seed, skip=trained_on, **columns)
    doubts = tuple(_lost_classes(data, eraser))
    warnings = (*data.warnings, *doubts, *eraser.input_warnings(data.vectors[:4000]))
    gated = (eraser.info["held_out"] or {}).get("max_leakage") is not None
    if gated and data.skipped_rows > _OWN_FILE * data.total_rows:
        warnings += (
            "The model was chosen to pass on its held-out rows. These may be those rows, which "
            "flatter it a little. For an independent verdict, audit a file that fit never read.",
        )
    vectors = eraser.transform(data.vectors, run.device)
    return replace(
        data,
        vectors=vectors,
        original=data.vectors,
        warnings=warnings,
        blocking_warnings=(*data.blocking_warnings, *doubts),
    )


def _lost_classes(data: "Dataset", eraser: "Eraser") -> Iterator[str]:
    known = {c["name"]: c["levels"] for c in eraser.info["concepts"] if c["kind"] == "categorical"}
    for concept in data.concepts if data.skipped_rows > _OWN_FILE * data.total_rows else ():
        if concept.categorical and (lost := {*known.get(concept.name, ())} - {*concept.levels}):
            yield (
                f"No row of class {min(lost)!r} of {concept.name!r} is left once the model's "
                "training rows are set aside, so it cannot be audited. Add fresh rows of it."
            )
