"""CSV and TSV in UTF-8. Every cell is read as text, so the id 007 stays 007."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from kram_cli.errors import KramError
from kram_cli.io.listing import File
from kram_cli.io.readers.dialect import Dialect, dialect_of
from kram_cli.io.readers.table import (
    HEADER,
    HEADERLESS,
    UNQUOTED,
    UNTYPED,
    Hints,
    Table,
    once_per_file,
)
from kram_cli.io.readers.text import BLOCK, line_blocks, not_utf8

_RECENT: deque[arrow_csv.ParseOptions] = deque(maxlen=64)
"""Arrow lets go of its options on a thread of its own. Were it the last to hold their Python
callback, and the interpreter were exiting, the process would abort."""


def open_file(file: File, hints: Hints, stack: ExitStack) -> Table:
    dialect = dialect_of(file)

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        for block in _blocks(file, dialect):
            block = block if hints.keep_blank_rows else _without_blank_rows(block)
            yield from (block.slice(start, size) for start in range(0, len(block), size))

    schema = pa.schema(
        pa.field(
            name,
            pa.string(),
            metadata={UNTYPED: dialect.delimiter} | ({HEADER: cell} if cell != name else {}),
        )
        for name, cell in zip(dialect.names, dialect.header or dialect.names, strict=True)
    )
    layout = HEADERLESS if dialect.header is None else "" if dialect.quoted else UNQUOTED
    return Table(
        schema,
        lambda column: _rows(file)[hints.keep_blank_rows],
        lambda columns: 0,
        read,
        layout=layout,
    )


@once_per_file
def _rows(file: File) -> tuple[int, int]:
    """Without the blank ones, and with them."""
    dialect, filled, rows = dialect_of(file), 0, 0
    for block in _blocks(file, dialect):
        _check_no_row_in_a_cell(file, dialect, block)
        filled, rows = filled + len(_without_blank_rows(block)), rows + len(block)
    return filled, rows


def _check_no_row_in_a_cell(file: File, dialect: Dialect, block: pa.RecordBatch) -> None:
    """A stray quote mark, among proper ones, takes in the lines of coordinates that follow it."""
    run = min(block.num_columns // 2, 32)
    row = rf"\n(\S.*)?(\d\.\d+(e-\d+)?[{dialect.delimiter}]-?\d*){{{run}}}"
    for column in block.columns if run >= 4 else ():
        if b"\n" in bytes(column.buffers()[2] or b""):
            for cell in column.filter(pc.match_substring_regex(column, row)):
                raise KramError(
                    f"{file}: the quote mark before {cell.as_py()[:40]!r} does not close on its "
                    "line, so the rows after it would be one cell. Remove it, or quote the cell."
                )


def _blocks(file: File, dialect: Dialect) -> Iterator[pa.RecordBatch]:
    delimiter, names = dialect.delimiter, dialect.names
    problems: list[str] = []

    def on_uneven(row: arrow_csv.InvalidRow) -> str:
        comment = row.text.startswith("#") and (row.actual_columns == 1 or delimiter == " ")
        if comment or not row.text.strip(f" \t{delimiter}"):
            return "skip"
        problems.append(
            f"{file}: the line {row.text[:60]!r} has {row.actual_columns} cells and the "
            f"{'header' if dialect.header else 'first row'} has {row.expected_columns}. Correct or "
            f"remove it, or quote cells with {delimiter!r}."
        )
        return "error"

    parsing = arrow_csv.ParseOptions(
        delimiter=delimiter,
        quote_char='"' if dialect.quoted else False,
        newlines_in_values=dialect.quoted,
        ignore_empty_lines=len(names) > 1,
        invalid_row_handler=on_uneven,
    )
    _RECENT.append(parsing)
    for part, skipped in _parts(file, dialect):
        try:
            yield from arrow_csv.open_csv(
                part,
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=BLOCK, skip_rows=skipped, column_names=names
                ),
                parsing,
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid as error:
            if problems or "UTF8" in str(error):
                raise KramError(problems[0]) if problems else not_utf8(file) from error
            if "Empty CSV" not in str(error):
                raise


def _parts(file: File, dialect: Dialect) -> Iterator[tuple[pa.NativeFile, int]]:
    """What Arrow is to parse, with the lines to skip. It cannot take a run of spaces as one."""
    if dialect.delimiter != " ":
        with file.place.stream() as whole:
            yield whole, dialect.skipped
        return
    for index, lines in enumerate(line_blocks(file)):
        rows = (" ".join(line.split()) + "\n" for line in lines[0 if index else dialect.skipped :])
        yield pa.BufferReader("".join(rows).encode()), 0


def _without_blank_rows(block: pa.RecordBatch) -> pa.RecordBatch:
    blank = (pc.equal(pc.utf8_trim_whitespace(column), "") for column in block.columns)
    first = next(blank)
    return block.filter(pc.invert(reduce(pc.and_, blank, first))) if first.true_count else block
