"""`kram audit`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Exit, Option

from kram_cli.api.fitting.public import load
from kram_cli.cli import options as shared
from kram_cli.cli.options import InputOptions, QueryOptions, Report, RunOptions, grouped
from kram_cli.core.criteria import Criteria, parse_limits
from kram_cli.core.errors import KramError

if TYPE_CHECKING:
    import numpy as np

    from kram_cli.data.dataset import Dataset
    from kram_cli.erasers.eraser import Eraser

_OWN_FILE = 0.01
"""A larger share of training rows than this is no false match: the model was fitted on the file."""


@dataclass(eq=False, repr=False)
class _Input(InputOptions):
    concepts: Annotated[list[str] | None, shared.CONCEPT] = None  # type: ignore[assignment]


@dataclass(eq=False, repr=False)
class RiskOptions:
    """For the attacks that need no concept."""

    text: Annotated[
        str | None, Option(metavar="COLUMN", help="Try to recover each row's words in this column.")
    ] = None
    known: Annotated[
        int | None, Option(min=1, metavar="N", help="Rows that the attacker knows. Default: 1,000.")
    ] = None
    max_risk: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]X", help="Exit 3 if a risk is over X, 4 if undecided. Repeatable."),
    ] = None
    watch: Annotated[
        str | None, Option(metavar="FILE", help="Sensitive words to report on, one on each line.")
    ] = None
    show_text: Annotated[
        bool, Option("--show-text", help="Put the exposed rows' text and words on the page.")
    ] = False


@grouped
def audit(
    context: Context,
    source: _Input,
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
    risks: RiskOptions,
    queries: QueryOptions,
    report: Report = None,
    notes: Annotated[
        list[str] | None,
        Option("--note", metavar="KEY=VALUE", help="A line for the page. Repeatable."),
    ] = None,
    run: RunOptions,
) -> None:
    """Find out what embeddings give away: a concept, their words, rows or people.

    Example: kram audit emb.parquet --concept age --model emb.kram --max-leakage 0.05
    """
    if model and original:
        raise KramError(
            "--model and --original cannot go together. Use --model when INPUT is not yet erased, "
            "and --original when it is."
        )
    criteria = Criteria.of(parse_limits(max_leakage), attacker_labels, pooled)
    risk_limits = parse_limits(risks.max_risk, "--max-risk")
    if odd := [note for note in notes or () if "=" not in note]:
        raise KramError(f"--note takes KEY=VALUE, such as vendor=Acme, not {odd[0]!r}.")
    inputs = [*source.files, *queries.files, *filter(None, [model, original, risks.watch])]
    terminal = run.start(report, inputs)
    from kram_cli import io
    from kram_cli.api.auditing.audit import audit
    from kram_cli.api.auditing.section import Subject
    from kram_cli.io.loading.queries import read_lines

    eraser = load(model) if model else None
    watch = read_lines(risks.watch) if risks.watch else ()
    whole_groups = pooled or bool(source.group and (risk_limits or not source.concepts))
    columns = {"tasks": tasks, "by": by, "text": risks.text, "whole_groups": whole_groups}
    if eraser:
        data = erased(source, eraser, run, **columns)
    else:
        data = source.load(run.seed, original, **columns)
    terminal.tell(data.notes, data.warnings)
    searches = queries.load(source.own_id, data.vectors.shape[1])
    lines = dict(note.partition("=")[::2] for note in notes or ())
    with terminal.progress() as progress:
        subject = Subject(
            data, criteria, risk_limits, risks.known, watch, risks.show_text, searches, eraser,
            run.seed, run.device, progress,
        )  # fmt: skip
        result = audit(subject, io.safe_name(source.path), lines, shared.command_line(context))
    if report:
        files = {io.safe_name(name): io.sha256_of(name) for name in inputs}
        io.write_bytes(report, result.page(files).encode(errors="replace"), force=run.force)
        terminal.note(f"Wrote {io.safe_name(report)}.")
    for section in result.sections:
        findings = (f"{section.title}: {f}" for f in section.findings if f not in data.warnings)
        terminal.tell((), findings if run.as_json else section.warnings)
    if result.verdict == "inconclusive" and data.total_rows - data.skipped_rows > source.max_rows:
        terminal.note(f"The input has {data.total_rows:,} rows: a larger --max-rows may decide.")
    counts = {"total_rows": data.total_rows}
    if eraser:
        counts["trained_rows"] = data.skipped_rows
    terminal.result(result.to_dict() | counts, *result.views())
    raise Exit(result.exit_code)


def erased(source: InputOptions, eraser: "Eraser", run: RunOptions, **columns: Any) -> "Dataset":
    """The rows that a model never trained on, erased by it."""
    from kram_cli.data import duplicates, splits
    from kram_cli.io import safe_name

    def trained_on(x: "np.ndarray") -> "np.ndarray":
        eraser.check_width(x.shape[1], safe_name(source.path))
        # A vector that recurs, such as all zeros, is in every file and is no one's training row.
        return eraser.trained_on(x) & ~splits.common(duplicates.identical(x))

    data = source.load(run.seed, skip=trained_on, **columns)
    lost = tuple(_lost_classes(data, eraser))
    warnings = (*data.warnings, *lost, *eraser.input_warnings(data.vectors[:4000]))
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
        blocking_warnings=(*data.blocking_warnings, *lost),
    )


def _lost_classes(data: "Dataset", eraser: "Eraser") -> Iterator[str]:
    if data.skipped_rows <= _OWN_FILE * data.total_rows:
        return
    known = {c["name"]: c["levels"] for c in eraser.info["concepts"] if c["kind"] == "categorical"}
    for concept in data.concepts:
        if concept.categorical and (lost := {*known.get(concept.name, ())} - {*concept.levels}):
            yield (
                f"No row of class {min(lost)!r} of {concept.name!r} is left once the model's "
                "training rows are set aside, so it cannot be audited. Add fresh rows of it."
            )
