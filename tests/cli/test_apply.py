import json
import os
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli.core.runtime import thread_count

ROWS = 600
RANDOM = np.random.default_rng(0)
GENDER = np.array(["female", "male"])[RANDOM.integers(0, 2, ROWS)]
X = (RANDOM.normal(size=(ROWS, 8)) + 2 * (GENDER == "male")[:, None]).astype("f4")


@pytest.fixture(scope="module")
def eraser():
    return kram_cli.fit(X, {"gender": GENDER}, method="leace", holdout=0)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch, eraser):
    monkeypatch.chdir(tmp_path)
    eraser.save("m.kram")
    save("x.parquet")


@pytest.fixture
def apply(kram):
    def run(*flags, path="x.parquet", to="out.parquet", code=0):
        return kram("apply", "m.kram", path, "-o", to, *flags, code=code)

    return run


def save(path, x=X, metadata=None, **more):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows = len(x)
    columns = {"id": np.arange(rows), "embedding": list(x), "gender": GENDER[:rows], **more}
    pq.write_table(pa.table(columns, metadata=metadata), path)


def vectors(path):
    return np.stack(pq.read_table(path)["embedding"].to_numpy())


def test_rows_are_erased_and_the_concept_column_dropped(apply, eraser):
    run = apply("--json")
    np.testing.assert_array_equal(vectors("out.parquet"), eraser.transform(X))
    table = pq.read_table("out.parquet")
    assert table.column_names == ["id", "embedding"] and table["id"].to_pylist() == [*range(ROWS)]
    assert json.loads(table.schema.metadata[b"kram"])[0]["model"] == eraser.fingerprint
    assert run.json == {
        "output": "out.parquet",
        "rows": ROWS,
        "bad_rows": 0,
        "zero_rows": 0,
        "shards": 1,
        "resumed_shards": 0,
        "dropped_columns": ["gender"],
        "model": eraser.fingerprint,
        "warnings": [],
    }
    assert "Dropping 'gender'" in run.err and apply("--force", "--quiet").err == ""


@pytest.mark.parametrize("extension", ["parquet", "npy", "npz", "h5", "csv"])
def test_the_bytes_do_not_depend_on_the_run_or_its_threads(apply, extension):
    for threads in (3, 1, thread_count()):  # the last restores the default
        apply("--force", "--threads", threads, to=f"{threads}.{extension}")
        assert pa.cpu_count() == threads
    assert Path(f"1.{extension}").read_bytes() == Path(f"3.{extension}").read_bytes()


def test_a_networks_result_does_not_depend_on_threads_or_on_a_rows_company(kram):
    """BLAS rounds differently for other shapes, and `transform` alone takes any."""
    model = Path(__file__).parents[1] / "fixtures/format-2/default.kram"
    x = np.random.default_rng(1).normal(size=(1100, kram_cli.load(model).width)).astype("f4")
    Path("in").mkdir(), np.save("x.npy", x)
    for name, rows in enumerate(np.split(x, [1, 4, 700])):
        np.save(f"in/{name}.npy", rows)
    usual = thread_count()
    kram("apply", model, "in", "-o", "out", "--threads", usual + 2)
    kram("apply", model, "x.npy", "-o", "whole.npy", "--threads", usual)
    shards = [np.load(f"out/{name}.npy") for name in range(4)]
    np.testing.assert_array_equal(np.concatenate(shards), np.load("whole.npy"))


def test_columns_are_kept_and_dropped_on_request(apply):
    save("x.parquet", a_1=GENDER, a_2=GENDER, tags=[["a", "b"]] * ROWS)
    run = apply("--keep-concepts", "--drop", "a_*", "--drop", "ID")
    assert pq.read_schema("out.parquet").names == ["embedding", "gender", "tags"]
    assert "'gender' is a concept" in run.err
    assert "Did you mean 'tags'" in apply("--drop", "tag", code=2).err
    assert "holds the vectors" in apply("--drop", "embedding", code=2).err
    assert "add --drop tags" in apply(to="out.h5", code=2).err


def test_the_concept_is_dropped_under_any_spelling_from_every_shard(apply):
    pq.write_table(pa.table({"embedding": list(X)}), "0.parquet")
    pq.write_table(pa.table({"embedding": list(X), " Gender": GENDER}), "1.parquet")
    apply(path="[01].parquet", to="out")
    assert pq.read_schema("out/1.parquet").names == ["embedding"]


def test_integers_become_floats_and_nothing_claims_otherwise(apply, eraser):
    quantised = np.round(X).astype("i1")
    features = {"embedding": {"feature": {"dtype": "int8"}}, "gender": {}, "id": {}}
    save("x.parquet", quantised, {"huggingface": json.dumps({"info": {"features": features}})})
    assert "holds int8 and is written as floats" in apply().err
    np.testing.assert_array_equal(vectors("out.parquet"), eraser.transform(quantised), strict=True)
    about = json.loads(pq.read_schema("out.parquet").metadata[b"huggingface"])
    assert list(about["info"]["features"]) == ["id"]


def test_dtype_sets_the_type_and_never_overflows(apply, eraser):
    apply("--dtype", "float16", to="out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), eraser.transform(X).astype("f2"), strict=True)
    save("x.parquet", X * 1e5)
    assert "too large for float16" in apply("--dtype", "float16", code=2).err


def test_npy_says_what_it_has_no_room_for(apply):
    assert "leaves out 'id'" in apply(to="out.npy").err
    assert json.loads(Path("out.npy.kram.json").read_text())["erased_by"][0]["method"] == "leace"


def test_csv_cells_become_numbers_only_where_nothing_is_lost(apply):
    cells = {"id": ["007", "8"], "n": ["", "-3"], "f": ["1", "2.5"], "big": ["1", "9" * 19]}
    pd.DataFrame(cells | {"embedding": X[:2].tolist()}).to_csv("x.csv", index=False)
    apply(path="x.csv")
    written = pq.read_table("out.parquet").drop_columns("embedding").to_pydict()
    assert written == cells | {"n": [None, -3], "f": [1, 2.5]}


def test_arrays_keep_nulls_and_attributes_and_name_what_they_leave(apply):
    save("x.parquet", n=pa.array([1, None] * 300), text=["é", None] * 300, pair=[[1, 2]] * ROWS)
    apply(to="x.h5")
    with h5py.File("x.h5", "a") as file:
        file.attrs["encoder"], file["centroids"] = "v2", X[:3]
    assert "leaves out 'centroids'" in apply("--embedding", "embedding", path="x.h5", to="y.h5").err
    with h5py.File("y.h5") as file:
        np.testing.assert_array_equal(file["n"][:2], [1, np.nan])
        assert file["text"].asstr()[:2].tolist() == ["é", ""] and file["pair"].shape == (ROWS, 2)
        assert file.attrs["encoder"] == "v2" and len(json.loads(file.attrs["kram"])) == 2


def test_bad_rows_fail_or_are_dropped(apply, eraser):
    rows = [*X[:3], None, X[4, :5], X[5] * np.nan, *X[6:]]
    save("x.parquet", rows)
    assert "row 3 (counting from 0)" in apply(code=2).err
    assert sorted(os.listdir()) == ["m.kram", "x.parquet"]
    run = apply("--on-bad-rows", "drop", "--json")
    kept = [0, 1, 2, *range(6, ROWS)]
    assert run.json["bad_rows"] == 3 and "Dropped 3 bad rows" in run.err
    assert pq.read_table("out.parquet")["id"].to_pylist() == kept
    np.testing.assert_array_equal(vectors("out.parquet"), eraser.transform(X[kept]))


def test_a_failure_leaves_the_old_output(apply):
    apply()
    before = Path("out.parquet").read_bytes()
    save("x.parquet", X * np.nan)
    assert "no row is usable" in apply("--force", "--on-bad-rows", "drop", code=2).err
    assert Path("out.parquet").read_bytes() == before


@pytest.mark.parametrize("extension", ["parquet", "npy", "npz", "h5", "csv"])
def test_no_rows_in_gives_no_rows_out(apply, extension):
    pq.write_table(pq.read_table("x.parquet").slice(0, 0), "x.parquet")
    assert apply("--json", to=f"out.{extension}").json["rows"] == 0
    assert extension != "npy" or np.load("out.npy").shape == (0, 8)


@pytest.mark.parametrize(
    ("path", "to", "message"),
    [
        ("x.parquet", "x.parquet", "is an input"),
        ("x.parquet", "out.txt", "Cannot tell what format"),
        ("x.parquet", "no/out.npy", "does not exist"),
        ("narrow.parquet", "out.npy", "width 6"),
        ("m.kram", "out.npy", "is a kram model"),
        ("in", "in/out", "inside the input"),
        ("in", "in/out.npy", "inside the input"),
        ("in", "in", "inside the input"),
        ("in/*.parquet", "in", "holds the input"),
        ("in", ".", "holds the input"),
        ("in", "m.kram", "is a file"),
    ],
)
def test_refusals_change_nothing(apply, path, to, message):
    save("narrow.parquet", X[:, :6]), save("in/0.parquet")
    before = {file: file.read_bytes() for file in Path().rglob("*.*")}
    assert message in apply("--force", path=path, to=to, code=2).err
    assert {file: file.read_bytes() for file in Path().rglob("*.*")} == before


@pytest.mark.parametrize(
    ("more", "warning"),
    [
        ({"image": list(X[:, :6])}, "'image' also holds vectors"),
        ({"meta": ['{"user": {"Gender": "f"}}'] * ROWS}, "'meta' has a key named like 'gender'"),
        ({"meta": [{"user": {"gender": 1}}] * ROWS}, "'meta' has a key named like 'gender'"),
        ({"meta": pa.array([[("gender", 1)]] * ROWS, pa.map_(pa.string(), pa.int8()))}, "a key"),
        ({"userGenderCode": np.ones(ROWS)}, "is named like 'gender'"),
        ({"sex": np.char.upper(GENDER)}, "'sex' holds the classes of 'gender'"),
        ({"metadata": {"labels": '{"gender": [0, 1]}'}}, "'labels' metadata mentions 'gender'"),
    ],
)
def test_what_else_gives_the_concept_away_is_named(apply, more, warning):
    save("x.parquet", **more)
    assert warning in apply().err


def test_innocent_columns_raise_no_warning(apply):
    save("x.parquet", engendered=np.ones(ROWS), text=["on gender and age"] * ROWS)
    assert apply("--json").json["warnings"] == []


def test_pandas_metadata_is_cleaned_or_warned_of(apply):
    frame = pq.read_table("x.parquet").to_pandas().set_index("gender")
    frame.to_parquet("x.parquet")
    apply()
    assert b"gender" not in pq.read_schema("out.parquet").metadata[b"pandas"]
    assert pd.read_parquet("out.parquet").shape == (ROWS, 2)
    frame.attrs["gender"] = GENDER.tolist()
    frame.to_parquet("x.parquet")
    assert "metadata mentions 'gender'" in apply("--force").err


@pytest.mark.parametrize("name", ["gender={}/0.parquet", "users_{}.parquet"])
def test_names_that_give_the_concept_away(apply, name):
    for level in ("female", "male"):
        path = Path("in", name.format(level))
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"embedding": list(X[level == GENDER])}), path)
    assert "Write one file instead" in apply(path="in", to="out").err
    assert apply("--json", path="in").json["warnings"] == []
    assert pq.read_schema("out.parquet").names == ["embedding"]


def test_drifted_and_already_erased_input(apply):
    apply()
    assert "already erased of 'gender' by this model" in apply(path="out.parquet", to="2.npy").err
    save("x.parquet", X + 20)
    assert "drifted" in apply("--force").err


def test_shards_merge_into_one_file_unless_a_column_would_be_lost(apply, eraser):
    save("in/year=2024/0.parquet", X[:100]), save("in/year=2025/0.parquet", X[100:].astype("f8"))
    apply(path="in")
    np.testing.assert_array_equal(vectors("out.parquet"), eraser.transform(X))
    assert pq.read_table("out.parquet")["year"].to_pylist() == [2024] * 100 + [2025] * 500
    save("in/year=2026/0.parquet", more=GENDER)
    assert "has 'more'" in apply("--force", path="in", code=2).err


def test_a_model_of_another_fit_is_told_apart(apply):
    apply()
    other = kram_cli.fit(X[:300], {"gender": GENDER[:300]}, method="leace", holdout=0)
    other.save("m.kram")
    assert "by another model" in apply(path="out.parquet", to="2.parquet").err
