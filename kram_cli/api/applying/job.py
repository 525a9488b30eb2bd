"""The unit of work: some of the input goes to one sink, and is erased on its way."""

import json
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from kram_cli import __version__
from kram_cli.core.errors import KramError
from kram_cli.core.runtime import resolve_device, thread_count
from kram_cli.erasers.eraser import Eraser
from kram_cli.io import provenance
from kram_cli.io.inputs import Input
from kram_cli.io.writing.executors import prefetch
from kram_cli.io.writing.rows import Rows, converting
from kram_cli.io.writing.sink import Sink

SLICE_ROWS = 512
_BATCH_BYTES = 4 << 20

Counts = Counter[str]
"""The numbers of `rows`, `training_rows`, `zero_rows` and `bad_rows`."""


@dataclass(frozen=True)
class ApplyOptions:
    """The options of `kram apply`."""

    output: str
    id_column: str | None
    keep: Sequence[str]
    normalize: bool
    dtype: str | None
    allow_drift: bool
    drop_bad_rows: bool
    force: bool
    resume: bool
    workers: int
    scheduler: str | None
    device: str


@dataclass(frozen=True)
class Job:
    """A model with the rows to give it. It can be sent to another process."""

    eraser: Eraser
    input: Input
    schema: pa.Schema
    options: ApplyOptions

    def records(self, counts: Counts) -> list[provenance.Record]:
        """Return the output's provenance: that of the input, and then this run's."""
        concepts = self.eraser.info["concepts"]
        own = {
            "model": self.eraser.fingerprint,
            "method": self.eraser.info["method"],
            "concepts": [concept["name"] for concept in concepts],
            "concept_details": concepts,
            "embedding": self.input.vector_column,
            "version": __version__,
            "rows": counts["rows"],
            "training_rows": counts["training_rows"],
        }
        return [*provenance.history(self.input.sources), provenance.known_fields(own)]

    def count(self, advance: Callable[[int], None] = lambda rows: None) -> Counts:
        """Only read the input, for an output that is already there."""
        counts = Counts()
        for _ in self._read(counts, advance):
            pass
        return counts

    def write(
        self,
        sink: Sink,
        confirm: Callable[[], None],
        advance: Callable[[int], None] = lambda rows: None,
    ) -> Counts:
        """Read, erase and write, each on a thread of its own. `advance` is told of each batch."""
        counts = Counts()
        held = self.input.choice.columns
        with ExitStack() as stack:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            pool = stack.enter_context(ThreadPoolExecutor(thread_count(), initializer=_one_thread))
            raw = stack.enter_context(closing(prefetch(_gathered(self._read(counts, advance)))))
            erased = prefetch(self._erase_batch(batch, pool) for batch in raw)
            rows = Rows(
                schema=self.schema,
                vector_column=self.input.vector_column,
                batches=stack.enter_context(closing(erased)),
                record=lambda: json.dumps(self.records(counts)),
                coordinate_columns=held if len(held) > 1 else (),
            )
            sink.write(rows, confirm)
        return counts

    def check_drift(self, rows: np.ndarray, name: str) -> None:
        sample = rows[:: len(rows) // (2 * SLICE_ROWS) + 1]
        if not self.options.allow_drift and (doubts := self.eraser.input_warnings(sample)):
            raise KramError(
                f"{name}: {doubts[0]} Give the model original vectors from its own encoder, or "
                "fit one on rows like these. To erase them regardless, add --allow-drift."
            )

    def _read(self, counts: Counts, advance: Callable[[int], None]) -> Generator[pa.RecordBatch]:
        """Yield the good rows with their raw vectors, and count them and the bad ones."""
        kept = [field for field in self.schema if field.name != self.input.vector_column]
        for part in self.input.decode([field.name for field in kept]):
            if part.first_fault and not self.options.drop_bad_rows:
                fix = "Correct such rows, or add --on-bad-rows drop."
                raise KramError(f"{part.first_fault}. {fix}")
            good = part.vectors[~part.bad] if part.first_fault else part.vectors
            self.check_drift(good, part.shard)
            counts["rows"] += len(good)
            counts["bad_rows"] += int(part.bad.sum())
            counts["zero_rows"] += int((~good.any(1)).sum())
            counts["training_rows"] += int(self.eraser.trained_on(good).sum())
            columns = {self.input.vector_column: _as_lists(good)}
            for field in kept:
                with converting(field.name):
                    cells = part.columns[field.name].cast(field.type)
                    columns[field.name] = cells.filter(~part.bad)
            advance(len(part.bad))
            yield pa.record_batch(columns)

    def _erase_batch(self, batch: pa.RecordBatch, pool: ThreadPoolExecutor) -> pa.RecordBatch:
        """On a CPU, slices of one size are erased side by side, each on one thread.

        That wastes less than torch's own threads do beside the reader and the writer, and the sums
        come out the same, to the bit, for any threads, workers, shards or format.
        """
        field = self.schema.field(self.input.vector_column)
        raw = batch[field.name].flatten().to_numpy().reshape(len(batch), -1)
        size = SLICE_ROWS if resolve_device(self.options.device).type == "cpu" else len(raw)
        slices = [raw[start : start + size] for start in range(0, len(raw), size)]
        slices[-1] = np.resize(slices[-1], (size, raw.shape[1]))
        transform = partial(self.eraser.transform, device=self.options.device)
        erased = np.concatenate(list(pool.map(transform, slices)))[: len(raw)]
        if self.options.normalize:
            lengths = np.linalg.norm(erased.astype(np.float64), axis=1, keepdims=True)
            erased = (erased / np.where(lengths > 0, lengths, 1)).astype(np.float32)
        dtype = f"float{field.type.value_type.bit_width}"
        if dtype == "float16" and np.abs(erased).max() > np.finfo(dtype).max:
            raise KramError("An erased value is too large for float16. Add --dtype float32.")
        vectors = _as_lists(erased.astype(dtype, copy=False))
        columns = [vectors if name == field.name else batch[name] for name in self.schema.names]
        return pa.record_batch(columns, schema=self.schema)


def _one_thread() -> None:
    torch.get_num_threads()  # a thread's first call would undo the next line
    torch.set_num_threads(1)


def _as_lists(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1])


def _gathered(batches: Iterator[pa.RecordBatch]) -> Generator[pa.RecordBatch]:
    """Join small batches, such as text formats give, as each would be padded to a whole slice."""
    group = []
    size = 0
    for batch in filter(len, batches):
        group.append(batch)
        size += batch.nbytes
        if size >= _BATCH_BYTES:
            yield from pa.Table.from_batches(group).combine_chunks().to_batches()
            group = []
            size = 0
    if group:
        yield from pa.Table.from_batches(group).combine_chunks().to_batches()
