"""The arguments of the Python API, read as the columns of a file are."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from kram_cli.core.errors import KramError
from kram_cli.core.runtime import torch_defaults
from kram_cli.data.arguments import Arguments, shuffled_index
from kram_cli.data.arrays import as_numbers, as_rows
from kram_cli.data.building import Selection, build_dataset, with_people
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.data.doubts import Facts
from kram_cli.measure.search import Queries

Labels = ArrayLike | Mapping[str, ArrayLike]
Function = TypeVar("Function", bound=Callable[..., Any])
_FLAG = r"(?<![\w'-])--"
_VALUE = r"""('[^']*'|"[^"]*"|-?\d[\d.e+-]*(?<=\d))"""
_REWORDINGS = {
    rf"(?<=\.) [^.]*{_FLAG}(embedding|labels|max-rows|force|verbose)\b[^.]*\.": "",
    r"repeat --concept for": "give a concept for",
    rf"{_FLAG}missing {_VALUE}": r"`missing=[\1]`",
    r"\]` `missing=\[": ", ",
    rf"{_FLAG}by-position": "`by_position=True`",
    rf"{_FLAG}(group|concept|task|id)\b( COLUMN)?": r"`\1s`",
    rf"{_FLAG}lambda\b": "`lambda_`",
}


def public(function: Function) -> Function:
    """Run under torch's defaults with a plain seed, and name keywords in errors, not flags."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if "seed" in keywords:
            if not (isinstance(seed := keywords["seed"], Integral) and 0 <= int(seed) < 2**63):
                raise KramError(f"seed must be a whole number from 0, not {seed!r}.")
            keywords["seed"] = int(seed)
        try:
            with torch_defaults():
                return function(*arguments, **keywords)
        except KramError as error:
            error.args = (without_flags(error.message),)
            raise

    return cast(Function, call)


def without_flags(message: str) -> str:
    """Reword a message for Python, and leave out its advice on options that only files have."""
    for pattern, replacement in _REWORDINGS.items():
        message = re.sub(pattern, replacement, message)
    flag = rf"{_FLAG}([a-z][a-z-]*)( (COLUMN|FILE|INPUT)\b)?"
    return re.sub(flag, lambda found: f"`{found[1].replace('-', '_')}`", message)


def as_dataset(
    x: ArrayLike,
    concepts: Labels | None = None,
    tasks: Labels | None = None,
    groups: ArrayLike | None = None,
    match: ArrayLike | None = None,
    by: Labels | None = None,
    ids: ArrayLike | None = None,
    *,
    original: ArrayLike | None = None,
    text: ArrayLike | None = None,
    missing: Any = (),
    by_position: bool = False,
    skip: Callable[[np.ndarray], np.ndarray] | None = None,
    like: Sequence[Concept] = (),
) -> Dataset:
    """Check the arguments as the commands check a file. `Selection` explains `skip` and `like`."""
    stored = as_numbers(x)
    vectors = as_rows(stored)
    reader = Arguments(len(vectors), missing)
    fields = {
        "vectors": vectors,
        "ids": reader.text(ids, "ids", ""),
        "texts": reader.text(text, "text"),
    }
    if original is not None:
        fields["original"] = reader.counted(as_rows(original, "original"), "original")
    whole = Dataset(
        vectors=vectors[:, :0],
        concepts=reader.concepts(concepts, "concept", like=like),
        tasks=reader.concepts(tasks, "task"),
        by=reader.concepts(by, "by", "categorical"),
        groups=reader.codes(groups, "groups"),
        groups_are_visible=groups is not None,
        matches=reader.codes(match, "match"),
    )
    paired = [concepts, tasks, by, groups, match, ids, text, original]
    shuffled = None if by_position else shuffled_index(x, paired)

    def read(rows: np.ndarray) -> dict[str, Any]:
        chosen = rows if len(rows) < len(vectors) else slice(None)  # A slice copies nothing.
        return {name: values[chosen] for name, values in fields.items() if values is not None}

    data = build_dataset(
        with_people(whole, reader.text(ids, "ids"), visible=True),
        Selection(skip=skip, like=tuple(like)),
        [vectors],
        read,
        Facts(by_position, shuffled, floats=stored.dtype.kind == "f"),
    )
    doubts = tuple(map(without_flags, data.blocking_warnings))
    return replace(
        data, warnings=tuple(map(without_flags, data.warnings)), blocking_warnings=doubts
    )


def as_queries(vectors: Any, qrels: Any) -> Queries:
    """`vectors` is a matrix, or a mapping from the queries' ids to their vectors."""
    if qrels is not None:
        qrels = {str(query): {str(k): v for k, v in rows.items()} for query, rows in qrels.items()}
    if isinstance(vectors, Mapping):
        return Queries(as_rows([*vectors.values()], "query_file"), [*map(str, vectors)], qrels)
    return Queries(None if vectors is None else as_rows(vectors, "query_file"), None, qrels)
