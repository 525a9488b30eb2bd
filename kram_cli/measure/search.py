"""What becomes of a search's top ten results, by cosine, when the stored vectors are changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from kram_cli.core.errors import KramError
from kram_cli.data.concepts import Concept
from kram_cli.measure.space import Hits, VectorSpace

DEPTH = 10
_RERANKED = 100
_MOST_QUERIES = 1000
_FEWEST_QUERIES = 300
_COMPARISONS = 3 * 10**7
"""Past this many queries times rows, fewer of the rows are taken as queries."""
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
    """The share of one class's rows among the old results that are still found."""

    concept: str
    value: str
    recall: float


@dataclass(frozen=True)
class Figures:
    """The results of one set of queries, compared with those among the untouched rows."""

    recall: float
    """The share of the untouched rows' results that are still found."""
    recall_interval: Interval
    recall_in_100: float
    """The share of them that is in the new top hundred, which a reranker can restore."""
    best_hit: float
    """The share of queries whose first result is still among the ten."""
    top_score: float
    """The median of the first results' cosines."""
    over_threshold: float
    """The share of queries with a result at or over the untouched rows' `top_score`."""
    by_class: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each concept, the recall of each class that is among the old results."""
    worst_class: ClassRecall | None = None
    skew: float | None = None
    """MaxSkew@10: the largest log ratio of a class's share of the results to that of the rows."""
    ndcg: float | None = None
    ndcg_change: Interval | None = None
    """A 95% interval for the difference from the untouched rows' nDCG."""


@dataclass(frozen=True)
class SearchResult:
    """The figures before the change, and after it with raw and with erased queries."""

    queries: int
    sampled: bool
    """Whether the queries are a sample of the rows, and not all of them or the user's own."""
    before: Figures
    raw_queries: Figures
    erased_queries: Figures | None = None


def affordable_queries(rows: int) -> int:
    """Return how many queries a search among so many rows can take and still be quick."""
    return max(_COMPARISONS // rows, _FEWEST_QUERIES)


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
        self._rows = len(raw)
        self._ids = ids
        self._concepts = [concept for concept in concepts if concept.categorical]
        self._own_rows = None
        unnamed_queries = queries.vectors is not None and queries.ids is None
        if queries.qrels is not None and (ids is None or unnamed_queries):
            raise KramError("--qrels names queries and rows by their ids. Add --id COLUMN.")
        if queries.vectors is None:
            self._own_rows = self._choose_rows(queries.qrels, count, seed)
            self.vectors = raw.gather(self._own_rows)
            queries = replace(queries, ids=None if ids is None else ids[self._own_rows])
        else:
            self.vectors = queries.vectors
        self._judged = _judgments(queries, ids)
        if raw.width != self.vectors.shape[1]:
            raise KramError(
                f"The queries have width {self.vectors.shape[1]:,} and the raw rows {raw.width:,}. "
                "Give queries from the same encoder."
            )
        self._before = self._top(raw, self.vectors, DEPTH)

    def of(
        self, changed: VectorSpace, erase: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> SearchResult:
        """Search the changed rows. With `erase`, the queries also go through that model."""
        raw_queries = self._figures(self._top(changed, self.vectors, _RERANKED))
        erased_queries = None
        if erase:
            erased_queries = self._figures(self._top(changed, erase(self.vectors), _RERANKED))
        sampled = self._own_rows is not None and len(self._own_rows) < self._rows
        return SearchResult(len(self.vectors), sampled, self.untouched, raw_queries, erased_queries)

    @cached_property
    def untouched(self) -> Figures:
        """The figures of the raw rows themselves."""
        figures = self._figures(self._before)
        return replace(figures, recall_interval=(1, 1), worst_class=None, ndcg_change=None)

    def _choose_rows(self, qrels: Qrels | None, count: int | None, seed: int) -> np.ndarray:
        eligible = np.arange(self._rows)
        if qrels is not None and self._ids is not None:
            eligible = np.flatnonzero([name in qrels for name in self._ids])
        count = count or min(_MOST_QUERIES, affordable_queries(self._rows))
        return np.sort(np.random.default_rng(seed).permutation(eligible)[:count])

    def _top(self, space: VectorSpace, queries: np.ndarray, depth: int) -> Hits:
        depth = min(depth, self._rows - 1)
        if self._own_rows is None:
            return space.nearest(queries, depth, "cosine")
        return space.nearest(queries, depth + 1, "cosine").without(self._own_rows)

    def _figures(self, found: Hits) -> Figures:
        old = self._before.rows
        top = found.rows[:, :DEPTH]
        kept = _is_among(old, top)
        scores = 1 - found.distances[:, 0] / 2
        old_scores = 1 - self._before.distances[:, 0] / 2
        by_class, worst_class = _recall_by_class(self._concepts, old, kept)
        figures = Figures(
            recall=float(kept.mean()),
            recall_interval=share_interval(kept.mean(1)),
            recall_in_100=float(_is_among(old, found.rows).mean()),
            best_hit=float(kept[:, 0].mean()),
            top_score=float(np.median(scores)),
            over_threshold=float((scores >= np.median(old_scores) - 1e-6).mean()),
            by_class=by_class,
            worst_class=worst_class,
            skew=_skew(self._concepts[0].values, top) if self._concepts else None,
        )
        if not self._judged:
            return figures
        new_ndcg = self._ndcg(top)
        change = mean_interval(new_ndcg - self._ndcg(old))
        return replace(figures, ndcg=float(new_ndcg.mean()), ndcg_change=change)

    def _ndcg(self, found: np.ndarray) -> np.ndarray:
        """Return each judged query's nDCG. As in trec_eval, a gain is the grade, and at least 0."""
        assert self._ids is not None
        gains = np.zeros((len(self._judged), DEPTH))
        ideal = np.zeros_like(gains)
        for index, (query, grades) in enumerate(self._judged.items()):
            unseen = dict(grades)  # Rows may share an id, which gains only once.
            earned = [unseen.pop(name, 0) for name in self._ids[found[query]]]
            best = sorted(grades.values(), reverse=True)[:DEPTH]
            gains[index, : len(earned)] = earned
            ideal[index, : len(best)] = best
        return ndcg(gains.clip(0), ideal.clip(0))


def ndcg(gains: np.ndarray, ideal: np.ndarray) -> np.ndarray:
    """Return each query's nDCG, from the (queries, k) gains of its results and of the best ones."""
    discounts = 1 / np.log2(2 + np.arange(gains.shape[1]))
    return gains @ discounts / np.maximum(ideal @ discounts, 1e-30)


def _judgments(queries: Queries, ids: np.ndarray | None) -> dict[int, Mapping[str, float]]:
    """Return the grades of each judged query, by the query's index."""
    if queries.qrels is None or queries.ids is None or ids is None:
        return {}
    judged = {i: queries.qrels[name] for i, name in enumerate(queries.ids) if name in queries.qrels}
    if {name for grades in judged.values() for name in grades}.isdisjoint(ids):
        raise KramError(
            f"--qrels has no judgment of any of these {'rows' if judged else 'queries'}. Check "
            "--id, and that each line has the query's id first. Ids are compared as text."
        )
    return judged


def _is_among(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return whether each of a query's old results is among its new ones."""
    return (old[:, :, None] == new[:, None]).any(2)


def _recall_by_class(
    concepts: Sequence[Concept], old: np.ndarray, kept: np.ndarray
) -> tuple[dict[str, dict[str, float]], ClassRecall | None]:
    """Return the recall of every class, and the lowest that rests on enough results."""
    by_class: dict[str, dict[str, float]] = {}
    reliable = []
    for concept in concepts:
        codes = concept.values[old]
        labelled = codes >= 0
        results = np.bincount(codes[labelled])
        found = np.bincount(codes[labelled], kept[labelled])
        for code in np.flatnonzero(results):
            recall = float(found[code] / results[code])
            by_class.setdefault(concept.name, {})[concept.levels[code]] = recall
            if results[code] >= _FEWEST_RESULTS:
                reliable.append(ClassRecall(concept.name, concept.levels[code], recall))
    return by_class, min(reliable, key=lambda each: each.recall, default=None)


def _skew(classes: np.ndarray, found: np.ndarray) -> float | None:
    """Return MaxSkew among the results that have a label."""
    codes = classes[found]
    codes = codes[(codes >= 0).any(1)]
    if not len(codes):
        return None
    share_of_rows = np.bincount(classes + 1)[1:] / (classes >= 0).sum()
    same_class = (codes[:, :, None] == codes[:, None]).sum(2)
    share_of_results = same_class / (codes >= 0).sum(1, keepdims=True)
    ratios = np.where(codes >= 0, share_of_results / share_of_rows[codes].clip(1e-12), 0)
    return float(np.log(ratios.max(1)).mean())


def mean_interval(values: np.ndarray, clusters: np.ndarray | None = None) -> Interval:
    """Return a 95% interval for a mean. Values with one code in `clusters` count as one draw.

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
    """Return `mean_interval` for values that lie between 0 and 1."""
    low, high = mean_interval(values, clusters)
    return max(low, 0.0), min(high, 1.0)


def reaches(interval: Interval, floor: float) -> str:
    """Return the verdict on a figure that must be at least `floor`."""
    if interval[1] < floor:
        return "fail"
    return "pass" if interval[0] >= floor else "inconclusive"
