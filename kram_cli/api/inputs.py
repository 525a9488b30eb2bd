"""The arguments of the Python API, checked and turned into a `Dataset`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from kram_cli.errors import KramError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

    from kram_cli.concepts import Concept
    from kram_cli.dataset import Dataset

    Labels = ArrayLike | Mapping[str, ArrayLike]


def as_dataset(
    x: ArrayLike,
    concepts: Labels,
    tasks: Labels | None,
    groups: ArrayLike | None,
    match: ArrayLike | None,
    by: Labels | None = None,
) -> Dataset:
    from kram_cli.arrays import as_rows
    from kram_cli.dataset import Dataset
    from kram_cli.splits import separate

    n = len(rows := as_rows(x))
    grouped = as_codes(groups, "groups", n)
    return Dataset(
        rows,
        as_concepts({} if concepts is None else concepts, "concept", n),
        as_concepts(tasks, "task", n),
        None if grouped is None else separate(grouped, grouped < 0),
        as_codes(match, "match", n),
        as_concepts(by, "by", n, "categorical"),
    )


def as_concepts(
    labels: Labels | None, name: str, rows: int, kind: Any = None
) -> tuple[Concept, ...]:
    from kram_cli.arrays import untensored
    from kram_cli.concepts import combine, make_concept, parse_spec

    if labels is None:
        return ()
    named = labels if isinstance(labels, Mapping) else {name: labels}
    if not named:
        raise KramError(f"No {name} was given. Give an array of labels for at least one.")
    made = []
    for spec, values in named.items():
        (title, stated), values = parse_spec(spec), untensored(values)
        parts = title.split("+")
        if len(parts) > 1 and isinstance(values, tuple) and len(values) == len(parts):
            each = (as_concepts({p: v}, p, rows)[0] for p, v in zip(parts, values, strict=True))
            made.append(combine(title, list(each)))
        else:
            made.append(make_concept(title, values, kind or stated))
        made[-1].check_rows(rows)
    return tuple(made)


def as_codes(values: ArrayLike | None, name: str, rows: int) -> np.ndarray | None:
    """(n,) equal for equal values, and -1 for None and NaN."""
    import numpy as np

    from kram_cli.arrays import untensored
    from kram_cli.concepts import missing_labels
    from kram_cli.splits import factorize

    if values is None:
        return None
    values = untensored(values)
    array = np.asarray(values) if hasattr(values, "dtype") else np.array(values, dtype=object)
    if array.shape != (rows,):
        raise KramError(f"{name} has shape {array.shape}. Give one for each row of x.")
    return np.where(missing_labels(array), -1, factorize(array))
