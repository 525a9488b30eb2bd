"""CSV and TSV in UTF-8. Every cell is read as text, so the id 007 stays 007."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File, once_per_file
from kram_cli.io.formats import text
from kram_cli.io.formats.csv_header import Header, find_header
from kram_cli.io.interfaces import Hints, Table
from kram_cli.io.vectors import UNTYPED


class _Contents(NamedTuple):
    header: Header
    rows: int
    characters: int


def open_table(file: File, hints: Hints, stack: ExitStack) -> Table:
    header, count, characters = _scan(file, hints)
    rows_in_a_block = 2 * text.BLOCK * count // characters + 1

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        rows = _rows(file, header, hints)
        while block := list(islice(rows, min(size, rows_in_a_block))):
            yield from header.dialect.parse(block, header.names, columns).to_batches()

    metadata = {UNTYPED: header.dialect.delimiter}
    schema = pa.schema(pa.field(name, pa.string(), metadata=metadata) for name in header.names)
    return Table("csv", schema, lambda column: count, read)


def _lines(file: File) -> Iterator[str]:
    return chain.from_iterable(text.line_blocks(file, newline=""))


def _rows(file: File, header: Header, hints: Hints) -> Iterator[str]:
    """Yield the rows below the header, without blank rows and comments."""
    dialect = header.dialect
    width = len(header.names)
    for row in islice(dialect.rows(_lines(file)), header.skipped, None):
        if dialect.is_blank(row):
            is_data = hints.keep_blank_rows and dialect.count_cells(row) == width
        elif row[0] == "#":
            cells = dialect.count_cells(row)
            is_data = cells == width or (cells > 1 and dialect.separator != " ")
        else:
            is_data = True
        if is_data:
            yield row


@once_per_file
def _scan(file: File, hints: Hints) -> _Contents:
    """Count the rows, and check that each has as many cells as the header."""
    if b"\0" in file.head and not file.is_gzipped:
        raise KramError(f"{file} has NUL bytes, so it is not UTF-8 text. Save it as 'CSV UTF-8'.")
    header = find_header(file, _lines(file), required=hints.labels)
    dialect = header.dialect
    width = len(header.names)
    dialect.cells_span_lines = not _quotes_swallow_rows(_rows(file, header, hints), header)
    count = 0
    characters = 1
    for row in _rows(file, header, hints):
        if dialect.count_cells(row) != width:
            raise KramError(
                f"{file}: the line {row.strip()[:60]!r} has {dialect.count_cells(row)} cells and "
                f"the header has {width}. Correct or remove it, or put quote marks around each "
                f"cell that has {dialect.separator!r} in it."
            )
        count += 1
        characters += len(row)
    return _Contents(header, count, characters)


def _quotes_swallow_rows(rows: Iterator[str], header: Header) -> bool:
    """Return whether two stray quote marks enclose rows, which looks like a cell of several lines.

    That is so if every line of the file is a whole row when quote marks are taken as plain text.
    In a narrow table the two halves of an honest cell can also look so, and two lines are too few.
    """
    width = len(header.names)
    most_lines = 1
    for row in rows:
        if '"' in row:
            lines = [line for line in row.split("\n") if line.strip()]
            if width == 1 or any(
                line.count(header.dialect.delimiter) != width - 1 for line in lines
            ):
                return False
            most_lines = max(most_lines, len(lines))
    return most_lines > (2 if width <= 5 else 1)
