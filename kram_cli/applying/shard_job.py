"""The unit of work: some input files to one output file, reading, erasing and writing at once."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from kram_cli.erasers.eraser import Eraser
from kram_cli.errors import KramError
from kram_cli.io.listing import File
from kram_cli.io.names import leaf, listed, loose
from kram_cli.io.prefetch import prefetch
from kram_cli.io.readers import extension
from kram_cli.io.readers.table import Table, path_of
from kram_cli.io.source import Source, aligned
from kram_cli.io.storage import Location
from kram_cli.io.writers import write_table
from kram_cli.io.writers.spec import OutputSpec, output_spec
from kram_cli.runtime import resolve_device

_SLICE_ROWS = 512  # the eraser's own block


@dataclass(frozen=True)
class OutputSettings:
    """What decides an output's content, besides the model and the input."""

    concepts: tuple[str, ...]
    """Columns to drop wherever they are, under any spelling."""
    drop: tuple[str, ...]
    """Columns to drop by their exact names."""
    numbers: dict[str, pa.DataType]
    """Columns of untyped text that are written as numbers."""
    dtype: str | None
    drop_bad_rows: bool
    erased_by: str
    device: str

    def dropped(self, names: list[str]) -> list[str]:
        keys = {loose(leaf(name)) for name in self.concepts}
        return [name for name in names if name in self.drop or loose(leaf(name)) in keys]


@dataclass(frozen=True)
class ShardJob:
    source: Source
    """Holds only this job's files."""
    target: Location
    in_folder: bool
    """The target is a shard, whose folder names hold the partition columns."""
    settings: OutputSettings

    def columns(self, table: Table) -> pa.Schema:
        """The columns of one shard that have a place in the target, if they are not dropped."""
        if path_of(self.source.schema.field(self.source.choice.columns[0])):
            raise KramError(f"{self.source.embedding!r} is inside a struct. Give it a column.")
        return pa.schema(
            field.with_type(self.settings.numbers.get(field.name, field.type))
            for field in aligned(table, self.source.choice)
            if not (self.in_folder and field.name in table.in_path) and not path_of(field)
        )

    def spec(self) -> OutputSpec:
        source = self.source
        file = source.files[0] if self.in_folder else source.sample_file
        with source.open(file) as table:
            if source.has_vectors(file, table):
                return self._spec(file, table)
        with source.open(source.sample_file) as table:  # an empty shard is shaped like the others
            return self._spec(source.sample_file, table)

    def _spec(self, file: File, table: Table) -> OutputSpec:
        columns, settings = self.columns(table), self.settings
        return output_spec(
            file, table, columns, self.source.choice, width=self.source.width,
            extension=extension(self.target.base) or ".parquet", dtype=settings.dtype,
            dropped=settings.dropped(columns.names), erased_by=settings.erased_by,
        )  # fmt: skip


@dataclass
class ShardResult:
    rows: int = 0
    """Written."""
    bad_rows: int = 0
    first_fault: str | None = None


def run_job(
    job: ShardJob, eraser: Eraser, threads: int, advance: Callable[[int], None]
) -> ShardResult:
    """`advance` is told of each batch's rows, and may stop the work by raising."""
    spec, result = job.spec(), ShardResult()
    with (
        _erasing(eraser, job.settings.device, threads) as erase,
        closing(prefetch(_read(job, spec, result))) as read,
        closing(prefetch(spec.batch(erase(rows), others) for rows, others in read)) as erased,
    ):

        def counted() -> Iterator[pa.RecordBatch]:
            for batch in erased:
                advance(len(batch))
                result.rows += len(batch)
                yield batch

        write_table(job.target, counted(), spec)
    return result


def _read(
    job: ShardJob, spec: OutputSpec, result: ShardResult
) -> Generator[tuple[np.ndarray, pa.RecordBatch]]:
    source, carried = job.source, list(spec.carried.values())
    for file in source.files:
        with source.open(file) as table:
            if not job.in_folder and source.has_vectors(file, table):
                _check_same_columns(job, file, table)
            for part in source.decode(file, table, carried):
                if not part.first_fault:
                    yield part.vectors, part.columns
                    continue
                if not job.settings.drop_bad_rows:
                    raise KramError(
                        f"{part.first_fault}. Correct such rows, or add --on-bad-rows drop."
                    )
                result.bad_rows += int(part.bad.sum())
                result.first_fault = result.first_fault or part.first_fault
                if not part.bad.all():
                    yield part.vectors[~part.bad], part.columns.filter(~part.bad)
    if result.bad_rows and result.bad_rows == source.rows and not job.in_folder:
        raise KramError(f"{result.first_fault}, and no row is usable. Check --embedding.")


def _check_same_columns(job: ShardJob, file: File, table: Table) -> None:
    extra = sorted(set(job.columns(table).names) - set(job.source.schema.names))
    if lost := [name for name in extra if name not in job.settings.dropped(extra)]:
        raise KramError(
            f"{file} has {listed(lost)} and {job.source.sample_file} does not, so they cannot go "
            "in one file. Write a folder instead."
        )


@contextmanager
def _erasing(
    eraser: Eraser, device: str, threads: int
) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """Erase slices of a batch side by side, each on one thread.

    That wastes less than torch's own threads do beside the reader and the writer, and the sums
    come out the same, to the bit, for any number of threads or workers.
    """
    if resolve_device(device).type != "cpu":
        yield lambda rows: eraser.transform(rows, device)
        return

    def one_thread() -> None:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(1)

    def erase(rows: np.ndarray) -> np.ndarray:
        erased = np.empty_like(rows)

        def fill(start: int) -> None:
            erased[start : start + _SLICE_ROWS] = eraser.transform(
                rows[start : start + _SLICE_ROWS]
            )

        list(pool.map(fill, range(0, len(rows), _SLICE_ROWS)))
        return erased

    before = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(threads, initializer=one_thread) as pool:
            yield erase
    finally:
        torch.set_num_threads(before)
