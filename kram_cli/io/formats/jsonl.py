"""JSON Lines: an object on each line. A first pass finds every key and its type."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from kram_cli.core.errors import KramError
from kram_cli.io.files.listing import File, once_per_file
from kram_cli.io.formats.base import OutputSpec
from kram_cli.io.formats.file import FileFormat
from kram_cli.io.formats.text import changed_durations, create_text, line_blocks, write_lines
from kram_cli.io.interfaces import Hints, Table
from kram_cli.io.structs import Steps, below
from kram_cli.io.writing import cells

_LINES = pa.field("kram.lines", cells.TEXT)
_LONG_INTEGER = pa.decimal128(38, 0)
_TEXT_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')
_GAP = re.compile(r"[ \t\r\n]*[,:]?[ \t\r\n]*")
# Only where a value ends is wanted, so numbers are not converted.
_SCANNER = json.JSONDecoder(parse_float=len, parse_int=len, strict=False)


class JsonLines(FileFormat):
    name = "jsonl"
    extensions = (".jsonl", ".ndjson", ".json", ".jsonl.gz", ".ndjson.gz", ".json.gz")
    rank = 3
    has_structs = True
    stated_floats = "float32"

    def open(self, file: File, hints: Hints, stack: ExitStack) -> Table:
        schema, rows = _scan(file)

        def read(columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
            wanted = pa.schema(schema.field(name) for name in columns if name != _LINES.name)
            for first, lines in _blocks(file):
                table = _parse(file, first, lines, wanted)
                if _LINES.name in columns:
                    table = table.append_column(_LINES, pa.array(lines, _LINES.type))
                yield from table.combine_chunks().to_batches(size)

        return Table(self, schema, lambda column: rows, read, hidden=(_LINES,))

    def adapt(self, spec: OutputSpec, drops: Callable[[str], bool]) -> OutputSpec:
        if not spec.same_format:
            return spec
        return replace(_EditedLines(**vars(spec)), hidden=(_LINES.name,))

    def changes_on_reading(self, values: pa.Array) -> Iterator[str]:
        if pa.types.is_float64(values.type) and (pc.max(pc.abs(values)).as_py() or 0) >= 2**53:
            yield "whole numbers over 2^53 beside fractions are rounded; quote them to keep them"

    def changes_on_writing(self, column: pa.Array, output: pa.Field, name: str) -> Iterator[str]:
        yield from changed_durations(column)
        for values in cells.innermost(column):
            floats = pa.types.is_floating(values.type)
            if floats and pc.is_finite(values.cast(pa.float64())).false_count:
                yield "NaN and infinite values become null; parquet keeps them"

    def write(self, path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
        with create_text(path, spec.name) as file:
            for batch in batches:
                write_lines(file, batch[0] if spec.hidden else _objects(batch))


def _objects(batch: pa.RecordBatch) -> pa.Array:
    texts = {}
    for name in batch.schema.names:
        with cells.converting(name):
            texts[name] = cells.as_json(batch[name])
    return cells.json_object(texts)


class _EditedLines(OutputSpec):
    """Each line keeps its own text, with only the vector and the dropped keys changed."""

    def batch(self, matrix: np.ndarray, others: pa.RecordBatch) -> pa.RecordBatch:
        new = [cells.as_json(column).to_pylist() for column in self.encode(matrix)]
        dropped: dict[Steps, str | None] = dict.fromkeys(self.dropped)
        lines = [
            _spliced(line.strip(), dropped | dict(zip(self.vector_fields, row, strict=True)))
            for line, *row in zip(others[_LINES.name].to_pylist(), *new, strict=True)
        ]
        if folders := [name for name in self.in_path if name in self.carried]:
            more = _objects(others.select(folders)).to_pylist()
            lines = [f"{line[:-1]},{rest[1:]}" for line, rest in zip(lines, more, strict=True)]
        return pa.record_batch([pa.array(lines, _LINES.type)], [_LINES.name])


def _spliced(text: str, edits: Mapping[Steps, str | None]) -> str:
    """An object or array, with the values at some places replaced, or removed if given None."""
    if text[0] not in "{[":
        return text
    wanted = {steps[0] for steps in edits}
    parts, between, position = [], ",", _skip(text, 1)
    while text[position] not in "}]":
        start = value = position
        key: str | int = 0
        if text[0] == "{":
            key, position = _SCANNER.raw_decode(text, start)
            value = _skip(text, position)
        end = _SCANNER.raw_decode(text, value)[1]
        position = _skip(text, end)
        between = text[end:position] if "," in text[end:position] else between
        if key not in wanted:
            parts.append(text[start:end])
        elif (key,) not in edits:
            parts.append(text[start:value] + _spliced(text[value:end], below(edits, (key,))))
        elif (new := edits[key,]) is not None:
            parts.append(text[start:value] + new)
    return text[0] + between.join(parts) + text[position]


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    assert gap is not None
    return gap.end()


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
    # One document of many rows: a list of objects or of vectors.
    if rows == 1 and not file.relative and any(map(_is_list_of_rows, table.columns)):
        raise _not_lines(file)
    return pa.schema(kind), rows


def _is_list_of_rows(column: pa.ChunkedArray) -> bool:
    kind = column.type
    if not (pa.types.is_list(kind) and pa.types.is_nested(kind.value_type)):
        return False
    return "list" in str(kind.value_type) and len(pc.list_flatten(column)) > 1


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
