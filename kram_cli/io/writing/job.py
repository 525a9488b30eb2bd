"""The unit of work: some of the input goes to one sink, and is erased on its way."""

import json
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io import provenance
from kram_cli.io.inputs import Input
from kram_cli.io.writing.columns import Columns
from kram_cli.io.writing.prefetch import prefetch
from kram_cli.io.writing.rows import Rows
from kram_cli.io.writing.sink import Sink

_BATCH_ROWS = 4096
_BATCH_BYTES = 8 << 20

RawRows = tuple[np.ndarray, dict[str, pa.Array]]
"""Vectors as they were read, and the kept cells of their rows."""


class Transform(Protocol):
    """What becomes of a job's vectors. It can be sent to another process."""

    @property
    def normalize(self) -> bool:
        """Whether every row is given unit length."""

    def started(self) -> AbstractContextManager[Callable[[np.ndarray], np.ndarray]]:
        """Return a function that is given the rows in order, a batch at a time."""

    def trained_on(self, rows: np.ndarray) -> np.ndarray:
        """Return (n,) True for the rows that the model was fitted on."""

    def check(self, rows: np.ndarray, name: str) -> None:
        """Refuse rows that must not be transformed. `name` is that of their shard."""


@dataclass
class JobResult:
    rows: int = 0
    training_rows: int = 0
    zero_rows: int = 0
    bad_rows: int = 0
    first_fault: str | None = None


@dataclass(frozen=True)
class Job:
    input: Input
    """It holds only this job's sources."""
    columns: Columns
    transform: Transform
    record: provenance.Record
    """This run's provenance record, without its counts."""
    drop_bad_rows: bool
    is_shard: bool = False

    def record_of(self, result: JobResult) -> provenance.Record:
        return self.record | {"rows": result.rows, "training_rows": result.training_rows}

    def count(self, advance: Callable[[int], None] = lambda rows: None) -> JobResult:
        """Only read the input, for an output that is already there."""
        result = JobResult()
        for vectors, _ in self._read(result):
            advance(len(vectors))
        return result

    def write(self, sink: Sink, advance: Callable[[int], None] = lambda rows: None) -> JobResult:
        """Read, erase and write, each on a thread of its own. `advance` is told of each batch."""
        result = JobResult()
        earlier = provenance.history(self.input.sources)

        def announced(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                advance(len(batch))
                yield batch

        held = self.input.choice.columns
        with (
            self.transform.started() as erase,
            closing(prefetch(_gathered(self._read(result)))) as raw,
            closing(prefetch(self.columns.batch(erase(x), kept) for x, kept in raw)) as erased,
        ):
            rows = Rows(
                name=sink.name,
                schema=self.columns.schema,
                vector_column=self.columns.vector_column,
                batches=announced(erased),
                record=lambda: json.dumps([*earlier, self.record_of(result)], sort_keys=True),
                coordinate_columns=held if len(held) > 1 else (),
            )
            sink.write(rows, confirm=self.input.check_unchanged)
        return result

    def _read(self, result: JobResult) -> Generator[RawRows]:
        """Yield the good rows, and count them and the bad ones in `result`."""
        for source in self.input.sources:
            with source.open() as table:
                for part in self.input.decode(source, table, self.columns.kept):
                    vectors = part.vectors
                    kept = self.columns.kept_cells(part.columns)
                    if part.first_fault and not self.drop_bad_rows:
                        raise KramError(
                            f"{part.first_fault}. Correct such rows, or add --on-bad-rows drop."
                        )
                    if part.first_fault:
                        result.bad_rows += int(part.bad.sum())
                        result.first_fault = result.first_fault or part.first_fault
                        vectors = vectors[~part.bad]
                        kept = {name: cells.filter(~part.bad) for name, cells in kept.items()}
                    if not len(vectors):
                        continue
                    self.transform.check(vectors, source.name)
                    result.rows += len(vectors)
                    result.zero_rows += int((~vectors.any(1)).sum())
                    result.training_rows += int(self.transform.trained_on(vectors).sum())
                    yield vectors, kept
        if not self.is_shard:
            check_some_rows([result])


def check_some_rows(results: list[JobResult]) -> None:
    """Refuse an input all of whose rows were dropped."""
    faults = [result.first_fault for result in results if result.first_fault]
    if faults and not any(result.rows for result in results):
        raise KramError(f"{faults[0]}, and no row is usable. Check --embedding.")


def _gathered(parts: Iterator[RawRows]) -> Generator[RawRows]:
    """Join small batches, such as text formats give, as each costs nearly what a full one does."""
    group: list[RawRows] = []
    count = 0
    size = 0
    for vectors, kept in parts:
        group.append((vectors, kept))
        count += len(vectors)
        size += vectors.nbytes + sum(cells.nbytes for cells in kept.values())
        if count >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield _joined(group)
            group = []
            count = size = 0
    if group:
        yield _joined(group)


def _joined(group: list[RawRows]) -> RawRows:
    if len(group) == 1:
        return group[0]
    cells = {name: pa.concat_arrays([kept[name] for _, kept in group]) for name in group[0][1]}
    return np.concatenate([vectors for vectors, _ in group]), cells
