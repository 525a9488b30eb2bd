"""How well a search by cosine finds each row's matches, such as its translations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from kram_cli.core.errors import KramError
from kram_cli.data.concepts import Concept
from kram_cli.measure.space import VectorSpace
from kram_cli.measure.verdict import TAIL, Interval, unit_interval

QUERIES = 3000
_DEPTH = 10
_FEWEST_QUERIES = 20
"""A class with fewer is not listed."""


@dataclass(frozen=True)
class ClassRetrieval:
    """The figures for the queries of one class."""

    concept: str
    value: str
    queries: int
    hit: float
    ndcg: float
    interval: Interval


@dataclass(frozen=True)
class Retrieval:
    queries: int
    hit: float
    """The share of queries whose nearest row is a match."""
    ndcg: float
    interval: Interval
    hit_interval: Interval
    classes: tuple[ClassRetrieval, ...]
    before: Retrieval | None = None


def has_partner(matches: np.ndarray) -> np.ndarray:
    """(n,) True for rows that share their code, other than -1, with another."""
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
    """`matches` and `concepts` are in the order of the sides' pair numbers."""
    check_matches(matches)
    asking = np.random.default_rng(seed).permutation(np.flatnonzero(has_partner(matches)))
    chosen, n = np.sort(asking[: queries or QUERIES]), len(matches)
    sets, gains = matches[chosen], 1 / np.log2(2 + np.arange(min(_DEPTH, n - 1)))
    ideal = gains.cumsum()[np.minimum(np.bincount(matches + 1)[sets + 1] - 1, len(gains)) - 1]

    def score(rows: VectorSpace) -> Retrieval:
        found = rows.neighbours(chosen, len(gains), "cosine")
        right = matches[found] == sets[:, None]
        hit, ndcg, classes = right[:, 0], right @ gains / ideal, []
        for concept in (each for each in concepts if each.categorical):
            for code, value in enumerate(concept.levels):
                if (own := concept.values[chosen] == code).sum() >= _FEWEST_QUERIES:
                    figures = float(hit[own].mean()), float(ndcg[own].mean())
                    span = _interval(ndcg[own], sets[own])
                    classes.append(
                        ClassRetrieval(concept.name, value, int(own.sum()), *figures, span)
                    )
        spans = _interval(ndcg, sets), _interval(hit, sets)
        return Retrieval(len(chosen), float(hit.mean()), float(ndcg.mean()), *spans, tuple(classes))

    return replace(score(side), before=score(before) if before else None)


def _interval(values: np.ndarray, sets: np.ndarray) -> Interval:
    """The queries of one match set succeed or fail together, so only the sets are independent."""
    mean, count = float(values.mean()), len(np.unique(sets))
    variance = np.square(np.bincount(sets, values - mean)).sum() * count / max(count - 1, 1)
    margin = -stdtrit(max(count - 1, 1), TAIL) * variance**0.5 / len(values)
    margin = max(margin, 3 / count * (mean in (0, 1)))
    return unit_interval(mean - margin, mean + margin)
