"""Exact nearest neighbours in a set of vectors that need not fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kram_cli.measure import faiss_client

_BLOCK_VALUES = 1 << 23
_SPARE_HITS = 8
"""So many are found beyond k, so that two spaces choose alike among rows tied at the k-th place."""


class Hits(NamedTuple):
    rows: np.ndarray
    """(queries, k) pair numbers, nearest first."""
    distances: np.ndarray
    """The squared distances. For the cosine metric they are 2 - 2 cos."""

    def without(self, own: np.ndarray) -> "Hits":
        """Drop each query's own row, or where duplicates hide that, its last hit."""
        others = self.rows != own[:, None]
        others[others.all(1), -1] = False
        return Hits(*(each[others].reshape(len(own), -1) for each in self))


class VectorSpace:
    """Rows that `batches` reads in order, as often as it is called.

    `pairs` gives each row a number from 0 that it shares with its partner, or -1 where it has none.
    """

    def __init__(self, batches: Callable[[], Iterable[np.ndarray]], pairs: np.ndarray) -> None:
        self.batches = batches
        self.pairs = pairs
        self._gathered = np.empty(0, int), np.empty((0, 0), np.float32)

    @staticmethod
    def of(x: np.ndarray) -> "VectorSpace":
        step = max(1, _BLOCK_VALUES // x.shape[1])
        blocks = [x[start : start + step] for start in range(0, len(x), step)]
        return VectorSpace(lambda: blocks, np.arange(len(x)))

    def __len__(self) -> int:
        return int((self.pairs >= 0).sum())

    @cached_property
    def width(self) -> int:
        return next(iter(self.batches())).shape[1]

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows that have a partner, with their pair numbers."""
        start = 0
        for rows in self.batches():
            pairs = self.pairs[start : start + len(rows)]
            start += len(rows)
            yield (rows, pairs) if (pairs >= 0).all() else (rows[pairs >= 0], pairs[pairs >= 0])

    def gather(self, chosen: np.ndarray) -> np.ndarray:
        """Return the rows with these ascending pair numbers. The last ones read are kept."""
        known, found = self._gathered
        if not len(known) or not np.isin(chosen, known).all():
            known = chosen
            found = np.empty((len(chosen), self.width), np.float32)
            for rows, pairs in self.blocks():
                wanted = np.isin(pairs, chosen)
                found[chosen.searchsorted(pairs[wanted])] = rows[wanted]
            self._gathered = known, found
        return found[known.searchsorted(chosen)]

    def nearest(
        self, queries: np.ndarray, k: int, metric: str, advance: Callable[[int], object] = int
    ) -> Hits:
        """Search every row. `advance` is told of the rows in each block as it is searched."""
        prepare, scale = _preparation(queries, metric)

        def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for rows, pairs in self.blocks():
                yield prepare(rows), pairs
                advance(len(rows))

        depth = min(k + _SPARE_HITS, len(self))
        distances, rows = faiss_client.nearest(prepare(queries), blocks(), depth)
        return Hits(rows[:, :k], distances[:, :k].astype(np.float64) / float(scale) ** 2)

    def neighbours(
        self, chosen: np.ndarray, k: int, metric: str, advance: Callable[[int], object] = int
    ) -> np.ndarray:
        """Return the k nearest other rows of each of these ascending pair numbers."""
        return self.nearest(self.gather(chosen), k + 1, metric, advance).without(chosen).rows


def _preparation(sample: np.ndarray, metric: str) -> tuple[Callable, np.float32]:
    """Return a map to centred, rescaled rows with the metric's order in L2, and its scale."""

    def place(rows: np.ndarray) -> np.ndarray:
        if metric == "l2":
            return rows
        with np.errstate(over="ignore"):
            norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        if ((norms < 1e-15) | (norms > 1e15)).any():  # float32 is quicker, where it will do.
            norms = np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
        placed = np.empty((len(rows), rows.shape[1] + 1), np.float32)
        np.divide(rows, np.where(norms > 0, norms, 1), out=placed[:, :-1])
        # An all-zero row gets an axis of its own, which puts it at cosine 0 from every other row.
        placed[:, -1:] = norms == 0
        return placed

    sample = place(sample[:: 1 + len(sample) // 256])
    centre = np.median(sample, axis=0)
    size = np.median(np.abs(sample - centre).max(1)) or np.abs(centre).max() or 1
    scale = np.float32(2.0 ** -np.clip(np.round(np.log2(size)), -120, 120))

    def prepare(rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            moved = place(rows) - centre
            moved *= scale
        return moved.clip(-1e15, 1e15, out=moved)  # An infinite distance would find no row.

    return prepare, scale
