"""Grouping a CSV's lines into well-quoted rows, and parsing those with Arrow.

Arrow lets a stray quote mark swallow the lines after it, so such marks are made plain text first.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, tee

import pyarrow as pa
from pyarrow import csv

_MOST_LINES_IN_A_CELL = 20_000


class Dialect:
    """How the cells of a row are set apart."""

    def __init__(self, separator: str) -> None:
        """Take one character, where a space stands for any white space, or else two spaces."""
        self.separator = separator
        self.delimiter = "\t" if separator == "  " else separator
        self.cells_span_lines = True
        mark = re.escape(self.delimiter)
        opening = rf'"(?<![^{mark}]")'
        quoted = rf'{opening}[^"]*(?:""[^"]*)*" *(?![^{mark}\r\n])'
        self._opening = re.compile(opening)
        self._quoted = re.compile(quoted)
        self._quoted_or_stray = re.compile(rf"({quoted})|{opening}[^{mark}\r\n]*")
        self.is_blank = re.compile(rf'(?:[\s{mark}]|""(?!"))*\Z').match

    def count_cells(self, row: str) -> int:
        return (self._quoted.sub("", row) if '"' in row else row).count(self.delimiter) + 1

    def rows(self, lines: Iterator[str]) -> Iterator[str]:
        """Yield the text of each row."""
        if self.separator == " ":
            lines = (" ".join(line.split()) + "\n" for line in lines)
        elif self.separator == "  ":
            lines = (re.sub(r"\s{2,}", "\t", line.strip()) + "\n" for line in lines)
        while line := next(lines, ""):
            if '"' not in line or self._after_open_quote(line) is None:
                yield line
                continue
            # Spark escapes a quote mark with a backslash, where the standard doubles it.
            for escaped in ('""', '\\"'):
                lines, ahead = tee(lines)
                ahead = islice(ahead, _MOST_LINES_IN_A_CELL if self.cells_span_lines else 0)
                taken = self._one_row(each.replace(escaped, '""') for each in chain([line], ahead))
                if taken:
                    break
            for _ in taken[1:]:
                next(lines)
            yield "".join(taken) or self._quoted_or_stray.sub(_quoted_whole, line)

    def _after_open_quote(self, text: str) -> str | None:
        """Return what follows a quote mark that starts a cell and does not end it, if one does."""
        unquoted = self._quoted.sub("", text)
        opening = self._opening.search(unquoted)
        return unquoted[opening.end() :] if opening else None

    def _one_row(self, lines: Iterator[str]) -> list[str]:
        """Return the first lines that are one well-quoted row, or none if there are no such."""
        taken = []
        for line in lines:
            taken.append(line)
            if '"' in line:
                rest = self._after_open_quote("".join(taken))
                if rest is None:
                    return taken
                if '"' in rest.replace('""', ""):
                    break
        return []

    def parse(self, rows: list[str], names: Sequence[str], wanted: Sequence[str] = ()) -> pa.Table:
        """Parse rows as text. As for PostgreSQL's COPY, a bare empty cell is null and "" is not."""
        data = "".join(rows).encode()
        return csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(wanted or names, pa.string()),
                include_columns=wanted,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def columns(self, rows: list[str]) -> list[list[str]]:
        """Return the trimmed cells of each column, for a few rows of one length."""
        table = self.parse(rows, [str(index) for index in range(self.count_cells(rows[0]))])
        return [[(cell or "").strip() for cell in column.to_pylist()] for column in table.columns]

    def cells(self, row: str) -> list[str]:
        return [cell for (cell,) in self.columns([row])]


def _quoted_whole(cell: re.Match[str]) -> str:
    return cell[1] or '"' + cell[0].replace('"', '""') + '"'
