"""Exact nearest neighbours from FAISS, which runs in one child process that is kept for reuse.

The macOS wheels of torch and faiss each bundle OpenMP, and crash when both are loaded.
"""

import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

import numpy as np

from kram_cli.core.runtime import thread_count

_children: dict[int, subprocess.Popen[bytes]] = {}
"""By the id of the process that started each, since a forked process must not share its pipes."""
_lock = threading.Lock()


def send(pipe: IO[bytes], *matrices: np.ndarray) -> None:
    """Write each matrix as its shape, then its bytes."""
    for matrix in matrices:
        pipe.write(np.array(matrix.shape, np.int64).data)
        pipe.write(matrix.ravel().data)
    pipe.flush()


def receive(pipe: IO[bytes], dtype: type[np.generic]) -> np.ndarray:
    def fill(array: np.ndarray) -> np.ndarray:
        if pipe.readinto(array.ravel().data) != array.nbytes:  # type: ignore[attr-defined]
            raise EOFError
        return array

    return fill(np.empty(fill(np.empty(2, np.int64)), dtype))


def start() -> subprocess.Popen[bytes]:
    """The running child. Calling this early hides its start behind other work."""
    child = _children.get(os.getpid())
    if child is None or child.poll() is not None:
        stop()
        child = _children[os.getpid()] = subprocess.Popen(
            [sys.executable, "-m", "kram_cli.measure.faiss_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],  # -m imports from here: this package, not a user's files
        )
    return child


@atexit.register
def stop() -> None:
    if child := _children.pop(os.getpid(), None):
        with suppress(BrokenPipeError), child:
            child.kill()


def nearest(
    queries: np.ndarray,
    blocks: Iterable[tuple[np.ndarray, np.ndarray]],
    k: int,
    threads: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Squared distances and ids, both (q, k) and nearest first, among blocks of (rows, ids).

    FAISS expands |a - b|^2 in float32, so give it rows that are centred and of moderate size.
    """
    settings = np.array([[k, threads or thread_count()]], np.int64)
    with _lock:
        child = start()
        requests, replies = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
        try:
            send(requests, np.asarray(queries, np.float32), settings)
            for rows, ids in blocks:
                if len(rows):
                    send(requests, np.asarray(rows, np.float32), np.asarray(ids, np.int64)[None])
            send(requests, np.empty((0, 0), np.float32))
            return receive(replies, np.float32), receive(replies, np.int64)
        except (BrokenPipeError, EOFError) as error:
            stop()
            raise RuntimeError(f"The FAISS process ended with code {child.returncode}.") from error
        except BaseException:
            stop()  # it is part of the way through a search
            raise
