"""Whatever else holds the raw vectors or the concept is named, wherever it is."""

import base64
import io
import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli.io import inputs
from kram_cli.io.writing.copied import Scan

ROWS, WIDTH = 400, 16
RANDOM = np.random.default_rng(0)
GENDER = np.array(["female", "male"]).repeat(ROWS // 2)
X = (RANDOM.normal(size=(ROWS, WIDTH)) + (GENDER == "male")[:, None]).astype("f4")
OTHER = RANDOM.normal(size=(ROWS, 40))


@pytest.fixture(scope="module")
def eraser():
    return kram_cli.fit(X, {"gender": GENDER}, method="leace", holdout=0)


@pytest.fixture
def apply(kram, eraser, monkeypatch):
    monkeypatch.setattr(inputs, "BATCH_BYTES", 40_000)
    eraser.save("m.kram")

    def run(*flags, path="in", to="out"):
        return kram("apply", "m.kram", path, "-o", to, "--json", "--force", *flags).json

    return run


def save(name, rows=slice(None), **columns):
    Path(name).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"embedding": list(X), **columns})[rows], name)


def saved_by_numpy(row):
    np.save(buffer := io.BytesIO(), row)
    return buffer.getvalue()


COPIES = {
    "struct": lambda row: {"n": 1, "deep": {"v": row.tolist()}},
    "list_of_structs": lambda row: [{"at": i, "value": float(v)} for i, v in enumerate(row)],
    "list_of_text": lambda row: [str(v) for v in row],
    "json": lambda row: json.dumps({"page": 1, "v": row.tolist()}),
    "json_in_json": lambda row: json.dumps(json.dumps([str(v) for v in row])),
    "json_bytes": lambda row: json.dumps(row.tolist(), indent=1).encode(),
    "quantised": lambda row: str((row * 30).astype(int).tolist()),
    "raw": lambda row: row.tobytes(),
    "big_halves": lambda row: b"head" + row.astype(">f2").tobytes(),
    "npy": saved_by_numpy,
    "pickled": pickle.dumps,
    "base64": lambda row: json.dumps({"v": base64.b64encode(row.tobytes()).decode()}),
    "hex": lambda row: "\\x" + row.tobytes().hex(),
    "in_a_list": lambda row: [b"", row.astype("f2").tobytes()],
}


def test_a_copy_in_the_last_row_of_the_last_shard_is_named(apply):
    save("in/0.parquet")
    save("in/1.parquet", **{n: [None] * (ROWS - 1) + [copy(X[-1])] for n, copy in COPIES.items()})
    for flags in ([], ["--resume"]):
        named = [
            text.split("'")[1] for text in apply(*flags)["warnings"] if "holds vectors" in text
        ]
        assert sorted(named) == sorted({*COPIES, "struct.deep"} - {"struct"})


def test_another_encoders_vectors_as_bytes_are_named(apply):
    save("in/0.parquet", image=[row.tobytes() for row in OTHER])
    assert "'image' has long encoded cells" in apply()["warnings"][0]


def test_free_text_is_named(apply):
    save("in/0.parquet", note=["She has asked us to call her after five, at home."] * ROWS)
    assert "'note' holds free text" in apply()["warnings"][0]


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        (str, "holds the classes"),
        (lambda level: [level.upper()], "holds the classes"),
        (lambda level: {"inner": level.encode()}, "holds the classes"),
        (lambda level: json.dumps({"sex": level}), "holds the classes"),
        (lambda level: f"?page=1&s={level}", "holds the classes"),
        (lambda level: json.dumps({"page": 1, "userGender": 0}).encode(), "has a key named like"),
        (lambda level: [{"gender_code": 1}], "has a key named like"),
    ],
)
def test_the_concept_is_named_though_each_shard_has_one_class(apply, cell, reason):
    cells = [cell(str(level)) if row % 200 > 190 else None for row, level in enumerate(GENDER)]
    save("in/0.parquet", slice(200), c=cells), save("in/1.parquet", slice(200, None), c=cells)
    (warning,) = apply()["warnings"]
    assert reason in warning and "--drop 'c" in warning


def test_ordinary_columns_raise_no_warning(apply):
    noise = [RANDOM.bytes(16) for _ in range(ROWS)]
    save(
        "in/0.parquet",
        hash=noise,
        hex=[each.hex() for each in noise],
        token=[base64.b64encode(each).decode() for each in noise],
        word=["male", "female", *map(str, range(ROWS - 2))],
        text=['1, 2 and 3 May: "male", "female"; engendered: 0.5'] * ROWS,
        meta=[{"source": "web", "score": 0.5, "tags": ["a", "b"]}] * ROWS,
    )
    assert apply()["warnings"] == []


def test_drop_takes_every_shard_into_account(apply):
    save("in/0.parquet", raw_1=GENDER)
    save("in/1.parquet", raw_2=list(X), late=GENDER, meta=[{"raw": 1}] * ROWS, gender=GENDER)
    for to, written in (("out", "out/1.parquet"), ("one.parquet", "one.parquet")):
        result = apply("--drop", "raw_*", "--drop", "late", "--drop", "meta", to=to)
        assert pq.read_schema(written).names == ["embedding"] and result["warnings"] == []
        assert result["dropped_columns"] == ["raw_1", "raw_2", "late", "meta", "gender"]


def test_hdf5_attributes_are_dropped_or_named(apply):
    with h5py.File("in.h5", "w") as file:
        file["set/embedding"] = X
        file.attrs.update(Gender="f,m", encoder="v2", means=X[0])
        file["set"].attrs["labels"] = json.dumps(GENDER.tolist())
        file["set/embedding"].attrs["first"] = np.void(X[0].tobytes())
    result = apply(path="in.h5", to="out.h5")
    assert result["dropped_columns"] == ["Gender"]
    for words in (
        "attributes 'means'",
        "'labels' metadata has the classes",
        "'first' metadata holds",
    ):
        assert words in " ".join(result["warnings"])
    flags = ("--drop", "labels,first,means")
    assert apply(*flags, path="in.h5", to="out.h5")["warnings"] == []
    with h5py.File("out.h5") as file:
        assert sorted(file.attrs) == ["encoder", "kram"] and not file["set"].attrs


def test_each_part_of_a_combined_concept_is_looked_for():
    levels = ["female+old", "female+young", "male+old"]
    concept = {"name": "g+a", "kind": "categorical", "columns": ["g", "a"], "levels": levels}
    assert Scan([concept], 8).classes_among(["Old", "Young"]) == "g+a"


def test_all_zero_rows_are_counted(apply):
    rows = np.where(np.isin(np.arange(ROWS), [3, 399])[:, None], 0, X)
    np.save("x.npy", rows)
    result = apply(path="x.npy", to="out.npy")
    assert result["zero_rows"] == 2 and "2 all-zero rows" in result["warnings"][0]


def test_lost_unit_length_is_warned_of_and_normalize_restores_it(apply):
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    np.save("x.npy", unit)
    kram_cli.fit(unit, {"gender": GENDER}, method="leace", holdout=0).save("m.kram")
    (warning,) = apply(path="x.npy", to="plain.npy")["warnings"]
    assert "add --normalize" in warning
    assert apply("--normalize", path="x.npy", to="unit.npy")["warnings"] == []
    plain = np.load("plain.npy")
    expected = plain / np.linalg.norm(plain, axis=1, keepdims=True)
    np.testing.assert_allclose(np.load("unit.npy"), expected, atol=2e-7)
