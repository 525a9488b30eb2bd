"""`kram apply`."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from kram_cli.commands import options
from kram_cli.errors import KramError

if TYPE_CHECKING:
    from kram_cli.applying.shard_job import Outcome, ShardJob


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
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="OUTPUT",
            help="A .parquet, .npy, .npz, .h5, .h5ad, .csv or .tsv file, or a folder for shards.",
        ),
    ],
    keep_concepts: Annotated[
        bool, Option("--keep-concepts", help="Copy the concept columns too.")
    ] = False,
    drop: Annotated[
        list[str] | None,
        Option("--drop", metavar="COLUMN", help="Leave out a column, or a glob. Repeatable."),
    ] = None,
    dtype: Annotated[
        Dtype | None,
        Option("--dtype", help="The vectors' type. Default: the input's; float32 for integers."),
    ] = None,
    on_bad_rows: Annotated[
        BadRows, Option("--on-bad-rows", help="For a null, ragged or non-finite vector.")
    ] = BadRows.fail,
    embedding: options.Embedding = None,
    resume: Annotated[
        bool,
        Option("--resume", help="Write only the shards that are missing."),
    ] = False,
    workers: Annotated[
        int,
        Option(
            "--workers",
            min=1,
            metavar="N",
            help="Spread shards over this many processes.",
        ),
    ] = 1,
    scheduler: Annotated[
        str | None,
        Option(
            "--scheduler",
            metavar="ADDRESS",
            help="Spread shards over the Dask cluster at this address.",
        ),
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
    from kram_cli.runtime import resolve_device, set_threads, thread_count

    set_threads(threads)
    from kram_cli.applying import executors
    from kram_cli.applying.plan import make_plan
    from kram_cli.applying.run import run_plan
    from kram_cli.erasers.eraser import Eraser
    from kram_cli.io import check_output, read_bytes
    from kram_cli.io.names import counted, listed
    from kram_cli.report.terminal import Terminal, plain

    terminal = Terminal(as_json=as_json, quiet=quiet)
    eraser = Eraser.from_bytes(read_bytes(model), model)
    plan = make_plan(
        eraser,
        path,
        output,
        embedding=embedding,
        keep_concepts=keep_concepts,
        drop=drop or (),
        dtype=dtype.value if dtype else None,
        drop_bad_rows=on_bad_rows is BadRows.drop,
        device=device if scheduler else str(resolve_device(device)),
    )
    if not plan.is_folder:
        check_output(output, force=force, inputs=[model, path])
    if others := plan.source.choice.set_aside:
        terminal.note(f"Erasing {plan.source.embedding!r}, not {listed(others, 'or')}.")
    if plan.dropped_columns:
        keep = "" if keep_concepts else " To keep the concept columns, add --keep-concepts."
        terminal.note(f"Dropping {listed(plan.dropped_columns)}.{keep}")
    if workers > 1 and len(plan.jobs) == 1:
        terminal.note("One output file is written by one process; --workers spreads shards.")
    warnings = list(plan.warnings)
    for warning in warnings:
        terminal.warn(warning)

    def execute(jobs: "Sequence[ShardJob]", advance: Callable[[int], None]) -> "list[Outcome]":
        if scheduler:
            return executors.run_on_dask(jobs, eraser, scheduler, advance, terminal.warn)
        if workers > 1 and len(jobs) > 1:
            return executors.run_in_processes(jobs, eraser, thread_count(), workers, advance)
        return executors.run_here(jobs, eraser, thread_count(), advance)

    with _exit_on_sigterm(), terminal.progress() as progress:
        result = run_plan(plan, execute, progress, resume=resume, force=force)
    if result.bad_rows:
        first = f" The first: {result.first_fault}." if result.first_fault else ""
        warnings.append(
            f"Dropped {counted(result.bad_rows, 'bad row')}, so match the output's rows to the "
            f"input's by id and not by position.{first}"
        )
        terminal.warn(warnings[-1])
    shards = f" in {counted(result.shards, 'shard')}" if plan.is_folder else ""
    resumed = f" ({result.resumed_shards:,} already there)" if result.resumed_shards else ""
    terminal.result(
        {
            "output": plan.target.name,
            "rows": result.rows,
            "bad_rows": result.bad_rows,
            "shards": result.shards,
            "resumed_shards": result.resumed_shards,
            "dropped_columns": plan.dropped_columns,
            "model": eraser.fingerprint,
            "warnings": warnings,
        },
        plain(f"Wrote {counted(result.rows, 'row')}{shards}{resumed} to {plan.target}"),
    )


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl-C, so that unfinished files are deleted."""

    def stop(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
