import numpy as np
import pytest

from kram_cli.data import splits
from kram_cli.data.duplicates import records


def holdout(x, fraction, groups=None, strata=None, seed=0):
    return splits.holdout(splits.units(records(x), groups), fraction, strata, seed)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("fraction", [0.1, 0.2, 0.5, 0.8])
def test_holdout_takes_its_share_of_every_stratum(seed, fraction):
    rng = np.random.default_rng(seed)
    strata = rng.choice(3, 1000, p=[0.9, 0.08, 0.02])
    held = holdout(rng.random((1000, 3)), fraction, strata=strata, seed=seed)
    for stratum in range(3):
        assert abs(held[strata == stratum].sum() - fraction * (strata == stratum).sum()) <= 1


@pytest.mark.parametrize("seed", range(5))
def test_holdout_parts_no_group_and_no_copies(seed):
    rng = np.random.default_rng(seed)
    source, groups = rng.integers(3000, size=900), rng.integers(500, size=900)
    held = holdout(rng.random((3000, 4))[source], 0.3, groups=groups.astype(str), seed=seed)
    assert not set(groups[held]) & set(groups[~held])
    assert not set(source[held]) & set(source[~held])
    assert 0.2 < held.mean() < 0.4


@pytest.mark.parametrize("seed", range(10))
def test_one_huge_group_does_not_swamp_the_holdout(seed):
    x = np.random.default_rng(0).random((1000, 3))
    groups = np.arange(1000).clip(499)
    assert holdout(x, 0.2, groups=groups, seed=seed).sum() == pytest.approx(200, abs=1)


def test_holdout_follows_its_seed_and_may_be_empty():
    x = np.random.default_rng(0).random((200, 2))
    first, again, other = (holdout(x, 0.2, seed=seed) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()
    assert not holdout(x, 0).any()
    assert not holdout(np.ones((50, 2)), 0.5, groups=np.zeros(50)).any()


def test_a_vector_that_recurs_lies_on_both_sides():
    x = np.random.default_rng(0).random((1000, 3))
    x[:100] = 0
    assert 10 < holdout(x, 0.2)[:100].sum() < 30


def test_a_copy_joins_two_groups():
    x = np.array([[1.0], [2], [2], [3], [4]])
    units = splits.units(records(x), np.array(["a", "a", "b", "b", "c"]))
    assert len(set(units[:4])) == 1 and units[4] != units[0]


def test_a_class_of_five_reaches_every_fold_and_the_validation_rows():
    strata, rng = np.repeat([0, 1, 2], [203, 5, 92]), np.random.default_rng(0)
    assert sorted(splits.folds(np.arange(300), strata, 5, rng)[strata == 1]) == [0, 1, 2, 3, 4]
    assert splits.every_nth(np.arange(300), strata, 7, rng)[strata == 1].sum() == 1
