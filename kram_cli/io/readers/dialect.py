"""How a CSV is written: its delimiter, its header if it has one, and what its quote marks mean."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.errors import KramError
from kram_cli.io.listing import File
from kram_cli.io.readers.table import once_per_file
from kram_cli.io.readers.text import BLOCK, line_blocks, open_text
from kram_cli.io.vectors import NUMBER, spells_vectors

_DELIMITERS = "\t;,|"
_NUMBER = re.compile(NUMBER, re.ASCII)
_LINES = 50


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    """A space stands for any run of white space."""
    skipped: int
    """The lines above the first row."""
    names: list[str]
    header: list[str] | None
    """Its cells, as they are written."""
    quoted: bool = True
    """False where a quote mark is a character like any other."""


class _Header(NamedTuple):
    uneven_rows: int
    line: int
    delimiter: str
    cells: list[str]
    below: list[list[str]]


@once_per_file
def dialect_of(file: File) -> Dialect:
    with open_text(file, newline="") as stream:
        text = stream.read(BLOCK)
    lines = list(islice(io.StringIO(text, newline=""), _LINES))
    if len(text) == BLOCK and 1 < len(lines) < _LINES:
        lines.pop()  # cut short
    if any("\0" in line for line in lines):
        raise KramError(f"{file} has NUL bytes, so it is not UTF-8 text. Save it as 'CSV UTF-8'.")
    if lines and all(re.fullmatch(r'\s*(\[[^"\t]*\]\s*)?', line) for line in lines):
        return Dialect("\t", 0, ["embedding"], None)
    csv.field_size_limit(max(csv.field_size_limit(), BLOCK))
    even = next((each for each in _DELIMITERS if _marks_per_row(lines, each)), "")
    literal = even if even and _has_stray_quotes(file, even) else ""
    splits = {each: _rows(lines, each, not literal) for each in literal or _DELIMITERS}
    if not all(splits.values()):
        raise KramError(f"{file} is empty: it has no header line.")
    options = [found for each, rows in splits.items() if (found := _header(each, rows))]
    best = min(options, key=lambda option: option[:2], default=None) or _spaced(lines)
    if best is None:  # nothing splits the lines, so there is one column
        (line, cells), *rest = _rows(lines, "\t", True)
        best = _Header(0, line, "\t", cells, [row for _, row in rest])
    below = [row for row in best.below if len(row) == len(best.cells)]
    if _is_data(best.cells, below):
        names = _default_names([best.cells, *below])
        return Dialect(best.delimiter, best.line - 1, names, None, not literal)
    return Dialect(best.delimiter, best.line, _names(best.cells), best.cells, not literal)


def _marks_per_row(lines: Iterable[str], delimiter: str) -> int:
    """How often every line has a delimiter, quoted or not, or 0 if they differ.

    Comments and blank lines do not count, nor does a title that nothing would split.
    """
    count = 0
    for line in lines:
        found = line.count(delimiter)
        title = not count and not any(each in line for each in _DELIMITERS)
        if title or line.startswith("sep=") or (not found and re.match(r"#|\s*$", line)):
            continue
        if not found or count not in (0, found):
            return 0
        count = found
    return count


def _has_stray_quotes(file: File, delimiter: str) -> bool:
    """Whether some line's quotes do not close, and yet every line is a whole row as it stands.

    Read as quoting, such a mark would swallow the rows up to the next one.
    """
    mark = f"\\x{ord(delimiter):02x}"
    cell = rf'(?:"(?:[^"]|"")*" *|[^"{mark}][^{mark}]*|)'
    for lines in line_blocks(file):
        marked = pa.array(
            [each for each in lines if '"' in each and delimiter in each], pa.string()
        )
        if pc.match_substring_regex(marked, rf"^{cell}(?:{mark}{cell})*\n?$").false_count:
            return _marks_per_row(chain.from_iterable(line_blocks(file)), delimiter) > 0
    return False


def _rows(lines: list[str], delimiter: str, quoted: bool) -> list[tuple[int, list[str]]]:
    """Each row with its last line's number, less blank ones, comments and Excel's sep= line."""
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting)  # type: ignore[arg-type, unused-ignore]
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
        return _Header(sum(len(each) != len(row) for each in below), line, delimiter, row, below)
    return None


def _spaced(lines: list[str]) -> _Header | None:
    """Numbers in three or more columns set apart by spaces, as np.savetxt and R write them."""
    width = len(lines[-1].split()) or max(len(line.split()) for line in lines)
    bare = [line.lstrip("# ") if len(line.split()) - width in (0, 1) else line for line in lines]
    rows = _rows([" ".join(line.split()) * (line[:1] != "#") for line in bare], " ", True)
    if not rows or (len(rows[0][1]) == 1 and not rows[0][1][0].isdigit()):
        return None  # one name, over cells with spaces in them
    found = _header(" ", rows)
    if found is None or found.uneven_rows or len(found.cells) < 3:
        return None
    ends = (cell for row in found.below or [found.cells] for cell in row[-2:])
    return found if all(map(_NUMBER.fullmatch, ends)) else None


def _number(cell: str) -> float | None:
    cell = cell.strip().replace(",", ".")
    return float(cell) if _NUMBER.fullmatch(cell) else None


def _is_data(first: list[str], below: list[list[str]]) -> bool:
    """Whether the first row is like the rest. A header may be 0, 1, 2, or years or genes."""
    if any(spells_vectors(pa.array([cell])) for cell in first if len(cell) > 24):
        return True
    parsed = [_number(cell) for cell in first]
    numbers = np.array([each for each in parsed if each is not None])
    words = [i for i, each in enumerate(parsed) if each is None and first[i].strip()]
    if len(numbers) < max(4 if words else 2, len(words)):
        return False
    if not np.isfinite(numbers).all():
        return True
    steps = np.diff(numbers)
    over_numbers = any(all(_number(row[i]) is not None for row in below) for i in words)
    if below and over_numbers and ((steps > 0).all() or not (numbers % 1).any()):
        return False  # a name, unless it is a bad cell among coordinates
    if len(set(numbers)) < len(numbers):
        return True
    if not all(
        re.fullmatch(r"\s*\d+\s*", c) for c, n in zip(first, parsed, strict=True) if n is not None
    ):
        return not (len(steps) > 2 and steps[0] > 0 and np.allclose(steps, steps[0], 0.05, 0))
    fractions = any((_number(cell) or 0) % 1 for row in below[:5] for cell in row)
    return not (fractions or (steps > 0).all() or np.ptp(numbers) == len(steps))


def _default_names(rows: list[list[str]]) -> list[str]:
    """Numbers are the coordinates 0, 1, 2; a first column of text or of row numbers is `id`."""
    columns = list(zip(*rows, strict=True))
    whole = [all(cell.strip().isdigit() for cell in cells) for cells in columns]
    names: list[str] = []
    coordinates = 0
    for index, cells in enumerate(columns):
        numbers = 2 * sum(_number(cell) is not None for cell in cells) > len(cells)
        counts = not index and whole[0] and sum(whole) == 1 and len(set(cells)) == len(cells) > 1
        if numbers and not counts:
            names.append(str(coordinates))
            coordinates += 1
        elif "embedding" not in names and spells_vectors(pa.array(cells)):
            names.append("embedding")
        else:
            names.append(f"(column {index + 1})" if index else "id")
    return names


def _names(cells: list[str]) -> list[str]:
    names = [cell.strip() or f"(column {number})" for number, cell in enumerate(cells, 1)]
    bare = names[0].lstrip("# ")  # np.savetxt makes its header a comment: `# d0,d1`
    like = re.fullmatch(r"(.*?)\d+(\]?)", bare)
    family = like and re.compile(rf"{re.escape(like[1])}\d+{re.escape(like[2])}")
    if family and len(names) > 1 and family.fullmatch(names[1]) and bare not in names:
        names[0] = bare
    return names
