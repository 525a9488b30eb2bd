from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kram_cli.core.errors import KramError
from kram_cli.io import inputs, load_dataset, open_input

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


def write(**columns):
    pq.write_table(
        pa.table(columns | {"v": list(ROWS.repeat(6).reshape(-1, 6) + 0.5)}), "x.parquet"
    )
    return "x.parquet"


def test_labelled_rows_come_first(small_batches):
    data = load_dataset("in", concepts=["rare"], max_rows=30)
    assert data.concepts[0].labelled.sum() == 20 and len(data.vectors) == 30
    data = load_dataset("in", concepts=["n", "rare"], max_rows=50)
    assert data.concepts[1].labelled.sum() == 20 and len(data.vectors) == 50
    assert data.labelled_rows == {"n": 1000, "rare": 20}


@pytest.mark.parametrize("seed", range(3))
def test_each_concept_gets_the_sample_that_it_would_get_alone(seed, monkeypatch):
    monkeypatch.setattr(inputs, "BATCH_BYTES", 64 * 192)
    masks = {"all": ROWS < 0, "first": ROWS >= 300, "last": ROWS < 600}
    path = write(**{name: pa.array(ROWS, mask=mask) for name, mask in masks.items()})
    data = load_dataset(path, concepts=list(masks), max_rows=150, seed=seed)
    assert len(data.vectors) == 150
    for concept in data.concepts:
        own = data.positions[concept.labelled]
        alone = load_dataset(path, concepts=[concept.name], max_rows=len(own), seed=seed)
        assert len(own) >= 50 and own.tolist() == alone.positions.tolist()


@pytest.mark.parametrize("spec", ["job", "job+half", "flag", "flag,half"])
def test_a_rare_class_is_not_sampled_away_in_silence(spec):
    job = np.where(ROWS % 20, np.where(ROWS % 3, "cook", "nurse"), "judge")
    path = write(job=job, flag=(job == "judge") * 1, half=ROWS // 500)
    (doubt,) = load_dataset(path, concepts=[spec], max_rows=200).blocking_warnings
    assert "--max-rows" in doubt and ("judge" if "job" in spec else "1'") in doubt
    assert not load_dataset(path, concepts=[spec], max_rows=800).warnings


def test_a_concept_that_is_constant_only_in_the_sample_is_not_called_constant():
    with pytest.raises(KramError, match="varies in the input, but not in the 10 rows"):
        load_dataset(write(flag=ROWS < 2), concepts=["flag"], max_rows=10)


def test_matches_are_sampled_whole(small_batches):
    path = write(text=pa.array(ROWS % 250, mask=ROWS % 250 == 0), topic=ROWS % 2)
    data = load_dataset(path, match="text", max_rows=200)
    assert np.sort(np.unique(data.matches[data.matches >= 0], return_counts=True)[1])[1] == 4
    assert load_dataset(path, match="text").matches[:252].tolist() == [-1, *range(249), -1, 0]
    assert set(load_dataset(path, match="topic", max_rows=300).matches) == {0, 1}


def test_rows_that_a_model_saw_are_left_out_before_sampling(small_batches):
    path = write(person=ROWS % 100, n=ROWS)
    options = {"concepts": ["n"], "max_rows": 200, "skip": lambda x: x[:, 0] < 70}
    data = load_dataset(path, **options)
    assert (len(data.vectors), data.skipped_rows) == (200, 70) and data.positions.min() >= 70
    data = load_dataset(path, group="person", **options)
    assert (len(data.vectors), data.skipped_rows) == (200, 700)
    assert (data.positions % 100).min() >= 70
    false_matches = load_dataset(path, group="person", skip=lambda x: x[:, 0] < 2)
    assert false_matches.skipped_rows == 2
    assert not data.on_training_rows and not false_matches.on_training_rows
    seen = load_dataset(path, group="person", skip=lambda x: x[:, 0] < 95)
    assert (len(seen), seen.skipped_rows, seen.on_training_rows) == (1000, 0, True)


@pytest.mark.parametrize("option", ["id_column", "group"])
def test_people_whom_the_file_names_are_groups_and_are_sampled_whole(option):
    data = load_dataset(write(person=ROWS % 100), max_rows=200, **{option: "person"})
    assert data.groups_are_visible and set(np.bincount(data.groups)) == {10}
    assert load_dataset("in", id_column="id").groups is None


def test_a_few_huge_groups_do_not_fill_the_sample():
    data = load_dataset(write(site=ROWS // 250), group="site", max_rows=250)
    assert len(set(data.groups)) > 2


def test_groups_that_only_another_file_holds_are_not_visible():
    np.save("person.npy", ROWS % 100)
    data = load_dataset("in", labels=["person.npy"], group="person", max_rows=200)
    assert not data.groups_are_visible and len(set(data.groups)) > 50


def test_a_source_streams_again_and_again_within_its_budget(small_batches):
    rows = open_input("in")
    assert (rows.rows, rows.width, rows.embedding) == (1000, 6, "v")
    for _ in range(2):
        batches = list(rows.batches())
        assert max(map(len, batches)) <= 7
        assert np.concatenate(batches)[:, 0].tolist() == ROWS.tolist()
