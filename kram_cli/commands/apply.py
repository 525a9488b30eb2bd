"""`kram apply`."""

from enum import Enum
from typing import Annotated

from typer import Argument, Option

from kram_cli.commands import options
from kram_cli.errors import KramError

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
    if scheduler is not None and (workers > 1 or not scheduler.strip()):
        raise KramError("--scheduler takes an address, and no --workers: the cluster has its own.")
    from kram_cli.runtime import resolve_device, set_threads

    set_threads(threads)
    from kram_cli.applying.executors import Executor
    from kram_cli.applying.plan import make_plan
    from kram_cli.applying.run import run_plan
    from kram_cli.erasers.eraser import Eraser
    from kram_cli.io import check_output, read_bytes, safe_name
    from kram_cli.report.terminal import Terminal, plain

    terminal = Terminal(as_json=as_json, quiet=quiet)
    eraser = Eraser.from_bytes(read_bytes(model), safe_name(model))
    plan = make_plan(
        eraser, path, output, embedding=embedding, keep_concepts=keep_concepts, drop=drop or (),
        dtype=dtype.value if dtype else None, drop_bad_rows=on_bad_rows is BadRows.drop,
        normalize=normalize, device=device if scheduler else str(resolve_device(device)),
    )  # fmt: skip
    if not plan.is_folder:
        check_output(output, force=force, inputs=[model, path])
    terminal.tell(plan.notes(workers), plan.warnings)
    executor = Executor(eraser, workers, scheduler, terminal.warn)
    with terminal.progress() as progress:
        result = run_plan(plan, executor, progress, resume=resume, force=force)
    terminal.tell(result.notes(), result.warnings)
    terminal.result(result.to_json(), plain(result.summary()))
