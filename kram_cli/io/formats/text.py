"""JSON Lines, and word vectors as GloVe, word2vec and fastText write them in text."""

import json
import re
import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File
from kram_cli.io.formats import csv
from kram_cli.io.interfaces import Hints, Table
from kram_cli.io.vectors import NUMBER, numbers

_LONG_INTEGER = pa.decimal128(38, 0)
_LONG_FRACTION = pa.decimal256(76, 38)
_NUMBER_TYPES = [pa.int64(), _LONG_INTEGER, pa.float64(), _LONG_FRACTION]
_TEXT_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')


def open_any(file: File, hints: Hints, stack: ExitStack) -> Table:
    """Open text whose extension does not tell its format."""
    if file.head.startswith(b'{"'):
        return open_json_lines(file, hints, stack)
    shape = file.once(_shape_of_words)
    return _open_words(file, *shape) if shape else csv.open_table(file, hints, stack)


def open_json_lines(file: File, hints: Hints, stack: ExitStack) -> Table:
    schema, rows = file.once(_scan_json)

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        return _json_batches(file, pa.schema(map(schema.field, columns)))

    return Table("jsonl", schema, lambda column: rows, read)


def _not_json_lines(file: File, cause: str) -> KramError:
    return KramError(
        f"{file} is truncated or is not JSON Lines: {cause.rstrip('.')}. It needs an object on "
        "each line, and one type for each key. Convert a JSON list with jq -c '.[]', and a "
        "service's reply with jq -c '.data[]'."
    )


def _json_batches(file: File, schema: pa.Schema | None) -> Iterator[pa.RecordBatch]:
    """Yield a batch for each block of lines. Without a schema, Arrow infers one for each."""
    parsing = arrow_json.ParseOptions(schema, False, "infer" if schema is None else "ignore")
    rows_before = 0
    for block in file.line_blocks():
        lines = [_without_nan(line) for line in block if not line.isspace()]
        data = "".join(lines).encode() or b"\n"
        reading = arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        try:
            table = arrow_json.read_json(pa.BufferReader(data), reading, parsing)
        except pa.ArrowInvalid as error:
            for row, line in enumerate(lines, rows_before):  # Arrow does not always name the row.
                try:
                    json.loads(line)
                except ValueError:
                    raise _not_json_lines(file, f"row {row:,} (from 0) cannot be read") from None
            raise _not_json_lines(file, str(error).partition(" in row ")[0]) from None
        if len(table) != len(lines):
            raise _not_json_lines(file, "its lines and its objects differ in number")
        rows_before += len(lines)
        yield from table.combine_chunks().to_batches()


def _without_nan(line: str) -> str:
    """Replace NaN, which is not JSON, and which pandas leaves for a missing value of any type."""
    has_nan = "NaN" in line or "Infinity" in line
    return _TEXT_OR_NAN.sub(lambda found: found[1] or "null", line) if has_nan else line


def _scan_json(file: File) -> tuple[pa.Schema, int]:
    """Return a schema that holds every row exactly, and the number of rows."""
    long_keys: set[str] = set()  # These have numbers over 2^53, which a float would round.

    def widened(key: str, known: pa.DataType, values: pa.Array) -> pa.DataType:
        """Return a type for the earlier blocks and these values. Dates stay text."""
        kind = pa.string() if pa.types.is_timestamp(values.type) else values.type
        is_new = pa.types.is_null(known)
        if pa.types.is_struct(kind) and (is_new or pa.types.is_struct(known)):
            fields = {} if is_new else {field.name: field.type for field in known}
            for name, inner in zip(kind.names, values.flatten(), strict=True):
                fields[name] = widened(f"{key}/{name}", fields.get(name, pa.null()), inner)
            return pa.struct(fields)
        if pa.types.is_list(kind) and (is_new or pa.types.is_list(known)):
            return pa.list_(widened(key, known if is_new else known.value_type, values.flatten()))
        if kind in _NUMBER_TYPES and (is_new or known in _NUMBER_TYPES):
            sizes = pc.abs(values.cast(pa.float64(), safe=False))
            if 2**53 <= (pc.max(sizes).as_py() or 0) < 1e38:
                long_keys.add(key)
                kind = _LONG_INTEGER if kind == pa.float64() and sizes == pc.floor(sizes) else kind
            kind = kind if is_new else max(known, kind, key=_NUMBER_TYPES.index)
            return _LONG_FRACTION if kind == pa.float64() and key in long_keys else kind
        if not (is_new or kind in (known, pa.null())):
            raise _not_json_lines(file, f"Column({key}) changed from {known} to {kind}")
        return kind if is_new else known

    kind = pa.struct([])
    rows = 0
    for batch in _json_batches(file, None):
        kind = widened("", kind, batch.to_struct_array())
        rows += len(batch)
    for column in batch.columns if rows == 1 and not file.relative else ():
        if re.match("list<.*list<", str(column.type)) and len(column.flatten()) > 1:
            raise _not_json_lines(file, "it is one document with a list of rows")
    return pa.schema(kind), rows


def _shape_of_words(file: File) -> tuple[int, int, bool] | None:
    """Return the rows and width of word vectors, and whether the first line states them."""
    lines = (row for block in _word_lines(file, is_stated=False) for row in block)
    first = list(islice(lines, 50))
    stated = re.fullmatch(r"([0-9]{1,12}) ([0-9]{1,6})", first[0]) if first else None
    rows = [line.split(" ") for line in first[1 if stated else 0 :]]
    width = statistics.mode([len(row) - 1 for row in rows] or [0])
    fits = [len(row) > width and all(re.fullmatch(NUMBER, x) for x in row[-width:]) for row in rows]
    words = sum(not re.fullmatch(rf"{NUMBER},?|\[.+|.*\t.*", row[0]) for row in rows)
    is_headed = int(stated[2]) == width if stated else 2 * words > len(rows)
    if width < 2 or not (is_headed and fits[0] and 2 * sum(fits) > len(rows)):
        return None
    count = len(rows) + sum(1 for _ in lines)
    if stated and count != int(stated[1]):
        raise ValueError(f"it has {count:,} words, and its first line says {stated[1]}")
    return count, width, bool(stated)


def _word_lines(file: File, is_stated: bool) -> Iterator[list[str]]:
    for index, lines in enumerate(file.line_blocks()):
        rows = [row for line in lines if (row := line.rstrip(" \r\n"))]
        yield rows[1:] if is_stated and index == 0 else rows


def _open_words(file: File, rows: int, width: int, is_stated: bool) -> Table:
    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        for lines in _word_lines(file, is_stated):
            # Lines are split from the right, since some of GloVe's words have spaces in them.
            parts = pc.split_pattern(pa.array(lines, "string"), " ", max_splits=width, reverse=True)
            words = pc.list_element(parts, 0)
            too_long = pc.match_substring_regex(words, r" -?\d*\.\d+(e[+-]?\d+)?$")
            uneven = pc.or_(pc.not_equal(pc.list_value_length(parts), width + 1), too_long)
            if uneven.true_count:
                line = lines[pc.index(uneven, True).as_py()]
                raise ValueError(f"{line[:40]!r} has {line.count(' ')} numbers and not {width}")
            batch = {"word": words}
            if "embedding" in columns:
                values = pa.array(numbers(pc.list_slice(parts, 1).flatten()).astype(np.float32))
                batch["embedding"] = pa.FixedSizeListArray.from_arrays(values, width)
            yield pa.record_batch(batch)

    schema = pa.schema({"word": pa.string(), "embedding": pa.list_(pa.float32(), width)})
    return Table("words", schema, lambda column: rows, read)
