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
from kram_cli.io.interfaces import Hints, Table

_LONG_INTEGER = pa.decimal128(38, 0)
_LONG_FRACTION = pa.decimal256(76, 38)
_NUMBER_TYPES = [pa.int64(), _LONG_INTEGER, pa.float64(), _LONG_FRACTION]
_TEXT_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')


def open_table(file: File, hints: Hints, stack: ExitStack) -> Table:
    schema, rows = _scan(file)

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        return _batches(file, pa.schema(map(schema.field, columns)))

    return Table("jsonl", schema, lambda column: rows, read)


def _refusal(file: File, cause: str) -> KramError:
    return KramError(
        f"{file} is truncated or is not JSON Lines: {cause.rstrip('.')}. It needs an object on "
        "each line, and one type for each key. Convert a JSON list with jq -c '.[]', and a "
        "service's reply with jq -c '.data[]'."
    )


def _batches(file: File, schema: pa.Schema | None) -> Iterator[pa.RecordBatch]:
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
            cause = str(error).partition(" in row ")[0]  # Arrow counts from the block's start.
            raise _refusal(file, _first_bad_line(lines, rows_before) or cause) from error
        if len(table) != len(lines):
            raise _refusal(file, "its lines and its objects differ in number")
        rows_before += len(lines)
        yield from table.combine_chunks().to_batches()


def _first_bad_line(lines: list[str], rows_before: int) -> str | None:
    for row, line in enumerate(lines, rows_before):
        try:
            json.loads(line)
        except json.JSONDecodeError as error:
            return f"row {row:,} (counting from 0) cannot be read: {error.msg}"
    return None


def _without_nan(line: str) -> str:
    """Replace NaN, which is not JSON, and which pandas leaves for a missing value of any type."""
    if "NaN" not in line and "Infinity" not in line:
        return line
    return _TEXT_OR_NAN.sub(lambda found: found[1] or "null", line)


@once_per_file
def _scan(file: File) -> tuple[pa.Schema, int]:
    """Return a schema that holds every row exactly, and the number of rows."""
    kind = pa.struct([])
    rows = 0
    long_keys: set[str] = set()
    for batch in _batches(file, None):
        kind = _widened(file, "", kind, batch.to_struct_array(), long_keys)
        rows += len(batch)
    for column in batch.columns if rows == 1 and not file.relative else ():
        if re.match("list<.*list<", str(column.type)) and len(column.flatten()) > 1:
            raise _refusal(file, "it is one document with a list of rows")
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
    raise _refusal(file, f"{key[1:]!r} changed from {known} to {kind}")
