from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kram_cli.io import load_dataset, open_source
from kram_cli.io.reservoir import Reservoir

ROWS = np.arange(1000)


@pytest.fixture(autouse=True)
def shards(in_tmp_path):
    """Row i holds i throughout, and one in fifty has a `rare` label."""
    columns = {"id": ROWS, "n": ROWS, "rare": pa.array(ROWS, mask=ROWS % 50 > 0)}
    table = pa.table(columns | {"v": list(ROWS.repeat(6).reshape(-1, 6) * 1.0)})
    pq.write_table(table, "whole.parquet")
    Path("in").mkdir()
    for part in range(10):
        pq.write_table(table.slice(100 * part, 100), f"in/{part}.parquet")


def test_a_sample_is_seeded_spread_and_aligned(small_batches):
    data = load_dataset("in", concepts=["n"], id_column="id", max_rows=200, seed=1)
    rows = data.positions
    assert len(rows) == 200 and (np.diff(rows) > 0).all() and data.total_rows == 1000
    assert np.bincount(rows // 100).min() > 10
    assert data.vectors[:, 0].tolist() == data.concepts[0].values[:, 0].tolist() == rows.tolist()
    assert data.ids.tolist() == list(map(str, rows))
    assert "Sampled 200 of 1,000 rows with seed 1" in data.notes[-1]
    assert load_dataset("in", max_rows=200, seed=2).positions.tolist() != rows.tolist()


def test_shards_make_no_difference_to_a_sample():
    whole, parts = (load_dataset(path, max_rows=50).positions for path in ("whole.parquet", "in"))
    assert whole.tolist() == parts.tolist()


def test_labelled_rows_come_first(small_batches):
    data = load_dataset("in", concepts=["n", "rare"], max_rows=30)
    assert data.concepts[1].labelled.sum() == 20 and len(data.vectors) == 30
    assert data.labelled_rows == {"n": 1000, "rare": 20}


def test_a_sample_never_holds_much_more_than_its_size():
    sample, most = Reservoir(100, seed=0), 0
    for start in range(0, 20_000, 10):
        sample.add({"row": start + np.arange(10)}, np.zeros(10))
        most = max(most, sum(map(len, sample._parts["row"])))
    rows = np.concatenate(sample.pop("row"))
    assert most <= 125 and len(rows) == 100 and 8_000 < rows.mean() < 12_000


def test_a_source_streams_again_and_again_within_its_budget(small_batches):
    source = open_source("in")
    assert (source.rows, source.width, source.embedding) == (1000, 6, "v")
    for _ in range(2):
        batches = list(source.batches("id"))
        assert max(len(batch.vectors) for batch in batches) <= 7
        assert all(batch.start == batch.vectors[0, 0] == int(batch.ids[0]) for batch in batches)
        assert sum(len(batch.vectors) for batch in batches) == 1000
