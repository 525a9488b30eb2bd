"""Running jobs here, in worker processes, or on a Dask cluster. All write the same bytes."""

import pickle
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from kram_cli import __version__
from kram_cli.core.errors import KramError, TransientError
from kram_cli.core.runtime import set_threads, thread_count

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 5

Submit = Callable[[Callable[..., Any]], futures.Future]
Pool = tuple[Submit, Callable[[], int]]
"""A function that starts a job, and one that says how many may be under way."""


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
        """Return the jobs' results, each of which has `rows`. `advance` is told of rows done."""
        if self.scheduler and jobs:
            pool = _dask(self.scheduler, self.warn)
        elif min(self.workers, len(jobs)) > 1:
            pool = _processes(min(self.workers, len(jobs)))
        else:
            return [job(advance) for job in jobs]
        started: list[futures.Future] = []
        running: set[futures.Future] = set()
        with pool as (submit, capacity):
            try:
                while running or len(started) < len(jobs):
                    while len(started) < len(jobs) and len(running) < capacity():
                        started.append(submit(jobs[len(started)]))
                        running.add(started[-1])
                    done, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
                    for future in done:
                        advance(future.result().rows)
            finally:
                if self.scheduler:  # Dask cannot stop a job, and none may write after the clean-up
                    futures.wait(running, _CONNECT_SECONDS)
        return [future.result() for future in started]


@contextmanager
def _processes(workers: int) -> Iterator[Pool]:
    from joblib.externals import loky

    threads = max(1, thread_count() // workers)
    # An idle worker leaves after the timeout, so none outlives a killed run for long.
    pool = loky.ProcessPoolExecutor(
        workers, timeout=_IDLE_SECONDS, initializer=set_threads, initargs=(threads,)
    )

    def submit(job: Callable[..., Any]) -> futures.Future:
        """A worker that starts now inherits the mask, so that Ctrl-C reaches only this process."""
        with ExitStack() as stack:
            if hasattr(signal, "pthread_sigmask"):
                before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
            return pool.submit(job)

    try:
        yield submit, lambda: 2 * workers
    except futures.BrokenExecutor as error:
        raise TransientError(
            "A worker process was killed, perhaps for lack of memory. Use fewer --workers."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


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
    """Return a function that runs a pickled job on a worker, unless its kram is another one.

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
