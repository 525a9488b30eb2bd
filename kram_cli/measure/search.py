"""What a search by cosine finds: its old top ten results, and each row's matches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.data.concepts import Concept
from kram_cli.measure.space import Hits, VectorSpace
from kram_cli.measure.verdict import Interval, mean_interval, share_interval

DEPTH = 10
_RERANKED = 100
_FEWEST_RESULTS = 30
"""A class with fewer of the old results has too noisy a recall to be called the worst."""

Qrels = Mapping[str, Mapping[str, float]]
"""For a query's id, the grade of each judged row's id."""
_MATCH_QUERIES = 3000
_FEWEST_QUERIES = 20  # for a class's matches to be listed


@dataclass(frozen=True, eq=False)
class Queries:
    """The user's own queries. Without `vectors`, some of the raw rows are the queries."""

    vectors: np.ndarray | None = None
    ids: Sequence[str] | np.ndarray | None = None
    qrels: Qrels | None = None


@dataclass(frozen=True)
class ClassRecall:
    concept: str
    value: str
    recall: float


@dataclass(frozen=True)
class Figures:
    """The results of one set of queries, compared with those among the untouched rows."""

    recall: float
    """The share of the old results that are still found."""
    recall_interval: Interval
    recall_in_100: float
    best_hit: float
    """The share of queries whose first result is still among the ten."""
    top_score: float
    """The median of the first results' cosines."""
    over_threshold: float
    """The share of queries with a result at or over the untouched rows' `top_score`."""
    by_class: dict[str, dict[str, float]]
    worst_class: ClassRecall | None
    skew: float | None
    """MaxSkew@10: the largest log ratio of a class's share of the results to that of the rows."""
    ndcg: float | None = None
    ndcg_change: Interval | None = None


@dataclass(frozen=True)
class SearchResult:
    queries: int
    sampled: bool
    """Whether the queries are a sample of the rows, and not all of them or the user's own."""
    before: Figures
    raw_queries: Figures
    erased_queries: Figures | None = None


def affordable_queries(rows: int) -> int:
    """Return how many queries a search among so many rows can take and still be quick."""
    return max(30_000_000 // rows, 300)


class Search:
    """One set of queries and their results among the raw rows, for any number of changed sets.

    `ids` and `concepts` are in the order of the pair numbers. `count` is how many of the rows are
    queries, where the user has given none.
    """

    def __init__(
        self,
        raw: VectorSpace,
        queries: Queries | None = None,
        *,
        ids: np.ndarray | None = None,
        concepts: Sequence[Concept] = (),
        count: int | None = None,
        seed: int = 0,
    ) -> None:
        queries = queries or Queries()
        self._ids = np.empty(0) if ids is None else ids
        self._concepts = [concept for concept in concepts if concept.categorical]
        self._own_rows = None
        if queries.vectors is None:
            rows = np.random.default_rng(seed).permutation(len(raw))
            if queries.qrels and ids is not None:
                rows = rows[[name in queries.qrels for name in ids[rows]]]
            self._own_rows = np.sort(rows[: count or min(1000, affordable_queries(len(raw)))])
            self.vectors = raw.gather(self._own_rows)
            queries = replace(queries, ids=None if ids is None else ids[self._own_rows])
        else:
            self.vectors = queries.vectors
        self._judged = _judgments(queries, self._ids)
        if raw.width != self.vectors.shape[1]:
            raise KramError(
                f"The queries have width {self.vectors.shape[1]:,} and the raw rows {raw.width:,}. "
                "Give queries from the same encoder."
            )
        self._before = self._top(raw, self.vectors, DEPTH)
        same = self._figures(self._before)
        self.untouched = replace(same, recall_interval=(1, 1), worst_class=None, ndcg_change=None)

    def of(
        self, changed: VectorSpace, erase: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> SearchResult:
        """Search the changed rows. With `erase`, the queries also go through that model."""
        queries = [self.vectors, erase(self.vectors)] if erase else [self.vectors]
        found = (self._figures(self._top(changed, each, _RERANKED)) for each in queries)
        sampled = self._own_rows is not None and len(self._own_rows) < len(changed)
        return SearchResult(len(self.vectors), sampled, self.untouched, *found)

    def _top(self, space: VectorSpace, queries: np.ndarray, depth: int) -> Hits:
        if self._own_rows is None:
            return space.nearest(queries, depth, "cosine")
        return space.nearest(queries, depth + 1, "cosine").without(self._own_rows)

    def _figures(self, found: Hits) -> Figures:
        old = self._before.rows
        top = found.rows[:, :DEPTH]
        same = old[:, :, None] == found.rows[:, None]
        kept = same[:, :, :DEPTH].any(2)
        scores, old_scores = (1 - hits.distances[:, 0] / 2 for hits in (found, self._before))
        by_class: dict[str, dict[str, float]] = {}
        reliable = []
        for concept in self._concepts:
            codes = concept.values[old]
            for code in np.unique(codes[codes >= 0]):
                value = concept.levels[code]
                recall = float(kept[codes == code].mean())
                by_class.setdefault(concept.name, {})[value] = recall
                if (codes == code).sum() >= _FEWEST_RESULTS:
                    reliable.append(ClassRecall(concept.name, value, recall))
        figures = Figures(
            recall=float(kept.mean()),
            recall_interval=share_interval(kept.mean(1)),
            recall_in_100=float(same.any(2).mean()),
            best_hit=float(kept[:, 0].mean()),
            top_score=float(np.median(scores)),
            over_threshold=float((scores >= np.median(old_scores) - 1e-6).mean()),
            by_class=by_class,
            worst_class=min(reliable, key=lambda each: each.recall, default=None),
            skew=_skew(self._concepts[0].values, top) if self._concepts else None,
        )
        if not self._judged:
            return figures
        change = mean_interval(self._ndcg(top) - self._ndcg(old))
        return replace(figures, ndcg=float(self._ndcg(top).mean()), ndcg_change=change)

    def _ndcg(self, found: np.ndarray) -> np.ndarray:
        """Return each judged query's nDCG. As in trec_eval, a gain is the grade, and at least 0."""
        gains, ideal = np.zeros((2, len(self._judged), DEPTH))
        for index, (query, grades) in enumerate(self._judged.items()):
            unseen = dict(grades)  # Rows may share an id, which gains only once.
            gains[index, : found.shape[1]] = [unseen.pop(n, 0) for n in self._ids[found[query]]]
            ideal[index, : len(grades)] = sorted(grades.values(), reverse=True)[:DEPTH]
        return ndcg(gains.clip(0), ideal.clip(0))


def ndcg(gains: np.ndarray, ideal: np.ndarray) -> np.ndarray:
    """Return each query's nDCG, from the (queries, k) gains of its results and of the best ones."""
    discounts = 1 / np.log2(2 + np.arange(gains.shape[1]))
    return gains @ discounts / np.maximum(ideal @ discounts, 1e-30)


def _judgments(queries: Queries, ids: np.ndarray) -> dict[int, Mapping[str, float]]:
    """Return the grades of each judged query, by the query's index."""
    if (qrels := queries.qrels) is None:
        return {}
    names = () if queries.ids is None else queries.ids
    judged = {index: qrels[name] for index, name in enumerate(names) if name in qrels}
    if {name for grades in judged.values() for name in grades}.isdisjoint(ids):
        raise KramError(
            "--qrels has no judgment of these queries and rows, which it names by their ids. Add "
            "--id COLUMN or check it, and that each line has the query's id first."
        )
    return judged


def _skew(classes: np.ndarray, found: np.ndarray) -> float | None:
    """Return MaxSkew among the results that have a label."""
    codes = classes[found]
    codes = codes[(codes >= 0).any(1)]
    share_of_rows = np.bincount(classes + 1) / max((classes >= 0).sum(), 1)
    same_class = (codes[:, :, None] == codes[:, None]).sum(2) * (codes >= 0)
    ratios = same_class / (codes >= 0).sum(1, keepdims=True) / share_of_rows[codes + 1]
    return float(np.log(ratios.max(1)).mean()) if len(codes) else None


@dataclass(frozen=True)
class Retrieval:
    queries: int
    hit: float
    """The share of queries whose nearest row is a match."""
    ndcg: float
    interval: Interval
    hit_interval: Interval
    classes: tuple[dict[str, Any], ...]
    """For each class, its `concept` and `value`, and the figures above for its queries."""
    before: "Retrieval | None" = None


def has_partner(matches: np.ndarray) -> np.ndarray:
    """Return True for rows that share their code, other than -1, with another."""
    return (matches >= 0) & (np.bincount(matches + 1)[matches + 1] > 1)


def check_matches(matches: np.ndarray) -> None:
    if not has_partner(matches).any():
        raise KramError(
            "No two of these rows share a --match value. Name a column that is equal for rows "
            "which belong together, such as the id of the text that was translated."
        )


def retrieval(
    side: VectorSpace,
    matches: np.ndarray,
    concepts: Sequence[Concept] = (),
    *,
    before: VectorSpace | None = None,
    queries: int | None = None,
    seed: int = 0,
) -> Retrieval:
    """Search for matches. `matches` and `concepts` are in the order of the pair numbers."""
    check_matches(matches)
    asking = np.random.default_rng(seed).permutation(np.flatnonzero(has_partner(matches)))
    chosen = np.sort(asking[: queries or _MATCH_QUERIES])
    wanted = matches[chosen]
    depth = min(DEPTH, len(matches) - 1)
    right = matches[side.neighbours(chosen, depth, "cosine")] == wanted[:, None]
    scores = ndcg(right, np.arange(1, depth + 1) < np.bincount(matches + 1)[wanted + 1, None])

    def figures(rows: np.ndarray) -> dict[str, Any]:
        return {
            "queries": int(rows.sum()),
            "hit": float(right[rows, 0].mean()),
            "ndcg": float(scores[rows].mean()),
            "interval": share_interval(scores[rows], wanted[rows]),
            "hit_interval": share_interval(right[rows, 0], wanted[rows]),
        }

    classes = tuple(
        {"concept": concept.name, "value": value, **figures(own)}
        for concept in concepts
        for code, value in enumerate(concept.levels if concept.categorical else ())
        if (own := concept.values[chosen] == code).sum() >= _FEWEST_QUERIES
    )
    found = Retrieval(**figures(wanted >= 0), classes=classes)
    if before is None:
        return found
    return replace(found, before=retrieval(before, matches, concepts, queries=queries, seed=seed))
