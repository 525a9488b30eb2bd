"""Leakage against more labels, unlabelled rows, the model, a group's rows and a subgroup."""

import numpy as np
import pytest
from scipy.stats import norm

import kram_cli
from kram_cli.data.concepts import make_concept
from kram_cli.measure import probes
from kram_cli.measure.leakage import measure_leakage
from kram_cli.measure.simulation import Simulation

pytestmark = pytest.mark.slow


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def few_probes(monkeypatch):
    for panel in ("FULL", "QUICK"):
        monkeypatch.setattr(probes, panel, (probes.WHITENED_LINEAR, probes.KNN))
    monkeypatch.setattr(probes, "CONTROL", (probes.WHITENED_LINEAR,))


def clusters(rng, rows):
    """Each of 6,000 clusters has one label, so leakage grows with the clusters that were seen."""
    cluster = rng.integers(6000, size=rows)
    centres = np.random.default_rng(1).standard_normal((6000, 12))
    return centres[cluster] + 0.05 * rng.standard_normal((rows, 12)), cluster % 2


def test_a_pass_that_more_labels_would_undo_is_warned_of_and_can_be_gated(rng):
    x, labels = clusters(rng, 2400)
    (found,) = kram_cli.audit(x, labels, max_leakage=0.4).concepts
    assert [point.labels for point in found.curve] == [150, 600, 2400]
    assert found.curve[0].leakage < found.curve[-1].leakage == found.leakage
    assert (found.verdict, found.attacker_labels, found.projected.labels) == ("pass", 2400, 24_000)
    assert "more-labels" in [finding.kind for finding in found.findings]
    (gated,) = kram_cli.audit(x, labels, max_leakage=0.4, attacker_labels=7200).concepts
    truth = kram_cli.audit(*clusters(rng, 7200)).concepts[0].leakage
    # This curve bends upward, so the projection's top is over the limit but may be under the truth.
    assert gated.verdict != "pass" and gated.leakage < 0.4 < min(truth, gated.projected.interval[1])


def test_clean_rows_pass_against_many_labels_and_are_not_warned_of(rng):
    x, labels = rng.standard_normal((6000, 4)), rng.integers(2, size=6000)
    assert not kram_cli.audit(x, labels, max_leakage=0.1).concepts[0].findings
    assert kram_cli.audit(x, labels, max_leakage=0.2, attacker_labels=60_000).verdict == "pass"


def test_an_attacker_with_fewer_labels_than_were_given_loosens_nothing(rng):
    (found,) = kram_cli.audit(*clusters(rng, 2400), attacker_labels=10).concepts
    assert (found.verdict, found.attacker_labels) == ("fail", 2400)


def test_unlabelled_rows_join_the_labelled_ones(rng):
    """Two interleaved spirals: 150 labels are too few to trace them alone."""
    labels, angle = rng.integers(2, size=5000), 30 * rng.random(5000) ** 0.5 + 3
    x = (angle * (2 * labels - 1))[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    known = np.where(np.arange(5000) < 150, labels, np.nan)
    assert kram_cli.audit(x[:150], labels[:150]).concepts[0].leakage < 0.5
    (found,) = kram_cli.audit(x, known).concepts
    assert found.best_probe in ("label-spreading", "blend") and found.leakage > 0.8
    assert found.tested_rows == 150


@pytest.mark.parametrize("leaks", [True, False])
def test_the_simulated_attacker_reads_what_few_labels_miss_and_nothing_else(rng, leaks):
    """The concept is plain in raw rows. Erasure folds it into the product of two signs."""

    def erase(rows):
        signs = np.sign(rows[:, :2]).prod(1) if leaks else np.sign(rows[:, 3])
        return np.c_[rows[:, 1], np.abs(rows[:, 0]) * signs, rows[:, 4:]].astype("f4")

    x = rng.standard_normal((700, 20), "f4")
    concept, z = make_concept("c", x[:, 0] > 0), erase(x)
    known, held = concept.take(slice(400)), concept.take(slice(400, None))
    how = {"mixing": True, "seed": 0, "device": "cpu"}
    simulation = Simulation.of(x[:400], known, held, np.arange(300), 12_000, **how)
    (point,) = simulation.attack(z.__getitem__, z[400:], erase)
    found = measure_leakage(z, concept, attacker_labels=12_000, simulated=[point], quick=True)
    assert found.leakage < 0.45 and found.projected.leakage >= point.leakage
    assert point.leakage > 0.6 if leaks else point.interval[0] == 0


def test_pooling_a_group_is_reported_and_gates_only_when_asked(rng):
    person = np.repeat(np.arange(600), 9)
    x = rng.standard_normal((5400, 4))
    x[:, 0] += 0.4 * (person % 2)
    options = {"groups": person, "max_leakage": 0.3}
    (found,) = kram_cli.audit(x, person % 2, **options).concepts
    assert (found.verdict, found.pooled.groups) == ("pass", 600)
    assert found.pooled.leakage == pytest.approx(2 * norm.cdf(0.2 * 3) - 1, abs=0.08)
    assert kram_cli.audit(x, person % 2, pooled=True, **options).verdict != "pass"
    assert kram_cli.audit(x[:, 1:], person % 2, pooled=True, **options).verdict == "pass"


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


@pytest.mark.parametrize("kind", ["classes", "number"])
def test_a_tenth_of_rows_that_are_plain_to_see_shows_in_the_exposure(rng, kind):
    x, values = rng.standard_normal((3000, 3)), rng.standard_normal(3000)
    labels = values > 0 if kind == "classes" else values
    clean = kram_cli.audit(x, labels).concepts[0].exposure
    x[:300, 0] += 8 * np.sign(values[:300])
    exposed = kram_cli.audit(x, labels).concepts[0].exposure
    # Right predicted on a tenth leave room for 2.5% of rows at chance, within 90% precision.
    assert exposed.share == pytest.approx(0.125, abs=0.025)
    assert max(clean.share, exposed.chance) < 0.01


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
