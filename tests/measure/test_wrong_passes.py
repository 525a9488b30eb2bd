"""Inputs on which an audit must not pass, each beside one like it on which it must."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import norm

from kram_cli.measure import probes
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.projection import shift_leakage


@pytest.fixture
def measure(measure):
    return partial(measure, limit=0.3)


def kinds(result):
    return [finding.kind for finding in result.findings]


def test_copies_count_in_the_estimate_as_often_as_they_occur(measure, rng):
    """Four rows in five are copies whose first coordinate gives the label away."""
    x, labels = rng.standard_normal((1000, 4)), rng.integers(2, size=1000)
    x[:400, 0] = 6 * labels[:400] - 3
    rows = np.r_[np.tile(np.arange(400), 6), 400:1000]
    assert measure(x[rows], labels[rows]).leakage == pytest.approx(0.8, abs=0.05)
    assert measure(x[rows, 1:], labels[rows]).verdict == "pass"


@pytest.mark.parametrize("kind", ["classes", "number"])
def test_zero_vectors_that_fall_on_some_labels_fail(measure, rng, kind):
    x, values = rng.standard_normal((1200, 6)), rng.random(1200)
    labels = values > 0.5 if kind == "classes" else values
    failed = rng.random(1200) < 0.8
    telling = measure(x * ~(failed & (values > 0.5))[:, None], labels, "rbf")
    assert telling.verdict == "fail"
    assert measure(x * ~failed[:, None], labels, "rbf").verdict == "pass"


def test_many_recurring_vectors_with_one_label_each_do_not_pass(measure, rng):
    """No probe can learn a vector that stays in one fold, but an attacker looks it up."""
    x, labels, rows = (
        rng.standard_normal((600, 8)),  # In fewer dimensions two may be close enough to be joined.
        rng.integers(2, size=600),
        np.arange(7200) % 600,
    )
    result = measure(x[rows], labels[rows])
    assert (result.verdict, kinds(result)) == ("inconclusive", ["copies"])
    assert result.interval[1] == pytest.approx(1)
    assert measure(x[rows], labels[rows], groups=rows).verdict == "pass"


@pytest.mark.parametrize("rows", [8, 20])
def test_a_rare_class_that_is_read_perfectly_does_not_pass(measure, rng, rows):
    x, labels = rng.standard_normal((900, 8)), np.arange(900) % 15
    labels[:rows] = 15
    assert measure(x, labels.astype(str)).verdict == "pass"
    x[:rows, 0] += 20
    result = measure(x, labels.astype(str))
    assert result.verdict != "pass"
    assert (result.question.text, kinds(result)) == ("c is 15", ["exposed-class"])


@pytest.mark.parametrize("rare_value", [0, 1])
def test_a_rare_flag_in_a_vector_is_judged_as_two_classes(measure, rng, rare_value):
    x, rare = rng.standard_normal((2000, 4)), np.arange(2000) < 40
    flags = np.c_[rng.random(2000) < 0.3, rare == rare_value].astype(float)
    assert measure(x, flags).verdict == "pass"
    x[:, 0] += 2 * rare
    result = measure(x, flags)
    assert result.interval[1] < 0.3 and result.verdict != "pass"
    assert f"c[1] is {rare_value}" in result.findings[0].message


@pytest.mark.parametrize("answers", [[np.nan], [0, np.inf]])
def test_a_probe_that_fails_is_not_a_clean_result(measure, rng, answers):
    def broken(x, folds, rng):
        yield from ((0, np.full((len(folds[0].held), 1), value, "f4")) for value in answers)

    x, labels = rng.standard_normal((1000, 4)), rng.integers(2, size=1000)
    result = measure(x, labels, probes.Probe("broken", "scaled", broken))
    assert (result.verdict, kinds(result)) == ("inconclusive", ["probe-failed"])
    assert measure(x, labels).verdict == "pass"


def test_groups_that_hold_every_class_give_a_useful_interval(measure, rng):
    message, language = np.repeat(np.arange(30), 6), np.tile(np.arange(6), 30)
    x = rng.standard_normal((180, 96)) + rng.standard_normal((30, 96))[message]
    assert measure(x, language, groups=message).interval[1] < 0.4


@pytest.mark.parametrize("classes", [2, 5, 30])
def test_the_leakage_of_a_shift_is_exact(rng, classes):
    size, rows = 0.3, 400_000
    scores = rng.standard_normal((rows, classes), "f4")
    scores[:, 0] += (size * classes / (classes - 1)) ** 0.5
    truth = ((scores.argmax(1) == 0).mean() * classes - 1) / (classes - 1)
    assert shift_leakage(size, classes) == pytest.approx(truth, rel=0.03)


def test_a_search_pays_for_every_eraser_that_it_might_try(measure, rng):
    x, labels = rng.standard_normal((3000, 4)), rng.integers(2, size=3000)
    found = [measure(x, labels, options=JudgeOptions(attempts=count)) for count in (1, 21)]
    once, often = (each.probes[0].interval[1] - each.probes[0].leakage for each in found)
    assert often / once == pytest.approx(2.82 / 1.645, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("copies", [1, 3])
def test_a_shift_too_faint_for_a_probe_in_wide_rows_is_still_under_the_top(measure, rng, copies):
    """At leakage 0.3 in 600 rows of width 200, a linear probe reads under 0.2."""
    person = np.repeat(np.arange(600), copies)

    def top(leakage):
        labels, x = rng.integers(2, size=600), rng.standard_normal((600, 200), "f4")
        x[:, 0] += (2 * labels - 1) * norm.ppf((1 + leakage) / 2)
        return measure(x[person], labels[person]).interval[1]

    assert sum(top(0.3) < 0.3 for _ in range(40)) <= 6  # 5%, and three standard errors
    assert np.median([top(0) for _ in range(9)]) < 0.27


@pytest.mark.parametrize("others", [[-1], [-1] * 2, [6, 7, 8, 9], [7, 7, 7, 8, 9]])
def test_classes_for_no_answer_do_not_dilute_the_main_ones(measure, rng, others):
    """Sex leaks 0.38 between its two real classes, and 0.19 at most among all."""
    share = 0.16 if len(others) > 2 else len(others) / (2 + len(others))
    sex, x = rng.integers(1, 3, size=4000), rng.standard_normal((4000, 4))
    labels = np.where(rng.random(4000) < share, rng.choice(others, 4000), sex)
    assert measure(x, labels).verdict == "pass"
    x[:, 0] += sex
    result = measure(x, labels, limit=0.27)
    assert result.leakage < 0.27 and result.verdict != "pass" and "diluted" in kinds(result)
    assert sorted(result.main_classes.name.split(", ")) == ["'1'", "'2'"]


def test_a_real_class_between_two_others_is_not_taken_for_no_answer(measure, rng):
    labels, x = rng.integers(3, size=40_000), rng.standard_normal((40_000, 2))
    x[:, 0] += 0.17 * labels  # the leakage is 0.07, and twice that between the outer classes
    assert measure(x, labels).verdict == "pass"


def test_category_codes_are_judged_as_classes_too(measure, rng):
    """Each code's mean lies on its own axis, which tells little of its size."""
    codes, x = rng.integers(16, size=4000), rng.standard_normal((4000, 16))
    assert measure(x, 100 * codes, limit=None).verdict == "pass"
    result = measure(x + 0.8 * np.eye(16)[codes], 100 * codes, limit={None: 0.08})
    assert result.kind == "continuous" and result.verdict == "fail"
    assert result.leakage < 0.08 < result.parts[0].interval[0]


@pytest.mark.slow
@pytest.mark.parametrize("width", [8, 200])
def test_a_noisy_exclusive_or_of_two_columns_is_read_in_full(measure, rng, width):
    """The true leakage is 0.25, and the standard error of a reading is 0.025."""
    x = rng.standard_normal((1500, width))
    labels = (x[:, 2] * x[:, 5] > 0) ^ (rng.random(1500) < (1 - 0.25) / 2)
    assert measure(x, labels, "trees").leakage > 0.15


@pytest.mark.xfail(reason="So few labels teach the probes only half of a noisy nonlinear signal.")
@pytest.mark.slow
def test_a_noisy_exclusive_or_of_two_hidden_directions_does_not_pass(measure, rng):
    for _ in range(5):
        x = rng.standard_normal((1500, 8))
        labels = (x[:, 0] * x[:, 1] > 0) ^ (rng.random(1500) < (1 - 0.25) / 2)
        x = x @ np.linalg.qr(rng.standard_normal((8, 8))).Q
        assert measure(x, labels, "quadratic", "mlp", "rbf", limit=0.25).verdict != "pass"
