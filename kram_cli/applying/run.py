"""Carrying out a plan, so that whatever stops it, no output passes for whole that is not."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from kram_cli import __version__
from kram_cli.applying import other_columns
from kram_cli.applying.executors import Executor
from kram_cli.applying.folder import OutputFolder, signature
from kram_cli.applying.plan import ApplyPlan
from kram_cli.applying.shard_job import ShardJob, ShardResult
from kram_cli.errors import KramError
from kram_cli.io import provenance
from kram_cli.io.atomic import PARTIAL, write_to
from kram_cli.io.listing import check_unchanged
from kram_cli.io.names import counted, listed
from kram_cli.io.storage import Outage
from kram_cli.io.writers.metadata import hugging_face_files
from kram_cli.runtime import Progress

Run = Callable[[Sequence[ShardJob]], list[ShardResult]]


@dataclass(frozen=True)
class ApplyResult:
    plan: ApplyPlan
    shards: list[ShardResult]
    """With those that an earlier run wrote."""
    resumed_shards: int = 0

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def bad_rows(self) -> int:
        return sum(shard.bad_rows for shard in self.shards)

    @property
    def zero_rows(self) -> int:
        return sum(shard.zero_rows for shard in self.shards)

    @property
    def first_fault(self) -> str | None:
        return next((shard.first_fault for shard in self.shards if shard.first_fault), None)

    @property
    def dropped_columns(self) -> list[str]:
        later = (name for shard in self.shards for name in shard.dropped)
        return [*dict.fromkeys([*self.plan.dropped_columns, *later])]

    def notes(self) -> Iterator[str]:
        if later := self.dropped_columns[len(self.plan.dropped_columns) :]:
            yield f"Also dropped {listed(later)}, which only some shards have."

    @property
    def warnings(self) -> list[str]:
        """Those that the plan has not given."""
        found = [warning for shard in self.shards for warning in shard.warnings]
        found += other_columns.warnings({each for shard in self.shards for each in shard.findings})
        if self.zero_rows:
            found.append(
                f"The input has {counted(self.zero_rows, 'all-zero row')}, which usually means "
                "that encoding failed. Once erased, such rows are no longer zero and look like "
                "real vectors: find them in the input, or remove them from it."
            )
        if self.bad_rows:
            found.append(
                f"Dropped {counted(self.bad_rows, 'bad row')}, so match the output's rows to the "
                f"input's by id and not by position. The first: {self.first_fault}."
            )
        return [warning for warning in dict.fromkeys(found) if warning not in self.plan.warnings]

    def summary(self) -> str:
        shards = f" in {counted(len(self.shards), 'shard')}" if self.plan.is_folder else ""
        resumed = f" ({self.resumed_shards:,} already there)" if self.resumed_shards else ""
        return f"Wrote {counted(self.rows, 'row')}{shards}{resumed} to {self.plan.target}"

    def to_json(self) -> dict[str, Any]:
        return {
            "output": self.plan.target.name,
            "rows": self.rows,
            "bad_rows": self.bad_rows,
            "zero_rows": self.zero_rows,
            "shards": len(self.shards),
            "resumed_shards": self.resumed_shards,
            "dropped_columns": self.dropped_columns,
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

    def run(jobs: Sequence[ShardJob]) -> list[ShardResult]:
        return executor.run(jobs, advance)

    with _exit_on_sigterm():
        if plan.is_folder:
            return _fill_folder(plan, run, resume, force)
        return _write_file(plan, run, force)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl-C, so that unfinished files are deleted."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


def _write_file(plan: ApplyPlan, run: Run, force: bool) -> ApplyResult:
    target = plan.target
    with suppress(OSError, Outage):  # a folder may allow writing and not listing
        for name in () if target.store else os.listdir(target.parent.path):
            if (partial := PARTIAL.fullmatch(name)) and partial[1] == target.base:
                (target.parent / name).delete()  # left by a run that was killed
    shards = run([replace(plan.jobs[""], force=force)])
    if not target.exists():
        raise KramError(
            f"{target} is not here, though a worker wrote it. Workers must share this machine's "
            "storage: use a network folder or a URL."
        )
    if provenance.needs_sidecar(plan.settings.format):
        record = json.dumps({"erased_by": plan.erased_by}, sort_keys=True)
        write_to(provenance.sidecar(target), record.encode())
    return ApplyResult(plan, shards)


def _fill_folder(plan: ApplyPlan, run: Run, resume: bool, force: bool) -> ApplyResult:
    record = _record(plan)
    companions = hugging_face_files(plan.source.files, json.dumps(record), plan.settings.drops)
    folder = OutputFolder(plan.target, record, companions)

    def run_shards(names: Sequence[str], only_check: bool) -> dict[str, ShardResult]:
        jobs = [
            replace(plan.jobs[n], target=folder.place(n), claim=folder.claim, only_check=only_check)
            for n in names
        ]
        return dict(zip(names, run(jobs), strict=True))

    with folder.opened(resume=resume, force=force):
        there = folder.whole_shards()
        checked = run_shards(list(there), only_check=True)
        done = {name: shard for name, shard in checked.items() if shard.rows == there[name]}
        folder.start(done)
        shards = done | run_shards([n for n in plan.jobs if n not in done], only_check=False)
        result = ApplyResult(plan, [shards[name] for name in plan.jobs], len(done))
        if result.bad_rows and not result.rows:
            raise KramError(f"{result.first_fault}, and no row is usable. Check --embedding.")
        check_unchanged(plan.source.files)
        folder.finish()
    return result


def _record(plan: ApplyPlan) -> dict[str, Any]:
    settings = plan.settings
    return {
        "erased_by": plan.erased_by,
        "model": plan.erased_by[-1]["model"],
        "settings": {
            "embedding": plan.source.embedding,
            "drop": [*settings.concepts, *settings.drop],
            "dtype": settings.dtype,
            "normalize": settings.normalize,
            "drop_bad_rows": settings.drop_bad_rows,
            "version": __version__,
        },
        "inputs": {file.relative: signature(file) for file in plan.source.files},
        "shards": list(plan.jobs),
    }
