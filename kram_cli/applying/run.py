"""Carrying out a plan, so that whatever stops it, no output passes for whole that is not."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from kram_cli import __version__
from kram_cli.applying.folder import Folder, signature
from kram_cli.applying.plan import ApplyPlan
from kram_cli.applying.shard_job import Outcome, ShardJob
from kram_cli.errors import KramError
from kram_cli.io import provenance
from kram_cli.io.atomic import PARTIAL, write_to
from kram_cli.io.readers import FORMATS, extension
from kram_cli.io.storage import Outage
from kram_cli.runtime import Progress

Executor = Callable[[Sequence[ShardJob], Callable[[int], None]], list[Outcome]]
"""Runs jobs, telling its second argument of the rows that it finishes."""


@dataclass(frozen=True)
class Result:
    rows: int
    """In the output, with those of an earlier run that was resumed."""
    bad_rows: int
    first_fault: str | None
    shards: int
    resumed_shards: int


def run_plan(
    plan: ApplyPlan, execute: Executor, progress: Progress, *, resume: bool, force: bool
) -> Result:
    finished = 0

    def advance(rows: int) -> None:
        nonlocal finished
        finished += rows
        progress("Erasing", finished / max(plan.source.rows, 1))

    def run(done: dict[str, int]) -> Result:
        advance(sum(done.values()))
        jobs = [job for name, job in plan.jobs.items() if name not in done]
        outcomes = execute(jobs, advance) if jobs else []
        rows = sum(done.values()) + sum(outcome.rows for outcome in outcomes)
        fault = next((each.first_fault for each in outcomes if each.first_fault), None)
        if fault and not rows:
            raise KramError(f"{fault}, and no row is usable. Check --embedding.")
        return Result(rows, plan.source.rows - rows, fault, len(plan.jobs), len(done))

    return _fill_folder(plan, run, resume, force) if plan.is_folder else _write_file(plan, run)


def _write_file(plan: ApplyPlan, run: Callable[[dict[str, int]], Result]) -> Result:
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
    plan: ApplyPlan, run: Callable[[dict[str, int]], Result], resume: bool, force: bool
) -> Result:
    settings = next(iter(plan.jobs.values())).settings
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
    folder = Folder(plan.target, record)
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
