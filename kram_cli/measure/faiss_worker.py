"""The child process of `faiss_client`. It is the only module that imports faiss.

It answers one search after another: the queries, k, blocks of rows with their ids, an empty block.
"""

import signal
import sys
from typing import IO

import faiss
import numpy as np

from kram_cli.measure.faiss_client import receive, send


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    while True:
        queries = receive(requests, np.float32)
        k, threads = map(int, receive(requests, np.int64)[0])
        faiss.omp_set_num_threads(threads)
        best = faiss.ResultHeap(len(queries), k)
        while len(rows := receive(requests, np.float32)):
            ids = receive(requests, np.int64)[0]
            distances, places = faiss.knn(queries, rows, min(k, len(rows)))
            best.add_result(distances, ids[places])
        best.finalize()
        send(replies, best.D, best.I)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, and ends this process
    try:
        serve(sys.stdin.buffer, sys.stdout.buffer)
    except (EOFError, BrokenPipeError):
        sys.exit()
