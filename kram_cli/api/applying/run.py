"""Planning and writing a whole output: a file, a table or a folder of shards."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast
from urllib.parse import unquote

import numpy as np

from kram_cli import __version__
from kram_cli.api.applying.job import SLICE_ROWS, ApplyOptions, Counts, Job
from kram_cli.core.errors import KramError
from kram_cli.core.runtime import Progress
from kram_cli.core.wording import counted, listed
from kram_cli.erasers.eraser import Eraser
from kram_cli.io import stores
from kram_cli.io.files.location import Entry, locate
from kram_cli.io.files.source import FileSource
from kram_cli.io.inputs import Input
from kram_cli.io.writing import atomic, columns
from kram_cli.io.writing.executors import run_elsewhere
from kram_cli.io.writing.folder import OutputFolder, check_owner, shard_names
from kram_cli.io.writing.sink import NPY, FileSink, Sink, format_of

RunJobs = Callable[[Sequence[Callable[..., Counts]]], list[Counts]]


def apply_model(
    eraser: Eraser, given: Input, options: ApplyOptions, progress: Progress
) -> dict[str, Any]:
    """Erase every row of an input and write it. Return what `--json` prints."""
    eraser.check_width(given.width, given.name)
    if options.scheduler is not None and (options.workers > 1 or not options.scheduler.strip()):
        raise KramError("--scheduler takes an address, and no --workers: the cluster has its own.")
    if given.doubts:
        raise KramError(given.doubts[0])
    is_folder = _is_folder(options.output, given)
    kept, in_paths = _kept(given, options, eraser, is_folder)
    _check_division(given, kept, eraser)
    schema, left_out = columns.output_schema(given, kept - in_paths, options.dtype)
    job = Job(eraser, given, schema, options)
    _check_rows(job)
    finished = 0

    def advance(rows: int) -> None:
        nonlocal finished
        finished += rows
        progress("Erasing", finished / max(given.rows, 1))

    def run(jobs: Sequence[Callable[..., Counts]]) -> list[Counts]:
        workers = min(options.workers, len(jobs))
        if workers > 1 or (jobs and options.scheduler):
            return run_elsewhere(jobs, workers, options.scheduler, lambda n: advance(n["rows"]))
        return [each(advance) for each in jobs]

    if is_folder:
        counts = _write_folder(job, kept, run)
    else:
        (counts,) = run([partial(job.write, _open_sink(job), given.check_unchanged)])
        if options.scheduler:  # this fails if the worker does not share this machine's storage
            stores.sources(options.output)
    names = ("rows", "training_rows", "bad_rows", "zero_rows", "resumed_shards")
    return {
        "output": stores.safe_name(options.output),
        **{name: counts[name] for name in names},
        "shards": len(given.sources) if is_folder else 1,
        "kept_columns": [name for name in given.schema.names if name in kept],
        "dropped_columns": [name for name in left_out if name not in kept],
        "model": eraser.fingerprint,
        "warnings": list(_warnings(job, kept, counts)),
    }


def _is_folder(output: str, given: Input) -> bool:
    """Shards go to a folder, unless the output is named as a file is and their folder is not."""
    if not given.sample.relative or stores.is_table(output):
        return False
    source = locate(given.address)
    target = locate(output)
    if source.holds(target):
        raise KramError(f"{target} is inside the input {source}. Write it somewhere else.")
    like_input = source.is_folder() and format_of(source.base) is format_of(target.name)
    return like_input or target.is_folder() or not format_of(target.name)


def _kept(
    given: Input, options: ApplyOptions, eraser: Eraser, is_folder: bool
) -> tuple[set[str], set[str]]:
    """Return the id and the columns that --keep names, and those that only paths will hold."""
    specs = [*filter(None, [options.id_column]), *options.keep]
    kept = set(columns.kept_columns(given, specs, eraser.concept_columns))
    with given.sample.open() as table:
        in_paths = set(table.in_path if is_folder else ())
    if format_of(given.sample.name if is_folder else stores.safe_name(options.output)) is NPY:
        if unfit := kept - in_paths:
            raise KramError(f"A .npy file has no room for {listed(unfit)}. Write .npz instead.")
    elif not options.id_column and (own_id := given.find("id")):
        kept |= {own_id} - {*given.choice.columns, *eraser.concept_columns}
    return kept, in_paths


def _check_division(given: Input, kept: set[str], eraser: Eraser) -> None:
    """Refuse shards under paths such as `gender=f`, unless the user keeps that column anyway."""
    parts = (part for source in given.sources for part in source.relative.split("/"))
    named = {unquote(part.partition("=")[0]) for part in parts if "=" in part} - kept
    if concepts := sorted(n for n in named if columns.is_concept(n, eraser.concept_columns)):
        raise KramError(
            f"{given.name} is divided by {listed(concepts)}, so a row's place in the output would "
            "give the concept away. Save the rows in a random order first, or add "
            f"--keep {concepts[0]} if the output may show it."
        )


def _check_rows(job: Job) -> None:
    """Refuse unsuitable rows before any work, even if each shard is too small to judge."""
    given = job.input
    sample = np.empty((0, given.width), np.float32)
    fault = None
    for part in given.decode():
        sample = np.concatenate([sample, part.vectors[~part.bad][:SLICE_ROWS]])
        fault = fault or part.first_fault
        if len(sample) >= SLICE_ROWS:
            break
    if fault and not len(sample):
        raise KramError(f"{fault}, and no row is usable. Check --embedding.")
    *earlier, own = job.records(Counts())
    erased = [name for r in earlier if r["embedding"] == own["embedding"] for name in r["concepts"]]
    again = [name for name in own["concepts"] if name in erased]
    # A model that was fitted on these very rows is meant to erase them further.
    is_meant = job.options.allow_drift or job.eraser.trained_on(sample).sum() > len(sample) / 100
    if again and not is_meant:
        raise KramError(
            f"{given.name} records that it is already erased of {listed(again)}. Apply the "
            "model to the original vectors, or add --allow-drift to erase it twice."
        )
    job.check_drift(sample, given.name)


def _open_sink(job: Job) -> Sink:
    """Return the output file or table, or refuse one that must not be written."""
    given = job.input
    if stores.is_table(job.options.output):
        from kram_cli.io.postgres.writing import PostgresSink

        return PostgresSink(job.options.output, given, job.schema, job.options.force)
    sink = FileSink(locate(job.options.output), job.options.force)
    atomic.check_target(sink.place, given.sources, Entry.FILE)
    atomic.check_absent(sink.place, sink.force)
    for source in given.sources if sink.place.exists() else ():
        with source.open() as table:
            if any(sink.place.holds(locate(path)) for path in table.linked):
                raise KramError(f"The input takes rows from {sink.place}. Choose another name.")
    number = job.schema.field(given.vector_column).type.value_type
    if sink.place.store:
        sink.check_size(given.rows * given.width * number.byte_width)
    return sink


def _write_folder(job: Job, kept: set[str], run: RunJobs) -> Counts:
    """Write a shard for each of the input's, unless an earlier start of this run has."""
    options = job.options
    root = locate(options.output)
    sources = cast(Sequence[FileSource], job.input.sources)
    atomic.check_target(root, sources, Entry.FOLDER)
    shards = dict(zip(shard_names(sources, kept), sources, strict=True))
    jobs = {n: replace(job, input=replace(job.input, sources=(s,))) for n, s in shards.items()}
    settings = [str(job.schema), options.normalize, options.drop_bad_rows, __version__]
    folder = OutputFolder(root, shards, {"model": job.eraser.fingerprint, "settings": settings})
    with folder.opened(options.force, options.resume):
        written = folder.whole_shards()
        recounted = zip(written, run([jobs[name].count for name in written]), strict=True)
        done = {name: counts for name, counts in recounted if counts["rows"] == written[name]}
        missing = [name for name in shards if name not in done]
        folder.start(missing)
        confirm = partial(check_owner, folder.work, folder.digest)
        new = run([partial(jobs[name].write, folder.sink(name), confirm) for name in missing])
        total = sum([*done.values(), *new], Counts(resumed_shards=len(done)))
        job.input.check_unchanged()
        folder.finish(job.records(total))
    return total


def _warnings(job: Job, kept: set[str], counts: Counts) -> Iterator[str]:
    if named := [name for name in kept if columns.is_concept(name, job.eraser.concept_columns)]:
        yield f"The output has {listed(named)} as you asked, so it gives the concept away."
    if counts["zero_rows"]:
        yield f"{counted(counts['zero_rows'], 'all-zero row')} stayed zero; check your encoder."
    if counts["bad_rows"]:
        yield f"Dropped {counted(counts['bad_rows'], 'bad row')}, so match rows by their id."
