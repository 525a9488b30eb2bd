import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli.measure import probes

pytestmark = pytest.mark.slow

FIT = ("--method", "certified")


def people(rows, seed=0):
    rng = np.random.default_rng(seed)
    (a, b, task), age = rng.integers(2, size=(3, rows)), rng.random(rows)
    x = rng.standard_normal((rows, 8), "f4")
    x[:, :4] += np.c_[3 * a, 2 * b, 3 * task, 4 * age]
    return x, {"a": a, "b": b, "task": task, "age": age}


def write(name, rows, seed=0):
    x, columns = people(rows, seed)
    pq.write_table(pa.table({"embedding": list(x), **columns}), name)
    return x


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(probes, "THOROUGH", ())


def test_a_buyer_confirms_the_bound_without_the_model(kram):
    x = write("x.parquet", 5000)
    out = kram(
        "fit", "x.parquet", "--concept", "a", *FIT, "--max-leakage", 0.15, "--preserve", "task"
    )
    info = kram_cli.load("x.kram").info
    (held,), cells = info["held_out"]["concepts"], info["cells"]
    assert (
        held["leakage"] < held["projected"]["interval"][1] <= held["bound"] <= 0.15 < held["before"]
    )
    assert info["held_out"]["tasks"][0]["score"] > 0.85
    said = " ".join(out.out.split())
    assert f"exceed a leakage of {held['bound']:.3f}" in said and "and not search" in said
    assert f"mean of {cells['fewest_rows']} rows or more" in said
    inspected = kram("inspect", "x.kram", "--json").json
    assert inspected["held_out"]["concepts"][0]["bound"] == held["bound"]

    eraser = kram_cli.load("x.kram")
    trained = x[eraser.trained_on(x)]
    centres, cell, sizes = np.unique(eraser.transform(trained), False, True, True, axis=0)
    assert 4 < len(centres) == cells["count"] and sizes.min() >= cells["fewest_rows"] >= 20
    assert centres[0] == pytest.approx(trained[cell.ravel() == 0].mean(0), abs=0.05)

    write("new.parquet", 8000, seed=1)
    kram("apply", "x.kram", "new.parquet", "-o", "z.parquet", "--keep", "a")
    gate = "--max-leakage", 0.15, "--attacker-labels", 10**9, "--json"
    (found,) = kram("audit", "z.parquet", "--concept", "a", *gate).json["concepts"]
    assert found["leakage"] < held["bound"] and found["projected"]["interval"][1] == found["bound"]
    assert (
        kram("audit", "new.parquet", "--concept", "a", "--json", code=3).json["concepts"][0][
            "bound"
        ]
        is None
    )


def test_a_vendors_few_vectors_that_give_the_concept_away_fail():
    rng = np.random.default_rng(0)
    cell = rng.integers(100, size=3000)
    labels = (cell % 2) ^ (rng.random(3000) < 0.2)
    (found,) = kram_cli.audit(rng.standard_normal((100, 4))[cell], labels).concepts
    assert found.verdict == "fail" and found.leakage == pytest.approx(0.6, abs=0.04)
    assert 0.6 < found.bound < 0.7


def test_combined_classes_and_a_number_are_bounded_at_once(kram):
    write("x.parquet", 6000)
    named = (
        "--concept",
        "a+b",
        "--concept",
        "age",
        "--max-leakage",
        "age=0.25",
        "--max-leakage",
        0.15,
    )
    said = " ".join(kram("fit", "x.parquet", *named, *FIT).out.split())
    both, age = kram_cli.load("x.kram").info["held_out"]["concepts"]
    assert both["bound"] <= both["limit"] == 0.15 and age["bound"] <= age["limit"] == 0.25
    assert "halves, quarters and eighths of 'age'" in said


def test_too_few_rows_exit_4_and_the_rows_asked_for_do(kram, tmp_path):
    write("x.parquet", 500)
    said = kram("fit", "x.parquet", "--concept", "a", *FIT, "--max-leakage", 0.15, code=4).err
    assert not (tmp_path / "x.kram").exists()
    needed = int(re.search(r"about ([\d,]+) labelled", said)[1].replace(",", ""))
    write("x.parquet", needed)
    kram("fit", "x.parquet", "--concept", "a", *FIT, "--max-leakage", 0.15)
    assert needed < 8000


def test_fixed_cells_are_not_gated_unless_a_limit_is_given(kram):
    write("x.parquet", 600)
    found = kram("fit", "x.parquet", "--concept", "a", *FIT, "--cells", 4, "--json").json
    assert found["cells"]["count"] == 4 and found["held_out"]["concepts"][0]["bound"] > 0.1
    more = "--cells", 4, "--max-leakage", 0.1, "--force"
    assert kram("fit", "x.parquet", "--concept", "a", *FIT, *more, code=None).code in (3, 4)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--pooled --group b", "sees one row"),
        ("--holdout 0", "needs held-out rows"),
        ("--strength 1", "does not use --strength"),
        ("--match b", "does not use --match"),
        ("--cells 1", "from 2 to"),
        ("--cells 2 --max-rows 30", "at least 20 distinct"),
    ],
)
def test_what_cannot_be_certified_is_refused(kram, arguments, said):
    write("x.parquet", 100)
    assert said in kram("fit", "x.parquet", "--concept", "a", *FIT, *arguments.split(), code=2).err
