import re

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch import tensor

import kram_cli
from kram_cli.erasers.kram import method
from kram_cli.erasers.stages import Blend
from kram_cli.io import stem

SHORT = ("--epochs", 15, "--batch-size", 256)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_fit_then_apply_in_every_format_then_audit_and_align(kram, planted, planted_file):
    x = planted[0]
    done = kram("fit", planted_file, "--concept", "number", "--kernel", "rbf", *SHORT)
    assert "'number' is continuous" in done.err
    assert "On 600 held-out rows" in done.out
    assert max(map(len, done.out.splitlines())) <= 80
    model = kram_cli.load("emb.kram")
    (held,) = model.info["held_out"]["concepts"]
    assert held["before"] > 0.8 > 0.15 > held["leakage"]
    assert f"{held['leakage']:.3f}" in done.out
    assert model.trained_on(x).sum() == pytest.approx(2400, abs=4)

    np.save("x.npy", x)
    with h5py.File("x.h5", "w") as file:
        file["embedding"] = x
    for index, source in enumerate((planted_file, "x.npy", "x.h5")):
        kram("apply", "emb.kram", source, "-o", f"z{index}.npy")
        np.testing.assert_array_equal(np.load(f"z{index}.npy"), model.transform(x))

    audit = kram("audit", planted_file, "--concept", "number", "--model", "emb.kram", "--json").json
    assert audit["rows"] <= 600
    assert audit["concepts"][0]["before"]["leakage"] > 0.8 > 0.2 > audit["concepts"][0]["leakage"]
    assert kram("align", planted_file, "z0.npy", "--json").json["alignment"][0]["score"] > 0.4


def test_json_is_the_models_metadata(kram, planted_file, tmp_path):
    found = kram("fit", planted_file, "--concept", "vector", "--method", "leace", "--json").json
    assert found == {"output": "emb.kram", **kram_cli.load(tmp_path / "emb.kram").info}
    assert found["concepts"][0]["kind"] == "vector"


def test_no_holdout_trains_on_every_row_and_checks_nothing(kram, planted_file):
    found = kram(
        "fit", planted_file, "--concept", "class", "--method", "leace", "--holdout", 0, "--json"
    ).json
    assert (found["training_rows"], found["held_out"]) == (3000, None)


def test_a_group_stays_on_one_side(kram, planted):
    x, person = planted[0], np.arange(3000) // 10
    pq.write_table(pa.table({"v": list(x), "a": person % 2 == 0, "person": person}), "g.parquet")
    kram("fit", "g.parquet", "--concept", "a", "--group", "person", "--method", "leace")
    trained = kram_cli.load("g.kram").trained_on(x).reshape(300, 10).sum(1)
    assert (trained == 10).sum() == 240 == (trained > 2).sum()


def test_an_existing_model_is_replaced_only_with_force(kram, planted_file, tmp_path):
    (tmp_path / "emb.kram").write_text("mine")
    arguments = ("fit", planted_file, "--concept", "class", "--method", "leace", "--holdout", 0)
    assert "--force" in kram(*arguments, code=2).err
    assert (tmp_path / "emb.kram").read_text() == "mine"
    kram(*arguments, "--force")
    assert kram_cli.load("emb.kram").width == 24


@pytest.mark.slow
def test_max_leakage_finds_a_gentle_strength_that_holds_on_new_rows(kram, planted_file):
    arguments = (
        "--concept",
        "task",
        "--max-leakage",
        0.45,
        "--epochs",
        5,
        "--max-rows",
        2000,
        "--json",
    )
    found = kram("fit", planted_file, *arguments).json
    (held,) = found["held_out"]["concepts"]
    assert 0 < found["settings"]["strength"] < 0.75
    assert held["before"] > 0.7 > 0.45 > held["interval"][1]
    audit = ("audit", planted_file, "--concept", "task", "--model", "emb.kram")
    assert kram(*audit, "--max-leakage", 0.45, "--seed", 1, "--json").json["verdict"] == "pass"


@pytest.mark.slow
def test_a_limit_within_the_interval_exits_4_and_writes_nothing(kram, planted_file, tmp_path):
    arguments = ("--concept", "task", "--max-leakage", 0.1, "--max-rows", 120, "--epochs", 2)
    done = kram("fit", planted_file, *arguments, code=4)
    assert "At strength 1, task leaks between" in done.err and "kram swap" in done.err
    assert "--preserve" not in done.err and "--cells" not in done.err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_limit_out_of_reach_exits_3_and_names_the_option_in_the_way(
    kram, planted_file, monkeypatch
):
    monkeypatch.setattr(
        method, "prepare", lambda problem, **_: lambda strength: [Blend(tensor(0.0))]
    )
    arguments = (
        "--concept",
        "task",
        "--preserve",
        "class",
        "--max-leakage",
        0.1,
        "--max-rows",
        300,
    )
    assert "drop --preserve" in kram("fit", planted_file, *arguments, code=3).err


def test_fit_names_its_kernel_and_warns_of_one_without_effect(kram, planted_file):
    brief = ("--holdout", 0, "--epochs", 1, "--max-rows", 300, "--kernel", "laplace", "--force")
    number, classes = (
        kram("fit", planted_file, "--concept", c, *brief) for c in ("number", "class")
    )
    assert "Kernel: laplace for number. The rate-distortion network was trained" in number.out
    assert "Kernel: delta" in classes.out
    assert "--kernel had no effect" in classes.err and "no effect" not in number.err


@pytest.mark.slow
def test_an_eraser_that_learnt_little_is_warned_of_and_a_wide_interval_has_no_point(kram, planted):
    coin = np.random.default_rng(0).random(400) < 0.5
    columns = {"v": list(planted[0][:400]), "coin": coin, "task": planted[1]["task"][:400]}
    pq.write_table(pa.table(columns), "p.parquet")
    arguments = ("p.parquet", "--strength", 1, "--epochs", 20, "--force")
    done = kram("fit", *arguments, "--concept", "coin")
    assert "learnt too little of 'coin'" in done.err
    (row,) = (line for line in done.out.splitlines() if "Leakage of coin" in line)
    assert len(re.findall(r"\d\.\d{3}", row)) == 3  # before, and the two ends of the interval
    assert "too little" not in kram("fit", *arguments, "--concept", "task").err


@pytest.mark.slow
def test_preserve_reports_the_task_and_says_when_it_is_entangled(kram, planted):
    x, labels = planted
    columns = {"v": list(x), "age": labels["number"], "old": labels["number"] > 50}
    pq.write_table(pa.table(columns | {"task": labels["task"]}), "p.parquet")
    arguments = ("--concept", "age", "--preserve", "old", "--preserve", "task", "--epochs", 5)
    done = kram("fit", "p.parquet", *arguments, "--json")
    assert "'old' and 'age' are too correlated" in done.err
    assert "'task' and 'age'" not in done.err
    assert done.json["held_out"]["tasks"][1]["score"] > 0.85


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--method leace --epochs 3", "leace does not use --epochs"),
        ("--method inlp --kernel rbf", "inlp does not use --kernel"),
        ("--lambda 1", "kram does not use --lambda"),
        ("--method farm --strength 1", "does not use --strength"),
        ("--method kram-linear --layers 2", "does not use --layers"),
        ("--method leace --max-leakage 0.1", "does not use --max-leakage"),
        ("--method farm --preserve task", "does not use --preserve"),
        ("--method nope", "Choose from kram, certified"),
        ("--kernel gauss", "one of auto, rbf"),
        ("--strength 1.5", "from 0 to 1"),
        ("--strength nan", "from 0 to 1"),
        ("--bandwidth 0", "above 0"),
        ("--bandwidth 1", "no effect on the delta kernel"),
        ("--holdout 1", "from 0 to 0.9"),
        ("--max-leakage 0.1 --strength 1", "Leave out --strength"),
        ("--max-leakage 0.1 --holdout 0", "needs held-out rows"),
        ("--preserve class", "both to erase and to preserve"),
        ("--method rlace --rank 24", "would leave nothing"),
        ("--max-rows 8", "needs at least 10"),
        ("--concept id:categorical", "looks like an id"),
        ("--device tpu", "Use auto, cpu"),
    ],
)
def test_bad_options_name_the_fix_and_leave_nothing(kram, planted_file, tmp_path, arguments, said):
    done = kram("fit", planted_file, "--concept", "class", *arguments.split(), code=2)
    assert said in done.err
    assert not list(tmp_path.iterdir())


def test_a_name_with_markup_is_printed_as_it_is(kram, planted):
    x, labels = planted
    pq.write_table(pa.table({"v": list(x[:300]), "[b]a[/b]": labels["task"][:300]}), "m.parquet")
    assert "[b]a[/b]" in kram("fit", "m.parquet", "--concept", "[b]a[/b]", "--method", "leace").out


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("data/emb.parquet", "emb.kram"),
        ("emb.v2.h5", "emb.v2.kram"),
        ("s3://bucket/emb/", "emb.kram"),
        ("emb/part-*.npy", "emb.kram"),
        (".", "model.kram"),
    ],
)
def test_the_model_is_named_after_the_input(path, name):
    assert f"{stem(path)}.kram" == name


@pytest.mark.slow
def test_a_floor_on_recall_decides_whether_the_model_is_written(kram, planted_file, tmp_path):
    command = "fit", planted_file, "--concept", "class", "--method", "leace", "-o", tmp_path / "m"
    assert "against a floor of 0.99" in kram(*command, "--min-recall", 0.99, code=3).err
    assert not (tmp_path / "m").exists()
    search = kram(*command, "--min-recall", 0.3, "--json").json["held_out"]["search"]
    assert (
        0.3 < search["raw_queries"]["recall"] < 0.99 and search["erased_queries"]["best_hit"] > 0.5
    )
