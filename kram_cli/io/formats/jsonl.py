"""JSON Lines: an object on each line. A first pass finds every key and its type."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File, once_per_file
from kram_cli.io.formats.text import line_blocks
from kram_cli.io.interfaces import Hints, Table

_LONG_INTEGER = pa.decimal128(38, 0)
_LONG_FRACTION = pa.decimal256(76, 38)
_NUMBER_TYPES = [pa.int64(), _LONG_INTEGER, pa.float64(), _LONG_FRACTION]
_TEXT_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')
_NOT_LINES = (
    "{} is not JSON Lines, which has one object on each line. Convert a JSON list with "
    "jq -c '.[]', a service's reply with jq -c '.data[]', and bare lists with "
    "jq -c '{{embedding: .}}'."
)
_MIXED = (
    "{} has a key whose type differs between lines: {!r} is {} and {}. Give it one type, with null "
    "where there is no value, or remove it with jq -c 'del(.KEY)'."
)


def open_table(file: File, hints: Hints, stack: ExitStack) -> Table:
    schema, rows = _scan(file)

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        return _batches(file, pa.schema(map(schema.field, columns)))

    return Table("jsonl", schema, lambda column: rows, read)


def _batches(file: File, schema: pa.Schema | None) -> Iterator[pa.RecordBatch]:
    """Yield a batch for each block of lines. Without a schema, Arrow infers one for each."""
    first_row = 0
    for block in line_blocks(file):
        lines = [line for line in block if not line.isspace()]
        if lines:
            yield from _parse(file, first_row, lines, schema).combine_chunks().to_batches()
        first_row += len(lines)


def _parse(file: File, first_row: int, lines: list[str], schema: pa.Schema | None) -> pa.Table:
    if first_row == 0 and not re.fullmatch(r"\s*\{.*\}\s*", lines[0]):
        raise KramError(_NOT_LINES.format(file))
    data = "".join(map(_without_nan, lines)).encode()
    try:
        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(schema, False, "infer" if schema is None else "ignore"),
        )
    except pa.ArrowInvalid as error:
        if change := re.search(r"Column\(/(.*)\) changed from (\w+) to (\w+)", str(error)):
            key = change[1].replace("/", ".")
            raise KramError(_MIXED.format(file, key, change[2], change[3])) from error
        for row, line in enumerate(lines, first_row):
            try:
                json.loads(line, parse_int=_short_integer)
            except ValueError as fault:
                raise KramError(
                    f"{file}: row {row:,} (counting from 0) cannot be read: {fault}. Correct it, "
                    "or if the file is truncated, copy it again."
                ) from error
        raise
    if len(table) != len(lines):
        raise KramError(_NOT_LINES.format(file))
    return table


def _without_nan(line: str) -> str:
    """Replace NaN, which is not JSON, and which pandas leaves for a missing value of any type."""
    if "NaN" not in line and "Infinity" not in line:
        return line
    return _TEXT_OR_NAN.sub(lambda found: found[1] or "null", line)


def _short_integer(digits: str) -> None:
    if not -(2**63) <= int(digits) < 2**64:
        raise ValueError(f"{digits[:40]} needs over 64 bits, so it must be in quotes")


@once_per_file
def _scan(file: File) -> tuple[pa.Schema, int]:
    """Return a schema that holds every row exactly, and the number of rows."""
    kind = pa.struct([])
    rows = 0
    long_keys: set[str] = set()
    for batch in _batches(file, None):
        kind = _widened(file, "", kind, batch.to_struct_array(), long_keys)
        rows += len(batch)
    if rows == 1 and not file.relative:  # It may be one document with a list of all the rows.
        for column in batch.columns:
            if re.match("list<.*list<", str(column.type)) and len(column.flatten()) > 1:
                raise KramError(_NOT_LINES.format(file))
    return pa.schema(kind), rows


def _widened(
    file: File, key: str, known: pa.DataType, values: pa.Array, long_keys: set[str]
) -> pa.DataType:
    """Return a type that holds the earlier blocks and these values, without Arrow's guesses.

    Arrow takes some text for dates, and rounds long whole numbers. `long_keys` collects the keys
    that have numbers over 2^53, which a float cannot hold.
    """
    kind = pa.string() if pa.types.is_timestamp(values.type) else values.type
    is_new = pa.types.is_null(known)
    if pa.types.is_struct(kind) and (is_new or pa.types.is_struct(known)):
        fields = {} if is_new else {field.name: field.type for field in known}
        for field, inner in zip(kind, values.flatten(), strict=True):
            earlier = fields.get(field.name, pa.null())
            fields[field.name] = _widened(file, f"{key}.{field.name}", earlier, inner, long_keys)
        return pa.struct(fields)
    if pa.types.is_list(kind) and (is_new or pa.types.is_list(known)):
        earlier = known if is_new else known.value_type
        return pa.list_(_widened(file, f"{key}[]", earlier, values.flatten(), long_keys))
    if kind in _NUMBER_TYPES and (is_new or known in _NUMBER_TYPES):
        sizes = pc.abs(values.cast(pa.float64(), safe=False))
        is_vector = key.endswith("[]") and kind == pa.float64()
        if not is_vector and 2**53 <= (pc.max(sizes).as_py() or 0) < 1e38:
            long_keys.add(key)
            if kind == pa.float64() and sizes == pc.floor(sizes):
                kind = _LONG_INTEGER
        kind = kind if is_new else max(known, kind, key=_NUMBER_TYPES.index)
        return _LONG_FRACTION if kind == pa.float64() and key in long_keys else kind
    if is_new or kind in (known, pa.null()):
        return kind if is_new else known
    raise KramError(_MIXED.format(file, key[1:], known, kind))
