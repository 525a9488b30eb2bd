"""`kram demo`."""

import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from kram_cli.commands import options as shared
from kram_cli.errors import KramError

_FOLDER = Path("kram-demo")
_FILES = ("people.parquet", "people.kram", "clean.parquet", "certified.kram")
_STEPS = (
    "fit people.parquet --concept gender",
    "apply people.kram people.parquet -o clean.parquet",
    "audit people.parquet --concept gender --model people.kram --max-leakage 0.25",
    "align people.parquet clean.parquet -k 10 -k 100",
    "fit people.parquet --concept gender --method certified --max-leakage 0.1 --preserve topic"
    " -o certified.kram",
)


def demo(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to put the files.")] = _FOLDER,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    device: shared.Device = "auto",
    force: shared.Force = False,
) -> None:
    """Erase gender from made-up people, audit the result, then erase it with a bound.

    Example: kram demo
    """
    from kram_cli.runtime import set_threads

    set_threads(threads)
    from kram_cli import io
    from kram_cli.report.terminal import Terminal, plain
    from kram_cli.workflows.demo_data import people_parquet

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise KramError(
            f"Cannot make the folder {folder}: {error.strerror}. Name another."
        ) from error
    for name in _FILES:
        io.check_output(str(folder / name), force=force)
    io.write_bytes(str(folder / _FILES[0]), people_parquet(seed))

    terminal = Terminal()
    terminal.result(
        {}, plain(f"Made {folder / _FILES[0]}: vectors with an id, age, gender and topic.")
    )
    terminal.command(f"cd {shlex.quote(str(folder))}")
    for step in _STEPS:
        words = step.split()
        if force and words[0] in ("fit", "apply"):
            words.append("--force")
        if seed and words[0] != "apply":
            words += ["--seed", str(seed)]
        if device != "auto" and words[0] != "align":
            words += ["--device", device]
        terminal.command(shlex.join(["kram", *words]))
        # Each step is a process of its own, as it is when typed.
        done = subprocess.run([sys.executable, "-m", "kram_cli", *words], cwd=folder)
        if done.returncode:
            raise Exit(done.returncode)
