"""Grouping a CSV's lines into well-quoted rows, and parsing those with Arrow.

Arrow lets a stray quote mark swallow the lines after it, so such marks are made plain text first.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, tee

import pyarrow as pa
from pyarrow import csv


class Dialect:
    """How cells are set apart: by one character, by any white space (" "), or by two spaces."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        self.delimiter = "\t" if separator == "  " else separator
        self.most_breaks_in_a_cell = 20_000
        mark = re.escape(self.delimiter)
        opening = rf'"(?<![^{mark}]")'
        quoted = rf'{opening}[^"]*(?:""[^"]*)*" *(?![^{mark}\r\n])'
        self._opening = re.compile(opening)
        self._quoted = re.compile(quoted)
        self._quoted_or_stray = re.compile(rf"({quoted})|{opening}[^{mark}\r\n]*")
        self.is_blank = re.compile(rf'(?:[\s{mark}]|""(?!"))*\Z').match

    def count_cells(self, row: str) -> int:
        return self._quoted.sub("", row).count(self.delimiter) + 1

    def rows(self, lines: Iterator[str]) -> Iterator[tuple[str, int]]:
        """Yield the text of each row, with the number of its cells."""
        if self.separator == " ":
            lines = (" ".join(line.split()) + "\n" for line in lines)
        elif self.separator == "  ":
            lines = (re.sub(r"\s{2,}", "\t", line.strip()) + "\n" for line in lines)
        while line := next(lines, ""):
            unquoted = self._quoted.sub("", line) if '"' in line else line
            if '"' not in unquoted or not self._opening.search(unquoted):
                yield line, unquoted.count(self.delimiter) + 1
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
            delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False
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
        table = self.parse(rows, [str(index) for index in range(self.count_cells(rows[0]))])
        return [[(cell or "").strip() for cell in column.to_pylist()] for column in table.columns]

    def cells(self, row: str) -> list[str]:
        return [cell for (cell,) in self.columns([row])]


def _quoted_whole(cell: re.Match[str]) -> str:
    return cell[1] or '"' + cell[0].replace('"', '""') + '"'
