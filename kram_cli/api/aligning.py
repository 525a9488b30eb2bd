"""`kram_cli.align`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from kram_cli.api.inputs import as_codes, as_concepts

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kram_cli.api.inputs import Labels
    from kram_cli.measure.neighbours import Alignment


def align(
    before: ArrayLike,
    after: ArrayLike,
    k: int | str | Sequence[int | str] = 10,
    *,
    metric: str = "l2",
    queries: int | None = None,
    match: ArrayLike | None = None,
    concepts: Labels | None = None,
    seed: int = 0,
) -> Alignment:
    """The share of each row's `k` nearest neighbours that is the same in two spaces.

    With `match`, also how well each space finds the matches, overall and by class of `concepts`.
    """
    from kram_cli.arrays import as_rows
    from kram_cli.measure import neighbours, retrieval

    ks = k if isinstance(k, Sequence) and not isinstance(k, str) else [k]
    x, z = as_rows(before, "before"), as_rows(after, "after")
    classes, matches = as_concepts(concepts, "concept", len(x)), as_codes(match, "match", len(x))
    result = neighbours.align(x, z, ks, metric=metric, queries=queries, seed=seed)
    if matches is None:
        return result
    raw, erased = map(neighbours.VectorSpace.of, (x, z))
    found = retrieval.retrieval(erased, matches, classes, before=raw, queries=queries, seed=seed)
    return replace(result, retrieval=found)
