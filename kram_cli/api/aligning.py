"""`kram_cli.align`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from kram_cli.api.inputs import as_dataset, as_queries, public
from kram_cli.core.errors import GateFailed, GateUndecided, KramError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kram_cli.api.inputs import Labels
    from kram_cli.erasers.eraser import Eraser
    from kram_cli.measure.neighbours import Alignment
    from kram_cli.measure.search import Qrels


@public
def align(
    before: ArrayLike,
    after: ArrayLike,
    k: Any = 10,
    *,
    metric: str = "l2",
    queries: int | None = None,
    match: ArrayLike | None = None,
    concepts: Labels | None = None,
    ids: ArrayLike | None = None,
    query_file: ArrayLike | Mapping[str, ArrayLike] | None = None,
    qrels: Qrels | None = None,
    model: Eraser | None = None,
    min_recall: float | None = None,
    seed: int = 0,
) -> Alignment:
    """Measure how many nearest neighbours, and search results, are the same in two spaces.

    Args:
        before, after: The same rows in the same order, at any widths.
        k: A number of neighbours, a share such as "50%", or a list of them.
        metric: "l2" or "cosine", for the neighbours. Search is by cosine.
        queries: How many rows to take as queries.
        match: Equal for rows that should find each other.
        concepts: Classes, for the results' skew and for `match`.
        ids, query_file, qrels: As for `audit`.
        model: The eraser that made `after`, to search with erased queries too.
        min_recall: Raise `KramError` unless recall with raw queries is shown to reach this.

    Returns:
        An object with `scores`, `search` and `to_dict()`.

    Example:
        >>> found = kram_cli.align(x, 2 * x)
        >>> found.scores[0].score, found.search.raw_queries.recall
        (1.0, 1.0)
    """
    import numpy as np

    from kram_cli.data.arrays import as_rows
    from kram_cli.measure.alignment import align_and_search
    from kram_cli.measure.space import VectorSpace

    rows = as_dataset(as_rows(before, "before"), concepts, None, None, match, ids=ids)
    if len(z := as_rows(after, "after")) != len(rows):
        raise KramError(
            f"before has {len(rows):,} rows and after has {len(z):,}. "
            "Give the same rows in the same order."
        )
    result = align_and_search(
        VectorSpace.of(rows.vectors),
        VectorSpace.of(z),
        np.array(k, object).ravel().tolist(),
        as_queries(query_file, qrels),
        erase=model.transform if model else None,
        ids=rows.ids, matches=rows.matches, concepts=rows.concepts, metric=metric, count=queries,
        seed=seed,
    )  # fmt: skip
    for floor, verdict in result.verdicts(None, min_recall).items():
        if verdict != "pass":
            raise (GateFailed if verdict == "fail" else GateUndecided)(f"{floor}: {verdict}.")
    return result
