"""The search over the number of cells, with encoders whose best attacker is known exactly."""

from types import SimpleNamespace

import numpy as np
import pytest

from kram_cli.concepts import make_concept
from kram_cli.criteria import Criteria
from kram_cli.dataset import Dataset
from kram_cli.workflows.certification import Certifier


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
    return Certifier(at_cells, Dataset(x, named, groups=person), Criteria(limit), 0, "cpu")


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_the_search_certifies_a_leakage_just_over_the_limit_in_under_one_run_in_twenty(share):
    rng, wrong = np.random.default_rng(0), 0
    for _ in range(60):
        search = certifier(rng, 0.401, 0.4, 600, share)
        wrong += search.passes(search.most(10_000).bounds)
    assert wrong <= 3 and len(search.ladder(10_000)) > 3
    search = certifier(rng, 0, 0.4, 600, share)
    assert search.most(10_000).eraser.cells == search.ladder(10_000)[-1]


def test_a_stated_bound_under_the_limit_holds_though_the_search_chose_it():
    rng = np.random.default_rng(0)
    bounds = np.array([certifier(rng, 0.3, 0.42, 600).most(10_000).bounds[0] for _ in range(60)])
    assert (bounds < 0.3).sum() <= 3 and (bounds < 0.42).any()


def test_the_risk_is_shared_among_the_concepts():
    def allowance(concepts):
        found = certifier(np.random.default_rng(0), 0, 0.1, 2000, concepts=concepts).fixed(2)
        return found.bounds[0] - found.tables[0]

    assert allowance(4) / allowance(1) == pytest.approx(np.sqrt(np.log(80) / np.log(20)), 0.01)
