"""The ways a table holds vectors: one small decoder and encoder for each."""

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

UNTYPED = b"kram.untyped"
"""Field metadata on text that may stand for numbers. Its value is the file's delimiter."""
CLASSES = b"kram.classes"
"""Field metadata on integer codes: the names of their classes, as JSON."""

Faults = list[tuple[np.ndarray, str]]
"""Masks of rows that hold no usable vector, each with the reason."""

NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:nan|inf|infinity))"
_ITEM = rf"(?:np\.float\d+\(|\")?{NUMBER}[)\"]?"
_VECTOR_TEXT = re.compile(rf"\s*(?:\w*\()?[\[{{(\s]*{_ITEM}[,;\s]+{_ITEM}", re.ASCII)
_BASE64 = re.compile(r"[A-Za-z0-9+/]{16,}={0,2}")
NULL = "has no vector (null)"


@dataclass(frozen=True)
class Ragged:
    """Rows of numbers, end to end, before their lengths are checked."""

    values: np.ndarray
    lengths: np.ndarray
    faults: Faults = field(default_factory=list)


@dataclass(frozen=True)
class Layout:
    name: str
    decode: Callable[[Sequence[pa.Array], int], Ragged]
    """Columns to numbers, given the most coordinates that it is worth making room for."""
    encode: Callable[[np.ndarray, Sequence[pa.DataType]], list[pa.Array]]
    """(n, d) floats to columns shaped like the given types."""

    def __reduce__(self) -> str:
        """Pickled as the constant that it is, so that `is` holds in a worker too."""
        return next(name for name, value in globals().items() if value is self)


def is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    )


def is_text(kind: pa.DataType) -> bool:
    return bool(kind in (pa.string(), pa.large_string(), pa.string_view()))


def is_list(kind: pa.DataType) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType)
    return isinstance(kind, (*lists, pa.LargeListViewType))


def _inner(kind: pa.DataType) -> pa.DataType | None:
    """What a list, a tensor or a one-field struct wraps."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    if pa.types.is_struct(kind) and kind.num_fields == 1:
        return kind.field(0).type
    return kind.value_type if is_list(kind) else None


def _wrappers(kind: pa.DataType) -> list[pa.DataType]:
    inner = _inner(kind)
    return [kind] if inner is None else [kind, *_wrappers(inner)]


def element_type(kind: pa.DataType) -> pa.DataType:
    """The type of a single coordinate."""
    return pa.float64() if _is_spark(kind) else _wrappers(kind)[-1]


def fixed_shape(kind: pa.DataType) -> tuple[int, ...] | None:
    """The axes of each row, where the type states them."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return tuple(kind.shape)
    lists = [each for each in _wrappers(kind) if is_list(each)]
    fixed = lists and all(map(pa.types.is_fixed_size_list, lists))
    return tuple(each.list_size for each in lists) if fixed else None


def _is_spark(kind: pa.DataType) -> bool:
    names = [each.name for each in kind] if pa.types.is_struct(kind) else []
    return sorted(names) == ["indices", "size", "type", "values"]


def mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def nulled(array: pa.Array, where: pa.Array | np.ndarray) -> pa.Array:
    """Null where a flag is set. Not by `if_else`, which garbles sliced text in pyarrow 18."""
    return array.take(pa.array(np.arange(len(array)), mask=mask(pa.array(where))))


def lengths_of(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def numbers(values: pa.Array) -> np.ndarray:
    """Numbers, or text that spells them; NaN where there is neither."""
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
    null, stacked = np.zeros(len(array), bool), np.zeros(len(array), bool)
    lengths: np.ndarray | None = None  # how many items of `array` belong to each row
    while _inner(array.type) is not None:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        elif pa.types.is_struct(array.type):
            (array,) = array.flatten()
        elif lengths is None:
            null, lengths, array = mask(array.is_null()), lengths_of(array), array.flatten()
        else:
            ends = np.concatenate([[0], lengths_of(array).cumsum()])[lengths.cumsum()]
            inner = np.diff(ends, prepend=0)
            stacked |= (lengths > 1) & (inner > lengths)
            lengths, array = inner, array.flatten()
    assert lengths is not None
    several = "holds several vectors, such as one per token, which need pooling into one"
    return Ragged(numbers(array), lengths, [(null, NULL), (stacked, several)])


def _encode_lists(matrix: np.ndarray, kinds: Sequence[pa.DataType]) -> list[pa.Array]:
    array = pa.array(matrix.reshape(-1))
    element, size = array.type, matrix.shape[1]
    for kind in reversed(_wrappers(kinds[0])[:-1]):
        if isinstance(kind, pa.FixedShapeTensorType):
            tensor = pa.fixed_shape_tensor(element, kind.shape, kind.dim_names)
            array = pa.ExtensionArray.from_storage(tensor, array.cast(tensor.storage_type))
        elif pa.types.is_struct(kind):
            member = kind.field(0).with_type(array.type)
            array = pa.StructArray.from_arrays([array], fields=[member])
        elif is_list(kind):
            item = kind.value_field.with_type(array.type)
            if pa.types.is_fixed_size_list(kind):
                fixed = pa.list_(item, kind.list_size)
                array = pa.FixedSizeListArray.from_arrays(array, type=fixed)
            elif pa.types.is_large_list(kind):
                offsets = np.arange(0, len(array) + 1, size)
                array = pa.LargeListArray.from_arrays(offsets, array, pa.large_list(item))
            else:
                offsets = np.arange(0, len(array) + 1, size, dtype=np.int32)
                array = pa.ListArray.from_arrays(offsets, array, pa.list_(item))
            size = len(array) // len(matrix) if len(matrix) else 1
    return [array]


def _decode_spark(columns: Sequence[pa.Array], most: int) -> Ragged:
    """Spark's VectorUDT: type 1 is dense; type 0 has `values` at `indices` of `size` zeros."""
    part = dict(zip((each.name for each in columns[0].type), columns[0].flatten(), strict=True))
    sparse, counts = mask(pc.equal(part["type"], 0)), lengths_of(part["values"])
    lengths = np.where(sparse, part["size"].fill_null(0).to_numpy(), counts)
    broken = sparse & ((counts != lengths_of(part["indices"])) | (lengths < 0))
    huge = lengths > most
    usable = ~(broken | huge)
    lengths, counts = lengths * usable, counts * usable
    rows = np.repeat(np.arange(len(counts)), counts)
    places = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    places[sparse[rows]] = part["indices"].filter(sparse & usable).flatten().fill_null(-1)
    inside = (places >= 0) & (places < lengths[rows])
    broken[rows[~inside]] = True
    values = np.zeros(lengths.sum())
    stored = numbers(part["values"].filter(usable).flatten())
    values[((lengths.cumsum() - lengths)[rows] + places)[inside]] = stored[inside]
    faults = [
        (mask(part["values"].is_null()), NULL),
        (huge, f"has a length over {most:,}"),
        (broken, "is a sparse vector whose indices do not fit its size"),
    ]
    return Ragged(values, lengths, faults)


def _encode_spark(matrix: np.ndarray, kinds: Sequence[pa.DataType]) -> list[pa.Array]:
    (kind,), rows = kinds, len(matrix)
    (values,) = _encode_lists(matrix, [kind.field("values").type])
    known = {"type": pa.array(np.ones(rows, np.int8)), "values": values}
    parts = [known.get(each.name, pa.nulls(rows, each.type)).cast(each.type) for each in kind]
    return [pa.StructArray.from_arrays(parts, fields=list(kind))]


def _decode_text(columns: Sequence[pa.Array], most: int) -> Ragged:
    """[1, 2] as JSON and pgvector write it, {1,2} as PostgreSQL does, and [1. 2.] as NumPy does."""
    text = columns[0].cast(pa.large_string())
    elided = mask(pc.match_substring(text, "..."))
    stacked = mask(pc.match_substring_regex(text, r"[\]}][\s,]*[\[{]"))
    bare = pc.replace_substring_regex(text, r"^\s*\w+\(\[|\],\s*\w+=.*\)\s*$|np\.float\d+", "")
    for mark in "[]{}(),;\"'":
        bare = pc.replace_substring(bare, mark, " ")
    bare = pc.ascii_trim_whitespace(bare)
    empty = ~mask(pc.not_equal(bare, ""))
    words = pc.ascii_split_whitespace(nulled(bare, empty))
    faults = [
        (empty, NULL),
        (elided, "was shortened with '...' when it was printed, so its middle values are lost"),
        (stacked, "holds several vectors, which need pooling into one"),
    ]
    return Ragged(numbers(words.flatten()), lengths_of(words), faults)


def _encode_text(
    matrix: np.ndarray, kinds: Sequence[pa.DataType], ends: str = "[]"
) -> list[pa.Array]:
    words = pa.array(matrix.reshape(-1).astype(np.promote_types(matrix.dtype, "f4")))
    rows = pa.FixedSizeListArray.from_arrays(words.cast(pa.string()), matrix.shape[1])
    joined = pc.binary_join(rows.cast(pa.list_(pa.string())), ",")
    return [pc.binary_join_element_wise(ends[0], joined, ends[1], "").cast(kinds[0])]


def _encode_braced(matrix: np.ndarray, kinds: Sequence[pa.DataType]) -> list[pa.Array]:
    return _encode_text(matrix, kinds, "{}")


def _floats_in(text: str) -> bytes:
    """The bytes that some base64 stands for, or none if they are not whole float32 values."""
    try:
        data = base64.b64decode(text.strip(), validate=True)
    except ValueError:
        return b""
    return b"" if len(data) % 4 else data


def _decode_base64(columns: Sequence[pa.Array], most: int) -> Ragged:
    """Little-endian float32, as OpenAI's API sends it."""
    texts = columns[0].to_pylist()
    rows = [_floats_in(text or "") for text in texts]
    lengths = np.array([len(row) // 4 for row in rows], np.int64)
    null = np.array([not text for text in texts], bool)
    faults = [(null, NULL), (~null & (lengths == 0), "is not float32 in base64")]
    return Ragged(np.frombuffer(bytearray().join(rows), "<f4"), lengths, faults)


def _encode_base64(matrix: np.ndarray, kinds: Sequence[pa.DataType]) -> list[pa.Array]:
    texts = [base64.b64encode(row.tobytes()).decode() for row in matrix.astype("<f4")]
    return [pa.array(texts, kinds[0])]


def _decode_wide(columns: Sequence[pa.Array], most: int) -> Ragged:
    lines = [numbers(pc.replace_substring(c, ",", ".") if is_text(c.type) else c) for c in columns]
    return Ragged(np.stack(lines).T.reshape(-1), np.full(len(columns[0]), len(columns)))


def _encode_wide(matrix: np.ndarray, kinds: Sequence[pa.DataType]) -> list[pa.Array]:
    return [pa.array(line) for line in np.ascontiguousarray(matrix.T)]


LISTS = Layout("lists", _decode_lists, _encode_lists)
SPARK = Layout("Spark vectors", _decode_spark, _encode_spark)
TEXT = Layout("text", _decode_text, _encode_text)
BRACED_TEXT = Layout("text", _decode_text, _encode_braced)
BASE64 = Layout("base64", _decode_base64, _encode_base64)
WIDE = Layout("one column per coordinate", _decode_wide, _encode_wide)


def layout_of(fields: Sequence[pa.Field]) -> Layout | None:
    """The layout that columns of these types would have, if they can hold vectors at all."""
    if len(fields) > 1:
        numeric = (is_number(each.type) or UNTYPED in (each.metadata or {}) for each in fields)
        return WIDE if all(numeric) else None
    kind = fields[0].type
    if _is_spark(kind):
        return SPARK
    if is_text(kind):
        return TEXT
    element = element_type(kind)
    numeric_items = is_number(element) or pa.types.is_boolean(element)
    return LISTS if numeric_items and any(map(is_list, _wrappers(kind))) else None


def spells_vectors(column: pa.Array) -> bool:
    """Whether most of some text looks like vectors: bracketed numbers, or a long run of them."""
    texts = [text for text in column.to_pylist() if text]
    vectors = sum(
        bool(_VECTOR_TEXT.match(text))
        and (text.rstrip()[-1] in "]})" or len(re.findall(r"\d\.\d", text)) > 4)
        for text in texts
    )
    return 2 * vectors > len(texts)


def is_base64(column: pa.Array) -> bool:
    texts = [text for text in column.to_pylist() if text]
    return 2 * sum(bool(_BASE64.fullmatch(text.strip())) for text in texts) > len(texts)


def text_layout(column: pa.Array) -> Layout | None:
    """How the first rows of some text spell vectors, if they do."""
    if spells_vectors(column):
        return BRACED_TEXT if str(column.drop_null()[0]).startswith("{") else TEXT
    if not is_base64(column):
        return None
    # Base64 does not say what it holds. A hash or another number type has wild sizes as float32.
    values = _decode_base64([column], 0).values
    sizes = np.abs(values[values != 0])
    if not len(sizes) or ((sizes > 1e-10) & (sizes < 1e6)).mean() < 0.95:
        return None
    # Two 16-bit floats pass for a float32, but its lower half is noise and not a modest number.
    lower = values.view("<u2")[::2]
    paired = (lower & 0x1FFF).any() and ((lower & 0x7FFF) < 0x5C00).all()
    return None if paired and len(np.unique(lower)) > 16 else BASE64


def to_matrix(ragged: Ragged, width: int, dtype: type = np.float32) -> tuple[np.ndarray, Faults]:
    """(n, width) numbers, NaN in rows of another length, and every fault that some row has."""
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
