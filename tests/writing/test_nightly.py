"""The nightly jobs of the manual, run as they are written there."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell"),
]

DOCS = Path(__file__).parents[2] / "docs"
USERS = 4000


def write_a_day(also_elsewhere=False):
    """The model finds gender in coordinate 0. On a bad day, coordinate 1 gives it away too."""
    random = np.random.default_rng(0)
    gender = random.integers(0, 2, USERS)

    def encode(also_elsewhere):
        x = random.normal(100, 1, (USERS, 6)).astype("f4")
        x[:, 0] += 2 * gender
        x[:, 1] += also_elsewhere * (gender - 0.5)
        return x

    kram_cli.fit(encode(False), {"gender": gender}, method="leace", holdout=0).save("gender.kram")
    lines = (f"{user},{'fm'[code]}\n" for user, code in enumerate(gender))
    Path("people.csv").write_text("user,gender\n" + "".join(lines))
    Path("raw/day").mkdir(parents=True)
    table = pa.table({"user": range(USERS), "embedding": list(encode(also_elsewhere))})
    pq.write_table(table[: USERS // 2], "raw/day/0.parquet")
    pq.write_table(table[USERS // 2 :], "raw/day/1.parquet")


def run_the_job(page):
    script = re.search(r"```sh\n(#!/bin/sh.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]
    Path("nightly.sh").write_text(script)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["sh", "nightly.sh", "day"], env=os.environ | {"PATH": path}, capture_output=True
    )


def published_rows():
    return sum(pq.read_metadata(file).num_rows for file in Path("published").rglob("*.parquet"))


@pytest.mark.parametrize("page", ["pipelines.md", "from-examples.md"])
def test_a_day_is_published_once_however_often_the_job_runs(page):
    write_a_day()
    for _ in range(2):
        done = run_the_job(page)
        assert done.returncode == 0, done.stderr
        assert published_rows() == USERS


def test_a_day_that_fails_its_audit_is_not_published():
    write_a_day(also_elsewhere=True)
    done = run_the_job("pipelines.md")
    assert done.returncode == 3, done.stderr
    assert json.loads(Path("audits/day.json").read_text())["verdict"] == "fail"
    assert published_rows() == 0
