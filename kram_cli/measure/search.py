"""What becomes of a search's top ten results, by cosine, when the stored vectors are changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from kram_cli.core.errors import KramError
from kram_cli.data.concepts import Concept
from kram_cli.measure.space import Hits, VectorSpace

DEPTH = 10
_RERANKED = 100
_FEWEST_RESULTS = 30
"""A class with fewer of the old results has too noisy a recall to be called the worst."""

Interval = tuple[float, float]
Qrels = Mapping[str, Mapping[str, float]]
"""For a query's id, the grade of each judged row's id."""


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
        figures = self._figures(self._before)
        self.untouched = replace(
            figures, recall_interval=(1, 1), worst_class=None, ndcg_change=None
        )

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
                each = ClassRecall(
                    concept.name, concept.levels[code], float(kept[codes == code].mean())
                )
                by_class.setdefault(each.concept, {})[each.value] = each.recall
                reliable += [each] if (codes == code).sum() >= _FEWEST_RESULTS else []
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


def mean_interval(values: np.ndarray, clusters: np.ndarray | None = None) -> Interval:
    """Return a 95% interval for a mean. Values with one code in `clusters` are one draw.

    The interval is never empty, since a sample may miss a rare kind of query altogether.
    """
    mean = float(values.mean())
    clusters = np.arange(len(values)) if clusters is None else clusters
    count = len(np.unique(clusters))
    freedom = max(count - 1, 1)
    variance = np.square(np.bincount(clusters, values - mean)).sum() * count / freedom
    margin = float(max(stdtrit(freedom, 0.975) * variance**0.5 / len(values), 3 / count))
    return mean - margin, mean + margin


def share_interval(values: np.ndarray, clusters: np.ndarray | None = None) -> Interval:
    low, high = mean_interval(values, clusters)
    return max(low, 0.0), min(high, 1.0)


def reaches(interval: Interval, floor: float) -> str:
    """Return the verdict on a figure that must be at least `floor`."""
    if interval[1] < floor:
        return "fail"
    return "pass" if interval[0] >= floor else "inconclusive"
