"""Which columns of a CSV, or of folder names, can be stored as numbers with nothing lost."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io.readers.table import UNTYPED
from kram_cli.io.source import Source

_SPELLINGS = {
    pa.int64(): r"^(-?(0|[1-9]\d{0,17}))?$",  # not 007, which is an id
    pa.float64(): r"^(-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d\d?)?)?$",
}


def plain_numbers(source: Source) -> dict[str, pa.DataType]:
    """The narrowest type for each untyped column whose every cell is a number or empty."""
    untyped = {each.name for each in source.schema if UNTYPED in (each.metadata or {})}
    fitting = {name: list(_SPELLINGS) for name in untyped - set(source.choice.columns)}
    for name, cells in _cells(source, list(fitting)):
        fitting[name] = [
            kind
            for kind in fitting[name]
            if not pc.match_substring_regex(cells, _SPELLINGS[kind]).false_count
        ]
    return {name: kinds[0] for name, kinds in fitting.items() if kinds}


def _cells(source: Source, names: list[str]) -> Iterator[tuple[str, pa.Array]]:
    for file in source.files if names else ():
        with source.open(file) as table:
            for name in set(names) & set(table.in_path):
                yield name, pa.array([file.partitions[name]], pa.string())
            stored = sorted(set(names) & set(table.schema.names) - set(table.in_path))
            for batch in table.read(stored, 1 << 16) if stored else ():
                yield from zip(stored, batch.columns, strict=True)
