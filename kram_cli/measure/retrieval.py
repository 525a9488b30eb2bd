"""How well a search by cosine finds each row's matches, such as its translations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.data.concepts import Concept
from kram_cli.measure.search import DEPTH, Interval, ndcg, share_interval
from kram_cli.measure.space import VectorSpace

_QUERIES = 3000
_FEWEST_QUERIES = 20
"""A class with fewer queries than this is not listed."""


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
    """The figures for all queries. The intervals count the rows of one match as one draw."""

    queries: int
    hit: float
    """The share of queries whose nearest row is a match."""
    ndcg: float
    interval: Interval
    hit_interval: Interval
    classes: tuple[ClassRetrieval, ...]
    before: Retrieval | None = None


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
    chosen = np.sort(asking[: queries or _QUERIES])
    found = _score(side, matches, concepts, chosen)
    return replace(found, before=_score(before, matches, concepts, chosen)) if before else found


def _score(
    space: VectorSpace, matches: np.ndarray, concepts: Sequence[Concept], chosen: np.ndarray
) -> Retrieval:
    depth = min(DEPTH, len(matches) - 1)
    wanted = matches[chosen]
    partners = np.bincount(matches + 1)[wanted + 1] - 1
    right = matches[space.neighbours(chosen, depth, "cosine")] == wanted[:, None]
    hits = right[:, 0]
    scores = ndcg(right, np.arange(depth) < partners[:, None])
    classes = [
        ClassRetrieval(
            concept=concept.name,
            value=value,
            queries=int(own.sum()),
            hit=float(hits[own].mean()),
            ndcg=float(scores[own].mean()),
            interval=share_interval(scores[own], wanted[own]),
        )
        for concept in concepts
        if concept.categorical
        for code, value in enumerate(concept.levels)
        if (own := concept.values[chosen] == code).sum() >= _FEWEST_QUERIES
    ]
    return Retrieval(
        queries=len(chosen),
        hit=float(hits.mean()),
        ndcg=float(scores.mean()),
        interval=share_interval(scores, wanted),
        hit_interval=share_interval(hits, wanted),
        classes=tuple(classes),
    )
