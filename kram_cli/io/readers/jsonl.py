"""JSON Lines: an object on each line. A first pass finds every key and its type."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from kram_cli.errors import KramError
from kram_cli.io.listing import File
from kram_cli.io.readers.table import Hints, Table, once_per_file
from kram_cli.io.readers.text import line_blocks

_LONG_INTEGER = pa.decimal128(38, 0)
_TEXT_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')


def open_file(file: File, hints: Hints, stack: ExitStack) -> Table:
    schema, rows = _scan(file)

    def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema(map(schema.field, columns))
        for first, lines in _blocks(file):
            yield from _parse(file, first, lines, wanted).combine_chunks().to_batches(size)

    return Table(schema, lambda column: rows, lambda columns: 0, read)


def _blocks(file: File) -> Iterator[tuple[int, list[str]]]:
    """Lines that are not blank, with the number of those before them."""
    first = 0
    for lines in line_blocks(file, "\n"):
        if rows := [line for line in lines if not line.isspace()]:
            yield first, rows
            first += len(rows)


def _parse(file: File, first: int, lines: list[str], schema: pa.Schema | None) -> pa.Table:
    for row, line in enumerate(lines, first):
        text = line.strip()
        if text[0] + text[-1] == "{}":
            continue
        if row:
            raise KramError(
                f"{file}: row {row:,} (counting from 0) is not a whole JSON object. "
                "If the file is truncated, write or copy it again."
            )
        raise _not_lines(file)
    data = "".join(map(_without_nan, lines)).encode()
    try:
        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(schema, False, "infer" if schema is None else "ignore"),
        )
    except pa.ArrowInvalid as error:
        if found := re.search(r"Column\(/(.*)\) changed from (\w+) to (\w+)", str(error)):
            raise _mixed(
                file, f"{found[1].replace('/', '.')!r} is {found[2]} and {found[3]}"
            ) from error
        for row, line in enumerate(lines, first):
            try:
                json.loads(line, parse_int=_short_integer)
            except ValueError as fault:
                raise KramError(
                    f"{file}: row {row:,} (counting from 0) cannot be read: {fault}. Correct it."
                ) from error
        raise
    if len(table) != len(lines):
        raise _not_lines(file)
    return table


def _without_nan(line: str) -> str:
    """Python writes NaN for a missing value of any type, and it is not JSON."""
    if "NaN" not in line and "Infinity" not in line:
        return line
    return _TEXT_OR_NAN.sub(lambda found: found[1] or "null", line)


def _short_integer(digits: str) -> int:
    if not -(2**63) <= (number := int(digits)) < 2**64:
        raise ValueError(f"{digits[:40]} needs over 64 bits, so it must be in quotes")
    return number


def _not_lines(file: File) -> KramError:
    return KramError(
        f"{file} is not JSON Lines, which has one object on each line. Convert a JSON list with "
        "jq -c '.[]', a service's reply with jq -c '.data[]', and lines of bare lists with "
        "jq -c '{embedding: .}'."
    )


def _mixed(file: File, cause: str) -> KramError:
    return KramError(
        f"{file} has a key whose type differs between lines: {cause}. Give it one type, with null "
        "where there is no value, or remove it with jq -c 'del(.KEY)'."
    )


@once_per_file
def _scan(file: File) -> tuple[pa.Schema, int]:
    kind, rows = pa.struct([]), 0
    for first, lines in _blocks(file):
        table = _parse(file, first, lines, None).combine_chunks()
        found = pa.struct({name: _type(table[name].chunk(0)) for name in table.column_names})
        kind, rows = _merged(file, "", kind, found), rows + len(lines)
    if rows == 1 and "data" in pa.schema(kind).names and not file.relative:
        raise _not_lines(file)
    return pa.schema(kind), rows


def _type(values: pa.Array) -> pa.DataType:
    """What Arrow inferred, without its two guesses that change a value: dates and long ids."""
    kind = values.type
    if pa.types.is_struct(kind):
        return pa.struct({f.name: _type(v) for f, v in zip(kind, values.flatten(), strict=True)})
    if pa.types.is_list(kind):
        return kind if kind.value_type == pa.float64() else pa.list_(_type(values.flatten()))
    if pa.types.is_floating(kind) and 2**63 <= pc.max(pc.abs(values)).as_py() < 1e38:
        return _LONG_INTEGER if not pc.equal(values, pc.floor(values)).false_count else kind
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _merged(file: File, path: str, a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """The type that holds what two blocks have."""
    if a == b or pa.null() in (a, b):
        return b if a == pa.null() else a
    if pa.types.is_struct(a) and pa.types.is_struct(b):
        fields = {field.name: field.type for field in a}
        for field in b:
            known = fields.get(field.name, pa.null())
            fields[field.name] = _merged(file, f"{path}.{field.name}", known, field.type)
        return pa.struct(fields)
    if pa.types.is_list(a) and pa.types.is_list(b):
        return pa.list_(_merged(file, path, a.value_type, b.value_type))
    numbers = [pa.int64(), _LONG_INTEGER, pa.float64()]
    if a in numbers and b in numbers:
        return max(a, b, key=numbers.index)
    raise _mixed(file, f"{path[1:]!r} is {a} and {b}")
