"""The commands and the Python API give the same JSON for the same rows."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import kram_cli
from kram_cli.api.inputs import without_flags

N = 240
RANDOM = np.random.default_rng(0)
SIDE = RANDOM.integers(2, size=N)
AGE = RANDOM.integers(18, 80, N)
X = np.float32(RANDOM.standard_normal((N, 6)) + np.c_[2 * SIDE, AGE / 20, np.zeros((N, 4))])
Z = np.float32(X + RANDOM.standard_normal(X.shape) / 2)
TABLE = pd.DataFrame(
    {
        "sex": np.array(["f", "m", "F", "m ", ""])[np.r_[[4] * 9, SIDE[9:] + 2 * (AGE[9:] > 60)]],
        "age": np.where(np.arange(N) % 5, AGE, -99),
        "born": pd.to_datetime(365 * AGE, unit="D"),
        "site": AGE % 3,
        "user": np.arange(N) // 2,
    }
)
CASES = {
    "untidy classes": (["sex"], [], {}),
    "a code for no answer": (["age"], [], {}),
    "a declared code": (["age"], ["--missing", -99], {"missing": [-99]}),
    "dates and codes": (["born", "site"], [], {}),
    "groups": (["sex"], ["--group", "user"], {"groups": TABLE["user"]}),
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(embedding=list(X)).to_parquet("x.parquet")
    np.save("z.npy", Z)
    warnings.simplefilter("ignore", UserWarning)


def comparable(data, *left_out):
    """Return JSON data with advice worded for Python, and without some of its keys."""
    if isinstance(data, dict):
        return {key: comparable(value) for key, value in data.items() if key not in left_out}
    if isinstance(data, list):
        return [*map(comparable, data)]
    return without_flags(data) if isinstance(data, str) else data


def assert_same(printed, returned, *left_out):
    returned = json.loads(json.dumps(returned))
    assert comparable(printed, *left_out) == comparable(returned, *left_out)


def concept_flags(names):
    return [word for name in names for word in ("--concept", name)]


@pytest.mark.parametrize("case", CASES)
def test_audit(kram, case):
    names, flags, keywords = CASES[case]
    run = kram("audit", "x.parquet", *concept_flags(names), *flags, "--json", code=None)
    assert_same(run.json, kram_cli.audit(X, TABLE[names], **keywords).to_dict())


def test_audit_with_an_original_and_ids_that_repeat(kram):
    options = "--original", "x.parquet", "--concept", "sex", "--id", "user", "--json"
    TABLE[["user"]].assign(embedding=list(Z)).to_parquet("z.parquet")
    found = kram_cli.audit(Z, TABLE["sex"], original=X, ids=TABLE["user"])
    assert_same(kram("audit", "z.parquet", *options, code=None).json, found.to_dict())


@pytest.mark.parametrize("case", CASES)
def test_fit(kram, case):
    names, flags, keywords = CASES[case]
    options = *concept_flags(names), *flags, "--method", "leace", "--json"
    run = kram("fit", "x.parquet", *options, code=None)
    if case == "a code for no answer":
        with pytest.raises(kram_cli.KramError, match=r"`missing=\[-99\]`") as error:
            kram_cli.fit(X, TABLE[names], method="leace")
        assert run.code == error.value.exit_code and "--missing -99" in run.err
        return
    eraser = kram_cli.fit(X, TABLE[names], method="leace", **keywords)
    np.testing.assert_array_equal(kram_cli.load("x.kram").transform(X), eraser.transform(X))
    assert_same(run.json, eraser.info, "output", "embedding", "warnings")


def test_align(kram):
    options = "--concept", "sex", "--match", "user", "--min-recall", 0.1, "-k", 5, "--json"
    found = kram_cli.align(X, Z, 5, concepts=TABLE["sex"], match=TABLE["user"], min_recall=0.1)
    assert_same(kram("align", "x.parquet", "z.npy", *options).json, found.to_dict())
