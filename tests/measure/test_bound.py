"""The bound against tables whose best attacker is known exactly."""

import numpy as np
import pytest

from kram_cli.concepts import Concept, make_concept
from kram_cli.measure.bound import leakage_bound, mean_bound, table_leakage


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
        [leakage_bound(*draw(rng, table, shares, 600, rows_each)) for _ in range(300)]
    )
    assert (bounds < truth(table)).mean() <= 0.05 and np.median(bounds) < 0.8


def test_taking_a_groups_rows_as_independent_would_break_it():
    rng, table = np.random.default_rng(0), np.array([[0.7, 0.3], [0.3, 0.7]])
    runs = (draw(rng, table, [0.5, 0.5], 300, 30) for _ in range(200))
    failures = [leakage_bound(c, y, np.arange(len(c))) < truth(table) for c, y, _ in runs]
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
    values, rows = rng.standard_normal((4000, 3)), np.arange(4000)
    concept = make_concept("c", values)
    assert leakage_bound(rng.integers(2, size=4000), concept, rows) < 0.08
    assert leakage_bound(values[:, 2] > np.median(values[:, 2]), concept, rows) == 1
    # A value's distance from the middle says nothing of its half, but narrows its quarter to two.
    assert table_leakage(np.abs(values[:, 1]) > 0.6745, concept) == pytest.approx(1 / 3, abs=0.02)
