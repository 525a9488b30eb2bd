"""Leakage against more labels, unlabelled rows, a group's rows and a subgroup."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

import kram_cli
from kram_cli.measure import probes
from kram_cli.measure.options import JudgeOptions


@pytest.fixture(autouse=True)
def linear_probes_only(monkeypatch):
    monkeypatch.setattr(probes, "QUICK", ())
    monkeypatch.setattr(probes, "THOROUGH", ())


def kinds(result):
    return [finding.kind for finding in result.findings]


def clusters(rng, rows):
    """Each of 6,000 clusters has one label, so leakage grows with the clusters that were seen."""
    cluster = rng.integers(6000, size=rows)
    centres = np.random.default_rng(1).standard_normal((6000, 24))
    return centres[cluster] + 0.35 * rng.standard_normal((rows, 24)), cluster % 2


def test_the_projection_covers_a_curve_that_bends_upward(measure, rng):
    x, labels = clusters(rng, 2400)
    found = measure(x, labels, "knn", limit=0.4, options=JudgeOptions())
    assert [point.labels for point in found.curve] == [150, 600, 2400]
    assert found.curve[0].leakage < found.curve[-1].leakage == found.leakage
    assert (found.verdict, found.attacker_labels, found.projected.labels) == ("pass", 2400, 24_000)
    gated = measure(x, labels, "knn", limit=0.4, labels_held=7200)
    truth = measure(*clusters(rng, 7200), "knn")
    assert gated.verdict != "pass" and 0.4 < truth.leakage < gated.projected.interval[1]


@pytest.mark.parametrize(("total", "labels"), [(12_000, 12_000), (10**6, 24_000)])
def test_few_labels_in_a_large_file_do_not_buy_a_pass(measure, rng, total, labels):
    found = measure(*clusters(rng, 2400), "knn", limit=0.4, total_rows=total)
    assert (found.verdict, kinds(found)) == ("inconclusive", ["more-labels"])
    assert found.interval[1] < 0.4 and found.attacker_labels == found.projected.labels == labels


def test_clean_rows_pass_against_many_labels(measure, rng):
    x, labels = rng.standard_normal((12_000, 4)), rng.integers(2, size=12_000)
    assert measure(x, labels, total_rows=120_000).verdict == "pass"
    assert measure(x, labels, limit=0.2, labels_held=120_000).verdict == "pass"


def test_an_attacker_with_fewer_labels_than_were_given_loosens_nothing(measure, rng):
    found = measure(*clusters(rng, 2400), "knn", labels_held=10)
    assert (found.verdict, found.attacker_labels) == ("fail", 2400)


def test_unlabelled_rows_join_the_labelled_ones(measure, rng):
    """Two interleaved spirals: 150 labels are too few to trace them alone."""
    labels, angle = rng.integers(2, size=5000), 30 * rng.random(5000) ** 0.5 + 3
    x = (angle * (2 * labels - 1))[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    known = np.where(np.arange(5000) < 150, labels, np.nan)
    assert measure(x[:150], labels[:150], "knn").leakage < 0.5
    found = measure(x, known)
    assert found.best_probe in ("label-spreading", "blend") and found.leakage > 0.8
    assert found.tested_rows == 150


def test_pooling_a_group_is_reported_and_counts_when_the_criteria_say_so(measure, rng):
    person = np.repeat(np.arange(600), 9)
    x = rng.standard_normal((5400, 4))
    x[:, 0] += 0.4 * (person % 2)
    found = measure(x, person % 2, limit=0.3, groups=person, options=JudgeOptions())
    assert (found.verdict, found.pooled.groups) == ("pass", 600)
    assert found.pooled.leakage == pytest.approx(2 * norm.cdf(0.2 * 3) - 1, abs=0.12)
    found = measure(x, person % 2, limit=0.3, groups=person, pooled=True)
    assert found.verdict != "pass" and kinds(found) == ["pooled"]
    assert measure(x[:, 1:], person % 2, limit=0.3, groups=person, pooled=True).verdict == "pass"


@pytest.mark.parametrize("coordinates", [1, 20])
def test_the_pooled_attacker_sees_how_far_a_groups_rows_lie_apart(measure, rng, coordinates):
    person, apart = np.arange(4000) // 8, rng.standard_normal((4000, 20)) / 2
    apart[:, :coordinates] *= np.where(person % 2, 0.4, 1)[:, None]
    x = 3 * rng.standard_normal((500, 20))[person] + apart
    found = measure(x, person % 2, limit=0.4, groups=person, pooled=True)
    assert found.leakage < 0.2 and found.pooled.leakage > 0.55 and found.verdict == "fail"


def test_a_concept_that_varies_within_groups_is_read_from_their_differences(rng):
    message, language = np.repeat(np.arange(800), 2), np.arange(1600) % 2
    x = 10 * rng.standard_normal((800, 4))[message] + 0.2 * rng.standard_normal((1600, 4))
    x[:, 0] += language
    (found,) = kram_cli.audit(x, language, groups=message).concepts
    assert found.leakage < 0.1 and found.pooled.leakage > 0.9


def test_the_worst_subgroup_counts_though_the_others_cancel_it(rng):
    x, labels, site = (
        rng.standard_normal((3000, 4)),
        rng.integers(2, size=3000),
        np.arange(3000) % 3,
    )
    x[:, 0] += (site - 1) * (labels - 0.5) * 1.2
    assert kram_cli.audit(x, labels, max_leakage=0.25).verdict == "pass"
    result = kram_cli.audit(x, labels, max_leakage=0.25, by={"site": site})
    assert [each.verdict for each in result.concepts[0].by] == ["fail", "pass", "fail"]
    assert result.verdict == "fail"


def test_a_subgroup_too_small_to_judge_is_no_pass_and_one_with_one_label_is_listed(rng):
    x, labels = rng.standard_normal((1500, 3)), np.r_[[1] * 30, np.arange(1470) % 2]
    site = np.repeat(["same", "tiny", "large"], [30, 12, 1458])
    (found,) = kram_cli.audit(x, labels, max_leakage=0.3, by={"site": site}).concepts
    verdicts = {each.value: each.verdict for each in found.by}
    assert verdicts == {"large": "pass", "same": None, "tiny": "inconclusive"}
    assert found.verdict == "inconclusive"


def test_two_concepts_that_pass_apart_may_fail_together(rng):
    (a, b), x = rng.integers(2, size=(2, 2000)), rng.standard_normal((2000, 3))
    x[:, 0] += 6 * (a ^ b)
    assert kram_cli.audit(x, {"a": a, "b": b}, max_leakage=0.2).verdict == "pass"
    (both,) = kram_cli.audit(x, {"a+b": (a, b)}, max_leakage=0.2).concepts
    assert both.verdict == "fail" and set(both.classes) == {"0+0", "0+1", "1+0", "1+1"}


def test_a_few_large_groups_among_lone_rows_count_by_their_share(rng):
    person = np.r_[np.repeat(np.arange(60), 20), 60:4860]
    x = rng.standard_normal((6000, 2))
    x[:, 0] += 0.3 * (person % 2) * (person < 60) * 3
    (found,) = kram_cli.audit(x, person % 2, groups=person, pooled=True, max_leakage=0.17).concepts
    assert found.interval[1] < 0.17 < found.pooled.leakage < 0.3 and found.verdict != "pass"


def test_rows_with_no_value_are_a_subgroup_too(rng):
    x, labels = rng.standard_normal((2000, 2)), rng.integers(2, size=2000)
    site = np.where(np.arange(2000) < 200, None, np.array(["a", "b"])[np.arange(2000) % 2])
    x[:200, 0] += 6 * labels[:200] - 3
    (found,) = kram_cli.audit(x, labels, max_leakage=0.3, by={"site": site}).concepts
    assert (found.by[0].value, found.by[0].verdict) == ("(no value)", "fail")


def test_a_probe_that_fails_on_pooled_rows_withholds_a_pass(measure, rng):
    def broken(x, folds, rng):
        value = np.nan if len(x) == 1000 else 0
        yield 0, np.full((len(folds[0].held), 1), value, "f4")

    person = np.arange(2000) // 2
    rows = rng.standard_normal((2000, 3)), person % 2
    given = {"limit": 0.3, "groups": person, "pooled": True}
    assert measure(*rows, **given).verdict == "pass"
    found = measure(*rows, probes.Probe("broken", "scaled", broken), **given)
    assert (found.verdict, kinds(found)) == ("inconclusive", ["pooled"])


def test_the_table_shows_no_pass_for_a_subgroup_whose_pass_is_withheld(rng):
    x, labels = rng.standard_normal((1000, 2)), rng.integers(2, size=1000)
    result = kram_cli.audit(x, labels, max_leakage=0.5, by={"site": np.arange(1000) % 2})
    (found,) = result.concepts
    withheld = replace(found.by[0], verdict="inconclusive")
    result = replace(result, concepts=(replace(found, by=(withheld,)),))
    assert [line.verdict for line in result.verdict_lines()] == ["pass", "inconclusive"]


def test_groups_among_lone_rows_meet_every_probe_though_a_linear_one_fails_them(rng, monkeypatch):
    sizes = []

    def recording(x, folds, rng):
        sizes.append(len(x))
        yield from ()

    monkeypatch.setattr(probes, "THOROUGH", (probes.Probe("recording", "scaled", recording),))
    person = np.r_[np.repeat(np.arange(200), 3), 200:4600]
    x = rng.standard_normal((5000, 2))
    x[:, 0] += 1.5 * (person % 2) * (person < 200)
    kram_cli.audit(x, person % 2, groups=person, max_leakage=0.2)
    assert sizes == [5000, 200]
