"""`kram_cli.align`, and the work that `kram align` shares with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from kram_cli.api.inputs import Labels, as_dataset, as_queries, public
from kram_cli.core.errors import GateFailed, GateUndecided, KramError
from kram_cli.data.arguments import Arguments, shuffled_index
from kram_cli.data.arrays import as_rows
from kram_cli.data.dataset import Dataset
from kram_cli.measure import neighbours
from kram_cli.measure.neighbours import Alignment
from kram_cli.measure.search import Qrels, Queries, Search, affordable_queries, retrieval
from kram_cli.measure.space import VectorSpace

if TYPE_CHECKING:
    from kram_cli.erasers.eraser import Eraser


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
    missing: Any = (),
    by_position: bool = False,
    query_file: ArrayLike | Mapping[str, ArrayLike] | None = None,
    qrels: Qrels | None = None,
    model: Eraser | None = None,
    min_score: float | None = None,
    min_recall: float | None = None,
    seed: int = 0,
) -> Alignment:
    """Measure how many nearest neighbours, and search results, are the same in two spaces.

    Args:
        before, after: The same rows in the same order, at any widths.
        k: A number of neighbours, a share such as "50%", or a list of them.
        model: The eraser that made `after`, to search with erased queries too.
        min_score, min_recall: Raise `KramError` unless every A_k, or recall, is shown to reach it.
        The other keywords are as for `audit`, or as the options of `kram align`.

    Returns:
        An object with `scores`, `search` and `to_dict()`.

    Example:
        >>> found = kram_cli.align(x, 2 * x)
        >>> found.scores[0].score, found.search.raw_queries.recall
        (1.0, 1.0)
    """
    if not by_position:
        shuffled_index(before, [after, concepts, match, ids])
    x = as_rows(before, "before")
    rows = as_dataset(x, concepts, match=match, ids=ids, missing=missing, by_position=True)
    z = Arguments(len(x), ()).counted(as_rows(after, "after"), "after")
    result = align_spaces(
        VectorSpace.of(x),
        VectorSpace.of(z),
        rows,
        ks=[k] if isinstance(k, str) or not hasattr(k, "__iter__") else [*k],
        metric=metric,
        count=queries,
        searches=as_queries(query_file, qrels),
        model=model,
        floors=(min_score, min_recall),
        seed=seed,
    )
    if result.verdict in ("fail", "inconclusive"):
        error = GateFailed if result.verdict == "fail" else GateUndecided
        raise error(" ".join(sentence for _, sentence in result.floors))
    return result


def align_spaces(
    before: VectorSpace,
    after: VectorSpace,
    rows: Dataset,
    *,
    ks: Sequence[int | str],
    metric: str,
    count: int | None,
    searches: Queries,
    model: Eraser | None,
    floors: tuple[float | None, float | None],
    seed: int,
) -> Alignment:
    """Compare neighbours, search results and matches. `rows` has the paired rows' labels."""
    min_score, min_recall = floors
    wanted = (model, min_recall, searches.vectors, searches.qrels)
    if before.width != after.width and any(each is not None for each in wanted):
        raise KramError("--model, --min-recall, --query-file and --qrels need rows of one width.")
    result = neighbours.align(
        before, after, ks, metric=metric, queries=count, ids=rows.ids, seed=seed
    )
    result = replace(result, min_score=min_score, min_recall=min_recall)
    if rows.matches is not None:
        found = retrieval(
            after, rows.matches, rows.concepts, before=before, queries=count, seed=seed
        )
        result = replace(result, retrieval=found)
    if before.width != after.width:
        return result
    if count and min_recall is None:  # Only a floor needs a narrower interval.
        count = min(count, affordable_queries(len(rows)))
    search = Search(before, searches, ids=rows.ids, concepts=rows.concepts, count=count, seed=seed)
    return replace(result, search=search.of(after, model.transform if model else None))
