"""The script in docs/pipelines.md, run as it is written there."""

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

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs/pipelines.md"
USERS = 4000


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
@pytest.mark.parametrize(("coordinate", "status"), [(0, 0), (1, 3)])
def test_only_a_day_that_passes_is_published_and_only_once(coordinate, status):
    """The model finds gender in coordinate 0. On the bad day, coordinate 1 gives it away too."""
    random = np.random.default_rng(0)
    gender = random.integers(0, 2, USERS)

    def encode(where):
        x = random.normal(100, 1, (USERS, 6)).astype("f4")
        x[:, 0] += 2 * gender
        x[:, 1] += where * (gender - 0.5)
        return x

    kram_cli.fit(encode(0), {"gender": gender}, method="leace", holdout=0).save("gender.kram")
    lines = (f"{user},{'fm'[code]}\n" for user, code in enumerate(gender))
    Path("people.csv").write_text("user,gender\n" + "".join(lines))
    Path("raw/day").mkdir(parents=True)
    table = pa.table({"user": range(USERS), "embedding": list(encode(coordinate))})
    pq.write_table(table[: USERS // 2], "raw/day/0.parquet")
    pq.write_table(table[USERS // 2 :], "raw/day/1.parquet")
    Path("nightly.sh").write_text(re.search(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for _ in range(1 if status else 2):
        done = subprocess.run(
            ["sh", "nightly.sh", "day"], env=os.environ | {"PATH": path}, capture_output=True
        )
        assert done.returncode == status, done.stderr
    verdict = json.loads(Path("audits/day.json").read_text())["verdict"]
    published = sum(
        pq.read_metadata(file).num_rows for file in Path("published").rglob("*.parquet")
    )
    assert (verdict, published) == (("fail", 0) if status else ("pass", USERS))
