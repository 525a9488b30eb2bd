"""The search over the number of cells, with encoders whose best attacker is known exactly."""

from types import SimpleNamespace

import numpy as np
import pytest

import kram_cli
from kram_cli.api.fitting.certification import Certifier
from kram_cli.api.fitting.options import FitOptions
from kram_cli.core.criteria import Criteria
from kram_cli.data.concepts import make_concept
from kram_cli.data.dataset import Dataset


def at_cells(cells):
    """Reads a column of its own for each number of cells, so that each is a fresh chance."""
    column = cells % 40
    return SimpleNamespace(transform=lambda x, device: np.floor(x[:, [column]]), cells=cells)


def certifier(rng, leakage, limit, people, share=0.5, concepts=1):
    """In every column, the best attacker's leakage is `leakage`."""
    labels = rng.random(people) < share
    shown = np.where(
        rng.random((people, 40)) < leakage, labels[:, None], rng.random((people, 40)) < 0.5
    )
    person = np.repeat(np.arange(people), 2)
    x = np.float32(shown[person] + rng.random((2 * people, 40)) / 2)
    named = tuple(make_concept(f"c{i}", labels[person]) for i in range(concepts))
    rows = Dataset(x, named, groups=person, known_records=np.arange(len(x)))
    return Certifier(
        at_cells, rows, person < people / 2, FitOptions("certified", {}, 0, Criteria(limit))
    )


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_the_search_certifies_a_leakage_just_over_the_limit_in_under_one_run_in_twenty(share):
    rng, wrong = np.random.default_rng(0), 0
    for _ in range(60):
        search = certifier(rng, 0.401, 0.4, 1200, share)
        wrong += not search.over_limit(search.most().bounds)
    assert wrong <= 3 and len(search.candidates()) > 3
    search = certifier(rng, 0, 0.4, 1200, share)
    assert search.most().eraser.cells == search.candidates()[-1]


def test_a_stated_bound_under_the_limit_holds_though_the_search_chose_it():
    rng = np.random.default_rng(0)
    found = (certifier(rng, 0.3, 0.42, 1200).most() for _ in range(60))
    bounds = np.array([each.bounds["c0"].leakage for each in found])
    assert (bounds < 0.3).sum() <= 3 and (bounds < 0.42).any()


def test_the_risk_is_shared_among_the_concepts():
    def bound(concepts):
        search = certifier(np.random.default_rng(0), 0, 0.1, 4000, concepts=concepts)
        return search.fixed(2).bounds["c0"].leakage

    hoeffding = 2 * np.sqrt(np.log([20, 80]) / (2 * 2000))
    assert bound(4) - bound(1) == pytest.approx(np.diff(hoeffding)[0], rel=0.03)


def test_copies_that_differ_by_rounding_are_one_record_for_the_split_bound_and_cells():
    rng, record = np.random.default_rng(0), np.repeat(np.arange(180), 20)
    x, labels = rng.standard_normal((180, 16))[record], rng.integers(2, size=180)[record]
    bounds = []
    for rows in (x, x + 1e-4 * rng.standard_normal(x.shape)):
        eraser = kram_cli.fit(rows, labels, method="certified", cells=2)
        trained = eraser.trained_on(np.float32(rows)).reshape(180, 20).sum(1)
        assert (trained == 20).sum() == 90 == (trained > 3).sum()
        assert eraser.info["cells"]["fewest_rows"] * eraser.info["cells"]["count"] <= 90
        bounds.append(eraser.info["held_out"]["concepts"][0]["bound"])
    assert min(bounds) > 0.25 and max(bounds) < 0.65
