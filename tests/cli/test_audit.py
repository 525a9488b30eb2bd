import hashlib
import os
import subprocess
import sys
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli.cli.audit import erased
from kram_cli.cli.options import InputOptions, RunOptions
from kram_cli.measure import probes

RNG = np.random.default_rng(0)
N = 900
X = RNG.standard_normal((N, 6), "f4")
COLUMNS = {
    "id": np.array([f"user-{i}" for i in range(N)]),
    "gender": np.where(X[:, 0] > 0, "[female]", "male"),
    "topic": np.where(X[:, 0] + X[:, 1] > 0, "art", "law"),
    "age": 40 + 10 * X[:, 2],
    "coin": RNG.choice(["heads", "tails"], N),
    "person": np.arange(N) // 3,
}


def write(name, x=X, rows=slice(None), columns=COLUMNS):
    pq.write_table(
        pa.table({"embedding": list(x[rows])} | {c: COLUMNS[c][rows] for c in columns}), name
    )
    return name


def save_model(rows):
    kram_cli.fit(X[rows], {"gender": COLUMNS["gender"][rows]}, method="leace", holdout=0).save(
        "m.kram"
    )


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """These tests are about the command, so the panel is cut to the linear probes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(probes, "FULL", (probes.LINEAR, probes.WHITENED_LINEAR))
    write("x.parquet")


def test_json_has_the_stated_keys_and_no_gate_means_exit_0(kram):
    found = kram("audit", "x.parquet", "--concept", "gender", "--concept", "age", "--json").json
    gender, age = found["concepts"]
    assert (found["verdict"], found["rows"], found["limit"]) == ("fail", N, 0.05)
    assert (gender["name"], gender["kind"], age["kind"]) == ("gender", "categorical", "continuous")
    assert 0.9 < gender["interval"][0] < gender["leakage"] <= gender["interval"][1]
    assert gender["leakage"] == max(probe["leakage"] for probe in gender["probes"])
    assert sum(gender["classes"].values()) == N and "before" not in gender
    assert "faiss" not in sys.modules


@pytest.mark.parametrize(
    ("concepts", "limit", "code", "verdict"),
    [
        (["coin"], 0.3, 0, "pass"),
        (["coin"], 0.02, 4, "inconclusive"),
        (["coin", "gender"], 0.02, 3, "fail"),
    ],
)
def test_the_gate_follows_the_worst_concept(kram, concepts, limit, code, verdict):
    named = [f"--concept={name}" for name in concepts]
    run = kram("audit", "x.parquet", *named, "--max-leakage", limit, code=code)
    assert run.out.split("\n\n")[-1].startswith(verdict.upper())
    assert ("would decide it" in run.out) == (limit == 0.02)


def test_a_model_is_scored_only_on_rows_that_it_never_saw(kram):
    save_model(slice(500))
    options = "audit", "x.parquet", "--concept", "gender", "--model", "m.kram"
    found = kram(*options, "--json").json
    (gender,) = found["concepts"]
    assert 500 <= found["trained_rows"] == N - found["rows"] <= 503
    assert gender["before"]["leakage"] > 0.9 and gender["leakage"] < 0.3
    assert found["rank"] == {"before": 6, "after": 5}
    assert 0.3 < next(s["score"] for s in found["alignment"] if s["k"] == 10) < 0.9
    out = kram(*options).out
    assert "never trained on" in out and "'[female]'" in out and "…" not in out


def subject(path, model=None, original=None, tasks=(), **options):
    source = InputOptions(path, ["age"], **options)
    data = source.load(0, original, tasks=tasks)
    data = erased(source, kram_cli.load(model), RunOptions()) if model else data
    return SimpleNamespace(data=data, original=data.original)


def test_the_group_of_a_trained_row_is_left_out():
    save_model(slice(0, 600, 3))
    assert subject("x.parquet", model="m.kram", group="person").data.positions.min() == 600
    assert subject("x.parquet", model="m.kram").data.positions.min() == 1


@pytest.mark.parametrize(
    ("erased_has", "original_has", "rows", "options"),
    [
        (["age"], [], slice(None), {}),
        ([], ["age"], slice(None), {"max_rows": 100}),
        (["person"], ["age"], slice(None), {"group": "person"}),
        (
            ["person"],
            ["age"],
            slice(None),
            {"group": "person", "labels": ["topics.parquet"], "tasks": ["topic"]},
        ),
        (["id"], ["id", "age"], slice(700, 100, -1), {"id_column": "id"}),
        (["id", "age"], ["id"], slice(700, 100, -1), {"id_column": "id", "max_rows": 100}),
        ([], ["id"], slice(None), {"id_column": "id", "labels": ["x.parquet"]}),
    ],
)
def test_the_original_pairs_up_wherever_the_columns_are(erased_has, original_has, rows, options):
    write("topics.parquet", columns=["topic"])
    write("before.parquet", columns=original_has)
    found = subject(
        write("z.parquet", -X[:, 1:], rows, erased_has), original="before.parquet", **options
    )
    assert len(found.original) == options.get("max_rows", len(X[rows]))
    assert (found.data.vectors == -found.original[:, 1:]).all()
    assert found.data.concepts[0].values[:, 0] == pytest.approx(40 + 10 * found.original[:, 2])


def test_a_task_is_scored_before_and_after_and_its_predictions_are_a_probe(kram):
    np.save("z.npy", X[:, 1:])
    options = "--original", "x.parquet", "--concept", "gender", "--task", "topic", "--max-rows", 400
    run = kram("audit", "z.npy", *options, "--json")
    (task,), (gender,) = run.json["tasks"], run.json["concepts"]
    assert task["before"]["score"] > 0.93 and 0.65 < task["score"] < 0.82
    assert task["before"]["fairness"][0]["dp"] > 0.8 and task["fairness"][0]["dp"] < 0.3
    assert next(p["leakage"] for p in gender["before"]["probes"] if p["name"] == "task") > 0.35
    assert "Sampled 400 of 900" in run.err and (run.json["rows"], run.json["total_rows"]) == (
        400,
        N,
    )


def test_the_report_is_written_once_even_when_the_gate_fails(kram):
    options = (
        "audit",
        "x.parquet",
        "--concept",
        "gender",
        "--max-leakage",
        0.1,
        "--report",
        "r.html",
    )
    kram(*options, "--id", "id", code=3)
    page = Path("r.html").read_text("utf-8")
    assert hashlib.sha256(Path("x.parquet").read_bytes()).hexdigest() in page
    assert "user-" not in page
    assert "--force" in kram(*options, code=2).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["x.parquet", "--model", "m.kram"], "trained on 900 of these 900 rows"),
        (["narrow.parquet", "--model", "m.kram"], "width 3"),
        (["x.parquet", "--model", "m.kram", "--original", "x.parquet"], "cannot go together"),
        (["narrow.parquet", "--original", "x.parquet"], "match them with --id"),
        (["x.parquet", "--device", "tpu"], "Unknown device"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(kram, options, cause):
    save_model(slice(None))
    write("narrow.parquet", X[:, :3], slice(100))
    run = kram("audit", *options, "--concept", "gender", "--report", "r.html", code=2)
    assert cause in run.err and not run.out and not os.path.exists("r.html")


@pytest.mark.parametrize(
    ("limits", "code"),
    [(["gender=1", "0.3"], 0), (["coin=1", "0.3"], 3), (["gender=1"], 4), (["0.01", "1"], 0)],
)
def test_each_concept_may_have_its_own_limit(kram, limits, code):
    write("y.parquet", X[:, 1:] + X[:, :1])
    words = [f"--max-leakage={limit}" for limit in limits]
    kram("audit", "y.parquet", "--concept", "gender", "--concept", "coin", *words, code=code)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--max-leakage sex=0.1", "not a concept here"),
        ("--max-leakage low", "NAME=NUMBER"),
        ("--max-leakage gender=2", "from 0 to 1"),
        ("--pooled", "Add --group"),
        ("--by gender", "both the concept and --by"),
        ("--by person", "the limit is 100"),
        ("--match id", "No two of these rows"),
        ("--concept gender+age", "'age' is continuous"),
    ],
)
def test_a_gate_that_cannot_mean_what_was_asked_is_refused(kram, words, said):
    assert said in kram("audit", "x.parquet", "--concept", "gender", *words.split(), code=2).err


def test_the_output_opens_with_plain_sentences_and_ends_with_the_limit_and_attacker(kram):
    np.save("z.npy", X[:, 1:])
    options = "--original", "x.parquet", "--concept", "gender", "--task", "topic", "--by", "coin"
    run = kram("audit", "z.npy", *options, "--match", "person", "--max-leakage", 0.3)
    opening, _, rest = " ".join(run.out.split()).partition("gender (categorical)")
    assert "with 900 labels, is right 5" in opening and "guessing gives 50%" in opening
    for said in (f"{date.today():%B %Y}", "not a bound", "nearest neighbours", "Next."):
        assert said in opening
    assert "within coin heads" in rest and "nDCG@10" in rest and "[female] less male" in rest
    assert rest.endswith("beyond the limit of 0.3, for an attacker with 900 labels.")


def test_a_model_is_audited_on_a_full_sample_of_unseen_rows_and_on_recurring_vectors(kram):
    zeroed = X * (COLUMNS["coin"] == "heads")[:, None]
    write("y.parquet", zeroed)
    kram("fit", "y.parquet", "--concept", "age", "--method", "leace", "--max-rows", 300)
    options = "--concept", "coin", "--model", "y.kram", "--max-rows", 300, "--json"
    found = kram("audit", "y.parquet", *options).json
    assert found["rows"] == 300 and found["concepts"][0]["leakage"] > 0.95


@pytest.mark.parametrize("words", [[], ["--json"]])
def test_a_closed_stdout_keeps_the_gates_exit_code(words):
    reader, writer = os.pipe()
    os.close(reader)
    script = "from kram_cli.report.terminal import Terminal; import sys\n"
    script += "Terminal(as_json=len(sys.argv) > 1).result({}, 'a', 'b'); sys.exit(3)"
    done = subprocess.run(
        [sys.executable, "-c", script, *words], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (3, b"")


def test_a_sample_for_pooling_holds_whole_groups():
    data = InputOptions("x.parquet", ["age"], group="person", max_rows=150).load(
        0, whole_groups=True
    )
    assert set(np.bincount(data.groups)) == {3}


def test_the_matches_of_a_trained_row_are_left_out():
    save_model(slice(0, 600, 3))
    assert subject("x.parquet", model="m.kram", match="person").data.positions.min() == 600


def test_a_class_that_a_model_trained_on_whole_is_not_passed_over(kram):
    labels = np.where(np.arange(N) < 50, "edge", COLUMNS["coin"])
    pq.write_table(pa.table({"embedding": list(X), "coin": labels}), "y.parquet")
    kram_cli.fit(X[:200], {"coin": labels[:200]}, method="leace", holdout=0).save("m.kram")
    options = "--concept", "coin", "--model", "m.kram", "--max-leakage", 0.5
    assert "No row of class 'edge'" in kram("audit", "y.parquet", *options, code=4).err
