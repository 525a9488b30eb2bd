"""A_k: the share of a row's k nearest neighbours that are the same in two spaces."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kram_cli.errors import KramError
from kram_cli.limits import MAX_NEIGHBOURS
from kram_cli.measure import faiss_client
from kram_cli.measure.plain_data import plain_data
from kram_cli.runtime import Progress, no_progress

if TYPE_CHECKING:
    from kram_cli.measure.retrieval import Retrieval

METRICS = ("l2", "cosine")
ALL_ROWS_UP_TO = 10_000
SAMPLED_QUERIES = 2_000
_HITS_AT_ONCE = 1 << 23
"""Queries times k in one search, which bounds its memory."""
_BLOCK_VALUES = 1 << 23
_SPARE_HITS = 8
"""Found beyond k, so that rows tied at the k-th place are chosen alike on both sides."""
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

    @property
    def sampled(self) -> bool:
        return self.queries < self.rows

    def verdict(self, min_score: float) -> str:
        """Whether every A_k reaches `min_score`. Only a sample can be inconclusive."""
        bounds = [s.interval if self.sampled else (s.score, s.score) for s in self.scores]
        if any(high < min_score for _, high in bounds):
            return "fail"
        return "pass" if all(low >= min_score for low, _ in bounds) else "inconclusive"

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "metric": self.metric,
            "queries": self.queries,
            "alignment": [asdict(s) | {"interval": list(s.interval)} for s in self.scores],
            "most_changed": [asdict(row) for row in self.most_changed],
            "retrieval": plain_data(self.retrieval),
        }


@dataclass(frozen=True, eq=False)
class VectorSpace:
    """One space, which need not fit in memory."""

    batches: Callable[[], Iterable[np.ndarray]]
    """Reads the rows in order, as often as it is called."""
    pairs: np.ndarray
    """For each row, a number from 0 that it shares with its partner; -1 where it has none."""

    @staticmethod
    def of(x: np.ndarray) -> VectorSpace:
        step = max(1, _BLOCK_VALUES // x.shape[1])
        return VectorSpace(
            lambda: (x[i : i + step] for i in range(0, len(x), step)), np.arange(len(x))
        )

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        start = 0
        for rows in self.batches():
            pairs = self.pairs[start : start + len(rows)]
            start += len(rows)
            yield (rows, pairs) if (pairs >= 0).all() else (rows[pairs >= 0], pairs[pairs >= 0])

    def gather(self, chosen: np.ndarray) -> np.ndarray:
        """The rows with these sorted pair numbers."""
        wanted = np.zeros(len(self.pairs), bool)
        wanted[chosen] = True
        found = [(rows[wanted[pairs]], pairs[wanted[pairs]]) for rows, pairs in self.blocks()]
        rows, pairs = map(np.concatenate, zip(*found, strict=True))
        return rows[pairs.argsort()]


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
    if len(before) != len(after):
        raise KramError(
            f"before has {len(before):,} rows and after has {len(after):,}. "
            "Give the same rows in the same order."
        )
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
    n = int((before.pairs >= 0).sum())
    counts = [resolve_k(k, n) for k in ks]
    most = max(counts)
    at_once = _HITS_AT_ONCE // most
    if queries is None:
        queries = n if n <= ALL_ROWS_UP_TO else min(SAMPLED_QUERIES, max(at_once, 200))
    chosen = np.sort(np.random.default_rng(seed).choice(n, min(queries, n), replace=False))
    rounds = np.array_split(chosen, math.ceil(len(chosen) / min(at_once, 5 * ALL_ROWS_UP_TO)))
    faiss_client.start()
    searched = 0

    def advance(rows: int) -> None:
        nonlocal searched
        searched += rows
        progress("Searching for neighbours", searched / (2 * n * len(rounds)))

    shares = []
    for part in rounds:
        first, second = (nearest_rows(s, part, most, n, metric, advance) for s in (before, after))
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


def nearest_rows(
    side: VectorSpace,
    chosen: np.ndarray,
    k: int,
    n: int,
    metric: str,
    advance: Callable[[int], None],
) -> np.ndarray:
    """(queries, k) pair numbers, nearest first, each query itself left out."""
    queries = side.gather(chosen)
    prepare = _preparation(queries, metric)

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows, pairs in side.blocks():
            yield prepare(rows), pairs
            advance(len(rows))

    _, found = faiss_client.nearest(prepare(queries), blocks(), min(k + 1 + _SPARE_HITS, n))
    # FAISS orders ties by id. Among duplicates a row may not be its own first hit, or any.
    others = found != chosen[:, None]
    others[others.all(1), -1] = False
    return found[others].reshape(len(chosen), -1)[:, :k]


def _preparation(sample: np.ndarray, metric: str) -> Callable[[np.ndarray], np.ndarray]:
    """A map to centred rows of moderate size whose L2 order is the metric's order."""

    def place(rows: np.ndarray) -> np.ndarray:
        if metric == "l2":
            return rows
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))[:, None]
        # An all-zero row gets an axis of its own, which puts it at cosine 0 from every other row.
        return np.hstack([rows / np.where(norms > 0, norms, 1), norms == 0], dtype=np.float32)

    sample = place(sample[:: 1 + len(sample) // 256])
    centre = np.median(sample, axis=0)
    size = np.median(np.abs(sample - centre).max(1)) or np.abs(centre).max() or 1
    scale = np.float32(2.0 ** -np.clip(np.round(np.log2(size)), -120, 120))

    def prepare(rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            moved = place(rows) - centre
            moved *= scale
        return moved.clip(-1e15, 1e15, out=moved)  # an infinite distance would find no row

    return prepare


def _overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    merged = np.sort(np.hstack([first, second], dtype=np.int32), axis=1)
    return (merged[:, 1:] == merged[:, :-1]).sum(1) / first.shape[1]


def _score(k: int, kept: np.ndarray, n: int) -> Score:
    mean, count = float(kept.mean()), len(kept)
    # A sample may miss a rare kind of row altogether, so its interval is never empty.
    unseen = 0 if count == n else 3 / count
    reach = max(1.96 * float(kept.std()) / math.sqrt(max(count - 1, 1)), unseen)
    return Score(k, mean, (max(mean - reach, 0.0), min(mean + reach, 1.0)), k / (n - 1))
