"""What, besides the erased vectors, would still give a concept away."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.applying.clues import Clues
from kram_cli.io import provenance, vectors
from kram_cli.io.choice import candidates
from kram_cli.io.names import leaf, listed
from kram_cli.io.readers.table import CLASSES, Table
from kram_cli.io.writers import cells
from kram_cli.io.writers.metadata import HUGGING_FACE, SPARK_SCHEMA
from kram_cli.io.writers.spec import OutputSpec
from kram_cli.io.writers.structs import Steps, dotted, steps_to, within

_FEW_FLOATS = 8
"""A shorter list of them, inside another column, is taken for a box or some scores."""


class Sign(IntEnum):
    """In the order in which they are worth telling."""

    VECTORS = 0
    CONCEPT = 1
    NAME = 2
    KEY = 3
    CLASS = 4


class Finding(NamedTuple):
    place: tuple[str, ...]
    """The column, and then the fields down to the smallest part that --drop can remove."""
    sign: Sign
    concept: str = ""
    level: str = ""
    """The class. It takes two to tell, and they may be in different shards."""


class ColumnScan:
    """Looks at every copied cell of one job, until its column has something against it."""

    def __init__(self, clues: Clues) -> None:
        self.clues = clues
        self.found: set[Finding] = set()
        self._settled: set[tuple[str, ...]] = set()
        self._dictionaries: dict[tuple[str, ...], pa.Array] = {}

    def add_table(self, table: Table, spec: OutputSpec) -> None:
        """What only the whole schema shows, such as vectors with a column per coordinate."""
        gone = [*spec.dropped, *spec.vector_fields]

        def copied(steps: Steps) -> bool:
            overlaps = any(within(steps, each) or within(each, steps) for each in gone)
            return steps[0] in read and not overlaps

        read = set(spec.inputs.names)
        for other in candidates(table) if read else ():
            places = [steps_to(table.schema.field(name)) for name in other.columns]
            if other.width > 1 and all(map(copied, places)):
                named = tuple(step for step in places[0] if isinstance(step, str))
                self._note(Finding(named if len(places) == 1 else (other.name,), Sign.VECTORS))
                self._settled |= {(name,) for name in other.columns}
        for field in spec.inputs:
            classes = json.loads((field.metadata or {}).get(CLASSES, "[]"))
            if concept := self.clues.classes_among(map(str, classes)):
                self.found |= {Finding((field.name,), Sign.CLASS, concept, str(c)) for c in classes}

    def add(self, name: str, column: pa.Array, rows: np.ndarray | None) -> None:
        """`rows` are the raw vectors that the cells came with."""
        self._field((name,), column, rows)

    def _note(self, finding: Finding) -> None:
        self.found.add(finding)
        if finding.sign is Sign.VECTORS:
            self._settled.add(finding.place)

    def _field(self, place: tuple[str, ...], column: pa.Array, rows: np.ndarray | None) -> None:
        if place in self._settled:
            return
        if dotted(place) in self.clues.columns or leaf(place[0]) in self.clues.columns:
            self._note(Finding(place, Sign.CONCEPT))
        elif concept := self.clues.named_in(leaf(place[-1])):
            self._note(Finding(place, Sign.KEY if place[1:] else Sign.NAME, concept))
        if pa.types.is_struct(column.type):
            for field, part in zip(column.type, column.flatten(), strict=True):
                self._field((*place, field.name), part, rows)
        else:
            self._values(place, column, rows, 1)

    def _values(
        self, place: tuple[str, ...], column: pa.Array, rows: np.ndarray | None, most: int
    ) -> None:
        """`most` is how many of these values one cell may have."""
        if isinstance(column, pa.DictionaryArray):  # classes that no row has are written too
            last, self._dictionaries[place] = self._dictionaries.get(place), column.dictionary
            if last is None or not last.equals(column.dictionary):
                self._values(place, column.dictionary, None, most)
        column = cells.plain(column)
        kind, clues = column.type, self.clues
        if pa.types.is_struct(kind):
            if concept := clues.named_in(" , ".join(field.name for field in kind)):
                self._note(Finding(place, Sign.KEY, concept))
            for part in column.flatten():
                self._values(place, part, rows, most)
        elif (lists := cells.as_lists(column)) is not None:
            lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
            items = lists.flatten()
            if pa.types.is_map(kind) and vectors.is_text(kind.key_type):
                keys = cells.joined(items.flatten()[0].cast(cells.TEXT).unique(), "=")
                if concept := clues.key_in(keys):
                    self._note(Finding(place, Sign.KEY, concept))
            own = rows is not None and lengths.max(initial=0) <= _FEW_FLOATS
            each = rows.repeat(lengths, 0) if rows is not None and own else None
            self._values(place, items, each, max(most, lengths.max(initial=0)))
        elif vectors.is_number(kind):
            least = min(clues.width, _FEW_FLOATS) if pa.types.is_floating(kind) else clues.width
            if most >= max(least, 2):
                self._note(Finding(place, Sign.VECTORS))
        elif vectors.is_text(kind):
            self._text(place, column.cast(cells.TEXT), rows, most)
        elif "binary" in str(kind) and not pa.types.is_nested(kind):
            blobs = column.cast(pa.large_binary())
            if clues.vectors_in_bytes(blobs, rows):
                self._note(Finding(place, Sign.VECTORS))
            self._text(place, blobs.view(cells.TEXT), rows, most)

    def _text(
        self, place: tuple[str, ...], text: pa.Array, rows: np.ndarray | None, most: int
    ) -> None:
        clues = self.clues
        spelled = most >= clues.width and pc.match_substring_regex(text, r"^-?\d*\.\d+").true_count
        if spelled >= clues.width or clues.vectors_in_text(text, rows):
            self._note(Finding(place, Sign.VECTORS))
        elif concept := clues.key_in(text):
            self._note(Finding(place, Sign.KEY, concept))
        else:
            self.found |= {Finding(place, Sign.CLASS, *each) for each in clues.classes_in(text)}


def _worst(found: Collection[Finding]) -> list[Finding]:
    """One for each place that does not lie within another."""
    levels: dict[tuple[tuple[str, ...], str], set[str]] = {}
    for each in found:
        levels.setdefault((each.place, each.concept), set()).add(each.level)
    worst: dict[tuple[str, ...], Finding] = {}
    for each in sorted(found):
        told = any(each.place[:end] in worst for end in range(1, len(each.place) + 1))
        if not told and (each.sign is not Sign.CLASS or len(levels[each.place, each.concept]) > 1):
            worst[each.place] = each
    return list(worst.values())


def warnings(found: Collection[Finding]) -> Iterator[str]:
    for place, sign, concept, _ in _worst(found):
        name = dotted(place)
        if sign is Sign.VECTORS:
            yield (
                f"{name!r} also holds vectors, which are copied unerased and may give the "
                f"concept away. Erase them with a model of their own, or add --drop {name!r}."
            )
            continue
        reason = {
            Sign.CONCEPT: f"{name!r} is a concept",
            Sign.NAME: f"{name!r} is named like {concept!r}",
            Sign.KEY: f"{place[0]!r} has a key named like {concept!r}",
            Sign.CLASS: f"{name!r} holds the classes of {concept!r}",
        }[sign]
        yield f"The column {reason}, and is copied. To leave it out, add --drop {name!r}."


def metadata_of(spec: OutputSpec) -> Iterator[tuple[str, bytes]]:
    """What the output says about itself and its columns, in the input's words."""
    for key, value in spec.schema.metadata.items():
        if key == b"pandas":  # the rest only describes the columns
            yield "pandas", str(spec.schema.pandas_metadata.get("attributes", "")).encode()
        elif key not in (provenance.KEY.encode(), HUGGING_FACE, SPARK_SCHEMA):
            yield key.decode(errors="replace"), value
    for field in spec.schema:
        for key, value in (field.metadata or {}).items():
            if not key.startswith((b"kram.", b"PARQUET:", b"ARROW:")):
                yield key.decode(errors="replace"), value
    for attributes in spec.attributes.values():
        for name, value in attributes.items():
            binary = isinstance(value, (bytes, np.void))
            yield name, bytes(value) if binary else str(value).encode(errors="replace")


def in_metadata(spec: OutputSpec, clues: Clues) -> Iterator[str]:
    for name, value in metadata_of(spec):
        text, scan = value.decode(errors="replace"), ColumnScan(clues)
        scan.add("", pa.array([value]), None)
        if concept := clues.named_in(f"{name} , {text}"):
            reason = f"mentions {concept!r}"
        elif concept := clues.classes_among(re.split(r"""\s*["',;\[\]\n]\s*""", text)):
            reason = f"has the classes of {concept!r}"
        elif any(each.sign is Sign.VECTORS for each in scan.found):
            reason = "holds vectors"
        else:
            continue
        yield (
            f"The file's {name!r} metadata {reason}, and is copied as it is. If it says anything "
            f"about the rows, add --drop {name!r}."
        )


def in_paths(paths: Sequence[str], clues: Clues) -> Iterator[str]:
    parts = {part for path in paths for part in PurePosixPath(path).with_suffix("").parts}
    telling = sorted(part for part in parts if "=" in part and clues.named_in(part.split("=")[0]))
    words = [word for part in parts for word in (part.split("=")[-1], *re.split(r"[\W_]", part))]
    fix = "Write one file instead, or partition the input by something else."
    if telling:
        yield f"The folder names {listed(telling, most=4)} still give the concept away. {fix}"
    elif concept := clues.classes_among(words):
        yield f"The names of the shards or their folders hold the classes of {concept!r}. {fix}"
