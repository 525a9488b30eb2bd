"""A real scheduler and two real workers, on this machine only."""

import json
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from kram_cli.io.writing import executors

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")

LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def test_a_cluster_writes_the_same_bytes_though_a_worker_dies(job, start, until, kram):
    quiet = {"stderr": subprocess.DEVNULL}
    start("dask", "scheduler", *LOCAL, "--port", 0, "--scheduler-file", "s.json", **quiet)
    until(lambda: Path("s.json").exists() and Path("s.json").read_text().rstrip().endswith("}"))
    address = json.loads(Path("s.json").read_text())["address"]
    alone = ("--nthreads", 1, "--no-nanny", "--local-directory", "scratch")
    workers = [start("dask", "worker", address, *LOCAL, *alone, **quiet) for _ in range(2)]
    with distributed.Client(address) as client:
        client.wait_for_workers(2, timeout=120)
        client.run(exec, "import kram_cli.api.applying.run")

    def kill_one_midway():
        until(lambda: len(list(Path("out").glob(".*.parquet.*.partial"))) == 2)
        workers[0].kill()
        return Path("out/_SUCCESS").exists()

    with ThreadPoolExecutor(1) as thread:
        too_late = thread.submit(kill_one_midway)
        run = kram(*job.command, "-o", "out", "--scheduler", address, "--json")
    assert not too_late.result() and run.json["rows"] == 160_000 and job.same("out")

    shutil.rmtree("out"), Path("in").mkdir()
    for part in range(3):
        np.save(f"in/{part}.npy", np.full((9, 64), np.nan if part == 1 else 1.0))
    run = kram(*job.command[:2], "in", "-o", "out", "--scheduler", address, code=2)
    assert "1.npy: row 0" in run.err and not Path("out").exists()

    with distributed.Client(address) as client:
        client.run(exec, "import kram_cli; kram_cli.__version__ = '0.0.1'")
    run = kram(*job.command, "-o", "out", "--scheduler", address, code=2)
    assert "and it has kram 0.0.1" in run.err and not Path("out").exists()


def test_a_scheduler_that_is_not_there(job, kram, monkeypatch):
    monkeypatch.setattr(executors, "_WAIT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        run = kram(*job.command, "-o", "out", "--scheduler", address, code=2)
    assert f"Cannot reach a Dask scheduler at {address}" in run.err
    assert (
        "no --workers"
        in kram(*job.command, "-o", "o", "--scheduler", address, "--workers", 2, code=2).err
    )
