"""Word vectors as GloVe, word2vec and fastText write them in text: a word, then its numbers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError
from kram_cli.core.wording import listed
from kram_cli.io.files.listing import File, once_per_file
from kram_cli.io.formats.array_columns import spooled
from kram_cli.io.formats.base import OutputSpec
from kram_cli.io.formats.csv import Csv
from kram_cli.io.formats.file import FileFormat
from kram_cli.io.formats.text import create_text, line_blocks, write_lines
from kram_cli.io.interfaces import Hints, Table
from kram_cli.io.vectors import NUMBER, numbers
from kram_cli.io.writing import cells


class _Start(NamedTuple):
    width: int
    stated_rows: int | None
    """From word2vec's first line."""


@once_per_file
def start_of(file: File) -> _Start | None:
    """None unless the first lines are word vectors."""
    lines = [line.rstrip(" \r\n") for line in next(line_blocks(file, "\n"), [])[:50]]
    counts = re.fullmatch(r"([0-9]{1,12}) ([0-9]{1,6})", lines[0]) if lines else None
    rows = [line.split(" ") for line in lines[bool(counts) :] if line]
    if not rows:
        return None
    width = Counter(len(row) - 1 for row in rows).most_common(1)[0][0]
    numeric = [
        len(row) > width and all(re.fullmatch(NUMBER, cell) for cell in row[-width:])
        for row in rows
    ]
    if width < 2 or not numeric[0] or 2 * sum(numeric) <= len(rows) or "\t" in rows[0][0]:
        return None
    if counts and int(counts[2]) == width:
        return _Start(width, int(counts[1]))
    worded = 2 * sum(not re.fullmatch(rf"{NUMBER},?|\[.+", row[0]) for row in rows) > len(rows)
    return _Start(width, None) if worded and not counts else None


@dataclass(frozen=True)
class Words(FileFormat):
    name = "words"
    extensions = (".vec", ".vec.gz", ".txt", ".txt.gz")
    rank = 4
    has_types = False

    counted: bool = True
    """Whether the first line has the numbers of rows and coordinates, as word2vec's does."""

    def for_file(self, file: File) -> FileFormat:
        is_text = file.place.base.lower().endswith((".txt", ".txt.gz"))
        return Csv() if is_text and not start_of(file) else self

    def open(self, file: File, hints: Hints, stack: ExitStack) -> Table:
        start = start_of(file)
        if start is None:
            raise KramError(
                f"{file} is not word vectors as GloVe or word2vec text, with a word and then its "
                "numbers on each line, set apart by single spaces."
            )
        schema = pa.schema({"word": pa.string(), "embedding": pa.list_(pa.float32(), start.width)})

        def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
            for lines in _rows(file, start):
                block = _parse(file, lines, start.width, "embedding" in columns)
                yield from (block.slice(first, size) for first in range(0, len(block), size))

        return Table(
            Words(start.stated_rows is not None), schema, lambda column: _count(file), read
        )

    def write(self, path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
        if len(spec.carried) != 1:
            raise KramError(
                f"A file of word vectors holds one column beside the vectors, and this would hold "
                f"{listed(spec.carried)}. Keep one with --drop, or write another format."
            )
        with create_text(path, spec.name) as file:
            if not self.counted:
                _write_rows(file, batches, spec)
                return
            with spooled(path, spec.schema, batches) as spool:
                width = spec.schema.field(spec.vector_columns[0]).type.list_size
                file.write(f"{spool.rows} {width}\n".encode())
                _write_rows(file, spool.batches(), spec)


def _write_rows(file: pa.NativeFile, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    (name,), (vectors,) = spec.carried, spec.vector_columns
    for batch in batches:
        with cells.converting(name):
            words = cells.as_text(batch[name]).fill_null("")
        # Some of GloVe's own words have spaces, so those that were read from such lines go back.
        if not spec.same_format and pc.match_substring_regex(words, r"\s|^$").true_count:
            raise cells.cannot_hold(name, "a word is empty or has white space in it")
        values = cells.items_joined(batch[vectors], cells.as_text(batch[vectors].flatten()), " ")
        write_lines(file, cells.joined(words, values, between=" "))


def _rows(file: File, start: _Start) -> Iterator[list[str]]:
    for index, lines in enumerate(line_blocks(file, "\n")):  # a word may be a carriage return
        header = not index and start.stated_rows is not None
        yield [row for line in lines[header:] if (row := line.rstrip(" \r\n"))]


@once_per_file
def _count(file: File) -> int:
    start = start_of(file)
    assert start is not None
    rows = sum(map(len, _rows(file, start)))
    if start.stated_rows not in (None, rows):
        raise KramError(
            f"{file} has {rows:,} words, and its first line says {start.stated_rows:,}. If it is "
            "truncated, copy it again; if you cut it short, correct that line."
        )
    return rows


def _parse(file: File, lines: list[str], width: int, with_vectors: bool) -> pa.RecordBatch:
    """Split from the right, since some of GloVe's words have spaces in them."""
    parts = pc.split_pattern(pa.array(lines, pa.string()), " ", max_splits=width, reverse=True)
    words = pc.list_element(parts, 0)
    long = pc.match_substring_regex(words, r" -?\d*\.\d+(e[+-]?\d+)?$")
    uneven = pc.or_(pc.not_equal(pc.list_value_length(parts), width + 1), long)
    if uneven.true_count:
        line = lines[pc.index(uneven, True).as_py()]
        raise KramError(
            f"{file}: the line {line[:40]!r} has {line.count(' ')} numbers where the others have "
            f"{width}. Correct or remove it."
        )
    if not with_vectors:
        return pa.record_batch({"word": words})
    values = pa.array(numbers(pc.list_slice(parts, 1).flatten())).cast(pa.float32(), safe=False)
    matrix = pa.FixedSizeListArray.from_arrays(values, width)
    return pa.record_batch({"word": words, "embedding": matrix})
