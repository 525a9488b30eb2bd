"""The bound against tables whose best attacker is known exactly."""

import numpy as np
import pytest

from kram_cli.data.concepts import Concept, make_concept
from kram_cli.data.splits import holdout
from kram_cli.measure.bound import leakage_bound, mean_bound


def table_leakage(cells, concept):
    """The bound with no allowance for sampling error."""
    return leakage_bound(cells, concept, np.arange(len(cells)), risk=1).leakage


def draw(rng, table, shares, people, rows_each):
    """All of a person's rows fall in one cell, which is the worst case for the bound."""
    labels = rng.choice(len(table), people, p=shares)
    cells = (rng.random(people)[:, None] > table.cumsum(1)[labels]).sum(1)
    person = np.repeat(np.arange(people), rng.integers(1, rows_each + 1, people))
    levels = tuple(map(str, range(len(table))))
    return cells[person], Concept("c", "categorical", labels[person], levels, ("c",)), person


def truth(table):
    return (table.max(0).sum() - 1) / (len(table) - 1)


@pytest.mark.parametrize("rows_each", [1, 8])
@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.97, 0.03], [0.6, 0.3, 0.05, 0.05]])
def test_the_bound_fails_in_under_one_run_in_twenty(shares, rows_each):
    """As many cells as classes, each a clear clue: the table's own luck then adds no slack."""
    rng, count = np.random.default_rng(0), len(shares)
    table = 0.6 / count + 0.4 * np.eye(count)
    bounds = np.array(
        [leakage_bound(*draw(rng, table, shares, 600, rows_each)).leakage for _ in range(300)]
    )
    assert (bounds < truth(table)).mean() <= 0.05 and np.median(bounds) < 0.8


def test_taking_a_groups_rows_as_independent_would_break_it():
    rng, table = np.random.default_rng(0), np.array([[0.7, 0.3], [0.3, 0.7]])
    runs = (draw(rng, table, [0.5, 0.5], 300, 30) for _ in range(200))
    failures = [leakage_bound(c, y, np.arange(len(c))).leakage < truth(table) for c, y, _ in runs]
    assert np.mean(failures) > 0.15


def test_the_bound_is_hoeffdings_or_tighter():
    even = np.full(1000, 1e-3)
    hoeffding = (np.log(20) / 2000) ** 0.5
    assert mean_bound(0.5, even, 0.05) == pytest.approx(0.5 + hoeffding, abs=1e-4)
    assert (
        0.05 + 1.645 * (0.05 * 0.95 / 1000) ** 0.5
        < mean_bound(0.05, even, 0.05)
        < 0.05 + hoeffding / 2
    )


def test_a_class_with_no_row_is_taken_to_be_recoverable():
    concept = make_concept("c", np.arange(3000) % 3).take(np.arange(3000) % 3 < 2)
    assert table_leakage(np.zeros(2000, int), concept) == pytest.approx(0.5)


def test_a_vector_is_bounded_by_its_most_exposed_coordinates_bins():
    rng = np.random.default_rng(0)
    values, rows = rng.standard_normal((12_000, 3)), np.arange(12_000)
    concept = make_concept("c", values)
    assert leakage_bound(rng.integers(2, size=12_000), concept, rows).leakage < 0.08
    assert leakage_bound(
        values[:, 2] > np.median(values[:, 2]), concept, rows
    ).leakage == pytest.approx(1)
    # A value's distance from the middle says nothing of its half, but narrows its quarter to two.
    assert table_leakage(np.abs(values[:, 1]) > 0.6745, concept) == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize("tail", [0.8, 1.2, 2.0])
@pytest.mark.slow
def test_it_covers_an_input_whose_largest_groups_give_their_class_away(tail):
    """Sizes are Pareto, and only groups of over 40 rows leak. Half of the groups are held out."""
    rng, misses = np.random.default_rng(0), 0
    for seed in range(100):
        sizes = (1 + rng.pareto(tail, 1500)).astype(int).clip(max=3000)
        labels, person = rng.integers(2, size=1500), np.repeat(np.arange(1500), sizes)
        cells, large = np.where(sizes > 40, 1 + labels, 0)[person], (sizes > 40)[person]
        truth = max(large[labels[person] == each].mean() for each in (0, 1))
        held = holdout(person, 0.5, labels[person], seed)
        bound = leakage_bound(cells[held], make_concept("c", labels[person]), person, held)
        misses += bound.leakage < truth
    assert misses <= 5


def test_one_author_in_the_training_half_counts_as_recoverable():
    labels, person = np.r_[np.arange(3000) % 2, [1] * 1000], np.arange(4000).clip(max=3000)
    held = np.arange(4000) < 1500
    bound = leakage_bound(np.zeros(1500, int), make_concept("c", labels), person, held)
    assert 1000 / 2500 < bound.leakage < 0.5


@pytest.mark.parametrize("count", [3, 6, 30])
def test_the_split_bound_covers_a_split_that_the_mean_over_classes_hides(count):
    rng, side = np.random.default_rng(0), np.arange(count) < count // 2
    table = np.where(side[:, None], [0.9, 0.1], [0.1, 0.9])
    runs = [draw(rng, table, np.full(count, 1 / count), 3000, 1) for _ in range(60)]
    bounds = np.array([leakage_bound(*run) for run in runs])
    assert (bounds[:, 1] < 0.8).sum() <= 3 and np.median(bounds[:, 0]) < 1.5 / (count - 1)
    clean = draw(rng, np.full((count, 2), 0.5), np.full(count, 1 / count), 1000 * count, 1)
    assert leakage_bound(*clean).split < 0.12
