import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli


@pytest.fixture(scope="session")
def job(tmp_path_factory, kram):
    """A model, shards that take a moment each, and the files that a plain run makes of them."""
    root, random = tmp_path_factory.mktemp("job"), np.random.default_rng(0)
    (root / "in").mkdir()
    for part in range(8):
        side = random.integers(0, 2, 20_000)
        x = random.standard_normal((len(side), 64), np.float32) + side[:, None].astype("f4")
        vectors = pa.FixedSizeListArray.from_arrays(x.ravel(), 64)
        table = pa.table({"embedding": vectors, "side": side})
        pq.write_table(table, root / f"in/{part}.parquet", use_dictionary=False, compression="none")
    kram_cli.fit(x[:500], {"side": side[:500]}, method="leace", holdout=0).save(root / "m.kram")
    command = ("apply", root / "m.kram", root / "in")
    kram(*command, "-o", root / "out")

    def same(folder):
        """Whether a folder has those very files, and no others."""
        names = sorted(os.listdir(root / "out"))
        return sorted(os.listdir(folder)) == names and all(
            Path(folder, name).read_bytes() == (root / "out" / name).read_bytes() for name in names
        )

    return SimpleNamespace(root=root, command=command, same=same)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    """Start `python -m ...` in a process group of its own, which ends with the test."""
    started = []

    def run(*args, **options):
        command = [sys.executable, "-m", *map(str, args)]
        started.append(subprocess.Popen(command, start_new_session=True, text=True, **options))
        return started[-1]

    yield run
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def until():
    """Wait for a condition, and return its value."""

    def wait(condition):
        deadline = time.monotonic() + 120
        while not (value := condition()):
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.001)
        return value

    return wait
