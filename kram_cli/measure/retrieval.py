"""How well a search by cosine finds each row's matches, such as its translations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.data.concepts import Concept
from kram_cli.measure.search import DEPTH, Interval, ndcg, share_interval
from kram_cli.measure.space import VectorSpace

_QUERIES = 3000
_FEWEST_QUERIES = 20  # for a class to be listed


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
    chosen = np.sort(asking[: queries or _QUERIES])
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
