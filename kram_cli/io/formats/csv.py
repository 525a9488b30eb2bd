"""CSV and TSV in UTF-8. Every cell is read as text, so the id 007 stays 007."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice

import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import BLOCK, File
from kram_cli.io.formats.csv_layout import Dialect, find_header
from kram_cli.io.interfaces import Hints, Table
from kram_cli.io.vectors import UNTYPED

Header = tuple[Dialect, list[str], int]


def open_table(file: File, hints: Hints, stack: ExitStack) -> Table:
    header, count, characters = file.once(_scan, hints)
    dialect, names, _ = header

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        rows = _rows(file, header, hints)
        while block := list(islice(rows, min(size, 2 * BLOCK * count // characters + 1))):
            yield from dialect.parse(block, names, columns).to_batches()

    metadata = {UNTYPED: dialect.separator}
    schema = pa.schema(pa.field(name, pa.string(), metadata=metadata) for name in names)
    return Table("csv", schema, lambda column: count, read)


def _lines(file: File) -> Iterator[str]:
    return chain.from_iterable(file.line_blocks(newline=""))


def _rows(file: File, header: Header, hints: Hints) -> Iterator[str]:
    """Yield the rows below the header, without blank rows and comments."""
    dialect, names, skipped = header
    for row, cells in islice(dialect.rows(_lines(file)), skipped, None):
        is_blank = dialect.is_blank(row)
        if cells == len(names):
            if hints.keep_blank_rows or not is_blank:
                yield row
        elif not (is_blank or (row[0] == "#" and (cells == 1 or dialect.spaces))):
            raise KramError(
                f"{file}: the line {row.strip()[:60]!r} has {cells} cells and the header has "
                f"{len(names)}. Correct or remove it, or quote cells with {dialect.separator!r}."
            )


def _scan(file: File, hints: Hints) -> tuple[Header, int, int]:
    """Return the header, and the numbers of rows and characters below it.

    Two stray quote marks can enclose rows, which then look like a cell of several lines. That is
    taken to be so if every line of the file is a whole row, when quote marks count as plain text.
    """
    dialect, names, _ = header = find_header(file.base, _lines(file), hints.labels)
    delimiters = len(names) - 1
    count = 0
    characters = 1
    most_lines = 1
    lines_are_rows = delimiters > 0
    for row in _rows(file, header, hints):
        count += 1  # noqa: SIM113
        characters += len(row)
        if lines_are_rows and '"' in row:
            counts = [line.count(dialect.separator) for line in row.rstrip("\n").split("\n")]
            lines_are_rows = set(counts) == {delimiters}
            most_lines = max(most_lines, len(counts))
    # In a narrow table, the two halves of an honest cell may well look like rows.
    if lines_are_rows and most_lines > (2 if delimiters < 5 else 1):
        dialect.most_breaks_in_a_cell = 0
        count = sum(1 for _ in _rows(file, header, hints))
    return header, count, characters
