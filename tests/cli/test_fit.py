import shlex

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli.io import stem


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_fit_then_apply_in_every_format_then_audit_and_align(kram, planted, planted_file):
    x = planted[0]
    done = kram("fit", planted_file, "--concept", "number", "--kernel", "rbf")
    assert "'number' is continuous" in done.err
    assert "600 held-out rows" in done.out and "Warning" not in done.err
    model = kram_cli.load("emb.kram")
    (held,) = model.info["held_out"]["concepts"]
    assert held["before"] > 0.8 > 0.15 > held["leakage"]
    assert model.trained_on(x).sum() == pytest.approx(2400, abs=4)

    np.save("x.npy", x)
    with h5py.File("x.h5", "w") as file:
        file["embedding"] = x
    for index, source in enumerate((planted_file, "x.npy", "x.h5")):
        kram("apply", "emb.kram", source, "-o", f"z{index}.npy")
        np.testing.assert_array_equal(np.load(f"z{index}.npy"), model.transform(x))

    audit = kram(
        "audit", planted_file, "--concept", "number", "--model", "emb.kram", "--json", "--exit-zero"
    ).json
    assert audit["rows"] <= 600
    assert audit["concepts"][0]["before"]["leakage"] > 0.8 > 0.2 > audit["concepts"][0]["leakage"]
    assert kram("align", planted_file, "z0.npy", "--json").json["alignment"][0]["score"] > 0.2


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
    arguments = ("--concept", "task", "--max-leakage", 0.1, "--max-rows", 120)
    done = kram("fit", planted_file, *arguments, code=4)
    assert "greatest strength" in done.err and "'task' leaks between" in done.err
    assert "--preserve" not in done.err and "--cells" not in done.err
    assert not list(tmp_path.iterdir())


def test_any_method_writes_only_on_a_pass_under_a_limit(kram, planted_file, tmp_path):
    command = "fit", planted_file, "--method", "leace", "--max-leakage", 0.25, "--concept"
    assert "With --method leace" in kram(*command, "class", code=3).err
    assert not list(tmp_path.iterdir())
    assert kram(*command, "task", "--json").json["held_out"]["verdict"] == "pass"


def write(name, x, **columns):
    pq.write_table(pa.table({"v": list(np.float32(x)), **columns}), name)


@pytest.mark.slow
def test_with_no_options_new_rows_and_the_file_itself_are_under_the_limit(kram, many, readable):
    x, labels = many[0], many[1]["class"]
    write("p.parquet", x[:5000], id=range(5000), c=labels[:5000])
    done = kram("fit", "p.parquet", "--concept", "c")
    lines = done.out.splitlines()
    assert "could be guessed" in lines[0] and len(lines) <= 20 and "Warning" not in done.err
    model = kram_cli.load("p.kram")
    assert readable(model.transform(x[5000:]), labels) < 0.1

    strengths = model.info["strengths"]
    (chosen,) = (each for each in strengths if each["chosen"])
    assert len(strengths) >= 3 and chosen["strength"] == model.info["settings"]["strength"] < 1.5
    assert set(chosen["by_class"]["c"]) == {"a", "b", "c"}
    for key in ("leakage", "recall"):
        assert (np.diff([each[key] for each in strengths]) < 0).all()

    kram("apply", "p.kram", "p.parquet", "-o", "z.parquet")
    found = kram(
        "audit", "z.parquet", "--labels", "p.parquet", "--id", "id", "--json", code=None
    ).json
    assert found["on_training_rows"] and found["concepts"][0]["leakage"] < 0.1

    kram(*shlex.split(lines[-1])[1:])  # The suggested command picks another row of the table.
    other = kram_cli.load("p.kram").info["settings"]["strength"]
    assert other in {each["strength"] for each in strengths} - {chosen["strength"]}


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "little"), [(3, False), (0, True)])
def test_one_direction_or_none_costs_little_more_than_that_direction(kram, shift, little):
    rng = np.random.default_rng(0)
    codes, x = rng.integers(2, size=12_000), rng.standard_normal((12_000, 16))
    x[:, 0] += shift * codes
    write("p.parquet", x, c=codes)
    done = kram("fit", "p.parquet", "--concept", "c")
    assert ("little to erase" in " ".join(done.out.split())) == little
    model = kram_cli.load("p.kram")
    z, trained = model.transform(x), model.trained_on(np.float32(x))
    assert np.corrcoef(x[:, 1:].ravel(), z[:, 1:].ravel())[0, 1] > 0.9
    gap = z[trained & (codes == 1)].mean(0) - z[trained & (codes == 0)].mean(0)
    assert np.linalg.norm(gap) < 0.05  # By chance alone it would be 0.08.


def test_few_rows_get_a_firm_strength_and_no_holdout_still_chooses(kram, planted_file):
    command = "fit", planted_file, "--concept", "class", "--max-rows", 200, "--holdout", 0, "--json"
    found = kram(*command).json
    assert (found["training_rows"], found["held_out"]) == (200, None)
    assert 1 <= found["settings"]["strength"] <= 1.5 and len(found["strengths"]) >= 3


def test_a_kernel_on_classes_is_said_to_be_for_numbers(kram, planted_file):
    brief = ("--holdout", 0, "--strength", 1, "--max-rows", 300, "--kernel", "laplace", "--force")
    for concept in ("number", "class"):
        said = " ".join(kram("fit", planted_file, "--concept", concept, *brief).out.split())
        assert ("--kernel is for numbers" in said) == (concept == "class")


@pytest.mark.slow
def test_preserve_stops_at_what_an_entangled_task_allows(kram, planted):
    x, labels = planted
    write("p.parquet", x, age=labels["number"], old=labels["number"] > 50, task=labels["task"])
    command = "fit", "p.parquet", "--concept", "age", "--preserve", "old", "--preserve", "task"
    assert "drop --preserve" in kram(*command, "--max-leakage", 0.1, code=3).err
    assert "Erasing stopped there" in " ".join(kram(*command).out.split())
    info = kram_cli.load("p.kram").info
    assert info["allowed_by_tasks"]["age"] == pytest.approx(0.75, abs=0.05)
    assert min(task["score"] for task in info["held_out"]["tasks"]) > 0.8


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--method leace --epochs 3", "leace does not use --epochs"),
        ("--method inlp --kernel rbf", "inlp does not use --kernel"),
        ("--lambda 1", "kram does not use --lambda"),
        ("--method farm --strength 1", "does not use --strength"),
        ("--method kram-linear --layers 2", "does not use --layers"),
        ("--method farm --preserve task", "does not use --preserve"),
        ("--method nope", "Choose from kram, certified"),
        ("--kernel gauss", "one of auto, rbf"),
        ("--strength 2.5", "from 0 to 2"),
        ("--strength nan", "from 0 to 2"),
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
