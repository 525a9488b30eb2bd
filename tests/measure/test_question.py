"""The worst question: what a mean or an R^2 hides must not pass, and an even leak must."""

import numpy as np
import pytest
from scipy.stats import norm

import kram_cli
from kram_cli.measure import probes
from kram_cli.measure.hidden_leaks import allowed, allowed_for_number


def test_thirty_countries_fail_on_their_continent(measure, rng):
    x, half = rng.standard_normal((6000, 16)), rng.integers(2, size=6000)
    x[:, 0] += 2.6 * half
    found = measure(x, (15 * half + rng.integers(15, size=6000)).astype(str))
    assert found.leakage < 0.1 and found.verdict == "fail"
    assert found.question.leakage == pytest.approx(2 * norm.cdf(1.3) - 1, abs=0.04)
    assert found.question.text.startswith("c is one of") and "more" in found.question.text


@pytest.mark.parametrize("width", [16, 200])
@pytest.mark.parametrize("plain", ["highest", "lowest", "code", "coordinate"])
def test_a_number_does_not_pass_while_a_tail_or_a_value_is_plain(measure, rng, plain, width):
    x, age = rng.standard_normal((6000, width)), rng.uniform(18, 80, 6000)
    labels, rows, text = {
        "highest": (age, age > 79, "c is over 7"),
        "lowest": (age, age < 19, "c is over 1"),
        "code": (age // 2, age // 2 == 24, "c is 24"),
        "coordinate": (np.c_[rng.random((6000, 3)), age], age > 79, "c[3] is over 7"),
    }[plain]
    assert measure(x, labels).verdict == "pass"
    x[:, 0] += 6 * rows
    found = measure(x, labels)
    assert found.verdict != "pass" and found.question.text.startswith(text)
    assert "exposed-class" in [finding.kind for finding in found.findings]


@pytest.mark.parametrize("kind", ["classes", "number", "grouped classes"])
@pytest.mark.slow
def test_luck_finds_no_question(measure, rng, kind):
    person = np.arange(3000) // (4 if kind == "grouped classes" else 1)
    found = []
    for _ in range(30):
        labels = rng.random(3000) if kind == "number" else rng.integers(30, size=3000).astype(str)
        x = rng.standard_normal((3000, 8))[person] + 0.3 * rng.standard_normal((3000, 8))
        found.append(measure(x, labels[person], groups=person).question)
    assert not any(each.exposed for each in found)
    assert sum(each.interval[0] > 0 for each in found) <= 5  # of 30, at a rate of 2.5%
    assert np.median([each.leakage for each in found]) < 0.08


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["3 classes", "30 classes", "number"])
def test_an_even_leak_under_the_limit_passes(measure, rng, kind):
    """The leakage is three quarters of the limit."""
    x = rng.standard_normal((60_000, 30))
    if kind == "number":
        labels = 0.075**0.5 * x[:, 0] + 0.925**0.5 * rng.standard_normal(60_000)
    else:
        count, shift = {"3 classes": (3, 0.172), "30 classes": (30, 0.655)}[kind]
        codes = rng.integers(count, size=60_000)
        x, labels = x + shift * np.eye(30)[codes], codes.astype(str)
    found = measure(x, labels)
    assert found.leakage == pytest.approx(0.07, abs=0.02) and not found.question.exposed
    assert found.verdict == "pass"


def test_the_thresholds_are_those_of_an_even_leak(rng):
    scores = rng.standard_normal((200_000, 30))
    scores[:, 0] += 0.8
    leakage = ((scores.argmax(1) == 0).mean() * 30 - 1) / 29
    one_against_rest = 2 * norm.cdf(0.8 * (30 / 29) ** 0.5 / 2) - 1
    assert allowed(leakage, 30) == pytest.approx(one_against_rest + 0.05, abs=0.01)
    assert allowed(0.1) == pytest.approx(0.3) and allowed(0.9) < 1 == allowed(1, 30)
    median_split = 2 / np.pi * np.arcsin(0.1**0.5)
    assert allowed_for_number(0.1, np.array(0.5)) == pytest.approx(median_split + 0.1, abs=0.01)


def test_each_part_of_a_combination_is_judged(rng, monkeypatch):
    monkeypatch.setattr(probes, "QUICK", ())
    monkeypatch.setattr(probes, "THOROUGH", ())
    x, gender = rng.standard_normal((12_000, 4)), rng.integers(2, size=12_000)
    x[:, 0] += 0.55 * gender
    both = {"gender+band": (gender, rng.integers(8, size=12_000))}
    (found,) = kram_cli.audit(x, both, max_leakage=0.1).concepts
    assert found.interval[1] < 0.1 and not found.question.exposed and found.verdict == "fail"
    assert [(p.name, p.verdict) for p in found.parts] == [("gender", "fail"), ("band", "pass")]
    assert kram_cli.audit(x, both, max_leakage={None: 0.1, "gender": 0.4}).verdict == "pass"
