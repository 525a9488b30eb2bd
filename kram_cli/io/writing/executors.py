"""Running jobs here, in worker processes, or on a Dask cluster. All write the same bytes."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from kram_cli import __version__
from kram_cli.core.errors import KramError, TransientError
from kram_cli.core.runtime import set_threads, thread_count

_CONNECT_SECONDS = 10

Submit = Callable[[Callable[..., Any]], futures.Future]
Pool = tuple[Submit, Callable[[], int]]
"""How to start a job, and how many may be under way."""


@dataclass(frozen=True)
class Executor:
    workers: int = 1
    scheduler: str | None = None
    warn: Callable[[str], None] = print

    def __post_init__(self) -> None:
        if self.scheduler is not None and (self.workers > 1 or not self.scheduler.strip()):
            raise KramError(
                "--scheduler takes an address, and no --workers: the cluster has its own."
            )

    def run(self, jobs: Sequence[Callable[..., Any]], advance: Callable[[int], None]) -> list[Any]:
        """Each job returns something with `rows`, and may be given `advance` to call."""
        remote = bool(self.scheduler and jobs) or min(self.workers, len(jobs)) > 1
        if not remote:
            pool = _here(advance)
        elif self.scheduler:
            pool = _dask(self.scheduler, self.warn)
        else:
            pool = _processes(min(self.workers, len(jobs)))
        started: list[futures.Future] = []
        running: set[futures.Future] = set()
        with pool as (submit, capacity):
            try:
                while running or len(started) < len(jobs):
                    for job in jobs[len(started) :][: max(capacity() - len(running), 0)]:
                        started.append(submit(job))
                        running.add(started[-1])
                    done, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
                    for future in done:
                        rows = future.result().rows
                        advance(rows if remote else 0)
            finally:
                if self.scheduler:  # Dask cannot stop a job, and none may write after the clean-up
                    futures.wait(running, _CONNECT_SECONDS)
        return [future.result() for future in started]


@contextmanager
def _here(advance: Callable[[int], None]) -> Iterator[Pool]:
    def submit(job: Callable[..., Any]) -> futures.Future:
        future: futures.Future = futures.Future()
        future.set_result(job(advance))
        return future

    yield submit, lambda: 1


@contextmanager
def _processes(workers: int) -> Iterator[Pool]:
    context = multiprocessing.get_context("spawn")  # forking a process with threads can deadlock
    others, setup = set(context.active_children()), (max(1, thread_count() // workers),)

    def submit(job: Callable[..., Any]) -> futures.Future:
        """A process that starts now inherits the mask, so Ctrl-C cannot break into its imports."""
        if not hasattr(signal, "pthread_sigmask"):
            return pool.submit(job)
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return pool.submit(job)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    with futures.ProcessPoolExecutor(workers, context, _start_worker, setup) as pool:
        try:
            yield submit, lambda: 2 * workers
        except BaseException as error:
            for worker in set(context.active_children()) - others:
                worker.kill()
            if isinstance(error, futures.BrokenExecutor):
                raise TransientError(
                    "A worker process was killed, perhaps for lack of memory. Use fewer --workers."
                ) from error
            raise


def _start_worker(threads: int) -> None:
    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent says when to stop
    set_threads(threads)
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def _dask(address: str, warn: Callable[[str], None]) -> Iterator[Pool]:
    try:
        import distributed

        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ImportError as error:
        raise KramError("--scheduler needs Dask. Install kram's `dask` extra.") from error
    except (OSError, ValueError) as error:
        raise TransientError(f"Cannot reach a Dask scheduler at {address}: {error}.") from error
    with client:
        if not client.nthreads():
            warn(f"The scheduler at {address} has no workers. Waiting for one.")
        submit = partial(client.get_executor(pure=False).submit, _same_version(__version__))
        try:
            yield lambda job: submit(pickle.dumps(job)), lambda: sum(client.nthreads().values()) + 1
        except ImportError as error:
            raise TransientError(f"A Dask worker {error}") from error
        except (distributed.KilledWorker, futures.CancelledError, OSError) as error:
            raise TransientError(f"The Dask cluster did not finish the work: {error}") from error


def _same_version(version: str) -> Callable[[bytes], Any]:
    """A function that runs a pickled job on a worker, unless its kram is another one.

    It is nested so that Dask sends its code, which then runs whatever the worker has installed.
    """

    def checked(job: bytes) -> Any:
        try:
            from kram_cli import __version__ as found
        except ImportError:
            found = ""
        if found != version:
            has = f"kram {found}" if found else "no kram"
            raise ImportError(f"has {has}. Install kram-cli=={version} on every worker.")
        return pickle.loads(job)()

    return checked
