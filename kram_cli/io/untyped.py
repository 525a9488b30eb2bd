"""Which columns of a CSV, or of folder names, can be stored as numbers with nothing lost."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io.readers.table import UNTYPED
from kram_cli.io.source import Source

_INTEGER = r"^(0|-?[1-9]\d{0,17})$"  # not 007, which is an id
_FLOAT = r"^-?(0|[1-9]\d{0,14})(\.\d+)?(e[+-]\d+)?$"


def plain_numbers(source: Source) -> dict[str, pa.DataType]:
    """A type for each untyped column whose every cell is empty, or a number as Python spells it.

    So no two cells become one, as the ids 1.1 and 1.10 would.
    """
    untyped = {each.name for each in source.schema if UNTYPED in (each.metadata or {})}
    seen: dict[str, set[str]] = {name: set() for name in untyped - set(source.choice.columns)}
    for name, cells in _cells(source, list(seen)):
        if "text" not in seen[name]:
            seen[name] |= _spellings(cells.filter(pc.not_equal(cells, "")))
    return {
        name: pa.int64() if kinds <= {"1", "long"} else pa.float64()
        for name, kinds in seen.items()
        if kinds <= {"1", "long"} or kinds <= {"1", "1.5"} or kinds <= {"1.0", "1.5"}
    }


def _spellings(cells: pa.Array) -> set[str]:
    """Examples of the kinds of cell there are. A long integer has more digits than a float."""
    whole = pc.match_substring_regex(cells, _INTEGER)
    floats, rest = pc.match_substring_regex(cells, _FLOAT), cells.filter(pc.invert(whole))
    if pc.or_(whole, floats).false_count or any(repr(float(c)) != c for c in rest.to_pylist()):
        return {"text"}
    rounded = pc.ends_with(rest, ".0")
    counts = {
        "1": whole.true_count,
        "long": floats.false_count,
        "1.0": rounded.true_count,
        "1.5": rounded.false_count,
    }
    return {kind for kind, count in counts.items() if count}


def _cells(source: Source, names: list[str]) -> Iterator[tuple[str, pa.Array]]:
    for file in source.files if names else ():
        with source.open(file) as table:
            for name in set(names) & set(table.in_path):
                yield name, pa.array([file.partitions[name]], pa.string())
            stored = sorted(set(names) & set(table.schema.names) - set(table.in_path))
            for batch in table.read(stored, 1 << 16) if stored else ():
                yield from zip(stored, batch.columns, strict=True)
