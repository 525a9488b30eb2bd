"""The unit of work: some of the input to one sink, reading, transforming and writing at once."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.io import provenance, vectors
from kram_cli.io.formats.base import OutputSpec
from kram_cli.io.inputs import Input, aligned
from kram_cli.io.interfaces import Sink, Source, Table
from kram_cli.io.names import leaf, loose, natural
from kram_cli.io.structs import extract, is_inner, with_inner_fields
from kram_cli.io.writing import cells, copied
from kram_cli.io.writing.output import output_spec
from kram_cli.io.writing.prefetch import prefetch

_GROUP_ROWS, _GROUP_BYTES = 4096, 8 << 20

Rows = tuple[np.ndarray, pa.RecordBatch, OutputSpec]
"""Raw vectors, the other columns of their rows, and how they are written."""


class Transform(Protocol):
    """What becomes of a job's vectors. It can be sent to another process."""

    def started(self) -> AbstractContextManager[Callable[[np.ndarray], np.ndarray]]:
        """A function that is given the rows in order, a batch at a time."""


@dataclass(frozen=True)
class OutputSettings:
    """What decides an output's content, besides the input and the transform."""

    concepts: list[dict[str, Any]]
    """As a model file describes them."""
    erased_by: str
    keep_concepts: bool = False
    drop: tuple[str, ...] = ()
    """Columns, fields and keys of metadata to drop by their exact names."""
    only: tuple[str, ...] | None = None
    """If given, the only columns and fields to copy."""
    types: dict[str, pa.DataType] = field(default_factory=dict)
    """Columns that are written as another type than some shard has them."""
    dtype: str | None = None
    drop_bad_rows: bool = False

    def drops(self, name: str) -> bool:
        if self.only is not None:
            return not any(
                f"{a}.".startswith(f"{b}.") for k in self.only for a, b in ((k, name), (name, k))
            )
        columns = (column for concept in self.concepts for column in concept["columns"])
        is_concept = loose(leaf(name)) in (loose(leaf(column)) for column in columns)
        return name in self.drop or (is_concept and not self.keep_concepts)


@dataclass
class JobResult:
    rows: int = 0
    """In the output."""
    bad_rows: int = 0
    zero_rows: int = 0
    first_fault: str | None = None
    dropped: dict[str, None] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)
    """These two are sets that keep their order."""
    findings: set[copied.Disclosure] = field(default_factory=set)


@dataclass(frozen=True)
class Job:
    input: Input
    """Holds only this job's sources."""
    sink: Sink
    settings: OutputSettings
    transform: Transform
    only_check: bool = False
    """The output is already there, so the input is only counted and warned of."""

    @property
    def in_folder(self) -> bool:
        """The output is a shard, whose folder names hold the partition columns."""
        return self.sink.format is None

    def __call__(self, advance: Callable[[int], None] = lambda rows: None) -> JobResult:
        """`advance` is told of each batch's rows."""
        spec, result = self.spec(), JobResult()
        with closing(self._read(spec, result)) as read:
            if self.only_check:
                advance(sum(len(rows) for rows, _, _ in read))
                return result
            with (
                self.transform.started() as transform,
                closing(prefetch(_grouped(read))) as groups,
                closing(prefetch(_transformed(group, transform) for group in groups)) as new,
            ):

                def counted() -> Iterator[pa.RecordBatch]:
                    for batch in chain.from_iterable(new):
                        advance(len(batch))
                        yield batch

                self.sink.write(counted(), spec, self.input.check_unchanged)
        return result

    def preview(self) -> JobResult:
        """What is found in the first rows, so that it can be told before a long run."""
        result = JobResult()
        with closing(self._read(self.spec(), result)) as read:
            next(read, None)
        return result

    def spec(self, source: Source | None = None, own_format: bool = False) -> OutputSpec:
        """An empty shard is shaped like the others."""
        source = source or (self.input.sources[0] if self.in_folder else self.input.sample)
        with source.open() as table:
            if source is not self.input.sample and not self.input.has_vectors(source, table):
                return self.spec(self.input.sample, own_format)
            return output_spec(
                table,
                self._columns(table),
                self.input.choice,
                width=self.input.width,
                name=self.sink.name,
                target=None if own_format else self.sink.format,
                dtype=self.settings.dtype,
                drops=self.settings.drops,
                erased_by=self.settings.erased_by,
            )

    def _columns(self, table: Table) -> pa.Schema:
        """The stored columns of one shard that have a place in the output, unless dropped."""
        return pa.schema(
            each.with_type(self.settings.types.get(each.name, each.type))
            for each in aligned(table, self.input.choice)
            if not (is_inner(each) or (self.in_folder and each.name in table.in_path))
        )

    def _read(self, spec: OutputSpec, result: JobResult) -> Generator[Rows]:
        """The good rows, while `result` takes note of all that there is to say of them."""
        scan = copied.Scan(self.settings.concepts, self.input.width)
        result.findings = scan.found
        result.warnings |= dict.fromkeys(scan.in_metadata(spec))
        for source in self.input.sources:
            with source.open() as table:
                if not self.input.has_vectors(source, table):
                    continue
                own = self.spec(source) if spec.hidden else spec
                result.dropped |= dict.fromkeys(self._dropped(table, own))
                result.warnings |= dict.fromkeys(self._losses(table, own))
                scan.add_table(table, own)
                for rows, others in self._good_rows(source, table, own, result):
                    result.rows += len(rows)
                    result.zero_rows += len(rows) - int(np.count_nonzero(rows.any(1)))
                    for name, column in own.copied(others):
                        scan.add((name,), column)
                    result.warnings |= dict.fromkeys(() if own.hidden else _changes(own, others))
                    yield rows, others, own
        if result.bad_rows and not (result.rows or self.in_folder):
            raise KramError(f"{result.first_fault}, and no row is usable. Check --embedding.")

    def _good_rows(
        self, source: Source, table: Table, spec: OutputSpec, result: JobResult
    ) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        for part in self.input.decode(source, table, [*spec.inputs.names, *spec.hidden]):
            rows, others = part.vectors, part.columns
            if part.first_fault and not self.settings.drop_bad_rows:
                raise KramError(
                    f"{part.first_fault}. Correct such rows, or add --on-bad-rows drop."
                )
            if part.first_fault:
                result.bad_rows += int(part.bad.sum())
                result.first_fault = result.first_fault or part.first_fault
                rows, others = rows[~part.bad], _without(others, part.bad)
            if len(rows):
                yield rows, spec.conform(others)

    def _dropped(self, table: Table, spec: OutputSpec) -> list[str]:
        """Without the fields of a struct that goes whole."""
        names, drops = with_inner_fields(self._columns(table)).names, self.settings.drops
        gone = [name for name in names if drops(name) and name not in self.input.choice.columns]
        gone += filter(drops, spec.lost_attributes)
        return [name for name in gone if not name.startswith(tuple(f"{each}." for each in gone))]

    def _losses(self, table: Table, spec: OutputSpec) -> Iterator[str]:
        """Where the output is not the input that the user would expect."""
        given, settings, held = self.input, self.settings, self.input.choice.columns
        others = [n for n in self._columns(table).names if not (n in held or settings.drops(n))]
        if others and not spec.format.has_columns:
            yield (
                f"A .{spec.format.name} file holds only the vectors, so it leaves out "
                f"{listed(others)}. To keep other columns, write .parquet, .npz or .h5."
            )
        unaligned = sorted(
            {*table.schema.names} - {*aligned(table, given.choice).names}, key=natural
        )
        if lost := [*unaligned, *(name for name in table.unread if name not in spec.kept_parts)]:
            yield (
                f"The output leaves out {listed(lost)}: only plain arrays with an entry for each "
                f"row of {given.embedding!r} are copied."
            )
        if lost := [name for name in spec.lost_attributes if not settings.drops(name)]:
            yield (
                f"The output leaves out the attributes {listed(lost)}: only single values and "
                "texts, on the columns and their groups, are copied."
            )
        if self.in_folder and (stuck := [name for name in settings.drop if name in table.in_path]):
            yield f"--drop cannot remove {listed(stuck)} from the folders' names."
        element = vectors.element_type(table.schema.field(held[0]).type)
        if not settings.dtype and (pa.types.is_integer(element) or pa.types.is_boolean(element)):
            yield (
                f"{given.embedding!r} holds {element} and is written as floats, since rounding "
                "would undo part of the erasure. If you quantise it again, audit the result."
            )
        record = provenance.parse(settings.erased_by)[-1]
        yield from provenance.repeats(provenance.inside(table.schema), record)


def _changes(spec: OutputSpec, others: pa.RecordBatch) -> Iterator[str]:
    """Warnings of the copied cells that the output does not hold as they are."""
    for name, steps in spec.carried.items():
        with cells.converting(name):
            column = extract(others, steps)
            changes = [*spec.format.changes_on_writing(column, spec.schema.field(name), spec.name)]
            for values in cells.innermost(column):
                changes += spec.origin.changes_on_reading(values)
        yield from (f"In the column {name!r}, {change}." for change in changes)


def _without(batch: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
    """By slices, since Arrow cannot filter every type, such as the text that Polars writes."""
    edges = np.flatnonzero(np.diff(rows, prepend=True, append=True)).reshape(-1, 2).tolist()
    columns = [
        pa.concat_arrays([column[:0], *(column[start:stop] for start, stop in edges)])
        for column in batch.columns
    ]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def _grouped(batches: Iterator[Rows]) -> Generator[list[Rows]]:
    """Text formats give small batches, and each would be padded to a slice of its own."""
    group, count, size = [], 0, 0
    for rows in batches:
        group.append(rows)
        count, size = count + len(rows[0]), size + rows[0].nbytes + rows[1].nbytes
        if count >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield group
            group, count, size = [], 0, 0
    if group:
        yield group


def _transformed(
    group: list[Rows], transform: Callable[[np.ndarray], np.ndarray]
) -> list[pa.RecordBatch]:
    raw = [rows for rows, _, _ in group]
    new = transform(np.concatenate(raw) if raw[1:] else raw[0])
    parts = np.split(new, np.cumsum([len(rows) for rows in raw[:-1]], dtype=int))
    return [spec.batch(part, others) for part, (_, others, spec) in zip(parts, group, strict=True)]
