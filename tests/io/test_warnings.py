"""Input that would look cleaner than it is gets named, and ordinary input does not."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kram_cli.io import load_dataset

N = 600
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((N, 128), "f4")
AGE = RANDOM.integers(18, 80, N)
SOME = RANDOM.random(N) < 0.1
BIASED = X + RANDOM.standard_normal(128)


def load(x=X[:, :8], spec="c", c=AGE, **options):
    pq.write_table(pa.table({"embedding": list(x), "c": c}), "x.parquet")
    return load_dataset("x.parquet", concepts=[spec], **options)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        *((AGE, [code]) for code in (-99, -1, 99, 999, 9999)),
        (AGE, [-9, -8]),
        (AGE, [-99, 998, 999]),
        (AGE % 11, [99]),
        (AGE - 18, [-1]),
        (AGE + 130, [0]),
        (X[:, 0], [-999]),
        (np.exp(X[:, 0] + 10), [-1]),
    ],
)
def test_a_code_for_no_answer_is_a_doubt(values, codes):
    c = np.where(SOME, np.resize(codes, N), values)
    (doubt,) = load(c=c).blocking_warnings
    assert " ".join(f"--missing {code}" for code in codes) + ";" in doubt
    assert not load(c=c, missing=list(map(str, codes))).warnings
    stated = load(c=c, spec="c:continuous")
    assert stated.warnings and not stated.blocking_warnings


@pytest.mark.parametrize(
    "values",
    [
        AGE,
        AGE + 20,
        AGE - 19,
        np.minimum(AGE + 30, 99),
        np.exp(2 * X[:, 0]).round(),
        np.where(SOME, 0, np.exp(X[:, 0] + 10)),
        (X[:, 0] * 4).round(),
        np.c_[SOME, AGE].tolist(),
        AGE % 3 - 1,
        np.where(np.arange(N) < 12, 2024 - AGE, AGE),
        np.where(np.arange(N) < 2, 999, AGE),
    ],
)
def test_ordinary_numbers_are_not_codes(values):
    assert not load(c=values).warnings


def test_zero_vectors_are_counted():
    x = np.where(SOME[:, None], 0, X[:, :8])
    assert f"{SOME.sum()} of 600 rows are all-zero" in load(x).warnings[0]


@pytest.mark.parametrize(
    "x",
    [
        np.packbits(X > 0, axis=1),
        np.packbits(BIASED > 0, axis=1),
        np.packbits(X > 1.5, axis=1),
        (np.packbits(BIASED > 0, axis=1) - 128).view("i1"),
        np.packbits(X > 0, axis=1).astype("i8"),
        np.packbits(X > 0, axis=1).view("u2"),
        np.packbits(X > 0, axis=1).view("u8"),
    ],
)
def test_packed_bits_are_a_doubt(x):
    assert "np.unpackbits" in load(x).blocking_warnings[0]


@pytest.mark.parametrize(
    "x",
    [
        (X * 30).clip(-127, 127).astype("i1"),
        (X * 60).clip(-127, 127).astype("i1"),
        (X * 30 + 128).clip(0, 255).astype("u1"),
        (X * 60).clip(0, 255).astype("u1"),
        (X * 5000).astype("i2"),
        (X > 0).astype("u1"),
        np.sign(X).astype("i1"),
        X > 0,
    ],
)
def test_quantised_vectors_are_not_packed_bits(x):
    assert not load(x).warnings


@pytest.mark.parametrize("name", ["# d0", "d", "D0", "bias"])
def test_a_coordinate_that_is_left_out_is_a_doubt(name):
    frame = pd.DataFrame(X[:, :8], columns=[name, *(f"d{i}" for i in range(1, 8))])
    frame.assign(income=AGE * 1000.5, c=AGE).to_parquet("x.parquet")
    (doubt,) = load_dataset("x.parquet", concepts=["c"]).blocking_warnings
    assert f"--embedding '{name},d*'" in doubt and "income" not in doubt
    assert not load_dataset("x.parquet", concepts=["c"], embedding="d[1-7]").blocking_warnings
    assert not load_dataset("x.parquet", concepts=[name]).blocking_warnings
    assert load_dataset("x.parquet", embedding=f"{name},d*").vectors.shape[1] == 8
