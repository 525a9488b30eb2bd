"""How a CSV is written. DuckDB finds the delimiter, the quoting and the escape character."""

import csv
import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File
from kram_cli.io.formats.text import BLOCK, line_blocks
from kram_cli.io.vectors import NUMBER, spells_vectors

_LINES = 50
_NOT_A_ROW = re.compile(r"sep=.\s*$|[\s,;|]*$")


@dataclass(frozen=True)
class Layout:
    delimiter: str = ","
    """A space stands for any run of white space."""
    quoted: bool = True
    """False where a quote mark is a character like any other."""
    escape: str = ""
    skipped: int = 0
    """The lines above the first row."""
    names: tuple[str, ...] = ()
    header: tuple[str, ...] | None = ()
    """Its cells as they are written, or None if there is no header."""


def sniff(file: File, labels: bool) -> Layout:
    """A file of `labels` always has a header."""
    every = chain.from_iterable(line_blocks(file, ""))
    lines = list(islice(every, _LINES))
    while "".join(lines).count('"') % 2 and len(lines) < 10 * _LINES and (more := next(every, "")):
        lines.append(more)  # the sample must not end inside a quoted cell
    if any("\0" in line for line in lines):
        raise KramError(f"{file} has NUL bytes, so it is not UTF-8 text. Save it as 'CSV UTF-8'.")
    if not (filled := [line for line in lines if not _NOT_A_ROW.match(line)]):
        raise KramError(f"{file} is empty: it has no header line.")
    if all(re.fullmatch(r'\s*\[[^"\t]*\]\s*', line) for line in filled):
        return Layout("\t", names=("embedding",), header=None)
    delimiter, quoted, escape = _dialect([*filled, *islice((x for x in every if '\\"' in x), 10)])
    csv.field_size_limit(max(csv.field_size_limit(), BLOCK))
    found = _first_row(lines, delimiter, quoted, escape)
    if found is None:  # one column, unless spaces set numbers apart
        spaced = _first_row(_without_padding(lines), " ", True, "")
        delimiter = " " if spaced and _is_matrix(*spaced[1:]) else "\t"
        found = spaced if delimiter == " " else None
    if found is None:
        line = next((n for n, x in enumerate(lines) if x in filled and x[0] != "#"), 0)
        found = line + 1, next(csv.reader(lines[line:], delimiter="\t")), []
    line, cells, below = found
    if not labels and _is_data(cells, below):
        return Layout(delimiter, quoted, escape, line - 1, _default_names([cells, *below]), None)
    return Layout(delimiter, quoted, escape, line, _names(cells), tuple(cells))


def quoting_fault(file: File, layout: Layout) -> str | None:
    """A sign that quote marks may be characters, at which Arrow would join rows silently."""
    rows = islice(chain.from_iterable(line_blocks(file, "")), layout.skipped, None)
    lines = (re.sub('" +', '"', line) if '"' in line else "\n" for line in rows)
    marks: dict = {"delimiter": layout.delimiter, "escapechar": layout.escape or None}
    try:
        cells = chain.from_iterable(csv.reader(lines, strict=True, **marks))
        most = max((cell.count("\n") for cell in cells), default=0)
    except csv.Error as error:
        return str(error)
    return "a cell has several lines" if most > 1 else None


def _dialect(lines: list[str]) -> tuple[str, bool, str]:
    import duckdb

    # DuckDB prefers the most columns, which commas in vectors and in decimals would give it.
    rows = [line for line in lines if not line.startswith("#") or line.count('"') % 2] or lines
    rows = [re.sub(r"[\[{][-+\d.,eE ]+[\]}]", "vector", line) for line in rows]
    even = [
        mark for mark in "\t;" if {line.count(mark) for line in rows} - {0} == {rows[0].count(mark)}
    ][:1]
    query = "SELECT Delimiter, Quote, Escape FROM sniff_csv(?, all_varchar=true, comment=''"
    query += ", delim=?)" if even else ")"
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        sample = Path(folder, "sample.csv")
        sample.write_text("".join(line.rstrip("\r\n") + "\n" for line in rows), "utf-8", None, "")
        try:
            ((delimiter, quote, escape),) = database.execute(query, [str(sample), *even]).fetchall()
        except duckdb.Error:
            delimiter = ""
    if not any(delimiter in line for line in rows) or not delimiter:
        return (*even, ",")[0], True, ""  # reading the file then names any line that does not fit
    literal = quote != '"' and any(re.search(f'"[^"]*{re.escape(delimiter)}', x) for x in rows)
    escaped = escape == "\\" and any('\\"' in line for line in rows)
    return delimiter, not (literal and _is_even(rows, delimiter)), "\\" if escaped else ""


def _is_even(lines: list[str], delimiter: str) -> bool:
    return len({line.count(delimiter) for line in lines} - {0}) == 1


def _first_row(
    lines: list[str], delimiter: str, quoted: bool, escape: str
) -> tuple[int, list[str], list[list[str]]] | None:
    """The last line of the first row that is no title, its cells, and the rows below it."""
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, escapechar=escape or None)  # type: ignore[arg-type, unused-ignore]
    rows = [
        (reader.line_num, row)
        for row in reader
        if "".join(row[1:]).strip() or (row and not re.match(r"sep=|#|\s*$", row[0]))
    ]
    width = Counter(len(row) for _, row in rows[1:] or rows or [(0, [])]).most_common(1)[0][0]
    has_pairs = any(any(row[1:]) for _, row in rows)
    if width <= 1:
        return None
    for position, (line, row) in enumerate(rows):
        if len(row) < width - 1 or (has_pairs and not any(row[1:])):
            continue
        if position and all(cell.lstrip("-").isdigit() for cell in row):
            return None  # one column, and these commas are decimal commas
        below = [row for _, row in rows[position + 1 :] if len(row) == width]
        if len(row) == width - 1:  # R names no column for row names; others end rows with a mark
            row = ["", *row] if any(each[-1] for each in below) else [*row, ""]
        return line, row, below if len(row) == width else []
    return None


def _without_padding(lines: list[str]) -> list[str]:
    """With single spaces. A comment goes, unless it is np.savetxt's header."""
    width = len(lines[-1].split()) or max(len(line.split()) for line in lines)
    bare = [line.lstrip("# ") if len(line.split()) - width in (0, 1) else line for line in lines]
    return ["" if line[:1] == "#" else " ".join(line.split()) for line in bare]


def _is_matrix(first: list[str], below: list[list[str]]) -> bool:
    """Three or more columns that end in numbers, and not a name over dates such as 1 3 2024."""
    rows = below or [first]
    if len(first) < 3 or any(_number(cell) is None for row in rows for cell in row[-2:]):
        return False
    only_digits = all(cell.isdigit() for row in rows for cell in row)
    return not (only_digits and len(first) < 4 and all(cell.isalpha() for cell in first))


def _number(cell: str) -> float | None:
    cell = cell.strip().replace(",", ".")
    return float(cell) if re.fullmatch(NUMBER, cell, re.ASCII) else None


def _is_vector(cells: list[str] | tuple[str, ...]) -> bool:
    return spells_vectors(pa.array(cells))


def _is_data(first: list[str], below: list[list[str]]) -> bool:
    """Whether the first row is like the rest. A header may be 0, 1, 2, or years or genes."""
    if any(_is_vector([cell]) for cell in first if len(cell) > 24):
        return True
    parsed = [_number(cell) for cell in first]
    numbers = np.array([each for each in parsed if each is not None])
    words = [i for i, each in enumerate(parsed) if each is None and first[i].strip()]
    if len(numbers) < max(4 if words else 2, len(words)):
        return False
    steps, whole = np.diff(np.nan_to_num(numbers)), not (np.nan_to_num(numbers, nan=0.5) % 1).any()
    for column in ([row[i] for row in below] for i in words if below):
        over_numbers = all(_number(cell) is not None for cell in column)
        if _is_vector(column) or (over_numbers and (whole or (steps > 0).all())):
            return False
    if len(set(numbers)) < len(numbers):
        return True
    if not all(c.strip().isdigit() for c, n in zip(first, parsed, strict=True) if n is not None):
        return not (len(steps) > 2 and steps[0] > 0 and np.allclose(steps, steps[0], 0.05, 0))
    fractions = any((_number(cell) or 0) % 1 for row in below[:5] for cell in row)
    return not (fractions or (steps > 0).all() or np.ptp(numbers) == len(steps))


def _default_names(rows: list[list[str]]) -> tuple[str, ...]:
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
        elif "embedding" not in names and _is_vector(cells):
            names.append("embedding")
        else:
            names.append(f"(column {index + 1})" if index else "id")
    return tuple(names)


def _names(cells: list[str]) -> tuple[str, ...]:
    names = [cell.strip() or f"(column {number})" for number, cell in enumerate(cells, 1)]
    bare = names[0].lstrip("# ")  # np.savetxt makes its header a comment: `# d0,d1`
    stems = {re.sub(r"\d+", "0", name) for name in (bare, *names[1:2])}
    if len(names) > 1 and len(stems) == 1 and bare not in names:
        names[0] = bare
    return tuple(names)
