"""Inputs on which an audit must not pass, each beside one like it on which it must."""

import numpy as np
import pytest
from scipy.stats import norm

from kram_cli.data.concepts import make_concept
from kram_cli.measure import probes, targets, verdict
from kram_cli.measure.leakage import measure_leakage
from kram_cli.measure.targets import Classes
from kram_cli.measure.views import Views

LINEAR = [probes.WHITENED_LINEAR]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def measure(x, labels, *more, limit=0.3, **options):
    concept = make_concept("c", labels)
    return measure_leakage(np.float32(x), concept, only=[*LINEAR, *more], limit=limit, **options)


def kinds(result):
    return [finding.kind for finding in result.findings]


def test_copies_count_in_the_estimate_as_often_as_they_occur(rng):
    """Four rows in five are copies whose first coordinate gives the label away."""
    x, labels = rng.standard_normal((1000, 4)), rng.integers(2, size=1000)
    x[:400, 0] = 6 * labels[:400] - 3
    rows = np.r_[np.tile(np.arange(400), 6), 400:1000]
    assert measure(x[rows], labels[rows]).leakage == pytest.approx(0.8, abs=0.05)
    assert measure(x[rows, 1:], labels[rows]).verdict == "pass"


@pytest.mark.parametrize("kind", ["classes", "number"])
def test_zero_vectors_that_fall_on_some_labels_fail(rng, kind):
    x, values = rng.standard_normal((1200, 6)), rng.random(1200)
    labels = values > 0.5 if kind == "classes" else values
    failed = rng.random(1200) < 0.8
    telling = measure(x * ~(failed & (values > 0.5))[:, None], labels, probes.RBF)
    assert telling.verdict == "fail" and "copies" in kinds(telling)
    assert measure(x * ~failed[:, None], labels, probes.RBF).verdict == "pass"


def test_many_recurring_vectors_with_one_label_each_do_not_pass(rng):
    """No probe can learn a vector that stays in one fold, but an attacker looks it up."""
    x, labels, rows = (
        rng.standard_normal((600, 4)),
        rng.integers(2, size=600),
        np.arange(7200) % 600,
    )
    result = measure(x[rows], labels[rows])
    assert (result.verdict, kinds(result)) == ("inconclusive", ["copies"])
    assert result.interval[1] == pytest.approx(1)
    assert measure(x[rows], labels[rows], groups=rows).verdict == "pass"


@pytest.mark.parametrize("rows", [8, 20])
def test_a_rare_class_that_is_read_perfectly_does_not_pass(rng, rows):
    x, labels = rng.standard_normal((900, 8)), np.arange(900) % 15
    labels[:rows] = 15
    assert measure(x, labels.astype(str)).verdict == "pass"
    x[:rows, 0] += 20
    result = measure(x, labels.astype(str))
    assert result.verdict != "pass" and result.worst.name == "15"
    assert (result.question.text, kinds(result)) == ("c is 15", ["exposed-class"])


@pytest.mark.parametrize("rare_value", [0, 1])
def test_a_rare_flag_in_a_vector_is_judged_as_two_classes(rng, rare_value):
    x, rare = rng.standard_normal((2000, 4)), np.arange(2000) < 40
    flags = np.c_[rng.random(2000) < 0.3, rare == rare_value].astype(float)
    assert measure(x, flags).verdict == "pass"
    x[:, 0] += 1.7 * rare
    result = measure(x, flags)
    assert result.interval[1] < 0.3 and result.verdict != "pass"
    assert f"c[1] is {rare_value}" in result.findings[0].message


@pytest.mark.parametrize("answers", [[np.nan], [0, np.inf], []])
def test_a_probe_that_fails_is_not_a_clean_result(rng, answers):
    def broken(x, fold):
        yield from (np.full((len(fold.held), 2), value, "f4") for value in answers)

    x, labels = rng.standard_normal((1000, 4)), rng.integers(2, size=1000)
    result = measure(x, labels, probes.Probe("broken", "scaled", broken))
    assert (result.verdict, kinds(result)) == ("inconclusive", ["probe-failed"])
    assert measure(x, labels).verdict == "pass"


def test_groups_that_hold_every_class_give_a_useful_interval(rng):
    message, language = np.repeat(np.arange(30), 6), np.tile(np.arange(6), 30)
    x = rng.standard_normal((180, 96)) + rng.standard_normal((30, 96))[message]
    assert measure(x, language, groups=message).interval[1] < 0.4


@pytest.mark.parametrize("classes", [2, 5])
def test_the_floor_is_the_leakage_of_the_r2_that_cannot_be_detected(rng, classes):
    n, width = 400_000, 50
    r2 = verdict.undetectable_r2(width * (classes - 1), 2000)
    labels = rng.integers(classes, size=n)
    scores = rng.standard_normal((n, classes))
    scores[np.arange(n), labels] += (r2 * classes / (classes - 1)) ** 0.5
    truth = ((scores.argmax(1) == labels).mean() * classes - 1) / (classes - 1)
    floor = verdict.undetectable_classes(width, np.full(classes, 2000 / classes))
    # The formula is of first order, and 6% low for five classes. The sample's error is 1.5%.
    assert floor == pytest.approx(truth, rel=0.14)


def test_a_search_pays_for_every_eraser_that_it_might_try(rng):
    x, labels = rng.standard_normal((3000, 4)), rng.integers(2, size=3000)
    once, often = (measure(x, labels, attempts=attempts) for attempts in (1, 21))
    margin = [each.probes[0].interval[1] - each.probes[0].leakage for each in (once, often)]
    assert margin[1] / margin[0] == pytest.approx(2.82 / 1.96, rel=0.01)


@pytest.mark.parametrize("copies", [1, 3])
def test_a_shift_too_faint_for_a_probe_in_wide_rows_is_still_under_the_top(rng, copies):
    """At leakage 0.3 in 600 rows of width 200, a linear probe reads under 0.15."""
    tops = {0: [], 0.3: []}
    person = np.repeat(np.arange(600), copies)
    rows = targets.Tested(np.arange(len(person)), person, 0 * person)
    for leakage in [*tops] * 60:
        labels, x = rng.integers(2, size=600), rng.standard_normal((600, 200), "f4")
        x[:, 0] += (2 * labels - 1) * norm.ppf((1 + leakage) / 2)
        whitened = Views(x).whitened[person]
        tops[leakage].append(Classes(labels[person], ("a", "b")).floor(whitened, rows, 1))
    assert np.mean(np.array(tops[0.3]) < 0.28) <= 0.1  # 5%, and two standard errors
    assert np.median(tops[0]) < 0.25
