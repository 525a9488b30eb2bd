"""A_k: the share of a row's k nearest neighbours that are the same in two spaces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_NEIGHBOURS
from kram_cli.core.runtime import Progress, no_progress
from kram_cli.measure.plain_data import plain_data
from kram_cli.measure.search import SearchResult, mean_interval, reaches
from kram_cli.measure.space import VectorSpace

if TYPE_CHECKING:
    from kram_cli.measure.retrieval import Retrieval

METRICS = ("l2", "cosine")
ALL_ROWS_UP_TO = 10_000
SAMPLED_QUERIES = 2_000
_HITS_AT_ONCE = 1 << 23
"""Queries times k in one search, which bounds its memory."""
_CHANGED_ROWS = 10


@dataclass(frozen=True)
class Score:
    """A_k at one k, with its 95% interval and its value for unrelated spaces."""

    k: int
    score: float
    interval: tuple[float, float]
    chance: float


@dataclass(frozen=True)
class ChangedRow:
    """A row of the first side, and the share of its neighbours that it kept at the first k."""

    row: int
    id: str | None
    score: float


@dataclass(frozen=True)
class Alignment:
    """How well one space keeps the neighbours of another."""

    rows: int
    metric: str
    queries: int
    """The rows whose neighbours were compared: all, or a sample. Every row is searched."""
    scores: tuple[Score, ...]
    most_changed: tuple[ChangedRow, ...]
    retrieval: Retrieval | None = None
    search: SearchResult | None = None

    @property
    def sampled(self) -> bool:
        return self.queries < self.rows

    def verdicts(self, min_score: float | None, min_recall: float | None) -> dict[str, str]:
        """By what each floor is on. Only a sample can be inconclusive."""
        found = {}
        if min_score is not None:
            bounds = [s.interval if self.sampled else (s.score, s.score) for s in self.scores]
            lowest = min(low for low, _ in bounds), min(high for _, high in bounds)
            found[f"Every A_k at least {min_score:g}"] = reaches(lowest, min_score)
        if min_recall is not None:
            if not self.search:
                raise KramError("--min-recall needs vectors of one width, before and after.")
            raw = self.search.raw_queries
            bounds = [raw.recall_interval if self.search.sampled else (raw.recall, raw.recall)]
            found[f"Recall at least {min_recall:g}"] = reaches(bounds[0], min_recall)
        return found

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "metric": self.metric,
            "queries": self.queries,
            "alignment": [asdict(s) | {"interval": list(s.interval)} for s in self.scores],
            "most_changed": [asdict(row) for row in self.most_changed],
            "retrieval": plain_data(self.retrieval),
            "search": plain_data(self.search),
        }


def resolve_k(k: int | str, rows: int) -> int:
    """A count of neighbours from `10`, `"10"` or `"50%"`."""
    text = str(k).strip()
    try:
        if text.endswith("%") and 0 < (percent := float(text[:-1])) <= 100:
            count = max(1, min(int(percent * rows / 100), rows - 1))
        else:
            count = int(text)
    except ValueError:
        count = 0
    if count < 1:
        raise KramError(f"k is {text!r}. Give a whole number from 1, or a share such as 50%.")
    if count >= rows:
        raise KramError(
            f"k = {count:,} needs more than {count:,} rows, and there are {rows:,}. "
            "Choose a smaller k, or give more rows."
        )
    if count > MAX_NEIGHBOURS:
        raise KramError(
            f"k = {text} asks for {count:,} neighbours and the limit is {MAX_NEIGHBOURS:,}. "
            "Choose a smaller k, or compare a sample of the rows."
        )
    return count


def align(
    before: np.ndarray,
    after: np.ndarray,
    ks: Sequence[int | str] = (10,),
    *,
    metric: str = "l2",
    queries: int | None = None,
    seed: int = 0,
) -> Alignment:
    """A_k between two matrices that hold the same rows in the same order."""
    sides = VectorSpace.of(before), VectorSpace.of(after)
    return align_sides(*sides, ks, metric=metric, queries=queries, seed=seed)


def align_sides(
    before: VectorSpace,
    after: VectorSpace,
    ks: Sequence[int | str],
    *,
    metric: str = "l2",
    queries: int | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Alignment:
    """A_k from an exact search of every row, for all rows or for a seeded sample of queries."""
    if metric not in METRICS:
        raise KramError(f"Unknown metric {metric!r}. Use l2 or cosine.")
    if not len(ks) or (queries is not None and queries < 1):
        raise KramError("There is nothing to compare. Give at least one k and one query.")
    n = len(before)
    counts = [resolve_k(k, n) for k in ks]
    most = max(counts)
    at_once = _HITS_AT_ONCE // most
    if queries is None:
        queries = n if n <= ALL_ROWS_UP_TO else min(SAMPLED_QUERIES, max(at_once, 200))
    chosen = np.sort(np.random.default_rng(seed).choice(n, min(queries, n), replace=False))
    rounds = np.array_split(chosen, math.ceil(len(chosen) / min(at_once, 5 * ALL_ROWS_UP_TO)))
    searched = 0

    def advance(rows: int) -> None:
        nonlocal searched
        searched += rows
        progress("Searching for neighbours", searched / (2 * n * len(rounds)))

    shares = []
    for part in rounds:
        first, second = (s.neighbours(part, most, metric, advance) for s in (before, after))
        shares.append([_overlap(first[:, :k], second[:, :k]) for k in counts])
    kept = np.concatenate(shares, axis=1)  # (ks, queries)
    changed = [i for i in kept[0].argsort(kind="stable")[:_CHANGED_ROWS] if kept[0, i] < 1]
    return Alignment(
        rows=n,
        metric=metric,
        queries=len(chosen),
        scores=tuple(_score(k, each, n) for k, each in zip(counts, kept, strict=True)),
        most_changed=tuple(
            ChangedRow(int((before.pairs == chosen[i]).argmax()), None, float(kept[0, i]))
            for i in changed
        ),
    )


def _overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    merged = np.sort(np.hstack([first, second], dtype=np.int32), axis=1)
    return (merged[:, 1:] == merged[:, :-1]).sum(1) / first.shape[1]


def _score(k: int, kept: np.ndarray, n: int) -> Score:
    low, high = mean_interval(kept)
    return Score(k, float(kept.mean()), (max(low, 0.0), min(high, 1.0)), k / (n - 1))
