"""Exact nearest neighbours by FAISS, in a set of vectors that need not fit in memory."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kram_cli.core.runtime import thread_count

_BLOCK_VALUES = 1 << 23
_SPARE_HITS = 8
"""So many are found beyond k, so that two spaces choose alike among rows tied at the k-th place."""
_NEEDS_A_CHILD = sys.platform != "linux"
"""Elsewhere the wheels of torch and faiss each bundle OpenMP, and crash when both are loaded."""
_FEW_COMPARISONS = 1 << 23
_faiss_lock = threading.Lock()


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

    @staticmethod
    def of(x: np.ndarray) -> "VectorSpace":
        blocks = np.array_split(x, 1 + x.size // _BLOCK_VALUES)
        return VectorSpace(lambda: blocks, np.arange(len(x)))

    def __len__(self) -> int:
        return int((self.pairs >= 0).sum())

    @cached_property
    def width(self) -> int:
        return next(iter(self.batches())).shape[1]

    def _blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rest = self.pairs
        for rows in self.batches():
            pairs, rest = np.split(rest, [len(rows)])
            if (paired := pairs >= 0).any():
                yield (rows, pairs) if paired.all() else (rows[paired], pairs[paired])

    def gather(self, chosen: np.ndarray) -> np.ndarray:
        """Return the rows with these ascending pair numbers."""
        found = np.empty((len(chosen), self.width), np.float32)
        for rows, pairs in self._blocks():
            wanted = np.isin(pairs, chosen)
            found[chosen.searchsorted(pairs[wanted])] = rows[wanted]
        return found

    def nearest(self, queries: np.ndarray, k: int, metric: str) -> Hits:
        """Search every row. Among rows at one distance, the lower pair number comes first."""
        prepare, scale = _preparation(queries, metric)
        queries = prepare(queries)
        best = np.empty((len(queries), 0), np.int64)
        for rows, pairs in self._blocks():
            distances, places = _search(queries, prepare(rows), min(k + _SPARE_HITS, len(rows)))
            # The bits of a positive float sort as it does, so one integer holds a whole hit.
            hits = np.abs(distances).view(np.int32).astype(np.int64) << 32 | pairs[places]
            best = np.sort(np.hstack([best, hits]), axis=1)[:, :k]
        distances = (best >> 32).astype(np.int32).view(np.float32).astype(np.float64)
        return Hits(best & 0xFFFFFFFF, distances / float(scale) ** 2)

    def neighbours(self, chosen: np.ndarray, k: int, metric: str) -> np.ndarray:
        """Return the k nearest other rows of each of these ascending pair numbers."""
        return self.nearest(self.gather(chosen), k + 1, metric).without(chosen).rows


def _preparation(sample: np.ndarray, metric: str) -> tuple[Callable, np.float32]:
    """Return a map to rows whose L2 order is the metric's, and its scale.

    FAISS expands |a - b|^2 in float32, so the rows must be centred and of moderate size.
    """

    def place(rows: np.ndarray) -> np.ndarray:
        if metric == "l2":
            return rows
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))[:, None]
        norms = norms.clip(max=1e38).astype(np.float32)
        # An all-zero row gets an axis of its own, which puts it at cosine 0 from every other row.
        return np.hstack([rows / np.where(norms > 0, norms, 1), norms == 0], dtype=np.float32)

    sample = place(sample[:: 1 + len(sample) // 256])
    centre = np.median(sample, axis=0)
    size = np.median(np.abs(sample - centre).max(1)) or np.abs(centre).max() or 1
    scale = np.float32(2.0 ** -np.clip(np.round(np.log2(size)), -120, 120))

    def prepare(rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            moved = np.subtract(place(rows), centre, dtype=np.float32, order="C")
            moved *= scale
        return moved.clip(-1e15, 1e15, out=moved)  # An infinite distance would find no row.

    return prepare, scale


def _search(queries: np.ndarray, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return squared distances and row numbers. A small search is not worth a child process."""
    if not _NEEDS_A_CHILD:
        return _search_with_faiss(queries, rows, k, thread_count())
    if len(queries) * len(rows) <= _FEW_COMPARISONS:
        squares = np.square(queries).sum(1)[:, None] + np.square(rows).sum(1) - 2 * queries @ rows.T
        return np.sort(squares)[:, :k], squares.argsort(kind="stable")[:, :k]
    from joblib.externals.loky import get_reusable_executor

    child = get_reusable_executor(1)
    return child.submit(_search_with_faiss, queries, rows, k, thread_count()).result()


def _search_with_faiss(queries: np.ndarray, rows: np.ndarray, k: int, threads: int) -> tuple:
    import faiss

    with _faiss_lock:  # The settings are put back, since the caller's program may use FAISS too.
        settings = faiss.omp_get_max_threads(), faiss.cvar.distance_compute_blas_threshold
        faiss.omp_set_num_threads(threads)
        # Recent versions leave BLAS out for a few hundred queries, which takes three times as long.
        faiss.cvar.distance_compute_blas_threshold = 20
        try:
            return faiss.knn(queries, rows, k)
        finally:
            faiss.omp_set_num_threads(settings[0])
            faiss.cvar.distance_compute_blas_threshold = settings[1]
