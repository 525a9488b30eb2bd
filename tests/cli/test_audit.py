import hashlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli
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
    """These tests are about the command, so the costly probes are left out."""
    monkeypatch.setattr(probes, "THOROUGH", ())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    write("x.parquet")


def suggested(text):
    (line,) = re.findall(r"^  kram (.*)$", text, re.MULTILINE)
    return shlex.split(line)


def test_json_has_the_stated_keys_and_a_fail_exits_3(kram):
    words = "audit", "x.parquet", "--concept", "gender", "--concept", "age", "--json"
    found = kram(*words, code=3).json
    gender, age = found["concepts"]
    assert (found["verdict"], found["rows"], found["on_training_rows"]) == ("fail", N, False)
    assert (gender["kind"], gender["limit"]) == ("categorical", 0.1)
    assert (age["kind"], age["limit"]) == ("continuous", 0.05)
    assert 0.85 < gender["interval"][0] < gender["leakage"] <= gender["interval"][1]
    assert sum(gender["classes"].values()) == N and "before" not in gender
    assert kram(*words, "--exit-zero").json == found


@pytest.mark.parametrize(
    ("concepts", "limits", "code", "verdict"),
    [
        (["coin"], [0.3], 0, "PASS"),
        (["coin"], [0.02], 4, "INCONCLUSIVE"),
        (["coin", "gender"], [0.02], 3, "FAIL"),
        (["coin", "gender"], ["gender=1", 0.02], 4, "INCONCLUSIVE"),
    ],
)
def test_the_exit_code_and_the_first_line_follow_the_worst_concept(
    kram, concepts, limits, code, verdict
):
    words = [f"--concept={name}" for name in concepts] + [f"--max-leakage={x}" for x in limits]
    run = kram("audit", "x.parquet", *words, code=code)
    assert re.match(rf"{verdict}  '\w+' can be guessed \d+% of the time. Chance is 50%.", run.out)
    assert len(run.out.splitlines()) <= 14 and not run.err
    assert "words" not in run.out and "probe" not in run.out


def test_a_fail_suggests_a_fit_that_runs_and_replaces_no_model(kram):
    Path("x.kram").write_text("mine")
    words = suggested(kram("audit", "x.parquet", "--concept", "gender", code=3).out)
    kram(*words, "--method", "leace")
    assert kram_cli.load("x-2.kram").concept_columns == ("gender",)


def test_a_sample_that_cannot_decide_suggests_a_larger_one(kram):
    words = "audit", "x.parquet", "--concept", "coin", "--max-leakage", 0.05, "--max-rows", 300
    assert kram(*suggested(kram(*words, code=4).out), "--json", code=None).json["rows"] == N


def test_a_model_is_scored_on_its_own_concept_and_on_rows_that_it_never_saw(kram):
    save_model(slice(500))
    found = kram("audit", "x.parquet", "--model", "m.kram", "--json", "--exit-zero").json
    (gender,) = found["concepts"]
    assert 500 <= found["trained_rows"] == N - found["rows"] <= 504
    assert gender["before"]["leakage"] > 0.85 and gender["leakage"] < 0.4
    assert found["rank"] == {"before": 6, "after": 5} and not found["on_training_rows"]
    assert set(found["search"]["raw_queries"]["by_class"]["gender"]) == {"[female]", "male"}
    from_python = kram_cli.audit(X, {"gender": COLUMNS["gender"]}, model="m.kram").to_dict()
    assert from_python == found


@pytest.mark.parametrize("together", ["--group", "--match"])
def test_rows_that_go_with_a_trained_row_are_left_out(kram, together):
    save_model(slice(0, 600, 3))
    words = "--model", "m.kram", together, "person", "--json", "--exit-zero"
    assert 290 < kram("audit", "x.parquet", *words).json["rows"] <= 300


def test_a_class_that_a_model_trained_on_whole_is_not_passed_over(kram):
    labels = np.where(np.arange(N) < 50, "edge", COLUMNS["coin"])
    pq.write_table(pa.table({"embedding": list(X), "coin": labels}), "y.parquet")
    kram_cli.fit(X[:200], {"coin": labels[:200]}, method="leace", holdout=0).save("m.kram")
    run = kram("audit", "y.parquet", "--model", "m.kram", "--max-leakage", 0.5, "--json", code=4)
    assert "No row of class 'edge'" in run.err and "'edge'" in run.json["warnings"][0]


def test_a_model_is_audited_on_a_full_sample_of_unseen_rows_and_on_recurring_vectors(kram):
    write("y.parquet", X * (COLUMNS["coin"] == "heads")[:, None])
    kram("fit", "y.parquet", "--concept", "age", "--method", "leace", "--max-rows", 300)
    options = "--concept", "coin", "--model", "y.kram", "--max-rows", 300, "--json"
    found = kram("audit", "y.parquet", *options, code=3).json
    assert found["rows"] == 300 and found["concepts"][0]["leakage"] > 0.9


@pytest.mark.parametrize(
    "words", ["x.parquet --model m.kram", "z.parquet --original x.parquet --id id"]
)
def test_a_verdict_on_the_training_rows_says_so(kram, words):
    save_model(slice(None))
    kram("apply", "m.kram", "x.parquet", "-o", "z.parquet")
    found = kram("audit", *words.split(), "--json", "--exit-zero").json
    assert found["on_training_rows"] and found["rows"] == N
    out = kram("audit", *words.split(), "--exit-zero").out
    assert "does not speak for new rows" in out and len(out.splitlines()) <= 18


def test_a_column_that_apply_left_out_gets_the_command_that_reads_it(kram):
    save_model(slice(450))
    write("old.parquet", rows=slice(450))
    write("new.parquet", rows=slice(450, None))
    kram("apply", "m.kram", "new.parquet", "-o", "z.parquet")
    error = kram("audit", "z.parquet", code=2).err
    words = shlex.split(error.partition("original: kram ")[2])
    found = kram(*words, "--json", "--exit-zero").json
    assert "new.parquet" in words and not found["on_training_rows"]
    assert [each["name"] for each in found["concepts"]] == ["gender"]
    os.remove("new.parquet")
    assert "Add --original" in kram("audit", "z.parquet", code=2).err


def test_risks_can_be_audited_without_the_labels_of_the_erased_concept(kram):
    save_model(slice(450))
    kram("apply", "m.kram", "x.parquet", "-o", "z.parquet", "--keep", "person")
    run = kram("audit", "z.parquet", "--group", "person", "--max-risk", 0.5, "--json", code=None)
    assert "not tested" in run.err and [each["name"] for each in run.json["risks"]] == ["people"]


def test_one_erased_concept_does_not_pass_for_another_that_has_no_labels(kram):
    labels = {name: COLUMNS[name][:300] for name in ("gender", "coin")}
    kram_cli.fit(X[:300], labels, method="leace", holdout=0).save("m.kram")
    write("y.parquet", rows=slice(300, None), columns=["coin"])
    words = "audit", "y.parquet", "--model", "m.kram", "--max-leakage", 0.5
    assert "'gender'" in kram(*words, code=2).err
    assert "'gender' was erased" in kram(*words, "--max-risk", "rows=1", code=4).err
    assert "no column 'body'" in kram(*words, "--text", "body", code=2).err


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("named.parquet --group person", 3),
        ("named.parquet --id person", 3),
        ("bare.npy --labels named.parquet --group person", 0),
        ("bare.npy --labels named.parquet --group person --pooled", 3),
    ],
)
def test_pooled_rows_count_where_the_file_itself_says_whose_they_are(kram, words, code):
    rng = np.random.default_rng(0)
    person = np.arange(3000) // 12
    gender = (person % 2).astype(bool)
    x = rng.standard_normal((3000, 2), "f4") + np.float32(0.55 * gender[:, None] * [1, 0])
    pq.write_table(pa.table({"v": list(x), "person": person, "gender": gender}), "named.parquet")
    np.save("bare.npy", x)
    kram("audit", *words.split(), "--concept", "gender", "--max-leakage", 0.4, code=code)


def test_a_task_is_scored_before_and_after_and_its_predictions_are_a_probe(kram):
    np.save("z.npy", X[:, 1:])
    options = "--original", "x.parquet", "--concept", "gender", "--task", "topic", "--max-rows", 800
    found = kram("audit", "z.npy", *options, "--json", "--exit-zero").json
    (task,), (gender,) = found["tasks"], found["concepts"]
    assert task["before"]["score"] > 0.93 and 0.65 < task["score"] < 0.85
    assert task["before"]["fairness"][0]["dp"] > 0.7 and task["fairness"][0]["dp"] < 0.35
    assert "task" in [probe["name"] for probe in gender["probes"]]
    assert (found["rows"], found["total_rows"]) == (800, N)


def test_verbose_prints_the_probes_and_every_table(kram):
    np.save("z.npy", X[:, 1:])
    options = "--original", "x.parquet", "--concept", "gender", "--task", "topic", "--by", "coin"
    run = kram("audit", "z.npy", *options, "--match", "person", "-v", "--exit-zero")
    for said in ("shuffled labels", "within coin heads", "nDCG@10", "is [female]", "Risk to rows"):
        assert said in run.out
    assert "…" not in run.out and "'gender' is categorical" in run.err


def test_the_report_is_written_once_even_when_the_audit_fails(kram):
    words = "audit", "x.parquet", "--concept", "gender", "--report", "r.html"
    kram(*words, "--id", "id", code=3)
    page = Path("r.html").read_text("utf-8")
    assert hashlib.sha256(Path("x.parquet").read_bytes()).hexdigest() in page
    assert "user-" not in page
    assert "--force" in kram(*words, code=2).err


def test_no_verdict_is_given_on_a_file_that_was_replaced_during_the_audit(kram, monkeypatch):
    from kram_cli.api.auditing import job

    def replacing(rows, request, run_audit=job.run_audit):
        os.replace(write("other.parquet", -X, slice(800)), "x.parquet")
        return run_audit(rows, request)

    monkeypatch.setattr(job, "run_audit", replacing)
    run = kram("audit", "x.parquet", "--concept", "gender", "--report", "r.html", code=2)
    assert "changed" in run.err and not run.out and not os.path.exists("r.html")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("narrow.parquet --model m.kram", "width 3"),
        ("x.parquet --model m.kram --original x.parquet", "cannot go together"),
        ("narrow.parquet --original x.parquet", "--id"),
        ("x.parquet --device tpu", "Unknown device"),
        ("x.parquet --max-leakage sex=0.1", "not a concept here"),
        ("x.parquet --max-leakage low", "NAME=NUMBER"),
        ("x.parquet --max-leakage gender=2", "from 0 to 1"),
        ("x.parquet --pooled", "Add --group"),
        ("x.parquet --by gender", "both the concept and --by"),
        ("x.parquet --by person", "the limit is 100"),
        ("x.parquet --match id", "No two of these rows"),
        ("x.parquet --note vendor", "KEY=VALUE"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(kram, words, said):
    save_model(slice(100))
    write("narrow.parquet", X[:, :3], slice(100))
    run = kram("audit", *words.split(), "--concept", "gender", "--report", "r.html", code=2)
    assert said in run.err and not run.out and not os.path.exists("r.html")


def test_a_closed_stdout_keeps_the_exit_code():
    reader, writer = os.pipe()
    os.close(reader)
    script = """
from kram_cli.report.terminal import Terminal
for as_json in (False, True):
    Terminal(as_json=as_json).result({}, "a", "b")
raise SystemExit(3)
"""
    done = subprocess.run([sys.executable, "-c", script], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (3, b"")
