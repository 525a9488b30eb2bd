"""Independent jobs on threads, sharing out the CPUs.

A probe takes thousands of small steps. Splitting each step over the cores gains little, and on a
busy machine the cores spend most of their time waiting for each other.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

from kram_cli.core.runtime import thread_count

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_WORKERS = 4
"""More would wait for the interpreter's lock, and each holds its own kernel matrices."""
_libraries = cache(ThreadpoolController)  # finding them takes longer than a small probe


def side_by_side(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Results in order. The last job starts first, so list the long ones last."""
    workers = min(thread_count(), _MOST_WORKERS)
    if workers == 1:
        yield from map(work, jobs)
        return
    share, usual = thread_count() // workers, torch.get_num_threads()
    libraries = _libraries()

    def settle() -> None:  # OpenMP keeps a count for each thread
        torch.set_num_threads(share)
        libraries.limit(limits=share, user_api="openmp")

    with libraries.limit(limits=share, user_api="blas"):
        pool = ThreadPoolExecutor(workers, initializer=settle)
        try:
            waiting = [pool.submit(work, job) for job in reversed(jobs)]
            while waiting:
                yield waiting.pop().result()
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(usual)
