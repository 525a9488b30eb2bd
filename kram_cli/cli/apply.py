"""`kram apply`."""

from dataclasses import asdict
from enum import Enum
from typing import Annotated

from typer import Argument

from kram_cli.cli import options
from kram_cli.cli.options import READING, RUNNING, option, switch
from kram_cli.core.wording import counted, listed


class BadRows(str, Enum):
    fail = "fail"
    drop = "drop"


class Dtype(str, Enum):
    float16 = "float16"
    float32 = "float32"
    float64 = "float64"


_KEEP = "Copy this column too. A glob never matches a concept's column. Repeatable."
_DRIFT = "Erase rows that do not look like those the model was fitted on."
_BAD_ROWS = "What to do with a null, ragged or non-finite vector."
_WORKERS = "Spread shards over this many processes."


@options.grouped
def apply(
    model: Annotated[str, Argument(metavar="MODEL", help="A .kram file from `kram fit`.")],
    path: options.Input,
    *,
    output: options.Output,
    id_column: Annotated[
        str | None, option("COLUMN", "The id to copy. Default: a column named id.", "--id")
    ] = None,
    keep: Annotated[list[str] | None, option("COLUMN", _KEEP)] = None,
    normalize: Annotated[bool, switch("--normalize", "Give every row unit length.")] = False,
    dtype: Annotated[Dtype | None, option(None, "The vectors' type. Default: the input's.")] = None,
    allow_drift: Annotated[bool, switch("--allow-drift", _DRIFT)] = False,
    embedding: options.Embedding = None,
    on_bad_rows: Annotated[BadRows, option(None, _BAD_ROWS, panel=READING)] = BadRows.fail,
    resume: Annotated[
        bool, switch("--resume", "Write only the missing shards.", panel=RUNNING)
    ] = False,
    workers: Annotated[int, option("N", _WORKERS, min=1, panel=RUNNING)] = 1,
    scheduler: Annotated[
        str | None, option("ADDRESS", "Spread shards over this Dask cluster.", panel=RUNNING)
    ] = None,
    run: options.RunOptions,
) -> None:
    """Erase the concepts from new rows. It needs no labels, and streams any number of rows.

    The output holds the vectors, the id and the columns that --keep names.

    Example: kram apply emb.kram new.parquet -o clean.parquet
    """
    terminal = run.start(None, [])
    from kram_cli.api.applying import Erase, apply_model
    from kram_cli.api.fitting.public import load
    from kram_cli.io.inputs import open_input
    from kram_cli.io.writing.executors import Executor
    from kram_cli.io.writing.run import WriteSettings
    from kram_cli.report.terminal import plain

    settings = WriteSettings(
        output=output,
        id_column=id_column,
        keep=keep or (),
        dtype=dtype and dtype.value,
        drop_bad_rows=on_bad_rows is BadRows.drop,
        force=run.force,
        resume=resume,
        executor=Executor(workers, scheduler, terminal.warn),
    )
    eraser = load(model)
    given = open_input(path, embedding=embedding, labels=eraser.concept_columns, width=eraser.width)
    erase = Erase(eraser, normalize=normalize, allow_drift=allow_drift, device=run.device)
    with terminal.progress() as progress:
        written = apply_model(erase, given, settings, progress)

    concepts = listed(concept["name"] for concept in eraser.info["concepts"])
    shards = f" in {counted(written.shards, 'shard')}" if written.shards > 1 else ""
    resumed = f" ({written.resumed_shards:,} already there)" if written.resumed_shards else ""
    rows = f"{counted(written.rows, 'row')}{shards}{resumed}"
    summary = f"Wrote {rows} to {written.output}, with {concepts} erased from {given.embedding!r}."
    terminal.result(asdict(written), plain(summary))
    if written.dropped_columns:
        terminal.note(f"Left out {listed(written.dropped_columns)}. Add --keep COLUMN to copy one.")
    terminal.tell((), written.warnings)
