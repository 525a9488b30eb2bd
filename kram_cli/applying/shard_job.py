"""The unit of work: some input files to one output file, reading, erasing and writing at once."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import torch

from kram_cli.applying import other_columns
from kram_cli.applying.clues import Clues
from kram_cli.applying.folder import Claim
from kram_cli.erasers.eraser import Eraser
from kram_cli.errors import KramError
from kram_cli.io import provenance, vectors, writers
from kram_cli.io.listing import File, check_unchanged
from kram_cli.io.names import leaf, listed, loose, natural
from kram_cli.io.prefetch import prefetch
from kram_cli.io.readers import format_of
from kram_cli.io.readers.table import Table, path_of
from kram_cli.io.source import Source, aligned
from kram_cli.io.storage import Location
from kram_cli.io.writers import jsonl
from kram_cli.io.writers.spec import LINES, OutputSpec, output_spec, with_inner_fields
from kram_cli.runtime import resolve_device

_SLICE_ROWS = 512
_GROUP_ROWS, _GROUP_BYTES = 4096, 8 << 20

Rows = tuple[np.ndarray, pa.RecordBatch]
"""Raw vectors, with the other columns of their rows."""


@dataclass(frozen=True)
class OutputSettings:
    """What decides an output's content, besides the model and the input."""

    format: str
    """Empty where each shard keeps its own."""
    concepts: tuple[str, ...]
    """Columns to drop wherever they are, under any spelling."""
    drop: tuple[str, ...]
    """Columns, fields and keys of metadata to drop by their exact names."""
    types: dict[str, pa.DataType]
    """Columns that are written as another type than some shard has them."""
    dtype: str | None
    normalize: bool
    drop_bad_rows: bool
    erased_by: str
    device: str

    @cached_property
    def _concept_keys(self) -> set[str]:
        return {loose(leaf(name)) for name in self.concepts}

    def drops(self, name: str) -> bool:
        return name in self.drop or loose(leaf(name)) in self._concept_keys


@dataclass(frozen=True)
class ShardJob:
    source: Source
    """Holds only this job's files."""
    target: Location
    settings: OutputSettings
    claim: Claim | None = None
    """On the folder that the target is a shard of."""
    force: bool = False
    """A target that is no shard may be replaced."""
    only_check: bool = False
    """The target is already there, so the input is only counted and warned of."""

    @property
    def in_folder(self) -> bool:
        """The target is a shard, whose folder names hold the partition columns."""
        return not self.settings.format

    def columns(self, table: Table) -> pa.Schema:
        """The stored columns of one shard that have a place in the target, unless dropped."""
        return pa.schema(
            each.with_type(self.settings.types.get(each.name, each.type))
            for each in aligned(table, self.source.choice)
            if not (path_of(each) or (self.in_folder and each.name in table.in_path))
        )

    def spec(self) -> OutputSpec:
        spec = self._spec_of(self.source.files[0] if self.in_folder else self.source.sample_file)
        if spec.copies_lines and not self.in_folder:  # each shard's lines have keys of their own
            dropped = (each for file in self.source.files for each in self._spec_of(file).dropped)
            return replace(spec, dropped=tuple(dict.fromkeys(dropped)))
        return spec

    def for_shard(self, spec: OutputSpec, file: File) -> OutputSpec:
        """With all the columns that are copied from one of the job's files."""
        if not spec.copies_lines:
            return spec
        folders = {each.name: each for each in spec.inputs if each.name in spec.carried}
        own = {each.name: each for each in self._spec_of(file).inputs}
        return replace(spec, inputs=pa.schema((own | folders).values()))

    def _spec_of(self, file: File) -> OutputSpec:
        source = self.source
        with source.open(file) as table:
            if source.has_vectors(file, table):
                return self._spec(file, table)
        with source.open(source.sample_file) as table:  # an empty shard is shaped like the others
            return self._spec(source.sample_file, table)

    def _spec(self, file: File, table: Table) -> OutputSpec:
        settings = self.settings
        return output_spec(
            file, table, self.columns(table), self.source.choice, width=self.source.width,
            name=self.target.base, target=settings.format or format_of(file), dtype=settings.dtype,
            drops=settings.drops, erased_by=settings.erased_by,
        )  # fmt: skip

    def check_target(self) -> None:
        """The last look before the finished file takes the target's place."""
        if self.claim:
            self.claim.check()
            return
        check_unchanged(self.source.files)
        if not self.force and self.target.exists():
            raise KramError(
                f"{self.target} appeared while this run was writing it. Choose another name, or "
                "replace it with --force."
            )


@dataclass
class ShardResult:
    rows: int = 0
    """In the output."""
    bad_rows: int = 0
    zero_rows: int = 0
    first_fault: str | None = None
    dropped: dict[str, None] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)
    """These two are sets that keep their order."""
    findings: set[other_columns.Finding] = field(default_factory=set)


def run_job(
    job: ShardJob, eraser: Eraser, threads: int, advance: Callable[[int], None]
) -> ShardResult:
    """`advance` is told of each batch's rows, and may stop the work by raising."""
    spec, result = job.spec(), ShardResult()
    if job.only_check:
        with closing(_read(job, spec, eraser, result)) as read:
            for rows, _ in read:
                advance(len(rows))
        return result
    if job.claim:
        job.claim.check()
    with (
        _erasing(eraser, job.settings, threads) as erase,
        closing(_read(job, spec, eraser, result)) as read,
        closing(prefetch(_grouped(read))) as groups,
        closing(prefetch(_erased(group, erase, spec) for group in groups)) as erased,
    ):

        def counted() -> Iterator[pa.RecordBatch]:
            for batch in chain.from_iterable(erased):
                advance(len(batch))
                yield batch

        writers.write_table(job.target, counted(), spec, job.check_target)
    if job.claim:
        job.claim.confirm(job.target)
    return result


def preview(job: ShardJob, eraser: Eraser) -> ShardResult:
    """What is found in the first rows, so that it can be told before a long run."""
    result = ShardResult()
    with closing(_read(job, job.spec(), eraser, result)) as read:
        next(read, None)
    return result


def _read(job: ShardJob, spec: OutputSpec, eraser: Eraser, result: ShardResult) -> Generator[Rows]:
    """The job's good rows, while `result` takes note of all that there is to say of them."""
    source, clues = job.source, Clues(eraser.info["concepts"], eraser.width)
    scan = other_columns.ColumnScan(clues)
    result.findings = scan.found
    result.warnings |= dict.fromkeys(other_columns.in_metadata(spec, clues))
    for file in source.files:
        with source.open(file) as table:
            if not source.has_vectors(file, table):
                continue
            result.dropped |= dict.fromkeys(_dropped(job, table, spec))
            result.warnings |= dict.fromkeys(_losses(job, table, spec))
            result.warnings |= dict.fromkeys(_erased_before(job, table))
            scan.add_table(table, own := job.for_shard(spec, file))
            for rows, others in _good_rows(job, file, table, own, result):
                result.rows += len(rows)
                result.zero_rows += len(rows) - int(np.count_nonzero(rows.any(1)))
                for name, column in own.copied(others):
                    scan.add(name, column, rows)
                result.warnings |= dict.fromkeys(writers.changes(spec, others))
                yield rows, others
    if result.bad_rows and not (result.rows or job.in_folder):
        raise KramError(f"{result.first_fault}, and no row is usable. Check --embedding.")


def _good_rows(
    job: ShardJob, file: File, table: Table, spec: OutputSpec, result: ShardResult
) -> Generator[Rows]:
    with closing(jsonl.lines_of(file)) as lines:
        for part in job.source.decode(file, table, spec.inputs.names):
            rows, others = part.vectors, part.columns
            if spec.copies_lines:
                own = pa.array(islice(lines, len(rows)), pa.large_string())
                others = pa.record_batch([*others.columns, own], [*others.schema.names, LINES])
            if part.first_fault:
                if not job.settings.drop_bad_rows:
                    raise KramError(
                        f"{part.first_fault}. Correct such rows, or add --on-bad-rows drop."
                    )
                result.bad_rows += int(part.bad.sum())
                result.first_fault = result.first_fault or part.first_fault
                rows, others = rows[~part.bad], _without(others, part.bad)
            if len(rows):
                yield rows, spec.conform(others)


def _without(batch: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
    """By slices, since Arrow cannot filter every type, such as the text that Polars writes."""
    edges = np.flatnonzero(np.diff(rows, prepend=True, append=True)).reshape(-1, 2).tolist()
    columns = [
        pa.concat_arrays([column[:0], *(column[start:stop] for start, stop in edges)])
        for column in batch.columns
    ]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def _grouped(batches: Iterator[Rows]) -> Generator[list[Rows]]:
    """Text formats give small batches, and each would be filled up to a slice of its own."""
    group, count, size = [], 0, 0
    for rows, others in batches:
        group.append((rows, others))
        count, size = count + len(rows), size + rows.nbytes + others.nbytes
        if count >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield group
            group, count, size = [], 0, 0
    if group:
        yield group


def _erased(
    group: list[Rows], erase: Callable[[np.ndarray], np.ndarray], spec: OutputSpec
) -> list[pa.RecordBatch]:
    raw, others = zip(*group, strict=True)
    erased = erase(np.concatenate(raw) if raw[1:] else raw[0])
    parts = np.split(erased, np.cumsum([len(rows) for rows in raw[:-1]], dtype=int))
    return list(map(spec.batch, parts, others))


def _dropped(job: ShardJob, table: Table, spec: OutputSpec) -> list[str]:
    """Without the fields of a struct that goes whole."""
    names = with_inner_fields(job.columns(table)).names
    gone = [n for n in names if job.settings.drops(n) and n not in job.source.choice.columns]
    gone += filter(job.settings.drops, spec.lost_attributes)
    return [name for name in gone if not name.startswith(tuple(f"{each}." for each in gone))]


def _losses(job: ShardJob, table: Table, spec: OutputSpec) -> Iterator[str]:
    """Where the output is not the input that the user would expect."""
    source, settings = job.source, job.settings
    if spec.format == "npy" and not spec.carried:
        held = {*source.choice.columns}
        others = [n for n in job.columns(table).names if not (n in held or settings.drops(n))]
        if others:
            yield (
                f"A .npy file holds only the vectors, so it leaves out {listed(others)}. "
                "To keep other columns, write .parquet, .npz or .h5."
            )
    unaligned = {*table.schema.names} - {*aligned(table, source.choice).names}
    unread = [name for name in table.unread if not (name == "var" and spec.is_anndata)]
    if unaligned or unread:
        yield (
            f"The output leaves out {listed(sorted(unaligned, key=natural) + unread)}: only plain "
            f"arrays with an entry for each row of {source.embedding!r} are copied."
        )
    if lost := [name for name in spec.lost_attributes if not settings.drops(name)]:
        yield (
            f"The output leaves out the attributes {listed(lost)}: only single values and texts, "
            "on the columns and their groups, are copied."
        )
    if job.in_folder and (stuck := [name for name in settings.drop if name in table.in_path]):
        yield f"--drop cannot remove {listed(stuck)} from the folders' names."
    element = vectors.element_type(table.schema.field(source.choice.columns[0]).type)
    if not settings.dtype and (pa.types.is_integer(element) or pa.types.is_boolean(element)):
        yield (
            f"{source.embedding!r} holds {element} and is written as floats, since rounding would "
            "undo part of the erasure. If you quantise it again, audit the result."
        )


def _erased_before(job: ShardJob, table: Table) -> list[str]:
    record = provenance.parsed(job.settings.erased_by)[-1]
    return provenance.repeats(provenance.inside(table.schema), record)


@contextmanager
def _erasing(
    eraser: Eraser, settings: OutputSettings, threads: int
) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """Erase slices of a batch side by side, each on one thread and filled up to one size.

    That wastes less than torch's own threads do beside the reader and the writer, and the sums
    come out the same, to the bit, for any threads, workers, shards or format.
    """
    finish = _unit_length if settings.normalize else lambda rows: rows
    if resolve_device(settings.device).type != "cpu":
        yield lambda rows: finish(eraser.transform(rows, settings.device))
        return

    def one_thread() -> None:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(1)

    def erase(rows: np.ndarray) -> np.ndarray:
        erased = np.empty_like(rows)

        def fill(start: int) -> None:
            part = rows[start : start + _SLICE_ROWS]
            full = (
                part if len(part) == _SLICE_ROWS else np.resize(part, (_SLICE_ROWS, eraser.width))
            )
            erased[start : start + _SLICE_ROWS] = finish(eraser.transform(full))[: len(part)]

        list(pool.map(fill, range(0, len(rows), _SLICE_ROWS)))
        return erased

    before = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(threads, initializer=one_thread) as pool:
            yield erase
    finally:
        torch.set_num_threads(before)


def _unit_length(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
    return (rows / np.where(lengths > 0, lengths, 1)).astype(np.float32)
