from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kram_cli.commands import swap
from kram_cli.io import load_dataset

RNG, N = np.random.default_rng(0), 3000
SEX, TOPIC = RNG.choice(["f", "m"], N), RNG.choice(["art", "law", "war"], N)
X = RNG.standard_normal((N, 8), "f4")
X[:, 0] += 6 * (SEX == "m")
X[:, 1] += 4 * (TOPIC == "art")
COLUMNS = {"id": RNG.permutation(N), "sex": SEX, "topic": TOPIC, "age": 50 + 9 * X[:, 2]}
KEY = "5be1c0de" * 4


def write(name="x.parquet", rows=slice(None), **changes):
    Path(name).parent.mkdir(exist_ok=True)
    table = pa.table({"embedding": list(X), **COLUMNS, **changes})
    pq.write_table(table.take(np.arange(N)[rows]).replace_schema_metadata({"about": "sexes"}), name)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("key").write_text(KEY)
    write()


@pytest.fixture
def run(kram):
    def command(*flags, concept="sex", path="x.parquet", to="z.parquet", code=0):
        flags = ("--concept", concept, "-o", to, "--force", "--key-file", "key", *flags)
        return kram("swap", path, *flags, "--json", code=code)

    return command


def sources(path="z.parquet"):
    """For each row, the row whose vector it has."""
    index = {row.tobytes(): number for number, row in enumerate(X)}
    return np.array([index[row.tobytes()] for row in load_dataset(path).vectors])


@pytest.mark.slow
def test_the_output_has_the_ids_and_the_same_vectors_and_passes_an_audit(run, kram):
    done = run("--id", "id")
    out, (sex,) = pq.read_table("z.parquet"), done.json["concepts"]
    assert out.column_names == ["embedding", "id"] and list(out.schema.metadata) == [b"kram"]
    assert out["id"].to_pylist() == COLUMNS["id"].tolist() and sorted(sources()) == list(range(N))
    assert (sex["bound"], sex["leakage"], done.json["warnings"]) == (0, None, [])
    assert (
        done.json["own_vector"]
        == (sources() == np.arange(N)).mean()
        == pytest.approx(0.5, abs=0.05)
    )
    assert 0.4 < done.json["search"]["recall"] < done.json["search"]["ceiling"] + 0.05 < 0.6
    assert KEY.encode() not in Path("z.parquet").read_bytes() + (done.out + done.err).encode()
    options = "--labels", "x.parquet", "--id", "id", "--concept", "sex", "--max-leakage", 0.15
    out = " ".join(kram("audit", "z.parquet", *options).out.split())
    assert "The file says that 'swap' removed 'sex'" in out


def test_a_limit_leaves_more_rows_alone(run):
    found = run("--max-leakage", 0.3).json
    assert found["concepts"][0]["bound"] == 0.3 and found["own_vector"] == pytest.approx(
        0.65, abs=0.04
    )


def test_several_concepts_and_a_number_each_get_a_bound(run):
    found = run("--concept", "sex+topic", concept="age")
    age, both = found.json["concepts"]
    assert 0 < age["bound"] <= 0.05 and 6 <= age["bins"] <= 16 and both["bound"] == 0
    assert abs(np.corrcoef(X[sources(), 2], X[:, 2])[0, 1]) ** 2 < age["bound"]
    assert "keep their own vector" in found.err


def test_preserved_columns_stay_with_their_vectors_and_count_in_the_bound(run):
    write(topic=np.where(RNG.random(N) < 0.4, SEX, "none"))
    found = run("--preserve", "topic").json
    topics = np.array(pq.read_table("z.parquet")["topic"])
    assert (topics[sources()] == topics).all()
    assert found["concepts"][0]["bound"] == pytest.approx(0.4, abs=0.05)
    assert (
        "alone give 'sex' a leakage" in run("--preserve", "topic", "--max-leakage", 0.1, code=3).err
    )


def test_a_task_is_kept_better_when_it_is_named(run):
    run()
    plain = (TOPIC[sources()] == TOPIC).mean()
    assert (
        run("--task", "topic").json["tasks"]["topic"]
        == (TOPIC[sources()] == TOPIC).mean()
        > plain + 0.1
    )


@pytest.mark.slow
@pytest.mark.parametrize(("flipped", "limit", "code"), [(0, 0.25, 0), (0, 0.01, 4), (1, 0.02, 3)])
def test_predicted_labels_prove_nothing_and_are_gated(run, flipped, limit, code):
    """A step that the predictor cannot follow leaves a leak that trees can."""
    labels = np.floor(X[:, 3] * 3) % 2 == 0 if flipped else SEX
    write(sex=pa.array(labels, mask=np.arange(N) >= (2500 if flipped else 1000)))
    done = run("--max-leakage", limit, code=code)
    assert Path("z.parquet").exists() == (not code)
    if not code:
        (found,) = done.json["concepts"]
        assert (
            found["bound"] is None and found["interval"][1] < limit and found["error_bound"] < 0.1
        )
        assert abs((SEX[sources()] == SEX)[1000:].mean() - 0.5) < 0.06


@pytest.mark.slow
def test_a_number_with_gaps_is_predicted_too(run):
    write(age=pa.array(COLUMNS["age"], mask=np.arange(N) >= 600))
    assert run(concept="age").json["concepts"][0]["bound"] is None
    assert abs(np.corrcoef(X[sources(), 2], X[:, 2])[0, 1]) < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--group", "--id"])
def test_no_proof_is_claimed_for_several_rows_of_one_person(run, flag):
    write(person=np.char.add(SEX, (np.arange(N) // 10).astype(str)))
    (found,) = run(flag, "person").json["concepts"]
    assert found["bound"] is None and found["pooled"]["groups"] > 580


@pytest.mark.parametrize(
    ("changes", "flags", "words"),
    [
        ({"rows": SEX.argsort()}, [], "order of the rows tells"),
        ({"id": np.char.add(SEX, COLUMNS["id"].astype(str))}, ["--id", "id"], "The ids tell"),
        ({"id": COLUMNS["id"] * 10 + (SEX == "m")}, ["--id", "id"], "The ids tell"),
        ({}, ["--keep", "age"], "does not cover 'age'"),
    ],
)
def test_what_the_proof_does_not_cover_is_warned_of(run, changes, flags, words):
    write(**changes)
    assert words in run(*flags).err


def test_labels_that_may_be_in_another_order_prove_nothing(run):
    pq.write_table(pa.table({"key": COLUMNS["id"][::-1], "label": SEX[::-1]}), "l.parquet")
    run("--labels", "l.parquet", "--max-leakage", 0.1, concept="label", code=4)


def test_replacing_a_swap_is_warned_of(run):
    for name in ("z.parquet", "z.npy"):
        assert "earlier swap" not in run(to=name).err and "earlier swap" in run(to=name).err


@pytest.mark.slow
@pytest.mark.parametrize("case", ["split", "class", "tail", "part", "few labels"])
def test_a_question_that_a_preserved_column_answers_is_not_hidden_by_a_low_bound(run, case):
    country, age = np.arange(N) % 30, COLUMNS["age"]
    changes, concept, kept = {
        "split": ({}, "country", country < 15),
        "class": ({}, "country", country == 7),
        "tail": ({}, "age", age > np.quantile(age, 0.99)),
        "part": ({}, "country+sex", country % 3 == 0),
        "few labels": ({"sex": np.where(country < 20, SEX, None)}, "sex", SEX == "m"),
    }[case]
    write(country=country.astype(str), kept=kept, **changes)
    flags = "--preserve", "kept"
    said = run(*flags, "--max-leakage", 0.2, concept=concept, code=3).err
    assert "alone answer the question" in said and not Path("z.parquet").exists()
    assert "No swap hides that" in run(*flags, concept=concept).err


def test_a_folder_is_swapped_shard_by_shard_and_its_shards_count_in_the_bound(run):
    order = np.argsort((SEX == "m") + RNG.random(N) * 2)
    for part, rows in enumerate(np.split(order, 3)):
        write(f"in/{part}.parquet", np.sort(rows))
    write("in/3.parquet", slice(0))
    found = run(path="in", to="out").json
    assert found["shards"] == 4 and 0.3 < found["concepts"][0]["bound"] < 0.6
    assert sorted(sources("out/1.parquet")) == sorted(order[1000:2000])
    run("--workers", 2, path="in", to="again")
    assert (sources("again") == sources("out")).all()


def test_a_file_past_the_limit_is_refused(run, monkeypatch):
    monkeypatch.setattr(swap, "MAX_SWAP_BYTES", 1000)
    assert "Cut it into shards" in run(code=2).err
