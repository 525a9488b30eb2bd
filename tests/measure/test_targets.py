import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, r2_score

from kram_cli.data.concepts import make_concept
from kram_cli.measure import targets
from kram_cli.measure.targets import Classes, Numbers
from kram_cli.measure.verdict import Margins, decide, rows_to_decide


def scored(units):
    return targets.Tested(np.arange(len(units)), units, 0 * units)


def noisy_classes(rng, n):
    labels = rng.choice(3, n, p=[0.7, 0.2, 0.1])
    predicted = np.where(rng.random(n) < 0.4, labels, rng.integers(3, size=n))
    return labels, predicted


def noisy_numbers(rng, n):
    values = rng.standard_normal(n)
    return values, (0.5 * values + 0.5 * rng.standard_normal(n))[:, None]


def test_class_leakage_is_rescaled_balanced_accuracy():
    labels, predicted = noisy_classes(np.random.default_rng(0), 500)
    found = Classes.of(make_concept("c", labels)).estimate(predicted, scored(np.arange(500)))
    assert found.signal[0] == pytest.approx(
        balanced_accuracy_score(labels, predicted, adjusted=True)
    )


def test_number_leakage_is_r2():
    values, predicted = noisy_numbers(np.random.default_rng(0), 500)
    target = Numbers.of(make_concept("c", values), by_rank=False)
    found = target.estimate(predicted, scored(np.arange(500)))
    scaled = np.polyval(np.polyfit(predicted[:, 0], values, 1), predicted)
    assert target.leakage(found.signal)[0] == pytest.approx(r2_score(values, scaled), abs=1e-6)
    assert found.signal[0] == pytest.approx(np.corrcoef(values, predicted[:, 0])[0, 1], abs=1e-6)


@pytest.mark.parametrize("repeats", [1, 6])
@pytest.mark.parametrize(("kind", "draw"), [(Classes, noisy_classes), (Numbers, noisy_numbers)])
def test_the_standard_error_is_the_spread_of_the_estimate(kind, draw, repeats):
    rng, units, found = np.random.default_rng(0), np.repeat(np.arange(400), repeats), []
    for _ in range(200):
        labels, predicted = draw(rng, 400)
        target = kind.of(make_concept("c", labels[units]))
        found.append([part[0] for part in target.estimate(predicted[units], scored(units))])
    signal, error = np.transpose(found)
    assert error.mean() == pytest.approx(signal.std(), rel=0.25)


def test_a_rare_class_that_was_always_missed_still_widens_the_interval():
    labels = np.repeat([0, 1], [995, 5])
    found = Classes.of(make_concept("c", labels)).estimate(0 * labels, scored(np.arange(1000)))
    assert found.signal[0] == pytest.approx(0) and found.error[0] > 0.15


def test_ranks_are_probed_only_where_they_add_to_the_value():
    rng = np.random.default_rng(0)
    vector = np.stack([rng.random(99), rng.integers(2, size=99), np.ones(99)], 1)
    target = Numbers.of(make_concept("v", vector))
    assert target.names == ("v[0]", "v[1]", "v[0]", "v[0]")
    assert target.aspects == ("value", "value", "order", "spread")


def test_margins_grow_with_choice_and_with_shared_folds():
    many = scored(np.arange(10_000))
    assert Margins(many.independent, 1).errors() == pytest.approx(1.96, abs=0.001)
    assert Margins(many.independent, 1).errors(tries=10) == pytest.approx(2.81, abs=0.01)
    assert Margins(many.independent, 5).errors() == pytest.approx(1.96 * 2**0.5, abs=0.001)
    assert Margins(scored(np.arange(10_000) % 4).independent, 1).errors() == pytest.approx(
        3.18, abs=0.01
    )


def test_only_an_interval_clear_of_the_limit_decides():
    intervals = [(0, 0.049), (0, 0.05), (0.05, 0.2), (0.051, 0.2), (0, np.nan)]
    expected = ["pass", "inconclusive", "inconclusive", "fail", "inconclusive"]
    assert [decide(interval, 0.05) for interval in intervals] == expected


def test_an_interval_twice_too_wide_needs_over_four_times_the_rows():
    assert 4000 < rows_to_decide(1000, 0.0, (0, 0.1), 0.05) <= 12_000
