"""Work on a second thread, which is joined even after Ctrl-C."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def helper_thread() -> Iterator[ThreadPoolExecutor]:
    """One thread, whose work is over when the block ends."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(int).result()  # an executor interrupted while it starts one never joins it
        yield thread


def prefetch(items: Generator[T]) -> Generator[T]:
    """The same items, each made on another thread while the one before is being used."""
    with closing(items), helper_thread() as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
