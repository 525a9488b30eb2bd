"""A column's cells as labels: (n,) str or None for classes, and float64 or NaN for numbers."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from kram_cli.core.errors import KramError
from kram_cli.data.arrays import as_column

Kind = Literal["categorical", "continuous", "vector"]

FEW_VALUES = 10
"""Whole numbers or dates with at most this many distinct values are classes."""

_NO_LABEL = {"", "\\n", "#n/a", "<na>"}
_NO_LABEL_IF_UNTYPED = {"nan", "null"}  # In a typed column, `nan` is a language's code.
_NO_NUMBER = {"na", "n/a", "n.a.", "nan", "null", "none", "-", "--", "\u2013", "\u2014", "?", "."}
_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0", "t": "1", "f": "0"}
_UNITS_AND_SPACES = re.compile(r"^[$€£¥]\s*|\s*[%$€£¥]$|(?<=\d)[\s'\u2019](?=\d{3}\b)")
_NUMBER = r"[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?|[+-]?(?i:inf)"
_SWAP_MARKS = str.maketrans(".,", ",.")
_ISO_DATE = r"(\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?)(\.\d+)? ?(Z|UTC|[+-][\d:]+)?"
_SECONDS_IN_A_DAY = 86_400


def read_labels(
    cells: Any, kind: Kind | None, missing: Sequence[object], where: str, delimiter: str = ""
) -> np.ndarray:
    """Return the labels in an Arrow column, or in anything that a Python caller may give for one.

    `missing` holds further values that mean no label, and `where` names the column in an error.
    With the `delimiter` of the text file that the cells came from, text may stand for numbers.
    """
    column = as_column(cells, where)
    tokens = {_tidy(str(token)).casefold() for token in missing}
    if isinstance(column, np.ndarray):
        numbers = column
    elif kind != "categorical" and _is_quantity(column.type):
        numbers = _quantities(column)
    else:
        absent = tokens | _NO_LABEL | (_NO_LABEL_IF_UNTYPED if delimiter else set())
        spellings, rows = distinct(column)
        tidied = (_tidy(text or "") for text in spellings)
        texts = np.array([None if text.casefold() in absent else text for text in tidied], object)
        filled = [i for i, text in enumerate(texts) if text and text.casefold() not in _NO_NUMBER]
        parsed = None if kind == "categorical" else _parse([*texts[filled]], kind, delimiter, where)
        if parsed is None:
            return texts[rows]
        numbers = np.full(len(texts), np.nan)
        numbers[filled] = parsed
        numbers = numbers[rows]
    codes = [float(token.replace(",", "")) for token in tokens if re.fullmatch(_NUMBER, token)]
    rounded_codes = np.array(codes, np.float32)  # A float32 column does not hold -9.9 exactly.
    return np.where(np.isin(numbers, [*codes, *rounded_codes]), np.nan, numbers)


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


def _tidy(text: str) -> str:
    """Make text that looks the same the same. pandas writes 1 as 1.0 in a column with gaps."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(unicodedata.normalize("NFKC", text).split()))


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
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _parse(cells: list[str], kind: Kind | None, delimiter: str, where: str) -> list[float] | None:
    """Return the dates or the numbers that some distinct texts spell, or None for classes."""
    fewest = max(len(cells) / 2, 0 if kind else FEW_VALUES)
    values = [*map(_days, cells)]
    if len(values) - values.count(None) <= fewest:
        if not kind and (not delimiter or not cells or _are_codes(cells)):
            return None
        values = _decimals(cells, kind, delimiter, where)
    if None not in values:
        return [value or 0.0 for value in values]
    if not kind and len(values) - values.count(None) <= fewest:
        return None
    stray = cells[values.index(None)]
    classes = "repeat --concept for each column" if kind == "vector" else "add :categorical"
    raise KramError(
        f"{where} should hold numbers or dates, and has {stray!r}. If that means no label, add "
        f"--missing {stray!r}; if the values are classes, {classes}."
    )


def _days(cell: str) -> float | None:
    date = re.fullmatch(_ISO_DATE, cell)
    try:
        return np.datetime64(date[1], "s").astype(float) / _SECONDS_IN_A_DAY if date else None
    except ValueError:
        return None


def _decimals(cells: list[str], kind: Kind | None, delimiter: str, where: str) -> list[Any]:
    """Read cells with a decimal point, or with a decimal comma if more of them fit that."""
    bare = [_UNITS_AND_SPACES.sub("", cell.replace("\u2212", "-")) for cell in cells]
    bare = [_TRUTH.get(cell.casefold(), cell) for cell in bare] if kind else bare
    point, comma = (
        [float(c.replace(",", "")) if re.fullmatch(_NUMBER, c) else None for c in spelling]
        for spelling in (bare, [cell.translate(_SWAP_MARKS) for cell in bare])
    )
    if None in point or None in comma or point == comma:
        return min(point, comma, key=lambda values: values.count(None))
    # Every mark has three digits after it, as in 1,234. The delimiter says which is usual.
    marks = [cell[-4] for cell in bare if "," in cell or "." in cell]
    if len(marks) < len(cells) and marks[0] != ("," if delimiter == ";" else "."):
        raise KramError(
            f"In {where}, {marks[0]!r} could be a decimal or a thousands separator. Save the "
            "column without thousands separators and with a decimal point."
        )
    return comma if marks[0] == "," else point


def _are_codes(cells: list[str]) -> bool:
    """Whether digits name classes: a postcode's 02134, or "1,2" for two ticked boxes."""
    alone = {cell for cell in cells if "," not in cell}
    lists = [re.split(", ?", cell) for cell in cells if "," in cell]
    boxes = {box for each in lists for box in each}
    small = all(re.fullmatch(r"[1-9]\d?", box) for box in boxes) and len(alone) <= 3 * FEW_VALUES
    ticked = small and bool(boxes & alone) and all(len(set(each)) == len(each) for each in lists)
    return ticked or any(re.fullmatch(r"0\d+", cell) for cell in alone)
