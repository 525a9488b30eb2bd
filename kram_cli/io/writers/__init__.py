"""One module per format, each with `write(path, batches, spec)` for a local file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from importlib import import_module

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.errors import KramError
from kram_cli.io.atomic import staged
from kram_cli.io.readers.structs import extract
from kram_cli.io.storage import Location
from kram_cli.io.writers.cells import CONVERSION_ERRORS, converting, innermost
from kram_cli.io.writers.spec import ARROW_TYPED, OutputSpec
from kram_cli.io.writers.spool import Column


def write_table(
    target: Location,
    batches: Iterator[pa.RecordBatch],
    spec: OutputSpec,
    check: Callable[[], None],
) -> None:
    """Write a stream of batches to a file that appears whole, if `check` allows, or not at all."""
    writer = import_module(f"{__name__}.{spec.format}")
    with staged(target, check) as path:
        try:
            writer.write(path, batches, spec)
        except CONVERSION_ERRORS as error:
            raise KramError(
                f"Cannot write {target}: {error}. Write a folder of parquet."
            ) from error


def changes(spec: OutputSpec, others: pa.RecordBatch) -> Iterator[str]:
    """Warnings of the copied cells that the output's format cannot hold as they are."""
    for name, steps in (
        () if spec.format in ARROW_TYPED or spec.copies_lines else spec.carried.items()
    ):
        with converting(name):
            hows = list(_changes(spec, spec.schema.field(name), extract(others, list(steps))))
        for how in hows:
            yield f"In the column {name!r}, {how}. To keep it as it is, write parquet."


def _changes(spec: OutputSpec, field: pa.Field, column: pa.Array) -> Iterator[str]:
    if spec.format in ("npy", "npz", "hdf5"):
        array = Column(field)
        yield from array.changes(column, keeps_nulls=spec.is_anndata and array.is_maskable)
        return
    for values in innermost(column):
        if pa.types.is_duration(values.type):
            yield f"{values.type} values become counts of that unit"
        floats = spec.format == "jsonl" and pa.types.is_floating(values.type)
        if floats and pc.is_finite(values.cast(pa.float64())).false_count:
            yield "NaN and infinite values become null"
