"""Which columns of a CSV, or of folder names, can be stored as numbers with nothing lost."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io.inputs import Input
from kram_cli.io.loading.labels import LabelTable
from kram_cli.io.vectors import UNTYPED

_INTEGER = r"^(0|-?[1-9]\d{0,17})$"  # not 007, which is an id
_FLOAT = r"^-?(0|[1-9]\d{0,14})(\.\d+([eE]\d\d?$)?)?([eE][+-]\d\d?)?$"  # not 12e3
_DIGITS = r"^-?(0\.0*)?(\d\.?){1,17}0*$|[eE]"
"""No more than a float has, unless they are np.savetxt's, before an exponent."""


def plain_numbers(given: Input, columns: list[str]) -> dict[str, pa.DataType]:
    """A type for each untyped column whose every cell is empty, or a number in one style.

    So no two cells become one, as the ids 1.1 and 1.10 would.
    """
    names = [name for name in columns if UNTYPED in (given.schema.field(name).metadata or {})]
    if not names:
        return {}
    styles: dict[str, set[str | int]] = {}
    for batch in LabelTable.of(given).batches(names):
        for name, cells in zip(names, batch.columns, strict=True):
            if styles.get(name, True) and len(cells := cells.filter(pc.not_equal(cells, ""))):
                found = _styles(cells)
                styles[name] = styles.get(name, found) & found
    fitting = {name: styles.get(name, {"whole"}) for name in names}
    return {n: pa.int64() if "whole" in fit else pa.float64() for n, fit in fitting.items() if fit}


def _styles(cells: pa.Array) -> set[str | int]:
    """The ways of printing numbers that give all these cells. A number is a count of decimals."""

    def every(pattern: str) -> bool:
        return not pc.match_substring_regex(cells, pattern).false_count

    fits: dict[str | int, bool] = {"whole": every(_INTEGER)}
    if every(_FLOAT) and every(_DIGITS) and not pc.equal(cells, "-0").true_count:
        decimals = len(re.sub(r"^[^.]*\.?|[eE].*", "", cells[0].as_py()))
        fits["1 and 1.5"] = every(r"^[^.]*$|\.\d*[1-9]([eE]|$)")
        fits["1.0 and 1.5"] = every(r"\.(0|\d*[1-9])([eE]|$)|^[^.]*[eE]")
        fits[decimals] = every(rf"\.\d{{{min(decimals, 99)}}}([eE]|$)")
    return {style for style, fit in fits.items() if fit}
