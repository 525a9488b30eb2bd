"""A column's cells as labels: (n,) str or None for classes, and float64 or NaN for numbers."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.data.arrays import as_column
from kram_cli.data.spelled_numbers import parse_numbers

Kind = Literal["categorical", "continuous", "vector"]

_NO_LABEL = {"", "\\n", "#n/a", "<na>"}
_NO_LABEL_IF_UNTYPED = {"nan", "null"}
"""A typed column has a null of its own, so there these are classes: `nan` is a language's code."""
_SECONDS_IN_A_DAY = 86_400


def read_labels(
    cells: Any,
    kind: Kind | None,
    missing: Sequence[object] = (),
    *,
    where: str,
    delimiter: str | None = None,
) -> np.ndarray:
    """Return the labels in an Arrow column, or in anything that a Python caller may give for one.

    `missing` holds further values that mean no label. `delimiter` is that of the text file that the
    cells came from, where text may stand for numbers. `where` names the column in an error.
    """
    column = as_column(cells, where)
    tokens = {str(token).strip().casefold() for token in missing}
    codes = [number for number in map(_number, tokens) if not math.isnan(number)]
    if isinstance(column, np.ndarray):
        numbers = column
    elif kind != "categorical" and _is_quantity(column.type):
        numbers = _quantities(column)
    else:
        tokens |= _NO_LABEL | (_NO_LABEL_IF_UNTYPED if delimiter else set())
        spellings, rows = distinct(column)
        texts = [_label(text, tokens, codes) for text in spellings]
        parsed = None if kind == "categorical" else parse_numbers(texts, kind, delimiter, where)
        if parsed is None:
            return np.array(texts, dtype=object)[rows]
        numbers = parsed[rows]
    with np.errstate(over="ignore"):  # A code such as -9.9 is rounded in a float32 column.
        codes += np.array(codes, np.float32).tolist()
    return np.where(np.isin(numbers, codes), np.nan, numbers)


def distinct(column: pa.Array) -> tuple[list[str | None], np.ndarray]:
    """Return a column's distinct values as text, ending with None, and each row's index in them."""
    try:
        coded = column.dictionary_encode()
    except pa.ArrowNotImplementedError:  # such as UUIDs
        return [*map(_spell, column.to_pylist()), None], np.arange(len(column))
    rows = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    return [*map(_spell, coded.dictionary.to_pylist()), None], rows


def as_text(column: pa.Array, null: str | None = None) -> np.ndarray:
    """Return (n,) str, as ids are compared: 7, 7.0 and b'7' are all '7', and '007' is not."""
    texts, rows = distinct(column)
    return np.array([text or null for text in texts], dtype=object)[rows]


def as_codes(names: np.ndarray | pa.Array) -> np.ndarray:
    """Return (n,) int64 codes that are equal for equal text, and -1 where a row has none."""
    if isinstance(names, np.ndarray) and names.ndim > 1:
        raise KramError("--group and --match need one value per row, and not a vector.")
    coded = pa.array(names, pa.large_string()).dictionary_encode()
    return coded.indices.fill_null(-1).to_numpy().astype(np.int64)


def has_label(labels: np.ndarray) -> np.ndarray:
    """Return (n,) True for rows with a label. A vector needs all of its coordinates."""
    if labels.dtype == object:
        return np.not_equal(labels, np.array(None))
    return ~np.isnan(labels).any(tuple(range(1, labels.ndim)))


def blank(rows: int, like: np.ndarray) -> np.ndarray:
    """Return so many rows without a label, of the same type and width as some labels."""
    return np.full((rows, *like.shape[1:]), None if like.dtype == object else np.nan, like.dtype)


def stack(parts: Sequence[np.ndarray], name: str) -> np.ndarray:
    """Join the labels of several shards. One without any label may have another type or shape."""
    filled = [part for part in parts if has_label(part).any()] or parts[:1]
    if len({(part.dtype, part.shape[1:]) for part in filled}) > 1:
        raise KramError(
            f"{name!r} changes its type or length from one part of the input to another. "
            f"Make them agree, or write {name}:categorical."
        )
    return np.concatenate([p if has_label(p).any() else blank(len(p), filled[0]) for p in parts])


def _spell(value: object) -> str | None:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, (float, np.floating, Decimal)):
        if math.isnan(value):
            return None
        value = int(value) if math.isfinite(value) and value == int(value) else value
    return None if value is None else str(value).strip()


def _number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return math.nan


def _label(text: str | None, tokens: set[str], codes: list[float]) -> str | None:
    """Return text that looks the same as the same text, or None where it means no label."""
    text = " ".join(unicodedata.normalize("NFKC", text or "").split())
    text = re.sub(r"^(-?\d+)\.0$", r"\1", text)  # pandas writes whole numbers so beside a gap.
    return None if text.casefold() in tokens or (codes and _number(text) in codes) else text


def _is_quantity(kind: pa.DataType) -> bool:
    number = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    return bool(number or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind)))


def _quantities(column: pa.Array) -> np.ndarray:
    """Return the numbers. A date or a timestamp counts the days since 1970."""
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        seconds = column.cast(pa.timestamp("s"), safe=False).view(pa.int64())
        return _quantities(seconds) / _SECONDS_IN_A_DAY
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    if not pa.types.is_floating(column.type):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False).astype(np.float64)
