"""What, besides the new vectors, would still give a concept away."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.wording import listed
from kram_cli.io import vectors
from kram_cli.io.choice import candidates
from kram_cli.io.formats.base import PROVENANCE, OutputSpec
from kram_cli.io.interfaces import Table
from kram_cli.io.names import leaf
from kram_cli.io.structs import dotted, steps_to, within
from kram_cli.io.values import CLASSES
from kram_cli.io.writing import cells
from kram_cli.io.writing.metadata import HUGGING_FACE, SPARK_SCHEMA

_COMMON = {"true", "false", "yes", "no", "y", "n", "other", "unknown", "none"}
_FEW_FLOATS = 8
"""A shorter list of them, inside another column, is taken for a box or some scores."""
_PROSE = r"(?:\pL+[,.;:!?]? ){6}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{12}"


class Sign(IntEnum):
    """In the order in which they are worth telling."""

    VECTORS, CONCEPT, NAME, KEY, CLASS, ENCODED, TEXT = range(7)


class Disclosure(NamedTuple):
    place: tuple[str, ...]
    """The column, and then the fields down to the smallest part that --drop can remove."""
    sign: Sign
    concept: str = ""
    level: str = ""
    """The class. It takes two to tell, and they may be in different shards."""


def _words(text: str) -> str:
    """userAge, 'user age' and USER_AGE alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)", " ", text)
    return " ".join(["", *re.findall(r"[^\W_]+", spaced.lower()), ""])


class Scan:
    """Looks at every copied cell of one job for the concepts, and for vectors of this width."""

    def __init__(self, concepts: Sequence[dict[str, Any]], width: int) -> None:
        self.found: set[Disclosure] = set()
        self._width, self._columns = width, [name for c in concepts for name in c["columns"]]
        names = [leaf(name) for name in self._columns]
        names += [field for name in names if re.search(r"[^\W\d]{3}", field := name.split(".")[-1])]
        self._names = {_words(name): name for name in names if _words(name).strip()}
        # Classes such as 0 and 1, or yes and no, are in too many columns to be a sign.
        self._classes = {}
        for concept in (each for each in concepts if each["kind"] == "categorical"):
            parts = {part for level in concept["levels"] for part in (level, *level.split("+"))}
            known = {part.lower() for part in parts if not re.fullmatch(vectors.NUMBER, part)}
            self._classes[concept["name"]] = known - _COMMON

    def named_in(self, text: str) -> str | None:
        words = _words(text)
        return next((name for key, name in self._names.items() if key in words), None)

    def classes_among(self, words: Iterable[str]) -> str | None:
        """The concept of which there is more than one class."""
        seen = {word.lower() for word in words}
        return next((name for name, known in self._classes.items() if len(seen & known) > 1), None)

    def add_table(self, table: Table, spec: OutputSpec) -> None:
        """What only the whole schema shows, such as vectors with a column per coordinate."""
        if not spec.inputs.names:
            return
        gone = [*spec.dropped, *spec.vector_fields]
        for other in candidates(table):
            places = [steps_to(table.schema.field(name)) for name in other.columns]
            overlaps = any(within(a, b) or within(b, a) for a in places for b in gone)
            if other.width > 1 and places[0][0] in spec.inputs.names and not overlaps:
                named = tuple(step for step in places[0] if isinstance(step, str))
                self.found.add(
                    Disclosure(named if len(places) == 1 else (other.name,), Sign.VECTORS)
                )
        for field in spec.inputs:
            if classes := json.loads((field.metadata or {}).get(CLASSES, "[]")):
                self._levels((field.name,), pa.array(map(str, classes), cells.TEXT))

    def add(self, place: tuple[str, ...], column: pa.Array) -> None:
        if dotted(place) in self._columns or leaf(place[0]) in self._columns:
            self.found.add(Disclosure(place, Sign.CONCEPT))
        elif concept := self.named_in(leaf(place[-1])):
            self.found.add(Disclosure(place, Sign.KEY if place[1:] else Sign.NAME, concept))
        if pa.types.is_struct(column.type):
            for field, part in zip(column.type, column.flatten(), strict=True):
                self.add((*place, field.name), part)
        elif Disclosure(place, Sign.VECTORS) not in self.found:
            self._values(place, column, 1)

    def _values(self, place: tuple[str, ...], column: pa.Array, most: int) -> None:
        """`most` is how many of these values one cell may have."""
        if isinstance(column, pa.DictionaryArray):  # classes that no row has are written too
            column = column.dictionary
        column = cells.plain(column)
        if pa.types.is_struct(kind := column.type):
            self._keys(place, [field.name for field in kind])
            for part in column.flatten():
                self._values(place, part, most)
        elif (lists := cells.as_lists(column)) is not None:
            if pa.types.is_map(kind):
                self._keys(place, lists.flatten().flatten()[0].unique().to_pylist())
            self._values(
                place, lists.flatten(), max(most, vectors.lengths_of(lists).max(initial=0))
            )
        elif vectors.is_number(kind):
            least = min(self._width, _FEW_FLOATS) if pa.types.is_floating(kind) else self._width
            self._note(most >= max(least, 2), place, Sign.VECTORS)
        elif vectors.is_text(kind):
            self._text(place, column.cast(cells.TEXT), most)
        elif "binary" in str(kind):
            blobs = column.cast(pa.large_binary())
            longest = pc.max(pc.binary_length(blobs)).as_py() or 0
            self._note(longest >= max(2 * self._width, 17), place, Sign.ENCODED)
            self._text(place, blobs.view(cells.TEXT), most)

    def _text(self, place: tuple[str, ...], text: pa.Array, most: int) -> None:
        def matches(pattern: str) -> int:
            return pc.match_substring_regex(text, pattern).true_count

        number, between = r"-?\d*\.?\d+(?:[eE][+-]?\d+)?\.?", r"""[\s,;"'\\)]+(?:np\.float\d+\()?"""
        run = rf"(?:{number}{between}){{{min(max(self._width, 4), 32) - 1}}}{number}"
        spelled = most >= self._width and matches(r"^-?\d*\.\d+") >= self._width
        self._note(spelled or matches(run), place, Sign.VECTORS)
        self._note(matches(rf"[\w+/-]{{{min(5 * self._width, 500)}}}"), place, Sign.ENCODED)
        self._note(10 * matches(_PROSE) > len(text) - text.null_count, place, Sign.TEXT)
        self._levels(place, text)
        pairs = text.filter(pc.match_substring_regex(text, r"""["']\s*:|\w=""")).unique()
        for cell in pairs[:: 1 + len(pairs) // 200].view(pa.large_binary()).to_pylist():
            keys = re.findall(
                r"""([\w.-]+)(?:\\?["']\s*:\s*\[?\\?["']?|=)([^\\"'&;,]*)""",
                cell.decode(errors="replace"),
            )
            self._keys(place, [key for key, _ in keys])
            self._note_levels(place, {value.lower() for _, value in keys})

    def _keys(self, place: tuple[str, ...], keys: Sequence[object]) -> None:
        concept = self.named_in(" , ".join(map(str, keys)))
        self._note(concept, place, Sign.KEY, concept or "")

    def _levels(self, place: tuple[str, ...], text: pa.Array) -> None:
        """Any vocabulary has the words male and female, so classes must be much of the column."""
        lower = pc.ascii_lower(pc.ascii_trim(text, " \t\"'"))
        known = pa.array([level for each in self._classes.values() for level in each], cells.TEXT)
        hits = lower.filter(pc.is_in(lower, known))
        if 20 * len(hits) >= pc.not_equal(lower, "").true_count:
            self._note_levels(place, set(hits.unique().to_pylist()))

    def _note_levels(self, place: tuple[str, ...], seen: set[str]) -> None:
        for concept, known in self._classes.items():
            self.found |= {Disclosure(place, Sign.CLASS, concept, level) for level in seen & known}

    def _note(self, seen: object, place: tuple[str, ...], sign: Sign, concept: str = "") -> None:
        if seen:
            self.found.add(Disclosure(place, sign, concept))

    def in_metadata(self, spec: OutputSpec) -> Iterator[str]:
        for name, value in metadata_of(spec):
            text, scan = value.decode(errors="replace"), Scan((), self._width)
            scan.add(("",), pa.array([value if "\ufffd" in text else text]))
            if concept := self.named_in(f"{name} , {text}"):
                reason = f"mentions {concept!r}"
            elif concept := self.classes_among(re.split(r"""\s*["',;\[\]\n]\s*""", text)):
                reason = f"has the classes of {concept!r}"
            elif any(each.sign in (Sign.VECTORS, Sign.ENCODED) for each in scan.found):
                reason = "holds vectors or long encoded data"
            else:
                continue
            yield (
                f"The file's {name!r} metadata {reason}, and is copied as it is. If it says "
                f"anything about the rows, add --drop {name!r}."
            )

    def in_paths(self, paths: Iterable[str]) -> Iterator[str]:
        parts = {part for path in paths for part in PurePosixPath(path).with_suffix("").parts}
        telling = sorted(
            part for part in parts if "=" in part and self.named_in(part.split("=")[0])
        )
        words = [
            word for part in parts for word in (part.split("=")[-1], *re.split(r"[\W_]", part))
        ]
        fix = "Write one file instead, or partition the input by something else."
        if telling:
            yield f"The folder names {listed(telling, most=4)} still give the concept away. {fix}"
        elif concept := self.classes_among(words):
            yield f"The names of the shards or their folders hold the classes of {concept!r}. {fix}"


def warnings(found: Collection[Disclosure]) -> Iterator[str]:
    """One for each place that does not lie within another."""
    named = set()
    for place, sign, concept, _ in sorted(found):
        one_class = (
            sign is Sign.CLASS and sum(each[:3] == (place, sign, concept) for each in found) < 2
        )
        if one_class or any(place[:end] in named for end in range(1, len(place) + 1)):
            continue
        named.add(place)
        name = dotted(place)
        reason = {
            Sign.VECTORS: f"{name!r} also holds vectors, which may give the concept away",
            Sign.CONCEPT: f"{name!r} is a concept",
            Sign.NAME: f"{name!r} is named like {concept!r}",
            Sign.KEY: f"{place[0]!r} has a key named like {concept!r}",
            Sign.CLASS: f"{name!r} holds the classes of {concept!r}",
            Sign.ENCODED: f"{name!r} has long encoded cells, as if it holds vectors or pictures",
            Sign.TEXT: f"{name!r} holds free text, which anyone can read or embed again",
        }[sign]
        yield f"The column {reason}, and is copied unerased. To leave it out, add --drop {name!r}."


def metadata_of(spec: OutputSpec) -> Iterator[tuple[str, bytes]]:
    """What the output says about itself and its columns, in the input's words."""
    for key, value in spec.schema.metadata.items():
        if key == b"pandas":  # the rest only describes the columns
            yield "pandas", str(spec.schema.pandas_metadata.get("attributes", "")).encode()
        elif key not in (PROVENANCE, HUGGING_FACE, SPARK_SCHEMA):
            yield key.decode(errors="replace"), value
    for field in spec.schema:
        for key, value in (field.metadata or {}).items():
            if not key.startswith((b"kram.", b"PARQUET:", b"ARROW:")):
                yield key.decode(errors="replace"), value
    for attributes in spec.attributes.values():
        for name, value in attributes.items():
            if not isinstance(value, (bytes, np.void)):
                value = str(value).encode(errors="replace")
            yield name, bytes(value)
