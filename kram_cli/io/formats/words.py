"""Word vectors as GloVe, word2vec and fastText write them in text: a word, then its numbers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File, once_per_file
from kram_cli.io.interfaces import Hints, Table
from kram_cli.io.vectors import NUMBER, numbers


@once_per_file
def shape_of(file: File) -> tuple[int | None, int] | None:
    """Return the rows, if word2vec's first line states them, and the width of word vectors.

    The result is None for any other text.
    """
    lines = [line.rstrip(" \r\n") for line in next(file.line_blocks(), [""])[:50]]
    counts = re.fullmatch(r"([0-9]{1,12}) ([0-9]{1,6})", lines[0])
    rows = [line.split(" ") for line in lines[1 if counts else 0 :] if line]
    if not rows or "\t" in rows[0][0]:
        return None
    width, _ = Counter(len(row) - 1 for row in rows).most_common(1)[0]
    fits = [len(row) > width and all(re.fullmatch(NUMBER, x) for x in row[-width:]) for row in rows]
    if width < 2 or not fits[0] or 2 * sum(fits) <= len(rows):
        return None
    if counts:
        return (int(counts[1]), width) if int(counts[2]) == width else None
    words = sum(not re.fullmatch(rf"{NUMBER},?|\[.+", row[0]) for row in rows)
    return (None, width) if 2 * words > len(rows) else None


def open_table(file: File, hints: Hints, stack: ExitStack) -> Table:
    stated_rows, width = shape_of(file) or (None, 0)
    schema = pa.schema({"word": pa.string(), "embedding": pa.list_(pa.float32(), width)})

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        for lines in _rows(file, stated_rows):
            yield _parse(file, lines, width, "embedding" in columns)

    return Table("words", schema, lambda column: _count(file, stated_rows), read)


def _rows(file: File, stated_rows: int | None) -> Iterator[list[str]]:
    for index, lines in enumerate(file.line_blocks()):
        if index == 0 and stated_rows is not None:
            del lines[0]
        yield [row for line in lines if (row := line.rstrip(" \r\n"))]


@once_per_file
def _count(file: File, stated_rows: int | None) -> int:
    rows = sum(map(len, _rows(file, stated_rows)))
    if stated_rows not in (None, rows):
        raise KramError(
            f"{file} has {rows:,} words, and its first line says {stated_rows:,}. If it is "
            "truncated, copy it again; if you cut it short, correct that line."
        )
    return rows


def _parse(file: File, lines: list[str], width: int, with_vectors: bool) -> pa.RecordBatch:
    """Split lines from the right, since some of GloVe's words have spaces in them."""
    parts = pc.split_pattern(pa.array(lines, pa.string()), " ", max_splits=width, reverse=True)
    words = pc.list_element(parts, 0)
    too_long = pc.match_substring_regex(words, r" -?\d*\.\d+(e[+-]?\d+)?$")
    uneven = pc.or_(pc.not_equal(pc.list_value_length(parts), width + 1), too_long)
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
