import numpy as np
import pytest
from fairlearn.metrics import (
    demographic_parity_difference,
    false_positive_rate_difference,
    true_positive_rate_difference,
)

from kram_cli.core.errors import KramError
from kram_cli.data.concepts import make_concept
from kram_cli.data.dataset import Dataset
from kram_cli.measure import tasks
from kram_cli.measure.fairness import (
    demographic_parity,
    fairness,
    generalised_parity,
)
from kram_cli.measure.options import JudgeOptions


def measure_task(x, task, concepts, fed=None):
    rows = Dataset(x if fed is None else fed, tuple(concepts), original=x)
    return tasks.measure_task(x, rows, task, JudgeOptions(), deployed=fed is not None)


@pytest.mark.parametrize(("classes", "groups"), [(2, 2), (2, 4), (3, 3)])
def test_the_gaps_agree_with_fairlearn(classes, groups):
    rng = np.random.default_rng(0)
    group, truth = rng.integers(groups, size=500), rng.integers(classes, size=500)
    guess = np.where(rng.random(500) < 0.3, group % classes, truth)

    def by_class(metric):
        return [metric(truth == c, guess == c, sensitive_features=group) for c in range(classes)]

    names = tuple(map(str, range(classes)))
    concept = make_concept("g", group.astype(str))
    (found,) = fairness(guess, truth, names, concept, np.arange(500))
    positives = slice(1 if classes == 2 else 0, None)
    assert found.dp == demographic_parity(guess, group)
    assert found.dp == pytest.approx(sum(by_class(demographic_parity_difference)))
    assert found.tpr_gap == pytest.approx(max(by_class(true_positive_rate_difference)[positives]))
    assert found.fpr_gap == pytest.approx(max(by_class(false_positive_rate_difference)[positives]))


def test_gdp_follows_its_definition_in_any_units():
    rng = np.random.default_rng(0)
    a = rng.beta(1, 4, 700)
    a = (a - a.min()) / np.ptp(a)
    guess = a + rng.normal(0, 0.2, 700)
    kernel = np.exp(-((a - a[:, None]) ** 2) / (2 * 700**-0.4))
    expected = np.abs(kernel @ guess / kernel.sum(1) - guess.mean()).mean()
    assert generalised_parity(guess, 365 * a + 20) == pytest.approx(expected, rel=2e-3)
    assert generalised_parity(rng.permutation(guess), a) < expected / 5


def test_a_task_is_unfair_to_the_concepts_that_it_follows():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 4), "f4")
    task = make_concept("task", np.where(rng.random(600) < 0.2, None, x[:, 0] > 0))
    concepts = [
        make_concept("same", x[:, 0] > 0),
        make_concept("other", x[:, 1] > 0),
        make_concept("vector", x[:, [0, 2]]),
    ]
    result = measure_task(x, task, concepts)
    same, other, first, second = result.fairness
    assert result.metric == "balanced accuracy" and result.score > 0.95
    assert same.dp > 1.8 and other.dp < 0.25 and other.tpr_gap < 0.1
    assert (first.coordinate, second.coordinate) == ("vector[0]", "vector[1]")
    assert first.gdp > 4 * second.gdp


def test_a_numeric_task_is_scored_by_r2_and_its_gdp_is_in_its_own_units():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 4), "f4")
    task = make_concept("pay", 100 * (x[:, 0] + rng.standard_normal(600)))
    result = measure_task(x, task, [make_concept("sign", x[:, 0] > 0)])
    assert result.metric == "R2" and result.interval[0] < 0.5 < result.interval[1] < 0.65
    assert result.fairness[0].gdp == pytest.approx(100 * (2 / np.pi) ** 0.5, rel=0.2)


def test_a_task_that_cannot_be_learned_is_refused():
    x = np.random.default_rng(0).random((12, 3), "f4")
    with pytest.raises(KramError, match="is a vector"):
        measure_task(x, make_concept("t", x), [])
    with pytest.raises(KramError, match="too few"):
        measure_task(x, make_concept("t", x[:, 0]), [])


def test_a_gap_has_its_sign_its_groups_and_an_interval_that_covers_the_truth():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        person = np.repeat(np.arange(300), 3)
        group, truth = rng.integers(2, size=(2, 300))
        guess = (rng.random(300) < np.where(truth, 0.9, 0.1 + 0.3 * group)).astype(int)
        concept = make_concept("g", np.array(["a", "b"])[group[person]])
        (found,) = fairness(guess[person], truth[person], ("no", "yes"), concept, person)
        alarms = found.gaps[2]
        covered.append(alarms.interval[0] < -0.3 < alarms.interval[1])
    assert 0.91 < np.mean(covered) < 0.99  # 95%, and five standard errors
    assert (alarms.measure, alarms.task_class) == ("false-positive rate", "yes")
    assert (
        alarms.between == ("a", "b") and alarms.gap == alarms.groups[0].rate - alarms.groups[1].rate
    )
    expected = false_positive_rate_difference(truth, guess, sensitive_features=group)
    assert found.fpr_gap == pytest.approx(expected) == -alarms.gap


@pytest.mark.parametrize("kind", ["classes", "number"])
def test_a_model_that_is_not_retrained_is_scored_on_the_erased_rows(kind):
    x = np.random.default_rng(0).standard_normal((400, 3), "f4")
    task = make_concept("t", x[:, 0] > 0 if kind == "classes" else x[:, 0])
    result = measure_task(x, task, [make_concept("c", x[:, 1] > 0)], fed=x + np.float32([1, 0, 0]))
    assert result.score > 0.95
    if kind == "classes":  # those between -1 and 0 are now flagged
        assert result.deployed.fairness[0].gaps[2].overall == pytest.approx(0.68, abs=0.08)
    else:
        assert result.deployed.score < 0.25


@pytest.mark.parametrize("kind", ["classes", "number"])
def test_the_class_that_a_task_serves_worst_is_named(kind):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 3), "f4")
    small = np.arange(600) < 120
    signal = np.where(small, rng.standard_normal(600), x[:, 0])
    task = make_concept("t", signal > 0 if kind == "classes" else signal)
    result = measure_task(x, task, [make_concept("c", np.where(small, "small", "large"))])
    assert result.worst_class.value == "small"
    assert result.by_class["c"]["large"] > 0.85 and result.worst_class.score < 0.7
