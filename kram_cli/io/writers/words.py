"""Word vectors as text: GloVe's lines, under word2vec's count where the input had one."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.errors import KramError
from kram_cli.io.names import listed
from kram_cli.io.readers.table import WORD2VEC
from kram_cli.io.writers import cells
from kram_cli.io.writers.spec import OutputSpec
from kram_cli.io.writers.spool import spooled


def write(path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    if len(spec.carried) != 1:
        raise KramError(
            f"A file of word vectors holds one column beside the vectors, and this would hold "
            f"{listed(spec.carried)}. Keep one with --drop, or write another format."
        )
    with cells.open_text(path, spec.name) as file:
        if spec.template and spec.arrangement != WORD2VEC:
            _write_rows(file, batches, spec)
            return
        with spooled(path, spec.schema, batches) as spool:
            width = spec.schema.field(spec.vector_columns[0]).type.list_size
            file.write(f"{spool.rows} {width}\n".encode())
            _write_rows(file, spool.batches(), spec)


def _write_rows(file: pa.NativeFile, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    (name,), (vectors,) = spec.carried, spec.vector_columns
    for batch in batches:
        with cells.converting(name):
            words = cells.as_text(batch[name]).fill_null("")
        # Some of GloVe's own words have spaces, so those that were read from such lines go back.
        if not spec.template and pc.match_substring_regex(words, r"\s|^$").true_count:
            raise cells.cannot_hold(name, "a word is empty or has white space in it")
        numbers = cells.items_joined(batch[vectors], cells.as_text(batch[vectors].flatten()), " ")
        cells.write_lines(file, cells.joined(words, numbers, between=" "))
