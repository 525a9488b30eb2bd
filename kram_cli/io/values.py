"""A column's cells as ids, classes or numbers."""

import json
import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_COORDINATES
from kram_cli.data.concepts import FEW_INTEGERS, Kind
from kram_cli.io import vectors
from kram_cli.io.vectors import UNTYPED

CLASSES = b"kram.classes"
"""Field metadata on integer codes: the names of their classes, as JSON."""

_NEVER_A_LABEL = {"", "nan", "null", "\\n", "#n/a", "<na>"}
MAYBE_MISSING = {"na", "n/a", "n.a.", "none", "-", "--", "\u2013", "\u2014", "?", "."}
"""No value among numbers; among classes, perhaps North America or no religion."""

_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0", "t": "1", "f": "0"}
_DRESSING = re.compile(r"^[$€£¥]\s*|\s*[%$€£¥]$|(?<=\d)[\s'\u2019](?=\d{3}\b)")
# Not Babel's parse_decimal, which reads the code 1_000 as a number and takes 4 times as long.
_STYLES = {
    decimal: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}(\{thousands}\d{{3}})+)(\{decimal}\d*)?|\{decimal}\d+)"
        r"([eE][+-]?\d+)?|[+-]?(?i:inf)",
        re.ASCII,
    )
    for decimal, thousands in (".,", ",.")
}


def _spell(value: object) -> str | None:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, (float, np.floating, Decimal)):
        if value != value:
            return None
        value = int(value) if math.isfinite(value) and value == int(value) else value
    return None if value is None else str(value).strip()


def _distinct(column: pa.Array | pa.ChunkedArray) -> tuple[list[str | None], np.ndarray]:
    """A column's distinct values as text, ending with None, and each row's index among them."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    try:
        coded = column.dictionary_encode()
    except pa.ArrowNotImplementedError:  # such as UUIDs and structs
        return [*map(_spell, column.to_pylist()), None], np.arange(len(column))
    codes = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    return [*map(_spell, coded.dictionary.to_pylist()), None], codes


def as_text(column: pa.Array | pa.ChunkedArray, null: str | None = None) -> np.ndarray:
    """(n,) str, as ids are compared: 7, 7.0 and b'7' are all '7', and '007' is not."""
    texts, codes = _distinct(column)
    return np.array([text or null for text in texts], dtype=object)[codes]


def as_codes(names: np.ndarray, alone: bool = False) -> np.ndarray:
    """(n,) int64, equal for equal names. A row with none gets -1, or its own code if `alone`."""
    if names.ndim > 1:
        raise KramError("--group and --match need one value per row, and not a vector.")
    codes: dict[object, int] = {} if alone else {None: -1}
    keys = (row if name is None and alone else name for row, name in enumerate(names.tolist()))
    return np.array([codes.setdefault(key, len(codes) - (not alone)) for key in keys], np.int64)


def has_label(values: np.ndarray) -> np.ndarray:
    """(n,) True where `read_labels` found one."""
    if values.dtype == object:
        return np.not_equal(values, np.array(None))
    return ~np.isnan(values).any(tuple(range(1, values.ndim)))


def read_labels(
    column: pa.Array | pa.ChunkedArray,
    field: pa.Field,
    kind: Kind | None,
    missing: Sequence[str],
    where: object,
) -> np.ndarray:
    """Classes as (n,) str or None; numbers as (n,) or (n, k) float64 or NaN."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    facts, where = field.metadata or {}, f"{where}: {field.name!r}"
    tokens = {token.strip().casefold() for token in missing}
    sentinels = [float(t) for t in tokens if re.fullmatch(vectors.NUMBER, t, re.ASCII)]
    layout = vectors.layout_of([field])
    parsed = UNTYPED in facts or kind in ("continuous", "vector")
    if layout is vectors.TEXT and not (parsed and vectors.spells_vectors(column.drop_null()[:64])):
        layout = None
    if layout:
        numbers = _matrix(layout.decode([column], MAX_COORDINATES), where)
    elif pa.types.is_nested(field.type):
        raise KramError(
            f"{where} has the type {field.type}, which is neither one label nor a vector of "
            f"numbers. Name a field of a struct as {field.name}.FIELD, or give it its own column."
        )
    elif kind != "categorical" and CLASSES not in facts and _is_quantity(field.type):
        numbers = _quantities(column)
    else:
        texts, codes = _distinct(column)
        texts = [_label(text or "", tokens, sentinels) for text in texts]
        if CLASSES in facts and kind in (None, "categorical"):
            classes = {str(i): str(name) for i, name in enumerate(json.loads(facts[CLASSES]))}
            texts = [None if t in (None, "-1") else classes.get(str(t), t) for t in texts]
            texts = [None if t is None or t.casefold() in tokens else t for t in texts]
        spelled = parsed and kind != "categorical"
        found = _parse(texts, kind, facts.get(UNTYPED) == b";", where) if spelled else None
        if found is None:
            return np.array(texts, dtype=object)[codes]
        numbers = found[codes]
    if pa.types.is_float32(vectors.element_type(field.type)):
        sentinels = [float(np.float32(each)) for each in sentinels]
    return np.where(np.isin(numbers, sentinels), np.nan, numbers)


def _label(text: str, tokens: set[str], sentinels: list[float]) -> str | None:
    """Text that looks the same made the same, or None where it means no label."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    number = sentinels and re.fullmatch(vectors.NUMBER, text, re.ASCII)
    absent = text.casefold() in tokens or text.casefold() in _NEVER_A_LABEL
    return None if absent or (number and float(text) in sentinels) else text


def _is_quantity(kind: pa.DataType) -> bool:
    return vectors.is_number(kind) or (pa.types.is_temporal(kind) and "interval" not in str(kind))


def _quantities(column: pa.Array) -> np.ndarray:
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    if not pa.types.is_floating(column.type):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False).astype(np.float64)


def _matrix(ragged: vectors.Ragged, where: str) -> np.ndarray:
    sizes = np.unique(ragged.lengths[ragged.lengths > 0])
    for rows, why in ragged.faults[1:]:  # the first is null rows, which are merely unlabelled
        if rows.any():
            raise KramError(f"{where} has a row that {why}. Correct it.")
    if len(sizes) > 1:
        raise KramError(
            f"{where} has rows of length {sizes[0]} and {sizes[-1]}. A vector concept needs one "
            "length; turn a list of classes into a 0/1 vector."
        )
    if len(sizes) and sizes[0] > MAX_COORDINATES:
        raise KramError(f"{where} has {sizes[0]:,} coordinates; the limit is {MAX_COORDINATES:,}.")
    return vectors.to_matrix(ragged, int(sizes.max(initial=1)), np.float64)[0]


def _parse(
    texts: list[str | None], kind: Kind | None, semicolons: bool, where: str
) -> np.ndarray | None:
    """The numbers that some distinct texts spell, or None if they are classes."""
    cells = {
        index: _DRESSING.sub("", text.replace("\u2212", "-"))
        for index, text in enumerate(texts)
        if text is not None and text.casefold() not in MAYBE_MISSING
    }
    if kind:
        cells = {index: _TRUTH.get(cell.casefold(), cell) for index, cell in cells.items()}
    elif not cells or any(re.fullmatch(r"0\d+", cell) for cell in cells.values()):
        return None  # a leading zero marks a code, such as a postcode
    misfits = {
        mark: [cell for cell in cells.values() if not style.fullmatch(cell)]
        for mark, style in _STYLES.items()
    }
    if odd := min(misfits.values(), key=len):
        if not kind and len(cells) - len(odd) <= max(FEW_INTEGERS, len(odd)):
            return None
        classes = "add :categorical to the name"
        if kind == "vector":
            classes = "repeat --concept for each column, or write a+b for their combinations"
        raise KramError(
            f"{where} should hold numbers, and has {odd[0]!r}. If that means no label, add "
            f"--missing {odd[0]!r}; if the values are classes, {classes}."
        )
    mark = "," if misfits["."] else "."
    marked = [cell for cell in cells.values() if "," in cell or "." in cell]
    if marked and not any(misfits.values()):
        # Every mark has three digits after it, as in 1,234. The delimiter says which is usual.
        mark = marked[0][-4] if len(marked) == len(cells) else "," if semicolons else "."
        if mark not in marked[0]:
            raise KramError(
                f"{where} has {marked[0]!r}, whose mark could be a decimal or a thousands "
                "separator. Save the column without thousands separators and with a decimal point."
            )
    numbers = np.full(len(texts), np.nan)
    plain = str.maketrans({",": None} if mark == "." else {".": None, ",": "."})
    numbers[list(cells)] = [float(cell.translate(plain)) for cell in cells.values()]
    return numbers


def stack(parts: Sequence[np.ndarray], name: str) -> np.ndarray:
    """Labels from several shards, of which those without any may have another type or shape."""
    telling = [part for part in parts if has_label(part).any()] or parts[:1]
    if len({(part.dtype, part.shape[1:]) for part in telling}) > 1:
        raise KramError(
            f"{name!r} changes its type or length from one part of the input to another. "
            f"Make them agree, or write {name}:categorical."
        )
    return np.concatenate(
        [part if has_label(part).any() else blank(len(part), telling[0]) for part in parts]
    )


def blank(rows: int, like: np.ndarray) -> np.ndarray:
    """Rows without a label."""
    return np.full((rows, *like.shape[1:]), None if like.dtype == object else np.nan, like.dtype)
