"""Writing a whole output, so that whatever stops it, nothing passes for whole that is not."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kram_cli.core.errors import KramError
from kram_cli.core.runtime import Progress
from kram_cli.core.wording import counted, listed
from kram_cli.io import provenance
from kram_cli.io.inputs import Input
from kram_cli.io.writing.columns import choose_columns, is_concept
from kram_cli.io.writing.executors import Executor
from kram_cli.io.writing.folder import OutputFolder
from kram_cli.io.writing.job import Job, JobResult, Transform, check_some_rows
from kram_cli.io.writing.outputs import holds_only_vectors, open_output


@dataclass(frozen=True)
class WriteSettings:
    """Where and how rows are written. Most fields are options of `kram apply`."""

    output: str
    id_column: str | None
    keep: Sequence[str]
    dtype: str | None
    drop_bad_rows: bool
    force: bool
    resume: bool
    executor: Executor


@dataclass(frozen=True)
class Written:
    """What a run did. The counts include the shards that an earlier run wrote."""

    output: str
    rows: int
    training_rows: int
    zero_rows: int
    bad_rows: int
    shards: int
    resumed_shards: int
    kept_columns: list[str]
    dropped_columns: list[str]
    model: str
    warnings: list[str]


def write_output(
    given: Input,
    transform: Transform,
    record: provenance.Record,
    settings: WriteSettings,
    progress: Progress,
) -> Written:
    """Transform an input and write it. `record` describes the model for the output's provenance."""
    if given.doubts:
        raise KramError(given.doubts[0])
    concept_columns = [name for concept in record["concept_details"] for name in concept["columns"]]
    columns = choose_columns(
        given,
        id_column=settings.id_column,
        keep=settings.keep,
        concept_columns=concept_columns,
        dtype=settings.dtype,
        vectors_only=holds_only_vectors(settings.output, given),
    )
    output = open_output(
        settings.output,
        given,
        columns,
        concept_columns,
        force=settings.force,
        resume=settings.resume,
    )
    record = record | {"embedding": columns.vector_column}
    job = Job(given, columns, transform, record, settings.drop_bad_rows)
    finished = 0

    def advance(rows: int) -> None:
        nonlocal finished
        finished += rows
        progress("Erasing", finished / max(given.rows, 1))

    resumed_shards = 0
    with _exit_on_sigterm():
        if isinstance(output, OutputFolder):
            results, resumed_shards = _write_folder(job, output, settings.executor, advance)
        else:
            results = settings.executor.run([partial(job.write, output)], advance)
            if settings.executor.scheduler and not output.exists():
                raise KramError(
                    f"{output.name} is not here, though a worker wrote it. Workers must share this "
                    "machine's storage: use a network folder or a URL."
                )
    return Written(
        output=output.name,
        rows=sum(result.rows for result in results),
        training_rows=sum(result.training_rows for result in results),
        zero_rows=sum(result.zero_rows for result in results),
        bad_rows=sum(result.bad_rows for result in results),
        shards=len(results),
        resumed_shards=resumed_shards,
        kept_columns=list(columns.kept),
        dropped_columns=[*columns.left_out, *given.unread],
        model=record["model"],
        warnings=list(_warnings(job, results, concept_columns)),
    )


def _write_folder(
    job: Job, folder: OutputFolder, executor: Executor, advance: Callable[[int], None]
) -> tuple[list[JobResult], int]:
    """Write a shard for each of the input's. Return their results, and how many were there."""

    def run(names: Iterable[str], only_count: bool = False) -> dict[str, JobResult]:
        jobs: dict[str, Callable[..., JobResult]] = {}
        for name in names:
            shard = replace(job.input, sources=(folder.shards[name],))
            shard_job = replace(job, input=shard, is_shard=True)
            jobs[name] = (
                shard_job.count if only_count else partial(shard_job.write, folder.sink(name))
            )
        return dict(zip(jobs, executor.run(list(jobs.values()), advance), strict=True))

    settings: dict[str, Any] = {
        "columns": [f"{field.name}: {field.type}" for field in job.columns.schema],
        "drop_bad_rows": job.drop_bad_rows,
        "normalize": job.transform.normalize,
        "version": job.record["version"],
    }
    with folder.opened(job.record["model"], settings):
        written = folder.whole_shards()
        recounted = run(written, only_count=True)
        done = {name: result for name, result in recounted.items() if result.rows == written[name]}
        folder.start(done)
        by_name = done | run(name for name in folder.shards if name not in done)
        results = [by_name[name] for name in folder.shards]
        check_some_rows(results)
        job.input.check_unchanged()
        own = provenance.merged([job.record_of(result) for result in results])
        folder.finish([*provenance.history(job.input.sources), *own])
    return results, len(done)


def _warnings(job: Job, results: list[JobResult], concept_columns: list[str]) -> Iterator[str]:
    if named := [name for name in job.columns.kept if is_concept(name, concept_columns)]:
        yield f"The output has {listed(named)} as you asked, so it gives the concept away."
    elif named := [
        name for name in job.input.sample.partitions if is_concept(name, concept_columns)
    ]:
        yield f"The rows are in order of {listed(named)}. Shuffle them before you release them."
    if zero_rows := sum(result.zero_rows for result in results):
        yield f"{counted(zero_rows, 'all-zero row')} stayed zero. Encoding may have failed there."
    if faults := [result.first_fault for result in results if result.first_fault]:
        yield (
            f"Dropped {counted(sum(result.bad_rows for result in results), 'bad row')}, so match "
            f"the output's rows to the input's by id and not by position. The first: {faults[0]}."
        )


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl-C, so that unfinished files are deleted."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield
