"""Numbers and dates as people write them in text."""

import re

import numpy as np

from kram_cli.core.errors import KramError

FEW_VALUES = 10
"""Whole numbers or dates with at most this many distinct values are classes."""

_NO_NUMBER = {"na", "n/a", "n.a.", "nan", "null", "none", "-", "--", "\u2013", "\u2014", "?", "."}
"""These mean no value among numbers. Among classes, NA may be North America."""
_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0", "t": "1", "f": "0"}
_UNITS_AND_SPACES = re.compile(r"^[$€£¥]\s*|\s*[%$€£¥]$|(?<=\d)[\s'\u2019](?=\d{3}\b)")
_STYLES = {
    decimal: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}(\{thousands}\d{{3}})+)(\{decimal}\d*)?|\{decimal}\d+)"
        r"([eE][+-]?\d+)?|[+-]?(?i:inf)",
        re.ASCII,
    )
    for decimal, thousands in (".,", ",.")
}
_ISO_DATE = re.compile(
    r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?)(?:\.\d+)? ?(?:Z|UTC|[+-][\d:]+)?", re.ASCII
)
_TICKED_BOXES = re.compile(r"[1-9]\d?(, ?[1-9]\d?)*", re.ASCII)


def parse_numbers(
    texts: list[str | None], kind: str | None, delimiter: str | None, where: str
) -> np.ndarray | None:
    """Return the numbers that some distinct texts spell, or None if they are classes.

    Without a stated `kind`, typed text is read only as dates, and text from a file with a
    `delimiter` as numbers too.
    """
    cells = {i: text for i, text in enumerate(texts) if text and text.casefold() not in _NO_NUMBER}
    values = _days(list(cells.values()), kind, where)
    if values is None and (kind or delimiter):
        bare = [_UNITS_AND_SPACES.sub("", cell.replace("\u2212", "-")) for cell in cells.values()]
        values = _decimals(bare, kind, delimiter, where)
    if values is None:
        return None
    numbers = np.full(len(texts), np.nan)
    numbers[list(cells)] = values
    return numbers


def _days(cells: list[str], kind: str | None, where: str) -> list[float] | None:
    """Return the days since 1970, if most of the cells are ISO dates."""
    dates = [_ISO_DATE.fullmatch(cell) for cell in cells]
    if sum(map(bool, dates)) <= max(len(cells) / 2, 0 if kind else FEW_VALUES):
        return None
    days = []
    for cell, date in zip(cells, dates, strict=True):
        try:
            moment = np.datetime64(date[1] if date else "not a date", "s")
        except ValueError:
            raise _stray_cell(cell, "dates", kind, where) from None
        days.append(float((moment - np.datetime64(0, "s")) / np.timedelta64(1, "D")))
    return days


def _decimals(
    cells: list[str], kind: str | None, delimiter: str | None, where: str
) -> list[float] | None:
    if kind:
        cells = [_TRUTH.get(cell.casefold(), cell) for cell in cells]
    elif not cells or _are_codes(cells):
        return None
    misfits = {
        mark: [cell for cell in cells if not style.fullmatch(cell)]
        for mark, style in _STYLES.items()
    }
    if odd := min(misfits.values(), key=len):
        if not kind and len(cells) - len(odd) <= max(FEW_VALUES, len(odd)):
            return None
        raise _stray_cell(odd[0], "numbers", kind, where)
    mark = "," if misfits["."] else "."
    marked = [cell for cell in cells if "," in cell or "." in cell]
    if marked and not any(misfits.values()):
        # Every mark has three digits after it, as in 1,234. The delimiter says which is usual.
        usual = "," if delimiter == ";" else "."
        mark = marked[0][-4] if len(marked) == len(cells) else usual
        if mark not in marked[0]:
            raise KramError(
                f"{where} has {marked[0]!r}, whose mark could be a decimal or a thousands "
                "separator. Save the column without thousands separators and with a decimal point."
            )
    plain = str.maketrans({",": None} if mark == "." else {".": None, ",": "."})
    return [float(cell.translate(plain)) for cell in cells]


def _are_codes(cells: list[str]) -> bool:
    """Whether digits name classes: a postcode's 02134, or "1,2" for two ticked boxes."""
    if any(re.fullmatch(r"0\d+", cell) for cell in cells):
        return True
    lists = [re.split(", ?", cell) for cell in cells if "," in cell]
    ticked = all(_TICKED_BOXES.fullmatch(cell) for cell in cells if "," in cell)
    ticked = ticked and all(len(set(boxes)) == len(boxes) for boxes in lists)
    alone = {cell for cell in cells if "," not in cell}
    shared = any(not alone.isdisjoint(boxes) for boxes in lists)
    return ticked and shared and len(alone) <= 3 * FEW_VALUES


def _stray_cell(cell: str, expected: str, kind: str | None, where: str) -> KramError:
    classes = "add :categorical to the name"
    if kind == "vector":
        classes = "repeat --concept for each column, or write a+b for their combinations"
    return KramError(
        f"{where} should hold {expected}, and has {cell!r}. If that means no label, add "
        f"--missing {cell!r}; if the values are classes, {classes}."
    )
