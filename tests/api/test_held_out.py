"""What the held-out rows cannot show must not pass."""

import numpy as np
import pytest

import kram_cli
from kram_cli.api.fitting.held_out import HeldOutCheck
from kram_cli.api.fitting.options import FitOptions
from kram_cli.core.criteria import Criteria
from kram_cli.core.errors import GateUndecided
from kram_cli.data.concepts import make_concept
from kram_cli.data.dataset import Dataset

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).standard_normal((2000, 4), "f4")


@pytest.mark.parametrize(("first_held", "verdict"), [(0, "pass"), (100, "inconclusive")])
def test_a_class_with_no_held_out_row_is_taken_to_be_recoverable(first_held, verdict):
    rows = Dataset(X, (make_concept("c", np.r_[[2] * 100, np.arange(1900) % 2]),))
    train, held = rows.take(slice(100)), rows.take(slice(first_held, None))
    check = HeldOutCheck(train, held, FitOptions("kram", {}, 0, Criteria(0.3)))
    assert check.leakages(None)[0].verdict == verdict


def test_a_coordinate_that_varies_only_in_training_gets_no_bound():
    groups = np.arange(2000).clip(1200)  # too large a group to hold out
    flags = np.c_[np.arange(2000) % 2, np.arange(2000) < 100]
    with pytest.raises(GateUndecided, match=r"'concept\[1\]' is constant on the held-out"):
        kram_cli.fit(X, flags, groups=groups, method="certified", cells=2)


def test_fifty_records_repeated_often_are_too_few_for_a_bound():
    record = np.arange(3000) % 50
    with pytest.raises(GateUndecided, match="independent rows are too few"):
        kram_cli.fit(X[record], record % 2, method="certified", max_leakage=0.3)


@pytest.mark.parametrize("options", [{"groups": np.zeros(200)}, {"holdout": 0.001}])
def test_no_held_out_row_leaves_a_model_unchecked(options):
    eraser = kram_cli.fit(X[:200], X[:200, 0] > 0, method="leace", **options)
    assert eraser.info["held_out"] is None


def test_a_zero_vector_that_tells_a_class_gets_no_bound_on_either_side_of_the_split():
    labels = np.arange(2000) % 2
    x = X * ~((labels == 1) & (np.arange(2000) < 1000))[:, None]
    for seed in range(4):
        with pytest.raises(kram_cli.KramError, match="has a bound of"):
            kram_cli.fit(x, labels, method="certified", cells=2, max_leakage=0.3, seed=seed)
