"""CSV and TSV in UTF-8. Every cell is read as text, so the id 007 stays 007."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache, reduce
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from kram_cli.errors import KramError
from kram_cli.io.listing import File
from kram_cli.io.readers.table import UNTYPED, Hints, Table

_BLOCK = 2 << 20
_DELIMITERS = "\t;,|"


def open_file(file: File, hints: Hints, stack: ExitStack) -> Table:
    delimiter, skipped, names = _find_header(file)
    problems: list[str] = []

    def on_uneven(row: arrow_csv.InvalidRow) -> str:
        comment = row.text.startswith("#") and row.actual_columns == 1
        if comment or not row.text.strip(f" \t{delimiter}"):
            return "skip"
        problems.append(
            f"{file}: the line {row.text[:60]!r} has {row.actual_columns} cells and the header has "
            f"{row.expected_columns}. Correct or remove it, or quote cells with {delimiter!r}."
        )
        return "error"

    def blocks() -> Iterator[pa.RecordBatch]:
        with _stream(file) as stream:
            try:
                yield from arrow_csv.open_csv(
                    stream,
                    arrow_csv.ReadOptions(
                        use_threads=False, block_size=_BLOCK, skip_rows=skipped, column_names=names
                    ),
                    arrow_csv.ParseOptions(
                        delimiter=delimiter,
                        newlines_in_values=True,
                        ignore_empty_lines=len(names) > 1,
                        invalid_row_handler=on_uneven,
                    ),
                    arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                )
            except pa.ArrowInvalid as error:
                if problems or "UTF8" in str(error):
                    raise KramError(problems[0]) if problems else _not_utf8(file) from error
                if "Empty CSV" not in str(error):
                    raise

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        for block in blocks():
            block = block if hints.keep_blank_rows else _without_blank_rows(block)
            yield from (block.slice(start, size) for start in range(0, len(block), size))

    rows = cache(lambda: sum(map(len, read(names, _BLOCK))))
    schema = pa.schema(pa.field(name, pa.string(), metadata={UNTYPED: delimiter}) for name in names)
    return Table(schema, lambda column: rows(), lambda columns: 0, read)


def _stream(file: File) -> pa.NativeFile:
    return file.place.fs.open_input_stream(file.place.path)  # decompresses by the extension


def _not_utf8(file: File) -> KramError:
    return KramError(f"{file} is not UTF-8 text. Save it with that encoding ('CSV UTF-8').")


def _without_blank_rows(block: pa.RecordBatch) -> pa.RecordBatch:
    blank = (pc.equal(pc.utf8_trim_whitespace(column), "") for column in block.columns)
    first = next(blank)
    return block.filter(pc.invert(reduce(pc.and_, blank, first))) if first.true_count else block


class _Header(NamedTuple):
    uneven_rows: int
    line: int
    delimiter: str
    cells: list[str]


def _find_header(file: File) -> tuple[str, int, list[str]]:
    """The delimiter, the lines up to the end of the header, and the columns' names."""
    with io.TextIOWrapper(_stream(file), "utf-8-sig", newline="") as stream:
        try:
            text = stream.read(_BLOCK)
        except UnicodeDecodeError as error:
            raise _not_utf8(file) from error
    lines = list(islice(io.StringIO(text, newline=""), 50))
    if any("\0" in line for line in lines):
        raise KramError(f"{file} has NUL bytes, so it is not UTF-8 text. Save it as 'CSV UTF-8'.")
    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK))
    splits = {delimiter: _rows(lines, delimiter) for delimiter in _DELIMITERS}
    if not all(splits.values()):
        raise KramError(f"{file} is empty: it has no header line.")
    options = [found for each, rows in splits.items() if (found := _header(each, rows))]
    line, cells = splits["\t"][0]  # where nothing splits the lines, there is one column
    best = min(options, key=lambda option: option[:2], default=_Header(0, line, "\t", cells))
    names = [cell.strip() or f"(column {number})" for number, cell in enumerate(best.cells, 1)]
    return best.delimiter, best.line, names


def _rows(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """Each row with its last line's number, less blank ones, comments and Excel's sep= line."""
    reader = csv.reader(lines, delimiter=delimiter)
    return [
        (reader.line_num, row)
        for row in reader
        if "".join(row[1:]).strip() or (row and not re.match(r"sep=|#|\s*$", row[0]))
    ]


def _header(delimiter: str, rows: list[tuple[int, list[str]]]) -> _Header | None:
    """The first row that is about as wide as most are, and is not a title."""
    width = Counter(len(row) for _, row in rows[1:] or rows).most_common(1)[0][0]
    has_pairs = any(any(row[1:]) for _, row in rows)
    for position, (line, row) in enumerate(rows if width > 1 else ()):
        if len(row) < width - 1 or (has_pairs and not any(row[1:])):
            continue
        if position and all(cell.lstrip("-").isdigit() for cell in row):
            return None  # one column, and these commas are decimal commas
        below = [row for _, row in rows[position + 1 :]]
        if len(row) == width - 1:  # R names no column for row names; others end rows with a mark
            row = ["", *row] if any(each[-1] for each in below) else [*row, ""]
        return _Header(sum(len(each) != len(row) for each in below), line, delimiter, row)
    return None
