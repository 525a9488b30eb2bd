"""`kram demo`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit

from kram_cli.cli import options as shared
from kram_cli.core.errors import ExitCode, KramError
from kram_cli.core.runtime import set_threads
from kram_cli.core.wording import shell_line

_FOLDER = Path("kram-demo")
_ROWS = 8_000
_WIDTH = 16
_TOPICS = ("food", "health", "money", "music", "sport", "travel")
_FILES = ("people.parquet", "new.parquet", "people.kram", "clean.parquet")
_EXIT_CODE_OF_STEP = {
    "audit people.parquet --concept gender": ExitCode.GATE_FAILED,
    "fit people.parquet --concept gender": 0,
    "apply people.kram new.parquet -o clean.parquet": 0,
    "audit clean.parquet --original new.parquet --id id": 0,
    "align new.parquet clean.parquet --concept gender": 0,
}


def demo(
    context: Context,
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to put the files.")] = _FOLDER,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    device: shared.Device = "auto",
    force: shared.Force = False,
) -> None:
    """Watch made-up vectors fail an audit, get erased, and pass.

    Example: kram demo
    """
    set_threads(threads)
    import pyarrow.parquet as pq
    from rich.text import Text

    from kram_cli.io import check_output
    from kram_cli.report.terminal import Terminal, plain

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise KramError(f"Cannot make {folder}: {error.strerror}. Name another folder.") from error
    for name in _FILES:
        check_output(str(folder / name), force=force)
        (folder / name).unlink(missing_ok=True)
    people = _people(seed)
    pq.write_table(people[:_ROWS], folder / "people.parquet")
    pq.write_table(people[_ROWS:], folder / "new.parquet")

    terminal = Terminal()
    terminal.result({}, plain(f"Wrote two files of made-up people to {folder}. In that folder:"))
    previous = os.getcwd()
    os.chdir(folder)
    try:
        for step, expected in _EXIT_CODE_OF_STEP.items():
            words = step.split()
            if device != "auto" and words[0] != "align":
                words += ["--device", device]
            terminal.result({}, Text(f"\n$ kram {shell_line(words)}", "bold", no_wrap=True))
            code = context.find_root().command.main(words, "kram", standalone_mode=False) or 0
            if code != expected:
                raise Exit(code or ExitCode.FAULT)
    finally:
        os.chdir(previous)


def _people(seed: int) -> Any:
    """Return an Arrow table whose vectors cluster by topic, and show gender in one direction."""
    import numpy as np
    import pyarrow as pa

    rng = np.random.default_rng(seed)
    gender = rng.choice(["female", "male"], 2 * _ROWS)
    topic = rng.integers(len(_TOPICS), size=len(gender))
    x = rng.standard_normal((len(gender), _WIDTH), np.float32)
    x[:, 1:] += rng.standard_normal((len(_TOPICS), _WIDTH - 1), np.float32)[topic]
    x[:, 0] = 0.2 * x[:, 0] + np.where(gender == "female", 0.6, -0.6)
    labels = {"id": range(len(x)), "gender": gender, "topic": np.array(_TOPICS)[topic]}
    return pa.table(labels | {"embedding": list(x)})
