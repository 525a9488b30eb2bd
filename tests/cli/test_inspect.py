from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli

X = np.random.default_rng(0).normal(size=(40, 6)).astype("f4")


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kinds(run):
    return {column["name"]: column["kind"] for column in run.json["columns"]}


def test_bad_zero_and_duplicate_rows_are_counted_across_shards(kram):
    odd = [None, X[0, :3], X[0] * np.nan, X[0] * 0, X[1] * 0, X[5], X[5], *-X[7:]]
    for side, rows in (("a", list(X)), ("b", odd)):
        Path(f"in/side={side}").mkdir(parents=True)
        columns = {"v": rows, "id": [f"{side}{i}" for i in range(40)], "[red]age\x1b": range(40)}
        pq.write_table(pa.table(columns), f"in/side={side}/0.parquet")
    run = kram("inspect", "in", "--json")
    found = run.json["vectors"]
    assert (run.json["rows"], run.json["shards"], found["width"]) == (80, 2, 6)
    assert (found["bad_rows"], found["zero_rows"], found["duplicate_rows"]) == (3, 2, 3)
    assert "side=b/0.parquet: row 0" in found["first_bad_row"]
    assert list(kinds(run).values()) == ["vectors", None, "continuous", "categorical"]
    shown = kram("inspect", "in").out
    assert "[red]age\\x1b" in shown and "looks like an id" in shown


def test_an_ambiguous_file_shows_its_choices(kram):
    with h5py.File("x.h5", "w") as file:
        file["train"], file["test"] = X, X[:5]
    run = kram("inspect", "x.h5", "--json")
    assert run.json["vectors"] is None and "--embedding" in run.err
    assert [(c["name"], c["rows"]) for c in run.json["columns"]] == [("test", 5), ("train", 40)]
    assert kram("inspect", "x.h5", "--embedding", "test", "--json").json["rows"] == 5
    assert "Did you mean 'test'" in kram("inspect", "x.h5", "--embedding", "tests", code=2).err


def test_label_files(kram):
    Path("l.csv").write_text("age;sex\n" + "".join(f"{i},5;{'fm?'[i % 3]}\n" for i in range(30)))
    run = kram("inspect", "l.csv", "--json", "--missing", "?")
    assert kinds(run) == {"age": "continuous", "sex": "categorical"}
    assert run.json["columns"][1]["detail"] == "categorical, with 2 classes; 33.3% without a label"
    np.save("age.npy", X[:, 0])
    assert kinds(kram("inspect", "age.npy", "--json")) == {"age": "continuous"}


@pytest.mark.parametrize("name", ["m.kram", "model"])
def test_a_model(kram, name):
    eraser = kram_cli.fit(X, {"sex": ["f", "m"] * 20}, method="leace", holdout=0)
    eraser.save(name)
    about = kram("inspect", name, "--json").json
    assert (about["model"], about["method"], about["width"]) == (eraser.fingerprint, "leace", 6)
    assert "sex: categorical, 'f' and 'm'" in kram("inspect", name).out
    Path(name).write_bytes(eraser.to_bytes()[:-9])
    assert "damaged" in kram("inspect", name, code=2).err


@pytest.mark.parametrize(("method", "words"), [("kram-paper", "Network trained"), ("leace", None)])
def test_a_model_says_whether_its_network_was_trained(kram, method, words):
    options = {"epochs": 1} if words else {}
    kram_cli.fit(X, {"sex": ["f", "m"] * 20}, method=method, holdout=0, **options).save("m.kram")
    shown = " ".join(kram("inspect", "m.kram").out.split())
    assert words in shown if words else "Network" not in shown


def test_a_table_of_many_columns_fits_on_one_screen(kram):
    columns = {f"answer_{letter}": ["yes", "no"] * 20 for letter in "abcdefghijklmnopqrstuvwxyz"}
    pq.write_table(pa.table({"v": list(X), **columns}), "x.parquet")
    run = kram("inspect", "x.parquet")
    assert len(run.out.splitlines()) <= 24 and "answer_z" not in run.out and run.err == ""
    assert "answer_z" in kram("inspect", "x.parquet", "--verbose").out
