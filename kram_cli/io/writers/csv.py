"""CSV and TSV, with lists of numbers as text."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from kram_cli.io.readers.dialect import dialect_of
from kram_cli.io.readers.table import HEADER, HEADERLESS
from kram_cli.io.vectors import is_list, is_number, is_text
from kram_cli.io.writers import cells
from kram_cli.io.writers.spec import OutputSpec


def write(path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    delimiter, headed = _delimiter(spec), spec.arrangement != HEADERLESS
    alike = spec.template if delimiter == spec.delimiter else None
    literal = alike and not dialect_of(alike).quoted  # its quote marks are plain characters
    names = [(each.metadata or {}).get(HEADER, each.name.encode()).decode() for each in spec.schema]
    with cells.open_text(path, spec.name) as file:

        def put(columns: list[pa.Array]) -> None:
            if literal or not (headed or any(_needs_quotes(each, delimiter) for each in columns)):
                texts = [cells.as_text(column).fill_null("") for column in columns]
                cells.write_lines(file, cells.joined(*texts, between=delimiter))
            else:
                options = csv.WriteOptions(include_header=False, delimiter=delimiter)
                csv.write_csv(pa.record_batch(columns, names), file, options)

        if headed:
            put([pa.array([name]) for name in names])
        for batch in batches:
            put([_column(batch, name) for name in batch.schema.names])


def _delimiter(spec: OutputSpec) -> str:
    """The one that the name promises; but a bare matrix keeps its own, as its readers expect."""
    name = spec.name.removesuffix(".gz")
    before = spec.template.place.base.lower().removesuffix(".gz") if spec.template else ""
    if spec.arrangement == HEADERLESS and before[-4:] == name[-4:]:
        return spec.delimiter
    return {".tsv": "\t", ".csv": ","}.get(name[-4:], spec.delimiter)


def _needs_quotes(column: pa.Array, delimiter: str) -> bool:
    marks = f'["\r\n{delimiter}]|^$'
    return is_text(column.type) and pc.match_substring_regex(column, marks).true_count > 0


def _column(batch: pa.RecordBatch, name: str) -> pa.Array:
    with cells.converting(name):
        return _cells(batch[name])


def _cells(column: pa.Array) -> pa.Array:
    """Numbers, which go unquoted, or text."""
    column = cells.plain(column)
    kind = column.type
    if is_list(kind):
        items = cells.as_text(_cells(column.flatten())).fill_null("null")
        column = cells.joined("[", cells.items_joined(column, items, ","), "]")
    elif pa.types.is_float16(kind):
        return column.cast(pa.float32())
    elif is_number(kind) or (pa.types.is_primitive(kind) and not pa.types.is_interval(kind)):
        return column
    return column.cast(pa.string())
