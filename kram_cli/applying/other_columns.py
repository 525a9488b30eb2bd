"""What, besides the erased vectors, would still give a concept away."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from kram_cli.io import provenance, vectors
from kram_cli.io.choice import candidates
from kram_cli.io.names import leaf, listed
from kram_cli.io.readers.table import Table
from kram_cli.io.writers.spec import SPARK_SCHEMA, OutputSpec

_PEEK = 256
_WORD = re.compile(r"[^\W_]+")
_COMMON = {"true", "false", "yes", "no", "y", "n", "other", "unknown", "none"}


def _words(text: str) -> str:
    """userAge, 'user age' and USER_AGE alike, with a space at each end."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)", " ", text)
    return f" {' '.join(_WORD.findall(spaced))} ".casefold()


class Clues:
    """The names and classes of a model's concepts."""

    def __init__(self, concepts: Sequence[dict[str, Any]]) -> None:
        columns = [leaf(name) for concept in concepts for name in concept["columns"]]
        self._names = {_words(name): name for name in columns}
        # Classes such as 0 and 1, or yes and no, are in too many columns to be a clue.
        self._classes = {
            concept["name"]: levels
            for concept in concepts
            if concept["kind"] == "categorical"
            and (levels := {str(level).casefold() for level in concept["levels"]} - _COMMON)
            and not all(re.fullmatch(vectors.NUMBER, level) for level in levels)
        }

    def named_in(self, text: str) -> str | None:
        words = _words(text)
        return next((name for key, name in self._names.items() if key in words), None)

    def classes_in(self, values: Sequence[object]) -> str | None:
        seen = {str(value).casefold() for value in values}
        return next(
            (name for name, levels in self._classes.items() if len(seen & levels) > 1), None
        )


def in_columns(table: Table, spec: OutputSpec, clues: Clues) -> Iterator[str]:
    kept = list(spec.carried.values())
    others = [each for each in candidates(table) if set(each.columns) <= set(kept)]
    for other in others:
        yield (
            f"{other.name!r} also holds vectors, which are copied unerased and may give the "
            f"concept away. Erase them with a model of their own, or add --drop {other.name!r}."
        )
    rest = [name for name in kept if not any(name in other.columns for other in others)]
    head = next(table.read(rest, _PEEK), None) if rest else None
    for name in rest:
        field = table.schema.field(name)
        values = head[name].to_pylist() if head and not pa.types.is_temporal(field.type) else []
        if concept := clues.named_in(leaf(name)):
            reason = "is a concept" if name == concept else f"is named like {concept!r}"
        elif concept := clues.named_in(" , ".join(key for value in values for key in _keys(value))):
            reason = f"has a key named like {concept!r}"
        elif concept := clues.classes_in(values):
            reason = f"holds the classes of {concept!r}"
        else:
            continue
        yield f"The column {name!r} {reason}, and is copied. To leave it out, add --drop {name!r}."


def _keys(value: object) -> Iterator[str]:
    """The keys in a struct, a map, JSON, or text such as gender=f."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        yield from re.findall(r"(\w{1,64})(?:\\?[\"']\s*:|=)", value[:100_000])
    elif isinstance(value, dict):
        yield from map(str, value)
        yield from _keys(list(value.values()))
    elif isinstance(value, tuple):  # an entry of a map
        yield from _keys(dict([value]))
    elif isinstance(value, list):
        for item in value:
            yield from _keys(item)


def in_metadata(spec: OutputSpec, clues: Clues) -> Iterator[str]:
    for key, value in spec.schema.metadata.items():
        text = value.decode(errors="replace")
        if key == b"pandas":  # the rest only describes the columns
            text = str(spec.schema.pandas_metadata.get("attributes", ""))
        elif key in (provenance.KEY.encode(), b"huggingface", SPARK_SCHEMA):
            continue
        name = key.decode(errors="replace")
        if concept := clues.named_in(f"{name} , {text}"):
            yield (
                f"The file's {name!r} metadata mentions {concept!r}, and is copied as it is. "
                "Remove it from the input if it says anything about the rows."
            )


def in_paths(paths: Sequence[str], clues: Clues) -> Iterator[str]:
    parts = {part for path in paths for part in PurePosixPath(path).with_suffix("").parts}
    telling = sorted(part for part in parts if "=" in part and clues.named_in(part.split("=")[0]))
    fix = "Write one file instead, or partition the input by something else."
    if telling:
        yield f"The folder names {listed(telling, most=4)} still give the concept away. {fix}"
    elif concept := clues.classes_in([word for part in parts for word in re.split(r"[\W_]", part)]):
        yield f"The names of the shards or their folders hold the classes of {concept!r}. {fix}"
