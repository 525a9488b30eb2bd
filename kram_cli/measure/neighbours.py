"""A_k: the share of a row's k nearest neighbours that are the same in two spaces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_NEIGHBOURS
from kram_cli.measure.results import plain_data
from kram_cli.measure.search import Retrieval, SearchResult
from kram_cli.measure.space import VectorSpace
from kram_cli.measure.verdict import Interval, Verdict, reaches, share_interval, worst

ALL_ROWS_UP_TO = 10_000
SAMPLED_QUERIES = 2_000
_HITS_AT_ONCE = 1 << 23
"""The most queries times k in one search, which bounds its memory."""
_CHANGED_ROWS = 10
_OUTCOMES = {
    "pass": "it is",
    "fail": "it is not",
    "inconclusive": "more --queries are needed to tell",
}


@dataclass(frozen=True)
class Score:
    """A_k at one k, with its 95% interval and its value for unrelated spaces."""

    k: int
    score: float
    interval: Interval
    chance: float


@dataclass(frozen=True)
class ChangedRow:
    """A row of the first side, and the share of its neighbours that it kept at the first k."""

    row: int
    id: str | None
    score: float


@dataclass(frozen=True)
class Alignment:
    """How well one space keeps the neighbours and the search results of another."""

    rows: int
    metric: str
    queries: int
    """The rows whose neighbours were compared: all, or a sample. Every row is searched."""
    scores: tuple[Score, ...]
    most_changed: tuple[ChangedRow, ...]
    retrieval: Retrieval | None = None
    search: SearchResult | None = None
    min_score: float | None = None
    min_recall: float | None = None
    warnings: tuple[str, ...] = ()
    """Reasons to think that rows are missing or wrongly paired. Each withholds a pass."""

    @property
    def sampled(self) -> bool:
        return self.queries < self.rows

    @property
    def floors(self) -> list[tuple[Verdict, str]]:
        """The verdict on each floor, and a sentence about it. Only a sample is inconclusive."""
        found = []
        for each in self.scores:
            interval = each.interval if self.sampled else (each.score, each.score)
            found += _against_floor(f"A_{each.k}", interval, self.min_score)
        if self.search:
            raw = self.search.raw_queries
            interval = raw.recall_interval if self.search.sampled else (raw.recall, raw.recall)
            found += _against_floor("Recall", interval, self.min_recall)
        if found and self.warnings:
            found.append(("inconclusive", "A doubt about the rows withholds a pass."))
        return found

    @property
    def verdict(self) -> Verdict | None:
        return worst([verdict for verdict, _ in self.floors]) if self.floors else None

    def to_dict(self) -> dict[str, Any]:
        """Return what `kram align --json` prints."""
        data = plain_data(self)
        data["alignment"] = data.pop("scores")
        floors = {key: data.pop(key) for key in ("min_score", "min_recall")}
        return data | floors | {"verdict": self.verdict} if self.verdict else data


def _against_floor(name: str, interval: Interval, floor: float | None) -> list[tuple[Verdict, str]]:
    if floor is None:
        return []
    verdict = reaches(interval, floor)
    return [(verdict, f"{name} must be at least {floor:g}, and {_OUTCOMES[verdict]}.")]


def resolve_k(k: int | str, rows: int) -> int:
    """Return a count of neighbours from `10`, `"10"` or `"50%"`."""
    text = str(k).strip()
    try:
        if text.endswith("%") and 0 < (percent := float(text[:-1])) <= 100:
            count = max(1, min(int(percent * rows / 100), rows - 1))
        else:
            count = int(text)
    except ValueError:
        count = 0
    if not 1 <= count <= min(rows - 1, MAX_NEIGHBOURS):
        raise KramError(
            f"k is {text!r}. Give a whole number from 1, or a share such as 50%. The limit is "
            f"{MAX_NEIGHBOURS:,}, and {rows:,} rows may need a smaller k."
        )
    return count


def align(
    before: np.ndarray | VectorSpace,
    after: np.ndarray | VectorSpace,
    ks: Sequence[int | str] = (10,),
    *,
    metric: str = "l2",
    queries: int | None = None,
    ids: np.ndarray | None = None,
    seed: int = 0,
) -> Alignment:
    """Measure A_k by an exact search of every row, for all rows or a seeded sample of queries."""
    if metric not in ("l2", "cosine") or not len(ks) or (queries is not None and queries < 1):
        raise KramError("Give l2 or cosine as the metric, at least one k and at least one query.")
    sides = [VectorSpace.of(x) if isinstance(x, np.ndarray) else x for x in (before, after)]
    n = len(before)
    counts = [resolve_k(k, n) for k in ks]
    at_once = _HITS_AT_ONCE // max(counts)
    if queries is None:
        queries = n if n <= ALL_ROWS_UP_TO else min(SAMPLED_QUERIES, max(at_once, 200))
    chosen = np.sort(np.random.default_rng(seed).permutation(n)[:queries])
    rounds = np.array_split(chosen, math.ceil(len(chosen) / min(at_once, 5 * ALL_ROWS_UP_TO)))
    shares = []
    for part in rounds:
        first, second = (side.neighbours(part, max(counts), metric) for side in sides)
        shares.append([_overlap(first[:, :k], second[:, :k]) for k in counts])
    kept = np.concatenate(shares, axis=1)  # (ks, queries)
    scores = [
        Score(k, float(each.mean()), share_interval(each), chance=k / (n - 1))
        for k, each in zip(counts, kept, strict=True)
    ]
    changed = []
    for index in kept[0].argsort(kind="stable")[: min(_CHANGED_ROWS, (kept[0] < 1).sum())]:
        row = int((sides[0].pairs == chosen[index]).argmax())
        name = None if ids is None else ids[chosen[index]]
        changed.append(ChangedRow(row, name, float(kept[0, index])))
    return Alignment(n, metric, len(chosen), tuple(scores), tuple(changed))


def _overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the share of each row's neighbours that is in both."""
    merged = np.sort(np.hstack([first, second], dtype=np.int32), axis=1)
    return (merged[:, 1:] == merged[:, :-1]).sum(1) / first.shape[1]
