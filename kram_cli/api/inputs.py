"""The arguments of the Python API, checked and turned into a `Dataset`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar, cast

from kram_cli.core.errors import KramError
from kram_cli.core.runtime import torch_defaults

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

    from kram_cli.data.concepts import Concept
    from kram_cli.data.dataset import Dataset
    from kram_cli.measure.search import Queries

    Labels = ArrayLike | Mapping[str, ArrayLike]

Function = TypeVar("Function", bound=Callable[..., Any])
_PARAMETERS = {"group": "groups", "concept": "concepts", "task": "tasks", "id": "ids"}
_PARAMETERS |= {"lambda": "lambda_", "embedding": "x", "missing": "None"}


def public(function: Function) -> Function:
    """Run under torch's defaults with a plain seed, and name parameters in errors, not flags."""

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
            error.args = (without_flags(str(error)),)
            raise

    return cast(Function, call)


def without_flags(message: str) -> str:
    """`--max-leakage X` becomes `max_leakage`."""

    def parameter(flag: re.Match) -> str:
        return f"`{_PARAMETERS.get(flag[1], flag[1].replace('-', '_'))}`"

    return re.sub(r"(?<![\w'-])--([a-z][a-z-]*)(?: (?:COLUMN|FILE|INPUT)\b)?", parameter, message)


def as_dataset(
    x: ArrayLike,
    concepts: Labels | None,
    tasks: Labels | None,
    groups: ArrayLike | None,
    match: ArrayLike | None = None,
    by: Labels | None = None,
    ids: ArrayLike | None = None,
) -> Dataset:
    from kram_cli.data.arrays import as_rows
    from kram_cli.data.dataset import Dataset
    from kram_cli.data.splits import separate

    n = len(rows := as_rows(x))
    grouped = as_codes(groups, "groups", n)
    return Dataset(
        rows,
        as_concepts(concepts, "concept", n),
        as_concepts(tasks, "task", n),
        None if grouped is None else separate(grouped, grouped < 0),
        as_codes(match, "match", n),
        as_concepts(by, "by", n, "categorical"),
        ids=as_texts(ids, "ids", n),
        total_rows=n,
    )


def as_concepts(labels: Any, name: str, rows: int, kind: Any = None) -> tuple[Concept, ...]:
    from kram_cli.data.arrays import as_labels
    from kram_cli.data.concepts import combine, make_concept, parse_spec

    if labels is None:
        return ()
    if hasattr(labels, "column_names"):  # an Arrow table
        labels = {column: labels[column] for column in labels.column_names}
    named = labels if isinstance(labels, Mapping) else {name: labels}
    if not named:
        raise KramError(f"No {name} was given. Give an array of labels for at least one.")
    made = []
    for spec, values in named.items():
        title, stated = parse_spec(str(spec))
        parts = title.split("+")
        if len(parts) > 1 and isinstance(values, tuple) and len(values) == len(parts):
            each = (as_concepts({p: v}, p, rows)[0] for p, v in zip(parts, values, strict=True))
            made.append(combine(title, list(each)))
        else:
            declared = str(getattr(values, "dtype", None) or getattr(values, "type", "")).lower()
            if declared.startswith(("categor", "dictionary", "enum")):  # pandas, Arrow, polars
                stated = stated or "categorical"
            made.append(make_concept(title, as_labels(values), kind or stated))
        made[-1].check_rows(rows)
    return tuple(made)


def _column(values: ArrayLike, name: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The (n,) values, and where they are None or NaN."""
    import numpy as np

    from kram_cli.data.arrays import as_labels
    from kram_cli.data.concepts import missing_labels

    values = as_labels(values)
    array = np.asarray(values) if hasattr(values, "dtype") else np.array(values, dtype=object)
    if array.shape != (rows,):
        raise KramError(f"{name} has shape {array.shape}. Give one for each row of x.")
    return array, missing_labels(array)


def as_codes(values: ArrayLike | None, name: str, rows: int) -> np.ndarray | None:
    """(n,) equal for equal values, and -1 for None and NaN."""
    import numpy as np

    from kram_cli.data.splits import factorize

    if values is None:
        return None
    array, missing = _column(values, name, rows)
    return np.where(missing, -1, factorize(array))


def as_texts(values: ArrayLike | None, name: str, rows: int) -> np.ndarray | None:
    """(n,) str, and empty for None and NaN."""
    import numpy as np

    if values is None:
        return None
    array, missing = _column(values, name, rows)
    return np.where(missing, "", np.array([*map(str, array.tolist())], object))


def as_queries(vectors: Any, qrels: Any) -> Queries:
    """`vectors` is a matrix, or a mapping from the queries' ids to their vectors."""
    from kram_cli.data.arrays import as_rows
    from kram_cli.measure.search import Queries

    if qrels is not None:
        qrels = {str(query): {str(k): v for k, v in rows.items()} for query, rows in qrels.items()}
    if isinstance(vectors, Mapping):
        return Queries(as_rows([*vectors.values()], "query_file"), [*map(str, vectors)], qrels)
    return Queries(None if vectors is None else as_rows(vectors, "query_file"), None, qrels)
