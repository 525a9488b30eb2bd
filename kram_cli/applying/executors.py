"""Running jobs here, in worker processes, or on a Dask cluster. All write the same bytes."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from kram_cli import __version__
from kram_cli.applying.shard_job import ShardJob, ShardResult, run_job
from kram_cli.erasers.eraser import Eraser
from kram_cli.errors import KramError
from kram_cli.io.storage import Outage
from kram_cli.runtime import set_threads, thread_count

Advance = Callable[[int], None]
"""Told how many more rows are done."""

_CONNECT_SECONDS = 10
_worker: dict[str, Any] = {}
"""In a worker process: what it was given when it started."""


@dataclass(frozen=True)
class Executor:
    """Where jobs run."""

    eraser: Eraser
    workers: int
    scheduler: str | None
    warn: Callable[[str], None]

    def run(self, jobs: Sequence[ShardJob], advance: Advance) -> list[ShardResult]:
        if self.scheduler and jobs:
            return run_on_dask(jobs, self.eraser, self.scheduler, advance, self.warn)
        if self.workers > 1 and len(jobs) > 1:
            return run_in_processes(jobs, self.eraser, thread_count(), self.workers, advance)
        return run_here(jobs, self.eraser, thread_count(), advance)


def run_here(
    jobs: Sequence[ShardJob], eraser: Eraser, threads: int, advance: Advance
) -> list[ShardResult]:
    return [run_job(job, eraser, threads, advance) for job in jobs]


def run_in_processes(
    jobs: Sequence[ShardJob], eraser: Eraser, threads: int, workers: int, advance: Advance
) -> list[ShardResult]:
    context = multiprocessing.get_context("spawn")  # forking a process with threads can deadlock
    stop = context.RawValue("b", 0)  # has no lock that a killed worker could keep
    workers = min(workers, len(jobs))
    # Sent through its pipe, a model would keep each worker waiting for the last one's imports.
    data = eraser.to_bytes()
    model = context.RawArray("B", len(data))
    ctypes.memmove(model, data, len(data))
    setup = (model, max(1, threads // workers), stop)
    with futures.ProcessPoolExecutor(workers, context, _start_worker, setup) as pool:
        try:
            with _sigint_blocked():
                submitted = [pool.submit(_work, job) for job in jobs]
            for future in futures.as_completed(submitted):
                advance(future.result().rows)
            return [future.result() for future in submitted]
        except futures.BrokenExecutor as error:
            raise Outage(
                "A worker process was killed, perhaps for lack of memory. Use fewer --workers."
            ) from error
        finally:
            stop.value = 1
            pool.shutdown(cancel_futures=True)


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Processes started here inherit the block, so Ctrl-C cannot break into their imports."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(model: Any, threads: int, stop: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent says when to stop
    set_threads(threads)
    _worker.update(eraser=Eraser.from_bytes(bytes(model), "the model"), threads=threads, stop=stop)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _work(job: ShardJob) -> ShardResult:
    return _until(lambda: _worker["stop"].value, job, _worker["eraser"], _worker["threads"])


def _until(stopped: Callable[[], bool], job: ShardJob, eraser: Eraser, threads: int) -> ShardResult:
    def check(rows: int) -> None:
        if stopped():
            raise Outage("The run was stopped.")

    check(0)
    return run_job(job, eraser, threads, check)


def run_on_dask(
    jobs: Sequence[ShardJob],
    eraser: Eraser,
    address: str,
    advance: Advance,
    warn: Callable[[str], None],
) -> list[ShardResult]:
    distributed = _distributed()
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Outage(
            f"Cannot reach a Dask scheduler at {address}: {error}. Check the address."
        ) from error
    with client, client.as_current():
        if not client.nthreads():
            warn(f"The scheduler at {address} has no workers. Waiting for one.")
        checked = _same_version(__version__)
        for worker, fault in client.run(checked, on_error="return").items():
            if isinstance(fault, ImportError):
                raise Outage(f"The Dask worker at {worker} {fault}")
        run = uuid.uuid4().hex
        stop = distributed.Event(f"kram-stop-{run}", client)
        # A job and not scattered data, so that it can be made again if its worker dies.
        load = pickle.dumps(partial(Eraser.from_bytes, eraser.to_bytes(), "the model"))
        model = client.submit(checked, load, key=f"load-{run}")
        # Dask expects tasks whose keys start alike to take as long, and spreads only slow ones.
        calls = enumerate(pickle.dumps(partial(_work_on_dask, job)) for job in jobs)
        submitted = [
            client.submit(checked, call, model, stop.name, key=(f"erase-{run}", index))
            for index, call in calls
        ]
        results = {}
        try:
            for future in distributed.as_completed(submitted, loop=client.loop):
                results[future.key] = future.result()
                advance(results[future.key].rows)
            return [results[future.key] for future in submitted]
        except ImportError as error:
            raise Outage(f"A Dask worker that joined later {error}") from error
        except (distributed.KilledWorker, futures.CancelledError, OSError) as error:
            raise Outage(f"The Dask cluster did not finish the work: {error}") from error
        finally:
            if len(results) < len(submitted) and client.status == "running":
                # Dask cannot cancel a job that has started, and it must not write later.
                with suppress(OSError, distributed.TimeoutError, futures.CancelledError):
                    stop.set()
                    distributed.wait(submitted, timeout=_CONNECT_SECONDS)


def _same_version(version: str) -> Callable[..., Any]:
    """A function that makes a pickled call on a worker, unless its kram is another one.

    It is nested so that Dask sends its code, which then runs whatever the worker has installed.
    """

    def checked(call: bytes | None = None, *arguments: Any) -> Any:
        try:
            from kram_cli import __version__ as found
        except ImportError:
            found = ""
        if found != version:
            has = f"kram {found}" if found else "no kram"
            raise ImportError(f"has {has}. Install kram-cli=={version} on every worker.")
        return call and pickle.loads(call)(*arguments)

    return checked


def _work_on_dask(job: ShardJob, eraser: Eraser, stop: str) -> ShardResult:
    return _until(_distributed().Event(stop).is_set, job, eraser, threads=1)


def _distributed() -> Any:
    try:
        import distributed
    except ImportError as error:
        raise KramError("--scheduler needs Dask. Install kram-cli[dask].") from error
    return distributed
