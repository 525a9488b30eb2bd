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
from kram_cli.io.vectors import is_text
from kram_cli.io.writers.cells import CONVERSION_ERRORS, converting, innermost
from kram_cli.io.writers.spec import ARRAYS, ARROW_TYPED, OutputSpec
from kram_cli.io.writers.spool import ESCAPE, Column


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
    """Warnings of the copied cells that the output does not hold as they are."""
    for name, steps in () if spec.copies_lines else spec.carried.items():
        with converting(name):
            field, column = spec.schema.field(name), extract(others, list(steps))
            hows = [*_escapes(spec, field, column), *_changes(spec, field, column)]
        yield from (f"In the column {name!r}, {how}." for how in hows)


def _escapes(spec: OutputSpec, field: pa.Field, column: pa.Array) -> Iterator[str]:
    for values in innermost(column) if spec.origin in ARRAYS else ():
        if is_text(values.type) and pc.match_substring_regex(values, ESCAPE).true_count:
            form = "bytes" if spec.format in ARRAYS and Column(field).dtype.kind == "S" else "text"
            yield rf"bytes that are not UTF-8 and text such as \xe9 are both written as {form}"


def _changes(spec: OutputSpec, field: pa.Field, column: pa.Array) -> Iterator[str]:
    fix = "; parquet keeps them"
    if spec.format in ARRAYS:
        array = Column(field)
        hows = array.changes(column, keeps_nulls=spec.is_anndata and array.is_maskable)
        yield from (how + fix for how in hows)
    elif spec.format not in ARROW_TYPED:
        for values in innermost(column):
            if pa.types.is_duration(values.type):
                yield f"{values.type} values become counts of that unit{fix}"
            floats = spec.format == "jsonl" and pa.types.is_floating(values.type)
            if floats and pc.is_finite(values.cast(pa.float64())).false_count:
                yield f"NaN and infinite values become null{fix}"
