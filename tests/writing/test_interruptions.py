"""Real processes, stopped in the middle of their work."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.slow

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")


def midway(folder):
    """One shard is whole and another is being written."""
    return lambda: any(Path(folder).glob("[0-9].parquet")) and any(Path(folder).glob(".*.partial"))


def workers_of(process):
    return [c for c in psutil.Process(process.pid).children() if "LokyProcess" in str(c.cmdline())]


@pytest.mark.parametrize(
    ("number", "output"),
    [(signal.SIGINT, "out.h5"), (signal.SIGTERM, "out.parquet"), (signal.SIGKILL, "out.parquet")],
)
def test_a_stopped_run_leaves_no_file(job, start, until, kram, number, output):
    process = start("kram_cli", *job.command, "-o", output, stderr=subprocess.PIPE)
    until(lambda: any(part.stat().st_size for part in Path().glob(".*.partial")))
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1]
    if number == signal.SIGKILL:
        assert not Path("out.parquet").exists()
        kram(*job.command, "-o", "out.parquet")
        assert os.listdir() == ["out.parquet"]
    else:
        assert process.returncode == 128 + number and os.listdir() == []


@pytest.mark.parametrize(
    ("workers", "victim", "number"),
    [
        (2, "parent", signal.SIGKILL),
        (2, "worker", signal.SIGKILL),
        (2, "group", signal.SIGINT),
    ],
)
def test_a_stopped_folder_is_resumed(job, start, until, kram, workers, victim, number):
    command = (*job.command, "-o", "out")
    process = start("kram_cli", *command, "--workers", workers, stderr=subprocess.PIPE)
    until(midway("out"))
    children = workers_of(process)
    os.kill({"parent": process.pid, "group": -process.pid}.get(victim) or children[0].pid, number)
    errors = process.communicate()[1]  # ends only when no worker is left holding the pipe
    assert process.returncode and "Traceback" not in errors and not Path("out/_SUCCESS").exists()
    assert victim != "worker" or "add --resume" in errors
    assert victim == "parent" or not any(Path("out").glob(".*"))
    whole = len(list(Path("out").glob("[0-9].parquet")))
    assert 0 < kram(*command, "--resume", "--json").json["resumed_shards"] == whole < 8
    assert job.same("out")


def test_ctrl_c_while_the_workers_start_shows_no_traceback(job, start, until):
    process = start("kram_cli", *job.command, "-o", "out", "--workers", 2, stderr=subprocess.PIPE)
    until(lambda: sum(w.cpu_times().user > 0.2 for w in workers_of(process)) == 2)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130 and not Path("out/_SUCCESS").exists()


def test_workers_write_the_same_bytes(job, kram):
    assert kram(*job.command, "-o", "out", "--workers", 2, "--json").json["rows"] == 160_000
    assert job.same("out")


@pytest.mark.parametrize("output", ["o.parquet", "o.npy", "o.npz", "o.h5", "o.csv", "folder"])
def test_a_full_disk_leaves_nothing_that_passes_for_whole(job, kram, output):
    """A limit on the size of files fails a write just as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, limits[1]))
    try:
        run = kram(*job.command, "-o", output, code=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"Cannot write {output}" in run.err and "File too large" in run.err
    assert [path.name for path in Path().rglob("*") if path.is_file()] in ([], ["_kram.json"])
    if output == "folder":
        kram(*job.command, "-o", output, "--resume")
        assert job.same(output)
