from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from kram_cli.io import inputs


@pytest.fixture(scope="session")
def people():
    """One table. Its values are exact in every float type, and some are zero."""
    random, rows = np.random.default_rng(0), 60
    x = (random.integers(-60, 60, (rows, 12)) / 32).astype("f4")
    x[::3, 4] = 0
    columns = {
        "id": np.array([f"{7 * row:05d}" for row in range(rows)]),
        "age": random.integers(18, 80, rows),
        "gender": np.array(["female", "male"]).repeat(rows // 2),
    }

    def table(embedding=None, **more):
        vectors = pa.array(list(x)) if embedding is None else embedding
        return pa.table({**columns, "embedding": vectors, **more})

    return SimpleNamespace(x=x, columns=columns, table=table, **columns)


@pytest.fixture
def small_batches(monkeypatch):
    """Seven rows or fewer, so that every reader crosses the edges of batches."""
    monkeypatch.setattr(inputs, "BATCH_BYTES", 7 * 192)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
