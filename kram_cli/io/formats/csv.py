"""CSV and TSV in UTF-8. Every cell is read as text, so the id 007 stays 007."""

import re
import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, dropwhile, islice, pairwise, tee, zip_longest

import numpy as np
import pyarrow as pa
from pyarrow import csv

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import BLOCK, File
from kram_cli.io.interfaces import Hints, Table
from kram_cli.io.vectors import NUMBER, UNTYPED, spells_vector

_SEPARATORS = ("\t", ";", "|", ",", " ", "  ")  # Where two fit equally well, the earlier wins.
_VECTOR = re.compile(r"[\[{][-+\d.,eE ]+[\]}]")

Header = tuple["Dialect", list[str], int]
"""The dialect, the columns' names, and the number of rows above the first row of data."""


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


def _rows(file: File, header: Header, hints: Hints) -> Iterator[str]:
    """Yield the rows below the header, without blank rows and comments."""
    dialect, names, skipped = header
    lines = chain.from_iterable(file.line_blocks(newline=""))
    for row, cells in islice(dialect.rows(lines), skipped, None):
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
    dialect, names, _ = header = _find_header(file, hints.labels)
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


class Dialect:
    """Groups lines into rows for Arrow, which would let a stray quote mark swallow later lines."""

    def __init__(self, separator: str) -> None:
        self.spaces = separator.count(" ")  # So many spaces, or more, set two cells apart.
        self.separator = separator = "\t" if self.spaces > 1 else separator
        self.most_breaks_in_a_cell = 20_000
        opening = rf'"(?<![^{separator}]")'
        quoted = rf'{opening}[^"]*(?:""[^"]*)*" *(?![^{separator}\r\n])'
        self._opening = re.compile(opening)
        self._quoted = re.compile(quoted)
        self._quoted_or_stray = re.compile(rf"({quoted})|{opening}[^{separator}\r\n]*")
        self.is_blank = re.compile(rf'(?:[\s{separator}]|""(?!"))*\Z').match

    def count_cells(self, row: str) -> int:
        return self._quoted.sub("", row).count(self.separator) + 1

    def rows(self, lines: Iterator[str]) -> Iterator[tuple[str, int]]:
        """Yield the text of each row, with the number of its cells."""
        if self.spaces:
            split = re.compile(r"\s\s+").split if self.spaces > 1 else str.split
            lines = (self.separator.join(split(line.strip())) + "\n" for line in lines)
        while line := next(lines, ""):
            unquoted = self._quoted.sub("", line) if '"' in line else line
            if '"' not in unquoted or not self._opening.search(unquoted):
                yield line, unquoted.count(self.separator) + 1
                continue
            for escaped in ('""', '\\"'):  # The standard doubles a quote mark, and Spark does not.
                lines, ahead = tee(lines)
                ahead = chain([line], islice(ahead, self.most_breaks_in_a_cell))
                if taken := self._one_row(each.replace(escaped, '""') for each in ahead):
                    break
            for _ in taken[1:]:
                next(lines)
            row = "".join(taken) or self._quoted_or_stray.sub(_quoted_whole, line)
            yield row, self.count_cells(row)

    def _one_row(self, lines: Iterator[str]) -> list[str]:
        """Return the first lines that are one well-quoted row, or none if there are no such."""
        taken = []
        for line in lines:
            taken.append(line)
            if '"' in line:
                _, *open_cell = self._opening.split(self._quoted.sub("", "".join(taken)), 1)
                if not open_cell:
                    return taken
                if '"' in open_cell[0].replace('""', ""):
                    break
        return []

    def parse(self, rows: list[str], names: Sequence[str], wanted: Sequence[str] = ()) -> pa.Table:
        """Parse rows as text. As for PostgreSQL's COPY, a bare empty cell is null and "" is not."""
        data = "".join(rows).encode()
        reading = csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names)
        parsing = csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False
        )
        converting = csv.ConvertOptions(
            column_types=dict.fromkeys(wanted or names, pa.string()),
            include_columns=wanted,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        return csv.read_csv(pa.BufferReader(data), reading, parsing, converting)

    def columns(self, rows: list[str]) -> list[list[str]]:
        """Return the trimmed cells of each column, for a few rows of one length."""
        names = list(map(str, range(self.count_cells(rows[0])))) if rows else []
        columns = self.parse(rows, names).to_pydict().values() if rows else ()
        return [[(cell or "").strip() for cell in column] for column in columns]

    def cells(self, row: str) -> list[str]:
        return [cell for (cell,) in self.columns([row])]


def _quoted_whole(cell: re.Match[str]) -> str:
    return cell[1] or '"' + cell[0].replace('"', '""') + '"'


class _Sample:
    """A file's first rows by their numbers, as they are if a given separator is the right one."""

    def __init__(self, separator: str, lines: Iterator[str]) -> None:
        self.dialect = Dialect(separator)
        rows = enumerate(row for row, _ in self.dialect.rows(lines))
        filled = ((n, row) for n, row in rows if not re.match(r"sep=.\s*$|[\s,;|]*$", row))
        self.rows = dict(islice(filled, 50)) or {0: "\n"}
        plain = [row for row in self.rows.values() if not re.match(r"#|\d+\s*$", row)]
        self.widths = [self.dialect.count_cells(_VECTOR.sub("0", row)) for row in plain] or [1]
        self.width = statistics.mode(self.widths[1:] or self.widths)

    def fit(self, is_named_csv: bool) -> float:
        """Score how well the separator sets columns apart. It is 0 for a part of a single one."""
        even_rows = self.widths.count(self.width)
        if not self.dialect.spaces:  # Single cells are titles only above all other rows.
            is_ragged = self.widths[0] == 1 and 1 in dropwhile(lambda n: n == 1, self.widths)
            return 0 if is_ragged or self.width == 1 else 1 + even_rows / len(self.widths)
        has_decimals = re.search(r"\d\.\d", self.rows[max(self.rows)])
        is_phrase = is_named_csv and self.width <= 3 and not has_decimals
        is_even = even_rows >= 0.9 * (len(self.widths) - 1)
        return is_even and not is_phrase and min(self.width, self.widths[0]) > 1

    def first_row(self) -> tuple[int, list[str]]:
        """Return the number and the cells of the first row that is not a title or a comment."""
        last = self.dialect.cells(self.rows[max(self.rows)])
        for (number, row), (_, next_row) in pairwise(self.rows.items()):
            cells = self.dialect.cells(re.sub(r"^# (?=[^,;|\t]*$)", "", row))
            below = self.dialect.cells(next_row)
            if len(cells) == self.width:  # A spreadsheet fills a title's row with empty cells.
                is_title = not any(cells[1:]) and (any(last[1:]) or row[0] == "#")
            elif row[0] == "#" or len(cells) < max(2, self.width - 1):
                is_title = row[0] == "#" or len(_numbers(cells)) < 2
            else:  # It may also be R's header, which has no name for the column of row names.
                is_title = " " in row and all(below) and not _numbers(below)
            if not is_title:
                return number, cells
        return max(self.rows), last


def _find_header(file: File, required: bool) -> Header:
    """Find the names. Unless a header is `required`, a first row that looks like data is data."""
    lines = chain.from_iterable(file.line_blocks(newline=""))
    samples = list(map(_Sample, _SEPARATORS, tee(lines, len(_SEPARATORS))))
    sample = max(samples, key=lambda each: each.fit(".csv" in file.base or ".tsv" in file.base))
    number, cells = sample.first_row()
    if number > min(sample.rows) and re.fullmatch(r"-?\d+,\d+\s*", sample.rows[number]):
        sample = samples[0]  # The file has one column, and its commas are decimal commas.
        number, cells = sample.first_row()
    dialect = sample.dialect
    rows = [row for place, row in sample.rows.items() if place > number]
    below = dialect.columns([row for row in rows if dialect.count_cells(row) == sample.width])
    if len(cells) == len(below) - 1:  # R does not name its row names. Others end rows with a comma.
        cells = ["", *cells] if any(below[-1]) else [*cells, ""]
    if not required and _is_data(cells, below):
        columns = [[cell, *column] for cell, column in zip_longest(cells, below, fillvalue="")]
        return dialect, _default_names(columns[: len(cells)]), number
    names = [cell or f"(column {place})" for place, cell in enumerate(cells, 1)]
    if re.fullmatch(r"# ?(\D*)\d+\n\1\d+", "\n".join(names[:2])):  # np.savetxt writes `# d0,d1`.
        names[0] = names[0].lstrip("# ")
    return dialect, names, number + 1


def _numbers(cells: list[str]) -> list[float]:
    spelled = (cell.replace(",", ".") for cell in cells)
    return [float(cell) for cell in spelled if re.fullmatch(NUMBER, cell, re.ASCII)]


def _is_data(cells: list[str], below: list[list[str]]) -> bool:
    """Return whether the first row is like the rest. A header may be 0, 1, 2, or years or genes."""
    if any(spells_vector(cell) for cell in cells if len(cell) > 24 or len(cells) == 1):
        return True
    values = np.nan_to_num(_numbers(cells), nan=0.5)
    words = sum(map(bool, cells)) - len(values)
    if len(values) < max(4 if words else 2, words) or any(spells_vector(c[0]) for c in below):
        return False
    if len(set(values)) < len(values):
        return True
    steps = np.diff(values)
    if sum(map(str.isdigit, cells)) < len(values):
        return not (len(steps) > 2 and steps[0] > 0 and np.allclose(steps, steps[0], 0.05, 0))
    over_fractions = any(value % 1 for column in below for value in _numbers(column[:5]))
    return not (over_fractions or (steps > 0).all() or np.ptp(values) == len(steps))


def _default_names(columns: list[list[str]]) -> list[str]:
    """Name columns of numbers 0, 1, 2 and so on, and a first column of text or row numbers `id`."""
    is_whole = [all(cell.lstrip("-").isdigit() for cell in cells) for cells in columns]
    stands_out = not any(is_whole[1:]) or set(np.diff(_numbers(columns[0]))) == {1}
    has_row_numbers = is_whole[0] and stands_out and len(set(columns[0])) == len(columns[0]) > 1
    names: list[str] = []
    coordinates = iter(range(len(columns)))
    for index, cells in enumerate(columns):
        if 2 * len(_numbers(cells)) > len(cells) and (index or not has_row_numbers):
            names.append(str(next(coordinates)))
        elif "embedding" not in names and any(map(spells_vector, cells)):
            names.append("embedding")
        else:
            names.append(f"(column {index + 1})" if index else "id")
    return names
