"""Running jobs on a second thread, in worker processes, or on a Dask cluster."""

import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from kram_cli import __version__
from kram_cli.core.errors import KramError, TransientError
from kram_cli.core.runtime import set_threads, thread_count

_WAIT_SECONDS = 10

T = TypeVar("T")
Job = Callable[[], Any]
Pool = tuple[Callable[[Job], futures.Future], Callable[[], int]]
"""A function that starts a job, and one that says how many may be under way."""


@contextmanager
def helper_thread() -> Iterator[futures.ThreadPoolExecutor]:
    """Yield one thread, whose work is over when the block ends, even after Ctrl-C."""
    with futures.ThreadPoolExecutor(1) as thread:
        thread.submit(int).result()  # an executor interrupted while it starts one never joins it
        yield thread


def prefetch(items: Generator[T]) -> Generator[T]:
    """Yield the same items, each made on another thread while the one before is being used."""
    with closing(items), helper_thread() as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def run_elsewhere(
    jobs: Sequence[Job], workers: int, scheduler: str | None, on_result: Callable[[Any], None]
) -> list[Any]:
    """Return the jobs' results in order. Each holds a model, so only a few are sent at once."""
    started: list[futures.Future] = []
    running: set[futures.Future] = set()
    with _dask(scheduler) if scheduler else _processes(workers) as (submit, capacity):
        try:
            while running or len(started) < len(jobs):
                while len(started) < len(jobs) and len(running) < capacity():
                    started.append(submit(jobs[len(started)]))
                    running.add(started[-1])
                done, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
                for future in done:
                    on_result(future.result())
        finally:
            if scheduler:  # Dask cannot stop a job, and none should write after the clean-up
                futures.wait(running, _WAIT_SECONDS)
    return [future.result() for future in started]


@contextmanager
def _processes(workers: int) -> Iterator[Pool]:
    from joblib.externals.loky import ProcessPoolExecutor

    def submit(job: Job) -> futures.Future:
        """A worker that starts now goes on ignoring Ctrl-C, and is stopped by this process."""
        before = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            return pool.submit(job)
        finally:
            signal.signal(signal.SIGINT, before)

    setup = (max(1, thread_count() // workers), os.getpid())
    pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=setup)
    try:
        yield submit, lambda: workers
    except futures.BrokenExecutor as error:
        raise TransientError(
            "A worker process was killed, perhaps for lack of memory. Use fewer --workers."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(threads: int, parent: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    set_threads(threads)
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def _dask(address: str, version: str = __version__) -> Iterator[Pool]:
    def run_checked(job: bytes) -> Any:
        """This is nested so that Dask sends its code, which runs whatever a worker has."""
        import kram_cli

        if kram_cli.__version__ != version:
            raise ImportError(f"it has kram {kram_cli.__version__}")
        return pickle.loads(job)()

    try:
        import distributed

        client = distributed.Client(address, timeout=_WAIT_SECONDS, set_as_default=False)
    except ImportError as error:
        raise KramError("--scheduler needs Dask. Install kram's `dask` extra.") from error
    except (OSError, ValueError) as error:
        raise TransientError(f"Cannot reach a Dask scheduler at {address}: {error}.") from error
    with client:
        submit = client.get_executor(pure=False).submit
        try:
            yield (
                lambda job: submit(run_checked, pickle.dumps(job)),
                lambda: sum(client.nthreads().values()) + 1,
            )
        except ImportError as error:
            raise KramError(f"A Dask worker needs kram-cli=={version}, and {error}.") from error
        except (distributed.KilledWorker, futures.CancelledError, OSError) as error:
            raise TransientError(f"The Dask cluster did not finish the work: {error}") from error
