"""What becomes of the other columns' cells in a format that lacks their type."""

import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.errors import KramError
from kram_cli.io import vectors

CONVERSION_ERRORS = (ValueError, pa.ArrowNotImplementedError, pa.ArrowTypeError)
TEXT = pa.large_string()


def cannot_hold(name: str, why: str) -> KramError:
    return KramError(
        f"The output cannot hold the column {name!r}: {why.rstrip('.')}. Write a folder or a "
        f"file of the input's format, or add --drop {name}."
    )


@contextmanager
def converting(name: str) -> Iterator[None]:
    """Name the column in what Arrow or NumPy finds wrong."""
    try:
        yield
    except CONVERSION_ERRORS as error:
        why = "its bytes are not UTF-8 text" if "UTF8" in str(error) else str(error)[:300]
        raise cannot_hold(name, why) from error


def plain(column: pa.Array) -> pa.Array:
    """The values themselves, out of a dictionary or an extension type."""
    if isinstance(column, pa.DictionaryArray):
        return plain(column.dictionary_decode())
    if isinstance(column, pa.RunEndEncodedArray):
        return plain(pc.run_end_decode(column))
    if not isinstance(column, pa.ExtensionArray):
        return column
    if column.type.extension_name == "arrow.uuid":
        cells = column.storage.to_pylist()
        return pa.array([cell and str(uuid.UUID(bytes=cell)) for cell in cells], TEXT)
    return column.storage.cast(pa.bool_()) if column.type == pa.bool8() else column.storage


def as_text(column: pa.Array) -> pa.Array:
    """Single values as text that tells any two apart. Null stays null."""
    column = plain(column)
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    return column.cast(TEXT)


def joined(*parts: pa.Array | str, between: str = "") -> pa.Array:
    """Text side by side; null where any part is."""
    cells = [pa.scalar(part, TEXT) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*cells, pa.scalar(between, TEXT))


def relisted(lists: pa.Array, items: pa.Array) -> pa.Array:
    """Lists as long as these, and null where they are, of other items."""
    lengths = pc.list_value_length(lists).fill_null(0).cast(pa.int64())
    offsets = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(lengths)])
    return pa.LargeListArray.from_arrays(offsets, items, mask=lists.is_null())


def items_joined(lists: pa.Array, items: pa.Array, between: str) -> pa.Array:
    """Each list as one text, given the text of all their items."""
    return pc.binary_join(relisted(lists, items), pa.scalar(between, TEXT))


def innermost(column: pa.Array) -> Iterator[pa.Array]:
    """The single values in a column, through its lists, maps and structs."""
    column = plain(column)
    if pa.types.is_struct(column.type):
        for part in column.flatten():
            yield from innermost(part)
    elif (lists := as_lists(column)) is not None:
        yield from innermost(lists.flatten())
    else:
        yield column


def as_lists(column: pa.Array) -> pa.Array | None:
    """Lists as they are, and maps as lists of keys and values. None for anything else."""
    kind = column.type
    if pa.types.is_map(kind):
        return column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    return column if vectors.is_list(kind) else None


def json_object(values: Mapping[str, pa.Array]) -> pa.Array:
    pairs = [joined(_quoted(key) + ":", value) for key, value in values.items()]
    return joined("{", joined(*pairs, between=","), "}")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def as_json(column: pa.Array) -> pa.Array:
    """Each cell as JSON. What JSON has no type for is text, and NaN and infinity are null."""
    column = plain(column)
    kind = column.type
    if (lists := as_lists(column)) is not None:
        if pa.types.is_map(kind):
            keys, values = lists.flatten().flatten()
            items, ends = joined(as_json(as_text(keys)), ":", as_json(values)), "{}"
        else:
            items, ends = as_json(lists.flatten()), "[]"
        text = joined(ends[0], items_joined(lists, items, ","), ends[1])
    elif pa.types.is_struct(kind):
        parts = dict(zip((each.name for each in kind), map(as_json, column.flatten()), strict=True))
        whole = json_object(parts) if parts else pa.repeat(pa.scalar("{}", TEXT), len(column))
        text = vectors.nulled(whole, column.is_null())
    elif pa.types.is_floating(kind):
        text = _floats(column.cast(pa.float32()) if pa.types.is_float16(kind) else column)
    elif vectors.is_number(kind) or pa.types.is_boolean(kind):
        text = as_text(column)
    else:
        words = as_text(column).to_pylist()
        text = pa.array([None if word is None else _quoted(word) for word in words], TEXT)
    return text.fill_null("null") if text.null_count else text


def _floats(numbers: pa.Array) -> pa.Array:
    text, finite = as_text(numbers), pc.is_finite(numbers)
    if pc.equal(pc.floor(numbers), numbers).true_count:  # 1 would be read back as an integer
        text = pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
    return vectors.nulled(text, pc.invert(finite)) if finite.false_count else text
