"""Exact nearest neighbours in a set of vectors that need not fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kram_cli.measure import faiss_client

_BLOCK_VALUES = 1 << 23
_SPARE_HITS = 8
"""Found beyond k, so that rows tied at the k-th place are chosen alike in two spaces."""


class Hits(NamedTuple):
    rows: np.ndarray
    """(queries, k) pair numbers, nearest first."""
    distances: np.ndarray
    """Squared. For the cosine metric they are 2 - 2 cos."""

    def without(self, own: np.ndarray) -> "Hits":
        """One fewer for each query: its own row, or where duplicates hide that, the last."""
        others = self.rows != own[:, None]
        others[others.all(1), -1] = False
        return Hits(*(each[others].reshape(len(own), -1) for each in self))


@dataclass(frozen=True, eq=False)
class VectorSpace:
    batches: Callable[[], Iterable[np.ndarray]]
    """Reads the rows in order, as often as it is called."""
    pairs: np.ndarray
    """For each row, a number from 0 that it shares with its partner; -1 where it has none."""

    @staticmethod
    def of(x: np.ndarray) -> "VectorSpace":
        step = max(1, _BLOCK_VALUES // x.shape[1])
        return VectorSpace(
            lambda: (x[i : i + step] for i in range(0, len(x), step)), np.arange(len(x))
        )

    def __len__(self) -> int:
        return int((self.pairs >= 0).sum())

    @cached_property
    def width(self) -> int:
        return next(iter(self.batches())).shape[1]

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        start = 0
        for rows in self.batches():
            pairs = self.pairs[start : start + len(rows)]
            start += len(rows)
            yield (rows, pairs) if (pairs >= 0).all() else (rows[pairs >= 0], pairs[pairs >= 0])

    def gather(self, chosen: np.ndarray) -> np.ndarray:
        """The rows with these distinct pair numbers, in this order."""
        place = np.full(len(self.pairs), -1)
        place[chosen] = np.arange(len(chosen))
        found = np.empty((len(chosen), self.width), np.float32)
        for rows, pairs in self.blocks():
            wanted = place[pairs] >= 0
            found[place[pairs[wanted]]] = rows[wanted]
        return found

    def nearest(
        self, queries: np.ndarray, k: int, metric: str, advance: Callable[[int], object] = int
    ) -> Hits:
        """`advance` is told of the rows in each block as it is searched."""
        prepare, scale = _preparation(queries, metric)

        def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for rows, pairs in self.blocks():
                yield prepare(rows), pairs
                advance(len(rows))

        distances, rows = faiss_client.nearest(
            prepare(queries), blocks(), min(k + _SPARE_HITS, len(self))
        )
        return Hits(rows[:, :k], distances[:, :k].astype(np.float64) / float(scale) ** 2)

    def neighbours(
        self, chosen: np.ndarray, k: int, metric: str, advance: Callable[[int], object] = int
    ) -> np.ndarray:
        """(len(chosen), k) the nearest other rows."""
        return self.nearest(self.gather(chosen), k + 1, metric, advance).without(chosen).rows


def _preparation(sample: np.ndarray, metric: str) -> tuple[Callable, np.float32]:
    """A map to centred rows of moderate size whose L2 order is the metric's, and its scale."""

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

    return prepare, scale
