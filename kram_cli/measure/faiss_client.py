"""Exact nearest neighbours from FAISS, one block of rows at a time.

Outside Linux the wheels of torch and faiss each bundle OpenMP, and crash when both are loaded.
There FAISS runs in a child process, and a search that is too small to be worth one uses NumPy.
"""

import sys
import threading
from collections.abc import Iterable

import numpy as np

from kram_cli.core.runtime import thread_count

_NEEDS_A_CHILD = sys.platform != "linux"
_FEW_COMPARISONS = 1 << 23
_FEWEST_FOR_BLAS = 20
_lock = threading.Lock()


def nearest(
    queries: np.ndarray,
    blocks: Iterable[tuple[np.ndarray, np.ndarray]],
    k: int,
    threads: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return squared distances and ids, both (q, k) and nearest first, among blocks of (rows, ids).

    FAISS expands |a - b|^2 in float32, so give it rows that are centred and of moderate size.
    Among rows at one distance, the lower id comes first.
    """
    queries = np.ascontiguousarray(queries, np.float32)
    best = np.empty((len(queries), 0), np.int64)
    for rows, ids in blocks:
        if not len(rows):
            continue
        rows = np.ascontiguousarray(rows, np.float32)
        distances, places = _search(queries, rows, min(k, len(rows)), threads or thread_count())
        # The bits of a positive float sort as it does, so one integer holds a distance and an id.
        hits = np.abs(distances).view(np.int32).astype(np.int64) << 32 | np.asarray(ids)[places]
        best = np.sort(np.hstack([best, hits]), axis=1)[:, :k]
    return (best >> 32).astype(np.int32).view(np.float32), best & 0xFFFFFFFF


def _search(
    queries: np.ndarray, rows: np.ndarray, k: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    if not _NEEDS_A_CHILD:
        return _search_with_faiss(queries, rows, k, threads)
    if len(queries) * len(rows) <= _FEW_COMPARISONS:
        squares = np.square(queries).sum(1)[:, None] + np.square(rows).sum(1)
        distances = (squares - 2 * queries @ rows.T).clip(0)
        places = distances.argsort(1, kind="stable")[:, :k]
        return np.take_along_axis(distances, places, 1), places
    from joblib.externals.loky import get_reusable_executor

    return get_reusable_executor(1).submit(_search_with_faiss, queries, rows, k, threads).result()


def _search_with_faiss(
    queries: np.ndarray, rows: np.ndarray, k: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    import faiss

    # Recent versions leave BLAS out for a few hundred queries, which takes three times as long.
    # The settings are put back, since the caller's program may use FAISS too.
    with _lock:
        settings = faiss.omp_get_max_threads(), faiss.cvar.distance_compute_blas_threshold
        faiss.omp_set_num_threads(threads)
        faiss.cvar.distance_compute_blas_threshold = _FEWEST_FOR_BLAS
        try:
            return faiss.knn(queries, rows, k)
        finally:
            faiss.omp_set_num_threads(settings[0])
            faiss.cvar.distance_compute_blas_threshold = settings[1]


def start() -> None:
    """Do nothing, since a search starts whatever it needs."""
