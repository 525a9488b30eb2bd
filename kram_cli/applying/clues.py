"""How a concept, or a vector, shows in names, text and bytes."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.io import vectors
from kram_cli.io.names import leaf

_WORD = re.compile(r"[^\W_]+")
_COMMON = {"true", "false", "yes", "no", "y", "n", "other", "unknown", "none"}
_LEAST_SHARE = 0.05
"""Of a column's cells that are classes. Any vocabulary has the words male and female, once each."""
_MOST_SPELLED_CLASSES = 200
"""Looked for inside text, where each makes the pattern longer."""
_KEYS_AT_ONCE = 128
"""In one pattern. A vector concept may have a thousand columns."""
_RUN = 32
"""Numbers in a row, or a vector's width if less, that are more than prose has."""
_NEEDLE = 16
"""A row's first values, by which a copy of it is known."""
_ENCODINGS = ("<f4", ">f4", "<f2", ">f2", "<f8", ">f8")
_SAMPLED_CELLS = 16


def _words(text: str) -> list[str]:
    """userAge, 'user age' and USER_AGE alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)", " ", text)
    return _WORD.findall(spaced.lower())


def _key_pattern(words: list[str]) -> str:
    """A key in JSON, or in text such as gender=f, with these words among its own."""
    rest = "".join(rf"[\W_]?{word}" for word in words[1:])
    start = rf"(?:^|[^A-Za-z])(?i:{words[0]})|[a-z]{words[0][0].upper()}(?i:{words[0][1:]})"
    return rf"""(?:{start})(?i:{rest})(?:[_\d]\w*|[A-Z][a-z]\w*)?(?:\\?["']\s*:|=)"""


def _classes(concept: dict[str, Any]) -> Iterator[tuple[str, Sequence[str]]]:
    """A concept's classes, and for one that combines several, each part's."""
    if concept["kind"] == "categorical":
        levels = [str(level) for level in concept["levels"]]
        yield concept["name"], levels
        if len(concept["columns"]) > 1:
            parts = (re.split(r"(?<!\\)\+", level) for level in levels)
            yield from zip(concept["columns"], zip(*parts, strict=False), strict=False)


class Clues:
    """A model's concepts and width. Cells are searched by Arrow, as every row is looked at."""

    def __init__(self, concepts: Sequence[dict[str, Any]], width: int) -> None:
        self.width = width
        self.columns = [name for concept in concepts for name in concept["columns"]]
        names = [leaf(name) for name in self.columns]
        fields = [field for name in names if re.search(r"[^\W\d]{3}", field := name.split(".")[-1])]
        self._names = {" ".join(_words(name)): name for name in (*names, *fields) if _words(name)}
        # Classes such as 0 and 1, or yes and no, are in too many columns to be a clue.
        self._classes = {
            name: levels
            for concept in concepts
            for name, spelled in _classes(concept)
            if (levels := {level.lower() for level in spelled} - _COMMON)
            and not all(re.fullmatch(vectors.NUMBER, level) for level in levels)
        }
        self._keys = {name: _key_pattern(words.split()) for words, name in self._names.items()}
        number = r"-?\d*\.?\d+(?:[eE][+-]?\d+)?\.?"
        between = r"""[\s,;"'\\)]+(?:np\.float\d+\()?"""
        self._numbers = rf"(?:{number}{between}){{{min(max(width, 4), _RUN) - 1}}}{number}"
        self._token = rf"[\w+/-]{{{min(max(width * 4 // 3, 16), 128)},}}"

    def named_in(self, text: str) -> str | None:
        words = f" {' '.join(_words(text))} "
        return next((name for key, name in self._names.items() if f" {key} " in words), None)

    def classes_among(self, words: Iterable[str]) -> str | None:
        """The concept of which there is more than one class."""
        seen = {word.lower() for word in words}
        return next((name for name, known in self._classes.items() if len(seen & known) > 1), None)

    def key_in(self, text: pa.Array) -> str | None:
        """The concept that some key is named like."""
        names = list(self._keys)
        for start in range(0, len(names), _KEYS_AT_ONCE):
            some = names[start : start + _KEYS_AT_ONCE]
            if len(hits := _matching(text, "|".join(map(self._keys.__getitem__, some)))):
                return next(name for name in some if len(_matching(hits[:1], self._keys[name])))
        return None

    def classes_in(self, text: pa.Array) -> Iterator[tuple[str, str]]:
        """Concepts and their classes, as whole cells or as the values of keys."""
        for concept, levels in self._classes.items():
            spellings = {form for each in levels for form in (each, each.upper(), each.title())}
            cells = pc.ascii_lower(pc.ascii_trim(text, " \t\"'"))
            hits = cells.filter(pc.is_in(cells, pc.ascii_lower(pa.array(spellings, text.type))))
            filled = pc.not_equal(cells, "").true_count
            if len(hits) < min(filled, max(_LEAST_SHARE * filled, len(hits.unique()) + 1)):
                hits = hits[:0]
            short = sorted(each for each in levels if len(each) < 64)[:_MOST_SPELLED_CLASSES]
            value = rf"""(?i)(?::\s*\[?\\?["']|=)(?P<level>{"|".join(map(re.escape, short))})"""
            value += r"""(?:$|[\\"'&;,])"""
            inside = pc.extract_regex(_matching(text, value), value).field(0)
            for level in (*hits.unique().to_pylist(), *inside.unique().to_pylist()):
                if level:
                    yield concept, level.lower()

    def vectors_in_text(self, text: pa.Array, rows: np.ndarray | None) -> bool:
        """As numbers, or as bytes in base64 or hexadecimal. `rows` has each cell's raw vector."""
        if len(_matching(text, self._numbers)):
            return True
        where = np.flatnonzero(pc.match_substring_regex(text, self._token).fill_null(False))
        token = re.compile(self._token.encode())
        cells = text.take(where).view(pa.large_binary()).to_pylist()
        blobs = [_decoded(max(token.findall(cell), key=len)) for cell in cells]
        return self._vectors_in(blobs, None if rows is None else rows[where])

    def vectors_in_bytes(self, cells: pa.Array, rows: np.ndarray | None) -> bool:
        where = np.flatnonzero(pc.binary_length(cells).fill_null(0).to_numpy() >= self.width)
        return self._vectors_in(
            cells.take(where).to_pylist(), None if rows is None else rows[where]
        )

    def _vectors_in(self, blobs: list[bytes], rows: np.ndarray | None) -> bool:
        """Whether some bytes are mostly arrays of floats, or any have their own row in them."""
        sample = blobs[:: len(blobs) // _SAMPLED_CELLS + 1]
        if 2 * sum(_are_floats(blob, min(self.width, _RUN)) for blob in sample) > len(sample):
            return True
        if rows is None or not blobs:
            return False
        starts = np.ascontiguousarray(rows[:, :_NEEDLE])
        varied = (np.diff(starts) != 0).sum(1) >= starts.shape[1] // 2  # not a run of zeros
        telling = np.flatnonzero(varied).tolist()
        with np.errstate(over="ignore", invalid="ignore"):
            forms = [starts.astype(kind) for kind in _ENCODINGS]
            forms += [starts.astype("i4").astype("i1")] if (starts % 1 == 0).all() else []
        for form in forms:
            data, size = form.tobytes(), form[0].nbytes
            if any(data[i * size : (i + 1) * size] in blobs[i] for i in telling):
                return True
        return False


def _matching(text: pa.Array, pattern: str) -> pa.Array:
    return text.filter(pc.match_substring_regex(text, pattern))


def _decoded(token: bytes) -> bytes:
    with suppress(ValueError):
        return bytes.fromhex(re.sub("^0?x", "", token.decode()))
    return base64.urlsafe_b64decode(token[: len(token) - (len(token) % 4 == 1)] + b"==")


def _are_floats(blob: bytes, least: int) -> bool:
    """Whether bytes end with floats of modest sizes and both signs, as chance and text do not."""
    for kind in map(np.dtype, ("<f4", ">f4", "<f8", ">f8")):
        if len(blob) >= least * kind.itemsize:
            values = np.frombuffer(blob[-least * kind.itemsize :], kind)
            with np.errstate(invalid="ignore"):
                sizes = np.abs(values)
                if ((sizes > 1e-8) & (sizes < 1e4)).all() and values.min() < 0 < values.max():
                    return True
    return False
