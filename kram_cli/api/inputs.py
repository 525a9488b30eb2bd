"""The arguments of the Python API, turned into the columns that `build_dataset` checks."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar, cast

from kram_cli.core.errors import KramError
from kram_cli.core.runtime import torch_defaults

if TYPE_CHECKING:
    from collections.abc import Sequence

    import numpy as np
    from numpy.typing import ArrayLike

    from kram_cli.data.concepts import Concept
    from kram_cli.data.dataset import Dataset
    from kram_cli.measure.search import Queries

    Labels = ArrayLike | Mapping[str, ArrayLike]

Function = TypeVar("Function", bound=Callable[..., Any])
_PLURALS = {"group": "groups", "concept": "concepts", "task": "tasks", "id": "ids"}
_KEYWORDS = _PLURALS | {"lambda": "lambda_", "by-position": "by_position=True"}
_FLAG = r"(?<![\w'-])--"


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
    """Reword a message for Python: `--missing -99` becomes `missing=[-99]`.

    Advice on options that only files have, such as `--embedding`, is left out.
    """
    first, *advice = re.split(r"(?<=\.) (?=[A-Z-])", message)
    for_files = re.compile(rf"{_FLAG}(embedding|labels|max-rows|force|verbose)\b")
    message = " ".join([first, *(each for each in advice if not for_files.search(each))])
    message = message.replace("repeat --concept for", "give a concept for")
    value = r"""'[^']*'|"[^"]*"|-?\d[\d.e+-]*(?<=\d)"""

    def as_list(flags: re.Match[str]) -> str:
        return f"`missing=[{', '.join(re.findall(f'--missing ({value})', flags[0]))}]`"

    def as_keyword(flag: re.Match[str]) -> str:
        return f"`{_KEYWORDS.get(flag[1], flag[1].replace('-', '_'))}`"

    message = re.sub(rf"{_FLAG}missing ({value})( --missing ({value}))*", as_list, message)
    return re.sub(rf"{_FLAG}([a-z][a-z-]*)(?: (?:COLUMN|FILE|INPUT)\b)?", as_keyword, message)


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
    """Check the arguments as the commands check a file. `like` is as in the loader's `Request`."""
    from dataclasses import replace

    from kram_cli.data.arguments import ArgumentReader, gatherer, pandas_order
    from kram_cli.data.arrays import as_numbers, as_rows
    from kram_cli.data.building import Columns, Selection, build_dataset

    stored = as_numbers(x)
    vectors = as_rows(stored)
    raw = None if original is None else as_rows(original, "original")
    reader = ArgumentReader(len(vectors), missing)
    if raw is not None:
        reader.check_length(raw, "original")
    paired = {"x": x, "concepts": concepts, "tasks": tasks, "by": by, "original": original}
    paired |= {"groups": groups, "match": match, "ids": ids, "text": text}
    columns = Columns(
        rows=len(vectors),
        vectors=gatherer(vectors),
        batches=lambda: [vectors],
        floats=stored.dtype.kind == "f",
        concepts=reader.like(concepts, like) if like else reader.labels(concepts, "concept"),
        tasks=reader.labels(tasks, "task"),
        by=reader.labels(by, "by", "categorical"),
        groups=reader.keys(groups, "groups"),
        matches=reader.keys(match, "match"),
        ids=reader.ids(ids),
        texts=None if text is None else gatherer(reader.texts(text, "text")),
        original=None if raw is None else gatherer(raw),
        order_confirmed=by_position,
        shuffled_index=None if by_position else pandas_order(paired),
    )
    data = build_dataset(columns, Selection(skip=skip))
    warnings = tuple(map(without_flags, data.warnings))
    doubts = tuple(map(without_flags, data.blocking_warnings))
    return replace(data, warnings=warnings, blocking_warnings=doubts)


def as_queries(vectors: Any, qrels: Any) -> Queries:
    """`vectors` is a matrix, or a mapping from the queries' ids to their vectors."""
    from kram_cli.data.arrays import as_rows
    from kram_cli.measure.search import Queries

    if qrels is not None:
        qrels = {str(query): {str(k): v for k, v in rows.items()} for query, rows in qrels.items()}
    if isinstance(vectors, Mapping):
        return Queries(as_rows([*vectors.values()], "query_file"), [*map(str, vectors)], qrels)
    return Queries(None if vectors is None else as_rows(vectors, "query_file"), None, qrels)
