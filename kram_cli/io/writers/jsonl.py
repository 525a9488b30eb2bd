"""JSON Lines. From JSON Lines, each line is its own text with only the edited values changed."""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io import vectors
from kram_cli.io.listing import File
from kram_cli.io.readers.text import line_blocks
from kram_cli.io.storage import failing_to
from kram_cli.io.writers import cells
from kram_cli.io.writers.spec import LINES, OutputSpec
from kram_cli.io.writers.structs import Steps, below

_GAP = re.compile(r"[ \t\r\n]*[,:]?[ \t\r\n]*")
# Only where a value ends is wanted, so numbers are not converted.
_SCANNER = json.JSONDecoder(parse_float=len, parse_int=len, strict=False)


def lines_of(file: File) -> Generator[str]:
    """One for each of a file's rows."""
    with failing_to("read", file.place):
        for lines in line_blocks(file, "\n"):
            yield from filter(None, map(str.strip, lines))


def write(path: str, batches: Iterator[pa.RecordBatch], spec: OutputSpec) -> None:
    with cells.open_text(path, spec.name) as file:
        for batch in batches:
            texts = {}
            for name in batch.schema.names:
                with cells.converting(name):
                    texts[name] = batch[name] if name == LINES else _json(batch[name])
            cells.write_lines(file, _edited(texts, spec) if spec.copies_lines else _object(texts))


def _edited(texts: dict[str, pa.Array], spec: OutputSpec) -> pa.Array:
    new = [texts.pop(name).to_pylist() for name in spec.vector_columns]
    dropped: dict[Steps, str | None] = dict.fromkeys(spec.dropped)
    lines = [
        _spliced(line, dropped | dict(zip(spec.vector_fields, row, strict=True)))
        for line, *row in zip(texts.pop(LINES).to_pylist(), *new, strict=True)
    ]
    if texts:  # the columns that were folders' names
        more = _object(texts).to_pylist()
        lines = [f"{line[:-1]},{rest[1:]}" for line, rest in zip(lines, more, strict=True)]
    return pa.array(lines, cells.TEXT)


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


def _object(values: Mapping[str, pa.Array]) -> pa.Array:
    pairs = [cells.joined(_quoted(key) + ":", value) for key, value in values.items()]
    return cells.joined("{", cells.joined(*pairs, between=","), "}")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _json(column: pa.Array) -> pa.Array:
    """Each cell as JSON. What JSON has no type for is text, and NaN and infinity are null."""
    column = cells.plain(column)
    kind = column.type
    if (lists := cells.as_lists(column)) is not None:
        if pa.types.is_map(kind):
            keys, values = lists.flatten().flatten()
            items, ends = cells.joined(_json(cells.as_text(keys)), ":", _json(values)), "{}"
        else:
            items, ends = _json(lists.flatten()), "[]"
        text = cells.joined(ends[0], cells.items_joined(lists, items, ","), ends[1])
    elif pa.types.is_struct(kind):
        parts = dict(zip((each.name for each in kind), map(_json, column.flatten()), strict=True))
        whole = _object(parts) if parts else pa.repeat(pa.scalar("{}", cells.TEXT), len(column))
        text = vectors.nulled(whole, column.is_null())
    elif pa.types.is_floating(kind):
        text = _floats(column.cast(pa.float32()) if pa.types.is_float16(kind) else column)
    elif vectors.is_number(kind) or pa.types.is_boolean(kind):
        text = cells.as_text(column)
    else:
        words = cells.as_text(column).to_pylist()
        text = pa.array([None if word is None else _quoted(word) for word in words], cells.TEXT)
    return text.fill_null("null") if text.null_count else text


def _floats(numbers: pa.Array) -> pa.Array:
    text, finite = cells.as_text(numbers), pc.is_finite(numbers)
    if pc.equal(pc.floor(numbers), numbers).true_count:  # 1 would be read back as an integer
        text = pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
    return vectors.nulled(text, pc.invert(finite)) if finite.false_count else text
