"""`kram apply`."""

from enum import Enum
from typing import Annotated

from typer import Argument, Option

from kram_cli.commands import options

_OUTPUT_HELP = "A file, whose extension gives its format (.parquet, .npy, .h5...), or a folder."


class Dtype(str, Enum):
    float16 = "float16"
    float32 = "float32"
    float64 = "float64"


class BadRows(str, Enum):
    fail = "fail"
    drop = "drop"


def apply(
    model: Annotated[str, Argument(metavar="MODEL", help="A .kram file from `kram fit`.")],
    path: options.Input,
    output: Annotated[str, Option("--output", "-o", metavar="OUTPUT", help=_OUTPUT_HELP)],
    keep_concepts: Annotated[
        bool, Option("--keep-concepts", help="Copy the concept columns too.")
    ] = False,
    drop: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Leave out a column, a field as a.b, or a glob. Repeatable."),
    ] = None,
    dtype: Annotated[
        Dtype | None, Option(help="The vectors' type. Default: the input's; float32 for integers.")
    ] = None,
    normalize: Annotated[
        bool, Option("--normalize", help="Give every output row unit length.")
    ] = False,
    on_bad_rows: Annotated[
        BadRows, Option(help="For a null, ragged or non-finite vector.")
    ] = BadRows.fail,
    embedding: options.Embedding = None,
    resume: Annotated[bool, Option("--resume", help="Write only the missing shards.")] = False,
    workers: Annotated[
        int, Option(min=1, metavar="N", help="Spread shards over this many processes.")
    ] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread shards over this Dask cluster.")
    ] = None,
    as_json: options.Json = False,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = "auto",
    quiet: options.Quiet = False,
    force: options.Force = False,
) -> None:
    """Erase the concepts from new rows. Needs no labels, and streams any number of rows.

    A row's result depends only on the row and the model, so --seed changes nothing.

    Example: kram apply emb.kram new.parquet -o clean.parquet
    """
    from kram_cli.runtime import resolve_device, set_threads

    set_threads(threads)
    from kram_cli.api.fitting import load
    from kram_cli.applying.erasing import Erase
    from kram_cli.applying.executors import Executor
    from kram_cli.applying.run import Plan
    from kram_cli.io import open_input, stores
    from kram_cli.io.names import listed
    from kram_cli.report.terminal import Terminal, plain

    terminal = Terminal(as_json=as_json, quiet=quiet)
    executor, eraser = Executor(workers, scheduler, terminal.warn), load(model)
    given = open_input(path, embedding=embedding, labels=eraser.concept_columns, width=eraser.width)
    eraser.check_width(given.width, given.name)
    concepts = eraser.info["concepts"]
    record = {"model": eraser.fingerprint, "method": eraser.info["method"]}
    record["concepts"] = [concept["name"] for concept in concepts]
    plan = Plan(given, output, record, force=force, resume=resume)
    erase = Erase(eraser, normalize, device if scheduler else str(resolve_device(device)))
    plan.prepare(
        dict.fromkeys(plan.parts, erase),
        drop or (),
        concepts=concepts,
        keep_concepts=keep_concepts,
        dtype=dtype.value if dtype else None,
        drop_bad_rows=on_bad_rows is BadRows.drop,
    )
    plan.check(stores.sources(model))
    plan.warnings += erase.warnings(given, erased_before=bool(plan.repeats))
    if others := given.choice.alternatives:
        terminal.note(f"Erasing {given.embedding!r}, not {listed(others, 'or')}.")
    if plan.dropped_columns:
        keep = "" if keep_concepts else " To keep the concept columns, add --keep-concepts."
        terminal.note(f"Dropping {listed(plan.dropped_columns)}.{keep}")
    if workers > 1 and len(plan.parts) == 1:
        terminal.note("One output is written by one process; --workers spreads shards.")
    terminal.tell((), plan.warnings)
    with terminal.progress() as progress:
        result = plan.run(executor, progress, {"normalize": normalize})
    if later := result.dropped_columns[len(plan.dropped_columns) :]:
        terminal.note(f"Also dropped {listed(later)}, which only some shards have.")
    terminal.tell((), result.warnings)
    terminal.result(result.to_json(), plain(result.summary()))
