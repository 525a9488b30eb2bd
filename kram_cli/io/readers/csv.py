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
        if not row.text.strip(f" \t{delimiter}") or (
            row.text[0] == "#" and row.actual_columns == 1
        ):
            return "skip"
        problems.append(
            f"{file}: the line {row.text[:60]!r} has {row.actual_columns} cells and the header has "
            f"{row.expected_columns}. Correct or remove it, and quote cells that hold {delimiter!r}."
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


def _find_header(file: File) -> tuple[str, int, list[str]]:
    """The delimiter, the lines up to the end of the header, and the columns' names."""
    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK))
    with io.TextIOWrapper(_stream(file), "utf-8-sig", newline="") as text:
        try:
            lines = list(islice(io.StringIO(text.read(_BLOCK), newline=""), 50))
        except UnicodeDecodeError as error:
            raise _not_utf8(file) from error
    if any("\0" in line for line in lines):
        raise _not_utf8(file)
    options = [found for each in _DELIMITERS if (found := _header_by(each, lines))]
    if not options:
        raise KramError(f"{file} is empty: it has no header line.")
    # The header that comes first, so that commas in vectors or decimals do not outvote it.
    _, delimiter, skipped, cells = min(options, key=lambda option: option[0])
    names = [
        cell.strip() or f"unnamed {chr(97 + i % 26) * (1 + i // 26)}"
        for i, cell in enumerate(cells)
    ]
    return delimiter, skipped, names


def _header_by(
    delimiter: str, lines: list[str]
) -> tuple[tuple[bool, int, int], str, int, list[str]] | None:
    """The first line that is as wide as most are and is not a title, with a rank to choose by."""
    reader = csv.reader(lines, delimiter=delimiter)
    rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    rows = [(line, row) for line, row in rows if not re.match(r"sep=|#.*", row[0]) or any(row[1:])]
    if not rows:
        return None
    width = Counter(len(row) for _, row in rows).most_common(1)[0][0]
    for position, (line, row) in enumerate(rows):
        filled = [cell.strip() for cell in row if cell.strip()]
        if width == 1:  # only where nothing splits the lines; a bare number is then a value
            return (True, len(row), 0), delimiter, line, row
        if len(filled) > 1 or (len(row) == width and not row[0].strip()):
            # Decimal commas in a single column split its values but not its header.
            if position and all(re.fullmatch(r"-?\d+", cell) for cell in filled) and width == 2:
                return None
            return (False, line + 50 * (len(row) != width), -len(row)), delimiter, line, row
    return (True, 1, 0), delimiter, rows[0][0], rows[0][1]
