"""The choice of a strength, from measurements whose truth is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from kram_cli.api.fitting import choosing, strength
from kram_cli.api.fitting.strength import UNMEASURED, Goal, LeakageCurve, Measured, StrengthSearch
from kram_cli.core.errors import GateFailed, GateUndecided
from kram_cli.data.concepts import make_concept
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.results import Leakage

CLASSES = make_concept("c", np.arange(4) % 2)


def falling(height, power=1.2):
    return lambda at: height * np.cos(np.pi / 4 * min(at, at**1.75)) ** (2 * power)


@pytest.fixture
def choose(monkeypatch):
    """Search with an "eraser" whose output is its strength, and measurements of a known curve."""

    def run(truth, error, seed=None, limit=0.1, allowed=0.0):
        rng = np.random.default_rng(seed or 0)

        def estimate(at, *_):
            miss = 0 if seed is None else error * rng.standard_normal()
            return truth and Measured(truth(at) + miss, error)

        monkeypatch.setattr(strength, "estimate_leakage", estimate)
        search = StrengthSearch(
            lambda at: SimpleNamespace(
                transform=lambda *_: at, info={"training": {"is_table": False}}
            ),
            SimpleNamespace(vectors=None),
            [Goal(CLASSES, limit, allowed)],
            choosing._GATE_MARGIN,
            JudgeOptions(),
            must_pass=True,
        )
        return search.choose()

    return run


@pytest.mark.parametrize("power", [0.6, 1.2, 2.5])
@pytest.mark.parametrize("height", [0.15, 0.3, 0.8])
def test_noisy_measurements_give_a_strength_under_the_limit_but_not_far(choose, height, power):
    truth = falling(height, power)
    leakages = np.array([truth(choose(truth, 0.015, seed)) for seed in range(1, 41)])
    assert np.mean(leakages <= 0.1) >= 0.9
    assert np.median(leakages) > 0.035


def test_rows_that_hardly_leak_get_the_gentlest_strength(choose):
    assert choose(falling(0.02), 0.012) == 0.2


@pytest.mark.parametrize("height", [0, 0.9])
def test_too_few_labels_neither_spare_nor_destroy_the_rows(choose, height):
    for seed in range(1, 20):
        assert 1 <= choose(falling(height), 0.1, seed) <= 1.6
    assert choose(falling(height), 0.15, 1) == choose(None, 0) == UNMEASURED


def test_a_slightly_noisy_measurement_of_no_leak_keeps_the_strength_gentle(choose):
    assert choose(falling(0), 0.055) < 0.7


def test_it_stops_at_what_a_preserved_task_allows(choose):
    truth = falling(0.6)
    assert 0.28 < truth(choose(truth, 0.015, allowed=0.35)) < 0.38


def test_the_curve_is_surer_than_its_one_measurement_near_the_limit():
    truth = falling(0.3)
    rng = np.random.default_rng(0)
    misses = []
    for _ in range(50):
        points = {at: Measured(truth(at) + rng.normal(0, 0.02), 0.02) for at in (0.5, 1, 1.3)}
        curve = LeakageCurve(points, is_r2=False)
        misses.append((curve.at(1.3) - truth(1.3), points[1.3].leakage - truth(1.3)))
    by_curve, alone = np.square(misses).mean(0)
    assert by_curve < alone
    assert curve.at(2) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("verdict", "error"), [("fail", GateFailed), ("inconclusive", GateUndecided)]
)
def test_no_pass_names_the_interval_and_the_rows_that_would_decide(verdict, error):
    found = Leakage("a", "categorical", verdict, 0.2, (0.05, 0.35), 1, 1, 0.1, rows_needed=900)
    refusal = choosing.no_pass([found], "At best")
    assert type(refusal) is error
    assert "between 0.05 and 0.35" in str(refusal) and "About 900 held-out" in str(refusal)
