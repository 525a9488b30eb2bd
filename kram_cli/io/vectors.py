"""The ways in which a table holds vectors, with a decoder for each."""

import re
from base64 import b64decode
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

UNTYPED = b"kram.untyped"  # Text that may stand for numbers has its delimiter under this key.
CLASSES = b"kram.classes"  # Integer codes have the JSON list of their classes under this key.

NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:nan|inf|infinity))"
NULL = "has no vector (null, or a list of several results)"
_SEVERAL = "holds several vectors, such as one per token, which need pooling into one"
_ITEM = rf"(?:np\.float\d+\(|\")?{NUMBER}[)\"]?"
_VECTOR_START = re.compile(rf"\s*(?:\w*\()?[\[{{(\s]*{_ITEM}[,;\s]+{_ITEM}", re.ASCII)
BASE64_TEXT = re.compile(r"[A-Za-z0-9+/]{16,}={0,2}")
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType)

Faults = list[tuple[np.ndarray, str]]  # Each mask of bad rows comes with its reason.


class Ragged(NamedTuple):
    """Rows of numbers, end to end, before their lengths are checked."""

    values: np.ndarray
    lengths: np.ndarray
    faults: Faults


class Layout(NamedTuple):
    name: str
    decode: Callable[[Sequence[pa.Array], int], Ragged]
    """Turns columns into numbers, given the most coordinates that it should make room for."""


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, (*_LISTS, pa.LargeListViewType))


def _is_spark(kind: pa.DataType) -> bool:
    names = [each.name for each in kind] if pa.types.is_struct(kind) else []
    return sorted(names) == ["indices", "size", "type", "values"]


def _layers(kind: pa.DataType) -> list[pa.DataType]:
    """Return a type, then what it wraps if it is a list, a tensor or a struct of one field."""
    if isinstance(kind, pa.BaseExtensionType):
        return [kind, *_layers(kind.storage_type)]
    if pa.types.is_struct(kind) and kind.num_fields == 1:
        return [kind, *_layers(kind.field(0).type)]
    return [kind, *_layers(kind.value_type)] if is_list(kind) else [kind]


def element_type(kind: pa.DataType) -> pa.DataType:
    """Return the type of a single coordinate."""
    return pa.float64() if _is_spark(kind) else _layers(kind)[-1]


def fixed_shape(kind: pa.DataType) -> tuple[int, ...] | None:
    """Return the shape of each row, where the type states it."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return tuple(kind.shape)
    lists = list(filter(is_list, _layers(kind)))
    is_fixed = lists and all(map(pa.types.is_fixed_size_list, lists))
    return tuple(each.list_size for each in lists) if is_fixed else None


def mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def nulled(array: pa.Array, where: pa.Array | np.ndarray) -> pa.Array:
    """Make the flagged values null. `if_else` would garble sliced text in pyarrow 18."""
    return array.take(pa.array(np.arange(len(array)), mask=mask(pa.array(where))))


def lengths_of(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def numbers(values: pa.Array) -> np.ndarray:
    """Convert numbers, or text that spells them. Anything else becomes NaN."""
    if is_text(values.type):
        values = values.cast(pa.large_string())
        try:
            values = values.cast(pa.float64())
        except pa.ArrowInvalid:
            values = pc.utf8_trim_whitespace(values)
            values = nulled(values, ~mask(pc.match_substring_regex(values, f"^{NUMBER}$")))
    if not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        values = values.cast(pa.float64())
    return values.to_numpy(zero_copy_only=False)


def _decode_lists(columns: Sequence[pa.Array], most: int) -> Ragged:
    (array,) = columns
    lengths = np.ones(len(array), np.int64)  # These many items of `array` belong to each row.
    null = mask(array.is_null())
    several = np.zeros(len(array), bool)
    for kind in _layers(array.type)[:-1]:
        if isinstance(kind, pa.BaseExtensionType):
            array = array.storage
        elif pa.types.is_struct(kind):
            (array,) = array.flatten()
        else:
            ends = np.concatenate([[0], lengths_of(array).cumsum()])[lengths.cumsum()]
            inner_lengths = np.diff(ends, prepend=0)
            several |= (lengths > 1) & (inner_lengths > lengths)
            lengths = inner_lengths
            array = array.flatten()
    return Ragged(numbers(array), lengths, [(null, NULL), (several, _SEVERAL)])


def _decode_spark(columns: Sequence[pa.Array], most: int) -> Ragged:
    """Decode Spark's vectors. Type 1 is dense, and type 0 has `values` at `indices` among zeros."""
    rows = pc.struct_field(columns[0], "values")
    sparse = np.flatnonzero(mask(pc.equal(pc.struct_field(columns[0], "type"), 0)))
    dense = list(rows.to_numpy(zero_copy_only=False)) if len(sparse) else rows
    broken = np.zeros(len(rows), bool)
    for row, cell in zip(sparse, columns[0].take(sparse).to_pylist(), strict=True):
        try:
            dense[row] = np.zeros(min(cell["size"], most + 1))
            dense[row][np.array(cell["indices"], np.uint32)] = cell["values"]
            broken[row] = len(cell["indices"]) != len(cell["values"]) or cell["size"] > most
        except (IndexError, TypeError, ValueError, OverflowError):
            broken[row] = True
    ragged = _decode_lists([pa.array(dense, rows.type)], most)
    why = f"is a sparse vector whose indices do not fit its size, or has a length over {most:,}"
    return ragged._replace(faults=[*ragged.faults, (broken, why)])


def _decode_text(columns: Sequence[pa.Array], most: int) -> Ragged:
    """Decode [1, 2] as JSON writes it, {1,2} as PostgreSQL does, and [1. 2.] as NumPy does."""
    text = columns[0].cast(pa.large_string())
    elided = mask(pc.match_substring(text, "..."))
    several = mask(pc.match_substring_regex(text, r"[\]}][\s,]*[\[{]"))
    bare = pc.replace_substring_regex(text, r"^\s*\w+\(\[|\],\s*\w+=.*\)\s*$|np\.float\d+", "")
    for mark in "[]{}(),;\"'":
        bare = pc.replace_substring(bare, mark, " ")
    bare = pc.ascii_trim_whitespace(bare)
    empty = ~mask(pc.not_equal(bare, ""))
    words = pc.ascii_split_whitespace(nulled(bare, empty))
    faults = [
        (empty, NULL),
        (elided, "was shortened with '...' when it was printed, so its middle values are lost"),
        (several, _SEVERAL),
    ]
    return Ragged(numbers(words.flatten()), lengths_of(words), faults)


def _decode_base64(columns: Sequence[pa.Array], most: int) -> Ragged:
    """Decode little-endian float32, as OpenAI's API sends it. Other text gives no numbers."""
    rows = [np.empty(0, "<f4")] * len(columns[0])
    for index, text in enumerate(columns[0].to_pylist()):
        with suppress(ValueError):
            rows[index] = np.frombuffer(b64decode((text or "").strip(), validate=True), "<f4")
    lengths = np.array(list(map(len, rows)))
    return Ragged(np.concatenate(rows), lengths, [(lengths == 0, "is not float32 in base64")])


def _decode_wide(columns: Sequence[pa.Array], most: int) -> Ragged:
    """Decode a column for each coordinate. Text may have decimal commas."""
    columns = [pc.replace_substring(c, ",", ".") if is_text(c.type) else c for c in columns]
    matrix = np.stack([numbers(column) for column in columns]).T
    return Ragged(matrix.reshape(-1), np.full(len(matrix), len(columns)), [])


LISTS = Layout("lists", _decode_lists)
SPARK = Layout("Spark vectors", _decode_spark)
TEXT = Layout("text", _decode_text)
BASE64 = Layout("base64", _decode_base64)
WIDE = Layout("one column per coordinate", _decode_wide)


def layout_of(fields: Sequence[pa.Field], likely: Layout = TEXT) -> Layout | None:
    """Return the layout that columns of these types would have, if they can hold vectors."""
    if len(fields) > 1:
        numeric = (is_number(each.type) or UNTYPED in (each.metadata or {}) for each in fields)
        return WIDE if all(numeric) else None
    kind = fields[0].type
    if _is_spark(kind):
        return SPARK
    if is_text(kind):
        return BASE64 if likely == BASE64 else TEXT
    has_numbers = is_number(element_type(kind)) or pa.types.is_boolean(element_type(kind))
    return LISTS if has_numbers and any(map(is_list, _layers(kind))) else None


def spells_vector(text: str) -> bool:
    """Return whether some text is numbers in brackets, or a long run of decimals."""
    is_closed = text.rstrip().endswith(("]", "}", ")"))
    return bool(_VECTOR_START.match(text)) and (is_closed or len(re.findall(r"\d\.\d", text)) > 4)


def spells_vectors(column: pa.Array, test: Callable[[str], object] = spells_vector) -> bool:
    """Return whether most of a column's text passes the test."""
    texts = [text.strip() for text in column.to_pylist() if text]
    return 2 * sum(bool(test(text)) for text in texts) > len(texts)


def text_layout(column: pa.Array) -> Layout | None:
    """Return how the first rows of some text spell vectors, if they do."""
    if spells_vectors(column):
        return TEXT
    if not spells_vectors(column, BASE64_TEXT.fullmatch):
        return None
    # Base64 does not say what it holds. A hash or another number type has wild sizes as float32.
    values = _decode_base64([column], 0).values
    sizes = np.abs(values[values != 0])
    if not len(sizes) or ((sizes > 1e-10) & (sizes < 1e6)).mean() < 0.95:
        return None
    # Two float16 values pass for a float32. But the lower half of a true float32 is noise, and
    # is not a modest number when it is read as a float16.
    lower = values.view("<u2")[::2]
    is_float16 = (lower & 0x1FFF).any() and ((lower & 0x7FFF) < 0x5C00).all()
    return None if is_float16 and len(np.unique(lower)) > 16 else BASE64


def to_matrix(ragged: Ragged, width: int, dtype: type = np.float32) -> tuple[np.ndarray, Faults]:
    """Return (n, width) numbers, with NaN in rows of another length, and the rows' faults."""
    fits = ragged.lengths == width
    faults = list(ragged.faults)
    matrix: np.ndarray
    with np.errstate(over="ignore", invalid="ignore"):
        if fits.all():
            matrix = ragged.values.astype(dtype, copy=False).reshape(len(fits), width)
        else:
            matrix = np.full((len(fits), width), np.nan, dtype)
            matrix[fits] = ragged.values[np.repeat(fits, ragged.lengths)].reshape(-1, width)
            explained = np.any([fits, *(rows for rows, _ in faults)], axis=0)
            odd = ragged.lengths[explained.argmin()]
            faults.append((~explained, f"has length {odd} where {width} is expected (ragged rows)"))
    return matrix, [(rows, why) for rows, why in faults if rows.any()]
