"""What becomes of a search's top ten results, by cosine, when the stored vectors are changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.data.concepts import Concept
from kram_cli.measure.space import Hits, VectorSpace

DEPTH = 10
_QUERIES, _FEWEST_QUERIES = 1000, 300
_COMPARISONS = 2 * 10**8
"""Queries times rows, past which fewer of the rows are taken as queries."""

Interval = tuple[float, float]
Qrels = Mapping[str, Mapping[str, float]]
"""For a query's id, the grade of each judged row's id."""


@dataclass(frozen=True, eq=False)
class Queries:
    """The user's own. Without `vectors`, some of the raw rows are the queries."""

    vectors: np.ndarray | None = None
    ids: Sequence[str] | np.ndarray | None = None
    qrels: Qrels | None = None


@dataclass(frozen=True)
class Figures:
    recall: float
    """The share of the untouched rows' results that are still found."""
    recall_interval: Interval
    best_hit: float
    """The share of queries whose first result is still among the ten."""
    top_score: float
    """The median of the first results' cosines."""
    over_threshold: float
    """The share of queries with a result at or over the untouched rows' `top_score`."""
    skew: float | None = None
    """MaxSkew@10: the largest log ratio of a class's share of the results to that of the rows."""
    ndcg: float | None = None
    ndcg_change: Interval | None = None
    """A 95% interval for its difference from the untouched rows'."""


@dataclass(frozen=True)
class SearchResult:
    queries: int
    sampled: bool
    """Whether the queries are a sample of the rows, and not all of them or the user's own."""
    before: Figures
    raw_queries: Figures
    erased_queries: Figures | None = None


class Search:
    """One set of queries and their results among the raw rows, for any number of changed sets."""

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
        """`ids` and `concepts` are in the order of the pair numbers."""
        queries, rows = queries or Queries(), len(raw)
        self._own, self._ids, self._depth = None, ids, min(DEPTH, rows - 1)
        self._classes = next((each.values for each in concepts if each.categorical), None)
        vectors, names, qrels = queries.vectors, queries.ids, queries.qrels
        if qrels is not None and (ids is None or (names is None and vectors is not None)):
            raise KramError("--qrels names queries and rows by their ids. Add --id COLUMN.")
        if vectors is None:
            eligible = np.arange(rows)
            if qrels is not None and ids is not None:
                eligible = np.flatnonzero([name in qrels for name in ids])
            count = count or min(_QUERIES, max(_COMPARISONS // rows, _FEWEST_QUERIES))
            self._own = np.sort(np.random.default_rng(seed).permutation(eligible)[:count])
            vectors, names = raw.gather(self._own), None if ids is None else ids[self._own]
        self.vectors: np.ndarray = vectors
        self._sampled = self._own is not None and len(self._own) < rows
        self._judged = None if qrels is None else _judgments(qrels, names, ids)
        if raw.width != self.vectors.shape[1]:
            raise KramError(
                f"The queries have width {self.vectors.shape[1]:,} and the raw rows {raw.width:,}. "
                "Give queries from the same encoder."
            )
        self._before = self._top(raw, self.vectors)

    def of(
        self, changed: VectorSpace, erase: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> SearchResult:
        """`erase` is the model that changed the rows, to put the queries through as well."""
        queries = [self.vectors, *([erase(self.vectors)] if erase else [])]
        found = (self._figures(self._top(changed, each)) for each in queries)
        return SearchResult(len(self.vectors), self._sampled, self.untouched, *found)

    def of_moved(self, holders: np.ndarray) -> SearchResult:
        """Where row `holders[i]` now has the vector of row i, which needs no second search.

        A row that is a query does not find its own vector, wherever that is now.
        """
        moved = self._figures(self._before._replace(rows=holders[self._before.rows]))
        return SearchResult(len(self.vectors), self._sampled, self.untouched, moved)

    @cached_property
    def untouched(self) -> Figures:
        return replace(self._figures(self._before), recall_interval=(1, 1), ndcg_change=None)

    def ceiling(self, classes: np.ndarray, strata: np.ndarray) -> float:
        """The most recall of results that hold each class in its share of each stratum."""
        _, cells, sizes = np.unique(strata * (classes.max() + 1) + classes, False, True, True)
        shares, found = sizes[cells] / np.bincount(strata)[strata], self._before.rows
        allowed = shares[found] * _repeats(strata[found])
        return float(np.minimum(allowed / _repeats(cells[found]), 1).mean())

    def _top(self, space: VectorSpace, queries: np.ndarray) -> Hits:
        if self._own is None:
            return space.nearest(queries, self._depth, "cosine")
        return space.nearest(queries, self._depth + 1, "cosine").without(self._own)

    def _figures(self, found: Hits) -> Figures:
        before = self._before
        kept = (before.rows[:, :, None] == found.rows[:, None]).any(2)
        scores, old_scores = (1 - each.distances[:, 0] / 2 for each in (found, before))
        low, high = mean_interval(kept.mean(1))
        figures = Figures(
            recall=float(kept.mean()),
            recall_interval=(max(low, 0), min(high, 1)),
            best_hit=float(kept[:, 0].mean()),
            top_score=float(np.median(scores)),
            over_threshold=float((scores >= np.median(old_scores) - 1e-6).mean()),
            skew=None if self._classes is None else _skew(self._classes, found.rows),
        )
        if self._judged is None:
            return figures
        ndcg, change = self._ndcg(found.rows), self._ndcg(found.rows) - self._ndcg(before.rows)
        return replace(figures, ndcg=float(ndcg.mean()), ndcg_change=mean_interval(change))

    def _ndcg(self, found: np.ndarray) -> np.ndarray:
        """For each judged query, as trec_eval has it: the gain is the grade, and at least 0."""
        assert self._judged and self._ids is not None
        discounts, scores = 1 / np.log2(2 + np.arange(DEPTH)), []
        for query, grades in self._judged.items():
            unseen = dict(grades)  # rows may share an id, which gains once
            gains = np.array([unseen.pop(name, 0) for name in self._ids[found[query]]]).clip(0)
            best = np.sort([*grades.values()])[::-1][:DEPTH].clip(0)
            ideal = best @ discounts[: len(best)]
            scores.append(gains @ discounts[: len(gains)] / ideal if ideal else 0.0)
        return np.array(scores)


def _judgments(
    qrels: Qrels, names: Sequence[str] | np.ndarray | None, ids: np.ndarray | None
) -> dict[int, Mapping[str, float]]:
    assert names is not None and ids is not None
    judged = {index: qrels[name] for index, name in enumerate(names) if name in qrels}
    if {name for grades in judged.values() for name in grades}.isdisjoint(ids):
        raise KramError(
            f"--qrels has no judgment of any of these {'rows' if judged else 'queries'}. Check "
            "--id, and that each line has the query's id first. Ids are compared as text."
        )
    return judged


def _repeats(codes: np.ndarray) -> np.ndarray:
    """(queries, k) how many of a query's results have each result's code."""
    return (codes[:, :, None] == codes[:, None]).sum(2)


def _skew(classes: np.ndarray, found: np.ndarray) -> float | None:
    """Among the results that have a label."""
    shares = np.bincount(classes + 1)[1:] / (classes >= 0).sum()
    codes = classes[found]
    codes = codes[(codes >= 0).any(1)]
    ratios = _repeats(codes) / (codes >= 0).sum(1, keepdims=True) / shares[codes].clip(1e-12)
    return float(np.log(np.where(codes >= 0, ratios, 0).max(1)).mean()) if len(codes) else None


def mean_interval(values: np.ndarray) -> Interval:
    """95%. It is never empty, since a sample may miss a rare kind of query altogether."""
    margin = max(1.96 * values.std() / max(len(values) - 1, 1) ** 0.5, 3 / len(values))
    return float(values.mean() - margin), float(values.mean() + margin)


def reaches(interval: Interval, floor: float) -> str:
    """The verdict on a figure that must be at least `floor`."""
    if interval[1] < floor:
        return "fail"
    return "pass" if interval[0] >= floor else "inconclusive"
