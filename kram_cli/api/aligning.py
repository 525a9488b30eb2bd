"""`kram_cli.align`, and the work that `kram align` shares with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from kram_cli.api.inputs import as_queries, public
from kram_cli.core.errors import GateFailed, GateUndecided, KramError
from kram_cli.core.runtime import Progress, no_progress

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kram_cli.api.inputs import Labels
    from kram_cli.data.building import Columns
    from kram_cli.erasers.eraser import Eraser
    from kram_cli.measure.neighbours import Alignment
    from kram_cli.measure.search import Qrels, Queries
    from kram_cli.measure.space import VectorSpace


@dataclass(frozen=True, kw_only=True)
class AlignOptions:
    """The options of `kram align` that do not say where the rows are."""

    ks: Sequence[int | str]
    metric: str
    queries: int | None
    searches: Queries
    model: Eraser | None
    min_score: float | None
    min_recall: float | None
    seed: int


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
        metric: "l2" or "cosine", for the neighbours. Search is by cosine.
        queries: How many rows to take as queries.
        match: Equal for rows that should find each other.
        concepts: Classes, each of which gets a recall of its own.
        ids, missing, by_position, query_file, qrels: As for `audit`.
        model: The eraser that made `after`, to search with erased queries too.
        min_score: Raise `KramError` unless every A_k is shown to reach this.
        min_recall: Raise `KramError` unless recall with raw queries is shown to reach this.

    Returns:
        An object with `scores`, `search` and `to_dict()`.

    Example:
        >>> found = kram_cli.align(x, 2 * x)
        >>> found.scores[0].score, found.search.raw_queries.recall
        (1.0, 1.0)
    """
    import numpy as np

    from kram_cli.data.arguments import ArgumentReader, gatherer, pandas_order
    from kram_cli.data.arrays import as_rows
    from kram_cli.data.building import Columns
    from kram_cli.measure.space import VectorSpace

    sides = as_rows(before, "before"), as_rows(after, "after")
    if len(sides[0]) != len(sides[1]):
        raise KramError(
            f"before has {len(sides[0]):,} rows and after has {len(sides[1]):,}. "
            "Give the same rows in the same order."
        )
    if not by_position:
        pandas_order({"before": before, "after": after, "concepts": concepts, "match": match})
    reader = ArgumentReader(len(sides[0]), missing)
    columns = Columns(
        rows=len(sides[0]),
        vectors=gatherer(sides[0]),
        batches=lambda: [sides[0]],
        concepts=reader.labels(concepts, "concept"),
        matches=reader.keys(match, "match"),
        ids=reader.ids(ids),
    )
    options = AlignOptions(
        ks=np.array(k, object).ravel().tolist(),
        metric=metric,
        queries=queries,
        searches=as_queries(query_file, qrels),
        model=model,
        min_score=min_score,
        min_recall=min_recall,
        seed=seed,
    )
    result = align_spaces(VectorSpace.of(sides[0]), VectorSpace.of(sides[1]), columns, options)
    for floor, verdict in result.floors.items():
        if verdict == "fail":
            raise GateFailed(f"{floor}, and it is not.")
    if result.verdict == "inconclusive":
        raise GateUndecided("The sample cannot tell whether the floor is reached. Raise --queries.")
    return result


def align_spaces(
    before: VectorSpace,
    after: VectorSpace,
    columns: Columns,
    options: AlignOptions,
    progress: Progress = no_progress,
) -> Alignment:
    """Compare neighbours, search results and matches. `columns` describes the rows of `before`."""
    import numpy as np

    from kram_cli.data.labels import as_codes, as_text
    from kram_cli.measure import neighbours
    from kram_cli.measure.retrieval import retrieval
    from kram_cli.measure.search import Search, affordable_queries

    searches = options.searches
    wanted = (options.model, options.min_recall, searches.vectors, searches.qrels)
    if before.width != after.width and any(each is not None for each in wanted):
        raise KramError(
            "--model, --min-recall, --query-file and --qrels need vectors of one width, "
            "before and after."
        )
    paired = np.flatnonzero(before.pairs >= 0)
    concepts = [labels.concept(paired) for labels in columns.concepts]
    count = options.queries
    seed = options.seed
    result = neighbours.align(
        before,
        after,
        options.ks,
        metric=options.metric,
        queries=count,
        seed=seed,
        progress=progress,
    )
    if columns.matches is not None:
        matches = as_codes(columns.matches[paired])
        found = retrieval(after, matches, concepts, before=before, queries=count, seed=seed)
        result = replace(result, retrieval=found)
    ids = None
    if columns.ids is not None:
        ids = None if searches.qrels is None else as_text(columns.ids.take(paired), null="")
        named = (replace(row, id=columns.ids[row.row].as_py() or "") for row in result.most_changed)
        result = replace(result, most_changed=tuple(named))
    if before.width == after.width:
        if count and options.min_recall is None:  # Only a floor needs a narrower interval.
            count = min(count, affordable_queries(len(paired)))
        search = Search(before, searches, ids=ids, concepts=concepts, count=count, seed=seed)
        erase = options.model.transform if options.model else None
        result = replace(result, search=search.of(after, erase))
    return replace(
        result,
        min_score=options.min_score,
        min_recall=options.min_recall,
        warnings=tuple(columns.doubts),
    )
