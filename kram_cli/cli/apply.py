"""`kram apply`."""

from enum import Enum
from typing import Annotated

from typer import Argument, Option

from kram_cli.cli import options


class BadRows(str, Enum):
    fail = "fail"
    drop = "drop"


@options.grouped
def apply(
    model: Annotated[str, Argument(metavar="MODEL", help="A .kram file from `kram fit`.")],
    path: options.Input,
    *,
    output: options.Output,
    keep_concepts: Annotated[
        bool, Option("--keep-concepts", help="Copy the concept columns too.")
    ] = False,
    drop: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Leave out a column, a field as a.b, or a glob. Repeatable."),
    ] = None,
    normalize: Annotated[
        bool, Option("--normalize", help="Give every output row unit length.")
    ] = False,
    on_bad_rows: Annotated[
        BadRows, Option(help="For a null, ragged or non-finite vector.")
    ] = BadRows.fail,
    embedding: options.Embedding = None,
    writing: options.WriteOptions,
    run: options.RunOptions,
) -> None:
    """Erase the concepts from new rows. Needs no labels, and streams any number of rows.

    A row's result depends only on the row and the model, so --seed changes nothing.

    Example: kram apply emb.kram new.parquet -o clean.parquet
    """
    terminal = run.start(None, [])
    from kram_cli.api.applying import Erase
    from kram_cli.api.fitting.public import load
    from kram_cli.core.runtime import resolve_device
    from kram_cli.core.wording import listed
    from kram_cli.io import open_input, sources
    from kram_cli.io.writing.executors import Executor
    from kram_cli.io.writing.run import Plan
    from kram_cli.report.terminal import plain

    executor, eraser = Executor(writing.workers, writing.scheduler, terminal.warn), load(model)
    given = open_input(path, embedding=embedding, labels=eraser.concept_columns, width=eraser.width)
    eraser.check_width(given.width, given.name)
    concepts = eraser.info["concepts"]
    record = {"model": eraser.fingerprint, "method": eraser.info["method"]}
    record["concepts"] = [concept["name"] for concept in concepts]
    plan = Plan(given, output, record, force=run.force, resume=writing.resume)
    device = run.device if writing.scheduler else str(resolve_device(run.device))
    erase = Erase(eraser, normalize, device)
    plan.prepare(
        dict.fromkeys(plan.parts, erase),
        drop or (),
        concepts=concepts,
        keep_concepts=keep_concepts,
        dtype=writing.dtype and writing.dtype.value,
        drop_bad_rows=on_bad_rows is BadRows.drop,
    )
    plan.check(sources(model))
    plan.warnings += erase.warnings(given, erased_before=bool(plan.repeats))
    if others := given.choice.alternatives:
        terminal.note(f"Erasing {given.embedding!r}, not {listed(others, 'or')}.")
    if plan.dropped_columns:
        keep = "" if keep_concepts else " To keep the concept columns, add --keep-concepts."
        terminal.note(f"Dropping {listed(plan.dropped_columns)}.{keep}")
    if writing.workers > 1 and len(plan.parts) == 1:
        terminal.note("One output is written by one process; --workers spreads shards.")
    terminal.tell((), plan.warnings)
    with terminal.progress() as progress:
        result = plan.run(executor, progress, {"normalize": normalize})
    if later := result.dropped_columns[len(plan.dropped_columns) :]:
        terminal.note(f"Also dropped {listed(later)}, which only some shards have.")
    terminal.tell((), result.warnings)
    terminal.result(result.to_json(), plain(result.summary()))
