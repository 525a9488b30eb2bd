"""Carrying out a plan, so that whatever stops it, no output passes for whole that is not."""

from __future__ import annotations

import json
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from kram_cli import __version__
from kram_cli.applying.executors import Executor
from kram_cli.applying.folder import OutputFolder, signature
from kram_cli.applying.plan import ApplyPlan
from kram_cli.errors import KramError
from kram_cli.io import provenance
from kram_cli.io.atomic import PARTIAL, write_to
from kram_cli.io.names import counted
from kram_cli.io.readers import FORMATS, extension
from kram_cli.io.storage import Outage
from kram_cli.runtime import Progress


@dataclass(frozen=True)
class ApplyResult:
    plan: ApplyPlan
    rows: int
    """In the output, with those of an earlier run that was resumed."""
    first_fault: str | None
    resumed_shards: int

    @property
    def warnings(self) -> Iterator[str]:
        if bad_rows := self.plan.source.rows - self.rows:
            first = f" The first: {self.first_fault}." if self.first_fault else ""
            yield (
                f"Dropped {counted(bad_rows, 'bad row')}, so match the output's rows to the "
                f"input's by id and not by position.{first}"
            )

    def summary(self) -> str:
        shards = f" in {counted(len(self.plan.jobs), 'shard')}" if self.plan.is_folder else ""
        resumed = f" ({self.resumed_shards:,} already there)" if self.resumed_shards else ""
        return f"Wrote {counted(self.rows, 'row')}{shards}{resumed} to {self.plan.target}"

    def to_json(self) -> dict[str, Any]:
        return {
            "output": self.plan.target.name,
            "rows": self.rows,
            "bad_rows": self.plan.source.rows - self.rows,
            "shards": len(self.plan.jobs),
            "resumed_shards": self.resumed_shards,
            "dropped_columns": self.plan.dropped_columns,
            "model": self.plan.erased_by[-1]["model"],
            "warnings": [*self.plan.warnings, *self.warnings],
        }


def run_plan(
    plan: ApplyPlan, executor: Executor, progress: Progress, *, resume: bool, force: bool
) -> ApplyResult:
    finished = 0

    def advance(rows: int) -> None:
        nonlocal finished
        finished += rows
        progress("Erasing", finished / max(plan.source.rows, 1))

    def run(done: dict[str, int]) -> ApplyResult:
        advance(sum(done.values()))
        jobs = [job for name, job in plan.jobs.items() if name not in done]
        results = executor.run(jobs, advance) if jobs else []
        rows = sum(done.values()) + sum(result.rows for result in results)
        fault = next((each.first_fault for each in results if each.first_fault), None)
        if fault and not rows:
            raise KramError(f"{fault}, and no row is usable. Check --embedding.")
        return ApplyResult(plan, rows, fault, len(done))

    with _exit_on_sigterm():
        return _fill_folder(plan, run, resume, force) if plan.is_folder else _write_file(plan, run)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl-C, so that unfinished files are deleted."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


def _write_file(plan: ApplyPlan, run: Callable[[dict[str, int]], ApplyResult]) -> ApplyResult:
    target, sidecar = plan.target, provenance.sidecar(plan.target)
    for info in () if target.store else target.parent.children():
        if (partial := PARTIAL.fullmatch(info.base_name)) and partial[1] == target.base:
            (target.parent / info.base_name).delete()  # left by a run that was killed
    result = run({})
    if not target.exists():
        raise KramError(
            f"{target} is not here, though a worker wrote it. Workers must share this machine's "
            "storage: use a network folder or a URL."
        )
    if FORMATS[extension(target.base)] in ("npy", "csv"):
        write_to(sidecar, json.dumps({"erased_by": plan.erased_by}, sort_keys=True).encode())
    return result


def _fill_folder(
    plan: ApplyPlan, run: Callable[[dict[str, int]], ApplyResult], resume: bool, force: bool
) -> ApplyResult:
    settings = plan.settings
    record = {
        "erased_by": plan.erased_by,
        "model": plan.erased_by[-1]["model"],
        "settings": {
            "embedding": plan.source.embedding,
            "drop": [*settings.concepts, *settings.drop],
            "dtype": settings.dtype,
            "drop_bad_rows": settings.drop_bad_rows,
            "version": __version__,
        },
        "inputs": {file.relative: signature(file) for file in plan.source.files},
        "shards": list(plan.jobs),
    }
    folder = OutputFolder(plan.target, record)
    done = folder.begin(resume=resume, force=force)
    try:
        result = run(done)
        for file in plan.source.files:
            now = file.place.info()
            if (now.size, now.mtime_ns) != (file.size, file.modified):
                raise KramError(f"{file} changed while it was being read. Run again.")
        folder.finish()
    except BaseException as error:
        # Bad input will never finish, so its output goes. Anything else can be resumed.
        hopeless = isinstance(error, KramError) and not isinstance(error, Outage) and not done
        with suppress(KramError):
            folder.abandon() if hopeless else folder.sweep()
        if isinstance(error, Outage):
            raise Outage(f"{error} Then add --resume to finish {plan.target}.") from error
        raise
    return result
