"""`kram apply`."""

import signal
import sys
from typing import Annotated, Literal

from typer import Argument

from kram_cli.cli import options
from kram_cli.cli.options import READING, RUNNING, option, switch
from kram_cli.core.wording import counted, listed

Dtype = Literal["float16", "float32", "float64"]
BadRows = Literal["fail", "drop"]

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
    on_bad_rows: Annotated[BadRows, option(None, _BAD_ROWS, panel=READING)] = "fail",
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
    terminal = run.start()
    from kram_cli.api.applying.job import ApplyOptions
    from kram_cli.api.applying.run import apply_model
    from kram_cli.erasers.eraser import load
    from kram_cli.io.inputs import open_input
    from kram_cli.report.terminal import plain

    chosen = ApplyOptions(
        output=output,
        id_column=id_column,
        keep=keep or (),
        normalize=normalize,
        dtype=dtype,
        allow_drift=allow_drift,
        drop_bad_rows=on_bad_rows == "drop",
        force=run.force,
        resume=resume,
        workers=workers,
        scheduler=scheduler,
        device=run.device,
    )
    eraser = load(model)
    given = open_input(path, embedding=embedding, labels=eraser.concept_columns, width=eraser.width)
    # SIGTERM unwinds as Ctrl-C does, so that unfinished files are deleted.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with terminal.progress() as progress:
        done = apply_model(eraser, given, chosen, progress)

    concepts = listed(concept["name"] for concept in eraser.info["concepts"])
    rows = counted(done["rows"], "row")
    if done["shards"] > 1:
        rows += f" in {done['shards']:,} shards"
    if done["resumed_shards"]:
        rows += f" ({done['resumed_shards']:,} already there)"
    summary = f"Wrote {rows} to {done['output']}, with {concepts} erased from {given.embedding!r}."
    terminal.result(done, plain(summary))
    if done["dropped_columns"]:
        terminal.note(f"Left out {listed(done['dropped_columns'])}. Add --keep COLUMN to copy one.")
    terminal.tell((), done["warnings"])
