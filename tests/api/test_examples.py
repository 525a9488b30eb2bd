"""Fitting from a few labelled examples, judged by the true labels of new rows."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli import KramError


@pytest.fixture(scope="module")
def world():
    """Rows in 16 of 24 directions, with a class and a number among the widest of them."""
    rng = np.random.default_rng(0)
    labels = {"kind": np.array(["a", "b"])[np.arange(7000) % 2], "age": rng.normal(40, 9, 7000)}
    x = rng.standard_normal((7000, 24)) * np.r_[np.ones(16), np.full(8, 0.02)]
    x[:, 0] += 4 * (labels["kind"] == "a")
    x[:, 1] += (labels["age"] - 40) / 4
    return np.float32(x), labels


def examples_of(world, *names):
    x, labels = world
    return x[:40], {name: labels[name][:40] for name in names}


@pytest.mark.parametrize("names", [["kind"], ["age"], ["kind", "age"]])
def test_forty_examples_erase_the_true_concept_and_never_pass(world, readable, names):
    x, labels = world
    eraser = kram_cli.fit(x[40:2000], examples=examples_of(world, *names))
    z = eraser.transform(x[2000:])
    for name in names:
        assert readable(x[2000:], labels[name]) > 0.75 > 0.2 > readable(z, labels[name])
    assert eraser.info["held_out"]["verdict"] != "pass"
    assert [each["name"] for each in eraser.info["concepts"]] == names
    assert all(each["leakage"] > 0.4 and each["rows"] == 40 for each in eraser.info["examples"])


def test_the_inputs_own_labels_count_too(world):
    x, labels = world
    own = {"kind": np.where(np.arange(400) < 100, labels["kind"][100:500], None)}
    eraser = kram_cli.fit(x[100:500], own, examples=examples_of(world, "kind"), strength=1)
    assert eraser.info["examples"][0]["rows"] == 140


def test_examples_from_another_source_may_lie_elsewhere_as_a_whole(world, readable):
    x, labels = world
    vectors, known = examples_of(world, "kind")
    moved = vectors + 3 * np.eye(24)[0]
    z = kram_cli.fit(x[40:2000], examples=(moved, known), strength=1).transform(x[2000:])
    assert readable(z, labels["kind"]) < 0.2


def test_examples_that_cannot_label_the_input_are_refused_with_the_cause(world):
    x = world[0]
    vectors, known = examples_of(world, "kind")
    both = np.repeat(vectors[:20], 2, axis=0) + 0.3 * (x[100:140] - x[100:140].mean(0))
    both[:, 0] = np.repeat(vectors[:20, 0], 2)
    for examples, cause in [
        ((vectors[:, :20], known), "width 20"),
        ((vectors + 2 * x[100:140, ::-1], known), "another encoder"),
        ((vectors / 10, known), "another encoder"),
        ((both, known), "no better than chance"),
        ((vectors[:6], {"kind": known["kind"][:6]}), "under 10"),
        (vectors, "must be a pair"),
    ]:
        with pytest.raises(KramError, match=cause):
            kram_cli.fit(x[200:1200], examples=examples)
    with pytest.raises(KramError, match="cannot show that a limit"):
        kram_cli.fit(x[200:1200], examples=(vectors, known), max_leakage=0.5)


def test_the_command_says_what_is_unconfirmed_and_stores_no_example(kram, world, tmp_path):
    x, labels = world
    own, examples, model = (tmp_path / name for name in ("own.parquet", "e.parquet", "m.kram"))
    pq.write_table(pa.table({"embedding": list(x[40:800])}), own)
    pq.write_table(pa.table({"v": list(x[:40]), "kind": labels["kind"][:40]}), examples)
    said = " ".join(
        kram("fit", own, "--examples", examples, "--concept", "kind", "-o", model).out.split()
    )
    assert "cross-validation on 40 examples" in said
    assert "unconfirmed" in said and "about 3,000 rows with true labels" in said
    assert not any(row.tobytes() in model.read_bytes() for row in x[:40])
    assert kram_cli.load(model).trained_on(x[:40]).sum() <= 1
