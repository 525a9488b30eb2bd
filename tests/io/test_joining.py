"""Rows are paired by position only where nothing shows another order."""

import re
import uuid
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kram_cli.core.errors import KramError
from kram_cli.io import load_dataset

N = 200
RANDOM = np.random.default_rng(0)
ROWS, SHUFFLE = np.arange(N), RANDOM.permutation(N)
X = RANDOM.standard_normal((N, 8), "f4")
SEX = RANDOM.choice(["f", "m"], N)
NAMES = np.array([f"u{row}" for row in ROWS])
SPARSE = RANDOM.choice(10**9, N, replace=False)
UUIDS = [uuid.UUID(bytes=RANDOM.bytes(16)) for _ in ROWS]
TIMES = pd.to_datetime(np.sort(SPARSE), unit="s")


def vectors(name="x.parquet", rows=ROWS, x=X, **columns):
    pq.write_table(pa.table({"v": list(x), **columns}).take(rows), name)
    return name


def labels(rows=ROWS, **columns):
    pd.DataFrame({**columns, "sex": SEX}).iloc[rows].to_csv("l.csv", index=False)


def load(path="x.parquet", **options):
    return load_dataset(path, **{"labels": ["l.csv"], "concepts": ["sex"]} | options)


def load_beside_original(path, original, **options):
    return load_dataset(path, original=original, **options)


def objection(call):
    """The refusal, or else the warning that withholds a pass."""
    try:
        return " ".join(call().blocking_warnings)
    except KramError as error:
        return str(error)


KEYS = {
    "another name": ({"custom_id": NAMES}, {"who": NAMES}),
    "row numbers": ({"n": ROWS}, {"user": ROWS}),
    "numbers as floats and padded": ({"a": SPARSE * 1.0}, {"b": [f"{i:012}" for i in SPARSE]}),
    "long numbers": (
        {"a": SPARSE.astype("u8") + np.uint64(2**63)},
        {"b": SPARSE + np.array(2**63, "O")},
    ),
    "bytes in capitals": ({"a": NAMES.astype("S")}, {"b": np.char.upper(NAMES)}),
    "uuids": ({"a": pa.array([u.bytes for u in UUIDS], pa.uuid())}, {"b": UUIDS}),
    "times": ({"a": TIMES}, {"b": TIMES}),
    "days": ({"a": TIMES.floor("D")}, {"b": TIMES.floor("D")}),
    "times in ISO": ({"a": TIMES}, {"b": TIMES.strftime("%Y-%m-%dT%H:%M:%S.000Z")}),
    "measurements": ({"a": X[:, 0]}, {"b": X[:, 0]}),
    "paths": ({"path": [f"img/{u}.jpg" for u in UUIDS]}, {"image": UUIDS}),
    "a prefix": ({"custom_id": [f"request-{i}" for i in SPARSE]}, {"doc": SPARSE}),
    "in a struct": ({"meta": [{"doc": str(name)} for name in NAMES]}, {"who": NAMES}),
    "repeated": ({"speaker": ROWS // 10}, {"subject": ROWS // 10}),
    "a few classes": ({"gender": pa.array(SEX).dictionary_encode()}, {}),
    "partly shared": ({"a": NAMES}, {"b": np.where(ROWS % 4, NAMES, "gone" + NAMES.astype("O"))}),
    "partly empty": ({"user": NAMES}, {"user": np.where(ROWS % 3, "", NAMES)}),
}


@pytest.mark.parametrize("key", KEYS)
def test_any_shared_column_shows_the_order(key):
    ours, theirs = KEYS[key]
    vectors(**ours), labels(**theirs)
    assert not load().warnings
    labels(SHUFFLE, **theirs)
    assert re.search("another order.*--by-position", objection(load))
    assert load(by_position=True).concepts[0].values.tolist() == (SEX[SHUFFLE] == "m").tolist()


def test_two_swapped_rows_are_refused_under_one_name_and_withhold_a_pass_under_two(small_batches):
    swapped = np.r_[:150, 151, 150, 152:N]
    vectors(a=NAMES), labels(swapped, b=NAMES)
    assert "--id a=b" in load().blocking_warnings[0]
    labels(swapped, a=NAMES)
    with pytest.raises(KramError, match="--id a"):
        load()


def test_rows_that_were_numbered_after_the_shuffle_prove_nothing():
    vectors(id=ROWS, user=NAMES)
    labels(id=ROWS, user=NAMES[SHUFFLE])
    with pytest.raises(KramError, match="--id user"):
        load()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"id": ROWS + 1}, {"": ROWS}),
        ({"id": ROWS}, {"id": ROWS, "rank": SHUFFLE}),
        ({"row": ROWS}, {"sales_rank": SHUFFLE + 1}),
        ({"id": ROWS}, {"id": ROWS + 1}),
        ({"source_language": SEX}, {"target_language": SEX[SHUFFLE]}),
        ({"id": NAMES}, {"who": NAMES, "partner": NAMES[SHUFFLE]}),
        ({"id": SPARSE, "a": NAMES}, {"id": SPARSE, "b": NAMES[SHUFFLE]}),
        ({"id": NAMES}, {"reply_to": np.where(ROWS % 5, "", NAMES[SHUFFLE])}),
        ({"id": ROWS}, {"tokens": RANDOM.integers(N, size=N)}),
        ({"fold": ROWS % 2, "ok": ROWS < 100}, {"half": ROWS // 100, "seen": SHUFFLE < 100}),
        ({"shard": ROWS // 20}, {"digit": SHUFFLE % 10}),
        ({"age": RANDOM.integers(18, 40, N)}, {"spouse": RANDOM.integers(18, 40, N)}),
        ({"sex": SEX[np.r_[: N - 4, N - 1 : N - 5 : -1]]}, {}),
        ({"org_id": ["acme"] * N, "none": pa.nulls(N)}, {"org_id": ["acme"] * N}),
    ],
)
def test_columns_that_only_look_shared_do_not_stop_clean_files(ours, theirs):
    vectors(**ours), labels(**theirs)
    assert not load().warnings


def test_the_names_of_datasets_and_of_files_are_ids():
    rows = ROWS[:24]
    Path("in").mkdir()
    with h5py.File("x.h5", "w") as file:
        for name, row in zip(NAMES[rows], X, strict=False):
            file[str(name)] = row
            np.save(f"in/{name}.npy", row[None])
    for path, key in ("x.h5", "id=who"), ("in", "file=who"):
        labels(rows, who=NAMES)
        assert not load(path).warnings
        labels(rows)
        assert "natural order of their names" in load(path).blocking_warnings[0]
        labels(rows[::-1], who=NAMES)
        assert f"--id {key}" in load(path).blocking_warnings[0]
        assert load(path, id_column=key).concepts[0].values.tolist() == (SEX[rows] == "m").tolist()


def test_a_label_file_that_only_lists_the_ids_is_heard():
    np.save("x.npy", X), np.save("ids.npy", NAMES), labels(SHUFFLE, who=NAMES)
    assert "another order" in load("x.npy", labels=["ids.npy", "l.csv"]).blocking_warnings[0]


def test_a_shuffled_index_beside_a_bare_matrix_is_a_doubt():
    np.save("x.npy", X)
    pd.DataFrame({"sex": SEX}).iloc[SHUFFLE].to_csv("l.csv")
    assert "another order" in load("x.npy").blocking_warnings[0]
    assert not load("x.npy", by_position=True).warnings
    np.save("x.npy", (X + 2 * (SEX == "m")[:, None])[SHUFFLE])
    assert not load("x.npy").warnings


def test_ids_of_other_rows_are_a_doubt():
    vectors(id=ROWS), labels(id=ROWS + N)
    assert "differ in 'id'" in load().blocking_warnings[0]


def test_one_rule_holds_for_the_original_and_for_align(kram):
    raw, erased = vectors("raw.parquet", a=NAMES, sex=SEX), vectors(rows=SHUFFLE, a=NAMES)
    with pytest.raises(KramError, match="another order"):
        load_beside_original(erased, raw, concepts=["sex"])
    assert "--id a" in kram("align", raw, erased, code=2).err
    kram("align", raw, erased, "--by-position")
    np.save("z.npy", X), labels(SHUFFLE, a=NAMES)
    with pytest.raises(KramError, match="another order"):
        load_beside_original("z.npy", raw, concepts=["sex"], labels=["l.csv"])


def test_without_ids_the_vectors_show_that_the_original_is_in_another_order():
    raw = vectors("raw.parquet", sex=SEX)
    np.save("z.npy", np.sign(X[:, :3])), np.save("shuffled.npy", X[SHUFFLE])
    assert not load_beside_original("z.npy", raw, concepts=["sex"]).warnings
    assert (
        "another order"
        in load_beside_original("shuffled.npy", raw, concepts=["sex"]).blocking_warnings[0]
    )


def test_only_rows_with_an_original_are_sampled():
    raw, erased = vectors("raw.parquet", id=NAMES, sex=SEX), vectors(rows=SHUFFLE[:80], id=NAMES)
    data = load_beside_original(erased, raw, concepts=["sex"], id_column="id", max_rows=60)
    assert len(data.vectors) == 60 and (data.vectors == data.original).all()
    assert not data.warnings
    (doubt,) = load_beside_original(raw, erased, concepts=["sex"], id_column="id").blocking_warnings
    assert "120 rows with no original" in doubt


def test_a_column_of_either_input_comes_in_the_order_of_the_first():
    first = vectors("a.parquet", id=NAMES, n=SPARSE)
    text = pa.array(ROWS // 2, mask=ROWS == 5)
    second = vectors(rows=ROWS[:0:-1], id=NAMES, sex=SEX, text=text)
    data = load_beside_original(first, second, id_column="id", concepts=["sex", "n"], match="text")
    assert data.concepts[0].values.tolist() == (SEX[1:] == "m").tolist()
    assert data.concepts[1].values[:, 0].tolist() == SPARSE[1:].tolist()
    assert data.matches[4] == -1 and (data.matches[5::2] == data.matches[6::2]).all()
    with pytest.raises(KramError, match="no column 'age'"):
        load_beside_original(first, second, id_column="id", concepts=["age"])
