"""`kram audit`."""

from dataclasses import dataclass, replace
from typing import Annotated

from typer import Context, Exit

import kram_cli
from kram_cli.cli import options as shared
from kram_cli.cli.options import ATTACKER, RUNNING, grouped, option, switch
from kram_cli.core.criteria import Criteria, as_limits, parse_limits
from kram_cli.core.errors import GATE_CODES, KramError
from kram_cli.core.wording import shell_line


@dataclass(eq=False, repr=False)
class AuditInput(shared.InputOptions):
    """Where the vectors are, and the columns that say what to test."""

    concepts: Annotated[list[str] | None, shared.CONCEPT] = None  # type: ignore[assignment]
    original: Annotated[str | None, option("INPUT", "The same rows before erasure.")] = None
    text: Annotated[
        str | None, option("COLUMN", "Try to recover each row's words in this column.")
    ] = None
    tasks: Annotated[
        list[str] | None,
        option("COLUMN", "Score this task and its fairness. Repeatable.", "--task"),
    ] = None
    by: Annotated[
        list[str] | None,
        option("COLUMN", "Judge within each value of this column too. Repeatable.", panel=ATTACKER),
    ] = None


@grouped
def audit(
    context: Context,
    source: AuditInput,
    *,
    model: Annotated[
        str | None, option("MODEL", "Erase INPUT with this model first.", "--model")
    ] = None,
    max_leakage: Annotated[
        list[str] | None,
        option("[NAME=]X", "The limit. Default: 0.1 for classes, 0.05 for numbers. Repeatable."),
    ] = None,
    max_risk: Annotated[
        list[str] | None,
        option("[NAME=]X", "The limit for words, rows or people. Default: 0.1. Repeatable."),
    ] = None,
    report: shared.Report = None,
    notes: Annotated[
        list[str] | None, option("KEY=VALUE", "A line for the page. Repeatable.", "--note")
    ] = None,
    show_text: Annotated[
        bool, switch("--show-text", "Show the exposed rows' text and recovered words.")
    ] = False,
    attacker_labels: shared.AttackerLabels = None,
    pooled: shared.Pooled = False,
    known: Annotated[
        int | None,
        option("N", "Rows that the attacker knows. Default: 1,000.", min=1, panel=ATTACKER),
    ] = None,
    watch: Annotated[
        str | None, option("FILE", "Words to report on, one on each line.", panel=ATTACKER)
    ] = None,
    queries: shared.QueryOptions,
    exit_zero: Annotated[
        bool, switch("--exit-zero", "Exit 0 whatever the verdict.", panel=RUNNING)
    ] = False,
    run: shared.RunOptions,
) -> None:
    """Find out what embeddings give away: a concept, their words, rows or people.

    The exit code is 0 for a pass, 3 for a fail and 4 if the rows cannot decide.

    Example: kram audit clean.parquet --original raw.parquet --id id
    """
    criteria = Criteria.of(parse_limits(max_leakage), attacker_labels, pooled)
    risk_limits = as_limits(parse_limits(max_risk, "--max-risk"), "--max-risk")
    if odd := [note for note in notes or () if "=" not in note]:
        raise KramError(f"--note takes KEY=VALUE, such as vendor=Acme, not {odd[0]!r}.")
    side_files = [*queries.files, *filter(None, [model, watch])]
    terminal = run.start()
    from kram_cli import io
    from kram_cli.api.auditing import job
    from kram_cli.cli import audit_advice as advice
    from kram_cli.io.loading.labels import NoColumn
    from kram_cli.io.loading.queries import read_lines
    from kram_cli.measure.options import JudgeOptions
    from kram_cli.measure.risks.scoring import AttackOptions

    if report:
        inputs = [*source.files, *filter(None, [source.original]), *side_files]
        io.check_output(report, force=run.force, inputs=inputs)
    digests = {io.safe_name(f): io.sha256_of(io.sources(f)) for f in side_files if report}
    eraser = kram_cli.load(model) if model else None
    with terminal.progress() as progress:
        progress("Reading", 0)
        links_people = source.group and (risk_limits or not source.concepts)
        unlabelled: list[str] = []
        loader = source.loader(
            run.seed,
            default_concepts=lambda records: job.erased_concepts(eraser, records, unlabelled),
            skip=eraser and job.training_rows(eraser, io.safe_name(source.path)),
            whole_groups=True if pooled or links_people else None,
        )
        while True:
            try:
                rows = job.with_untested(loader.load(), unlabelled)
                break
            except NoColumn as error:  # risks can be tested without the erased concepts' labels
                if source.concepts or error.column in unlabelled or not (source.text or max_risk):
                    raise advice.explained(error, loader, context) from None
                unlabelled.append(error.column)
        digests = loader.digests() | digests if report else {}
        watched = read_lines(watch) if watch else ()
        in_full = report or run.verbose
        request = job.AuditRequest(
            criteria=criteria,
            risk_limits=risk_limits,
            attack=AttackOptions(known=known, watch=watched, show_text=show_text, seed=run.seed),
            queries=queries.load(source.own_id, rows.vectors.shape[1]),
            options=JudgeOptions(run.seed, progress, "full" if in_full else "verdict"),
            eraser=eraser,
            device=run.device,
            brief=not (in_full or run.as_json),
        )
        result = replace(
            job.run_audit(rows, request),
            name=io.safe_name(source.path),
            notes=dict(note.partition("=")[::2] for note in notes or ()),
            command=shell_line(shared.command_words(context)),
        )
    loader.input.check_unchanged()
    other_vectors = loader.input.choice.alternatives
    terminal.tell(rows.notes if run.verbose or other_vectors else (), result.rows.warnings)
    if report:
        io.write_bytes(report, result.page(digests).encode(errors="replace"), force=run.force)
    concepts = source.concepts or job.erased_concepts(eraser, rows.provenance, unlabelled)
    command = advice.next_command(replace(source, concepts=concepts), result, context)
    terminal.result(result.to_dict(), *result.views(command, run.verbose))
    if report:
        terminal.note(f"Wrote {io.safe_name(report)}.")
    raise Exit(0 if exit_zero else GATE_CODES[result.verdict])
