"""Finding a CSV's delimiter, its header and the names of its columns, from its first rows."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice, pairwise, tee
from typing import NamedTuple

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File
from kram_cli.io.formats.csv_rows import Dialect
from kram_cli.io.vectors import NUMBER, spells_vector

_SEPARATORS = ("\t", ";", "|", ",", " ", "  ")
"""Where two fit equally well the earlier wins, since commas are also common inside cells."""
_SAMPLE_ROWS = 50
_VECTOR = re.compile(r"[\[{][-+\d.,eE ]+[\]}]")


class Header(NamedTuple):
    dialect: Dialect
    names: list[str]
    skipped: int
    """The rows above the first row of data."""


class _Sample:
    """A file's first rows, as they are if a given separator is the right one."""

    def __init__(self, separator: str, lines: Iterator[str]) -> None:
        self.dialect = Dialect(separator)
        rows = enumerate(row for row, _ in self.dialect.rows(lines))
        filled = ((n, row) for n, row in rows if not re.match(r"sep=.\s*$|[\s,;|]*$", row))
        self.rows = dict(islice(filled, _SAMPLE_ROWS))
        plain = [row for row in self.rows.values() if not re.match(r"#|\d+\s*$", row)]
        self.widths = [self.dialect.count_cells(_VECTOR.sub("0", row)) for row in plain] or [1]
        self.width, _ = Counter(self.widths[1:] or self.widths).most_common(1)[0]
        self.evenness = self.widths.count(self.width) / len(self.widths)

    def is_table(self, file: File) -> bool:
        """Return whether the separator sets columns apart, and is not a part of a single one."""
        if " " not in self.dialect.separator:  # One cell above rows of several is a title.
            is_ragged = self.widths[0] == 1 and 1 in dropwhile(lambda n: n == 1, self.widths)
            return self.width > 1 and not is_ragged
        is_named_csv = re.search(r"(?i)\.[ct]sv(\.gz)?$", file.place.base)
        if is_named_csv and self.width <= 3 and not re.search(r"\d\.\d", [*self.rows.values()][-1]):
            return False
        is_even = self.widths.count(self.width) >= 0.9 * (len(self.widths) - 1)
        return is_even and min(self.width, self.widths[0]) > 1


def find_header(file: File, lines: Iterator[str], required: bool) -> Header:
    """Find the names. Unless a header is `required`, a first row that looks like data is data."""
    samples = list(map(_Sample, _SEPARATORS, tee(lines, len(_SEPARATORS))))
    if not samples[0].rows:
        raise KramError(f"{file} is empty: it has no header line.")
    tables = [each for each in samples if each.is_table(file)]
    delimited = [each for each in tables if " " not in each.dialect.separator] or tables
    sample = max(delimited, key=lambda each: each.evenness, default=samples[0])
    number, cells = _first_row(sample)
    is_whole = [cell.lstrip("-").isdigit() for cell in cells]
    if sample.dialect.separator == "," and number > min(sample.rows) and is_whole == [True, True]:
        sample = samples[0]  # The file has one column, and these commas are decimal commas.
        number, cells = _first_row(sample)
    dialect = sample.dialect
    rows = [row for place, row in sample.rows.items() if place > number]
    rows = [row for row in rows if dialect.count_cells(row) == sample.width]
    below = dialect.columns(rows) if rows else [[] for _ in cells]
    if len(cells) == len(below) - 1:  # R does not name its row names. Others end rows with a comma.
        cells = ["", *cells] if any(below[-1]) else [*cells, ""]
    if not required and _is_data(cells, below):
        columns = [[cell, *column] for cell, column in zip(cells, below, strict=False)]
        return Header(dialect, _default_names(columns), number)
    names = [cell or f"(column {place})" for place, cell in enumerate(cells, 1)]
    if re.fullmatch(r"# ?(\D*)\d+\n\1\d+", "\n".join(names[:2])):  # np.savetxt writes `# d0,d1`.
        names[0] = names[0].lstrip("# ")
    return Header(dialect, names, number + 1)


def _first_row(sample: _Sample) -> tuple[int, list[str]]:
    """Return the number and the cells of the first row that is not a title or a comment."""
    dialect = sample.dialect
    rows = list(sample.rows.items())
    last = dialect.cells(rows[-1][1])
    for (number, row), (_, next_row) in pairwise(rows):
        cells = dialect.cells(row.removeprefix("# ") if dialect.separator == " " else row)
        next_cells = dialect.cells(next_row)
        is_above_names = all(next_cells) and not _count_numbers(next_cells)
        if len(cells) == sample.width:  # A spreadsheet fills a title's row with empty cells.
            is_alone = not any(cells[1:]) and (any(last[1:]) or row[0] == "#")
            names_groups = "" in cells[1:] and is_above_names and _count_numbers(last) > 0
            is_title = is_alone or names_groups
        elif row[0] == "#" or len(cells) == 1:
            is_title = True
        elif len(cells) < sample.width - 1:
            is_title = _count_numbers(cells) < 2
        else:  # It may also be R's header, which has no name for the column of row names.
            is_title = is_above_names and " " in row
        if not is_title:
            return number, cells
    return rows[-1][0], last


def _count_numbers(cells: list[str]) -> int:
    return sum(_number(cell) is not None for cell in cells)


def _number(cell: str) -> float | None:
    cell = cell.replace(",", ".")
    return float(cell) if re.fullmatch(NUMBER, cell, re.ASCII) else None


def _is_data(cells: list[str], below: list[list[str]]) -> bool:
    """Return whether the first row is like the rest. A header may be 0, 1, 2, or years or genes."""
    if any(spells_vector(cell) for cell in cells if len(cell) > 24 or len(cells) == 1):
        return True
    numeric = [cell for cell in cells if _number(cell) is not None]
    words = sum(map(bool, cells)) - len(numeric)
    has_vectors = any(spells_vector(column[0]) for column in below if column)
    if len(numeric) < max(4 if words else 2, words) or has_vectors:
        return False
    values = np.nan_to_num(list(map(_number, numeric)))
    if len(set(values)) < len(values):
        return True
    steps = np.diff(values)
    if not all(map(str.isdigit, numeric)):
        return not (len(steps) > 2 and steps[0] > 0 and np.allclose(steps, steps[0], 0.05, 0))
    over_fractions = any((_number(cell) or 0) % 1 for column in below for cell in column[:5])
    return not (over_fractions or (steps > 0).all() or np.ptp(values) == len(steps))


def _default_names(columns: list[list[str]]) -> list[str]:
    """Name columns of numbers 0, 1, 2 and so on, and a first column of text or row numbers `id`."""
    is_whole = [all(cell.lstrip("-").isdigit() for cell in cells) for cells in columns]
    is_distinct = len(set(columns[0])) == len(columns[0]) > 1
    has_row_numbers = is_distinct and is_whole[0] and not any(is_whole[1:])
    names: list[str] = []
    coordinates = 0
    for index, cells in enumerate(columns):
        has_numbers = 2 * _count_numbers(cells) > len(cells)
        if has_numbers and (index or not has_row_numbers):
            names.append(str(coordinates))
            coordinates += 1
        elif "embedding" not in names and any(map(spells_vector, cells)):
            names.append("embedding")
        else:
            names.append(f"(column {index + 1})" if index else "id")
    return names
