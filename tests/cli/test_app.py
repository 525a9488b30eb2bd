import os
import subprocess
import sys

import pytest

from kram_cli import __version__
from kram_cli.core.runtime import thread_count

KRAM = [sys.executable, "-m", "kram_cli"]


def run(command, **environment):
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.parametrize(
    ("words", "code"),
    [("--help", 0), ("--version", 0), ("fit", 2), ("fit x --concept a --method nope", 2)],
)
def test_help_and_usage_errors_import_nothing_heavy(words, code):
    done = run([*KRAM, *words.split()], PYTHONPROFILEIMPORTTIME="1")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == code
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pyarrow", "faiss"}


def test_the_version(kram):
    assert kram("--version").out == f"kram {__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("kram a", ["apply", "audit", "align"]),
        ("kram fit --str", ["--strength"]),
        ("kram fit --method kram-", ["kram-paper", "kram-linear"]),
    ],
)
def test_shell_completion(typed, offered):
    position = str(len(typed.split()) - 1)
    done = run(KRAM, _KRAM_COMPLETE="complete_bash", COMP_WORDS=typed, COMP_CWORD=position)
    assert done.stdout.split() == offered


def test_threads_reach_every_library_and_child_process():
    script = """
import os, numpy
from kram_cli.core.runtime import set_threads
set_threads(1)
import pyarrow, threadpoolctl, torch
pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
print(*pools, torch.get_num_threads(), pyarrow.cpu_count(), os.environ["OMP_NUM_THREADS"])
"""
    assert run([sys.executable, "-c", script], OMP_NUM_THREADS="2").stdout.split() == ["1"] * 4


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_respects_the_cpus_allowed(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert thread_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_help_lists_the_everyday_options_first(kram):
    text = kram("audit", "--help").out
    order = ["--concept", "--report", "The attacker:", "--known", "Running:", "--seed", "--help"]
    assert sorted(order, key=text.index) == order


@pytest.mark.parametrize("from_the_allocator", [True, False])
def test_running_out_of_gpu_memory_gets_a_message(kram, monkeypatch, from_the_allocator):
    import torch

    def exhausted(*_):
        if from_the_allocator:
            raise torch.cuda.OutOfMemoryError("Tried to allocate 2 GiB")
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")

    monkeypatch.setattr("kram_cli.cli.options.RunOptions.start", exhausted)
    assert "--device cpu" in kram("audit", "x.parquet", code=1).err
