"""`kram demo`."""

import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from kram_cli.cli import options as shared
from kram_cli.core.errors import ExitCode, KramError

_FOLDER = Path("kram-demo")
_FILES = ("people.parquet", "release.parquet", "audit.html", "people.kram", "clean.parquet")
_STEPS = {
    "audit people.parquet --concept gender --max-leakage 0.1": ExitCode.GATE_FAILED,
    "swap people.parquet --concept gender --id id --task topic -o release.parquet": 0,
    "audit release.parquet --labels people.parquet --id id --concept gender --max-leakage 0.1"
    " --report audit.html": 0,
    "fit people.parquet --concept gender": 0,
    "apply people.kram people.parquet -o clean.parquet": 0,
}
"""With the exit code that each is to have."""


def demo(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to put the files.")] = _FOLDER,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    device: shared.Device = "auto",
    force: shared.Force = False,
) -> None:
    """Audit made-up people, fix the failure by swapping, pass, then fit a model for new rows.

    Example: kram demo
    """
    from kram_cli.core.runtime import set_threads

    set_threads(threads)
    from kram_cli import io
    from kram_cli.cli.demo_data import people_parquet
    from kram_cli.report.terminal import Terminal, plain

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
    for step, code in _STEPS.items():
        words = step.split()
        if force and not code:
            words.append("--force")
        if seed and words[0] != "apply":
            words += ["--seed", str(seed)]
        if device != "auto":
            words += ["--device", device]
        terminal.command(shlex.join(["kram", *words]))
        # Each step is a process of its own, as it is when typed.
        done = subprocess.run([sys.executable, "-m", "kram_cli", *words], cwd=folder)
        if done.returncode != code:
            raise Exit(done.returncode or ExitCode.FAULT)
