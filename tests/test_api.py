import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import kram_cli
from kram_cli import KramError
from kram_cli.concepts import make_concept


def test_the_four_functions_work_on_arrays_and_leave_them_unchanged(planted):
    x, labels = planted[0].copy(), planted[1]["task"]
    x.flags.writeable = False
    eraser = kram_cli.fit(x[:2000], {"task": labels[:2000]}, method="leace", holdout=0)
    z = eraser.transform(x[2000:])
    result = kram_cli.audit(z, {"task": labels[2000:]}, original=x[2000:], max_leakage=0.3)
    assert isinstance(eraser, kram_cli.Eraser)
    assert (result.verdict, result.concepts[0].before.verdict) == ("pass", "fail")
    assert [s.k for s in kram_cli.align(x[2000:], z, k=[5, "50%"]).scores] == [5, 500]
    np.testing.assert_array_equal(x, planted[0])


@pytest.mark.parametrize(
    ("x", "labels", "options", "said"),
    [
        (np.ones(30), [0, 1] * 15, {}, "one vector per row"),
        ([[1, 2], [3]], [0, 1], {}, "rows of one length"),
        ([[1, 2], [3, np.nan]], [0, 1], {}, "Row 1"),
        (np.ones((30, 3)), [0, 1] * 15, {}, "same vector"),
        (np.arange(30)[:, None], [0, 1] * 15, {}, "widths from 2"),
        (np.eye(30), [0, 1] * 10, {}, "20 values for 30 rows"),
        (np.eye(30), {}, {}, "No concept"),
        (np.eye(30), [0, 1] * 15, {"groups": [1]}, "groups has shape"),
        (np.eye(30), [0, 1] * 15, {"strenght": 1}, "Unknown setting"),
    ],
)
def test_bad_arguments_raise_one_error_type(x, labels, options, said):
    with pytest.raises(KramError, match=said):
        kram_cli.fit(x, labels, holdout=0, **options)


@pytest.mark.parametrize(
    ("values", "kind", "labelled"),
    [
        (["a", "b", None, "a"], "categorical", 3),
        (np.array([True, False]), "categorical", 2),
        (np.arange(10), "categorical", 10),
        (np.arange(11), "continuous", 11),
        ([1, 2, float("nan")], "categorical", 2),
        ([0.5, 1, None], "continuous", 2),
        (pd.Series(["a", pd.NA, "b"], dtype="string"), "categorical", 2),
        ([[0, 0], [1, 0], [None, 1]], "vector", 2),
    ],
)
def test_a_concepts_kind_and_missing_rows(values, kind, labelled):
    concept = make_concept("a", values)
    assert (concept.kind, concept.labelled.sum()) == (kind, labelled)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (["x"] * 9, "constant"),
        ([1.5] * 9, "constant"),
        ([None] * 9, "No row"),
        ([f"u{i}" for i in range(50)], "looks like an id"),
        ([str(i // 2) for i in range(4002)], "limit is 2,000"),
        ([1.5, np.inf], "infinite in row 1"),
    ],
)
def test_a_concept_that_cannot_be_learned_is_refused(values, said):
    with pytest.raises(KramError, match=said):
        make_concept("a", values)


def test_torch_and_faiss_never_share_a_process():
    script = """
import sys, numpy as np, kram_cli
x = np.random.default_rng(0).standard_normal((300, 4))
kram_cli.align(x, x)
assert "torch" not in sys.modules
kram_cli.fit(x, x[:, 0] > 0, method="leace")
print("torch" in sys.modules, "faiss" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "False"], done.stderr
