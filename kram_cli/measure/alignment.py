"""All that `align` measures of two sets of the same rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.core.runtime import Progress, no_progress
from kram_cli.data.concepts import Concept
from kram_cli.measure.neighbours import Alignment, align_sides
from kram_cli.measure.search import Queries, Search
from kram_cli.measure.space import VectorSpace


def align_and_search(
    before: VectorSpace,
    after: VectorSpace,
    ks: Sequence[int | str],
    queries: Queries,
    *,
    erase: Callable[[np.ndarray], np.ndarray] | None,
    ids: np.ndarray | None,
    matches: np.ndarray | None,
    concepts: Sequence[Concept],
    metric: str,
    count: int | None,
    seed: int,
    progress: Progress = no_progress,
) -> Alignment:
    """`count` is how many of the rows are queries, where the user has given none."""
    result = align_sides(
        before, after, ks, metric=metric, queries=count, seed=seed, progress=progress
    )
    if before.width == after.width:
        search = Search(before, queries, ids=ids, concepts=concepts, count=count, seed=seed)
        result = replace(result, search=search.of(after, erase))
    elif erase or queries.vectors is not None or queries.qrels is not None:
        raise KramError(
            "--model, --query-file and --qrels need vectors of one width on both sides."
        )
    if matches is None:
        return result
    from kram_cli.measure.retrieval import retrieval  # scipy, which takes a while to import

    found = retrieval(after, matches, concepts, before=before, queries=count, seed=seed)
    return replace(result, retrieval=found)
