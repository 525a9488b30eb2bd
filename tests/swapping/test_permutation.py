"""The mathematics of swapping."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

import kram_cli
from kram_cli.concepts import make_concept
from kram_cli.swapping import matching
from kram_cli.swapping.classes import binnings, error_bound
from kram_cli.swapping.matching import Matching
from kram_cli.swapping.permutation import class_bound, number_bound, permuted
from kram_cli.swapping.strata import exposed_question

CLASSES = np.repeat([0, 1, 2], [15, 10, 5])
X = np.random.default_rng(0).normal(size=(30, 4)).astype("f4") + 3 * np.float32(CLASSES)[:, None]
ONE = np.zeros(30, int)


def holders(assign, runs=600):
    """(runs, vectors) the row that gets each vector."""
    keys = (f"key number {run}".encode() for run in range(runs))
    return np.array(
        [Matching(lambda: X, CLASSES, assign(key), None)().sources.argsort() for key in keys]
    )


def is_fair(found):
    counts = (CLASSES[found][:, :, None] == np.arange(3)).sum(0)
    shares = np.broadcast_to(np.bincount(CLASSES) / 30, counts.shape)
    tests = (binomtest(k, len(found), p) for k, p in zip(counts.flat, shares.flat, strict=True))
    return min(test.pvalue for test in tests) > 1e-6


def test_each_vector_lands_on_each_class_in_its_share_and_a_biased_permutation_does_not():
    assert is_fair(holders(lambda key: permuted(CLASSES, ONE, 0, key)))

    def better_of_two(key):
        both = (permuted(CLASSES, ONE, 0, key + end) for end in (b"a", b"b", b"c", b"d"))
        return max(both, key=lambda assigned: (assigned == CLASSES).sum())

    assert not is_fair(holders(better_of_two))


@pytest.mark.parametrize("alone", [0, 10 / 29])
@pytest.mark.parametrize("strata", [ONE, np.arange(30) // 18])
def test_the_bound_is_what_the_best_attacker_gets(strata, alone):
    assigned = np.array([permuted(CLASSES, strata, alone, b"%d" % run) for run in range(20_000)])
    shares = (assigned[:, :, None] == np.arange(3)).mean(0)
    best = ((shares / np.bincount(CLASSES)).max(1).sum() - 1) / 2
    bound = class_bound(CLASSES, strata, alone)
    assert bound - 0.05 < best < bound + 0.015  # the greatest of noisy shares is a little high
    assert strata.any() or bound == pytest.approx(alone)


@pytest.mark.parametrize("alone", [0, 0.3])
def test_no_predictor_of_a_number_beats_its_bound(alone):
    rng = np.random.default_rng(0)
    values = np.exp(rng.normal(size=(40, 1)))
    bins, strata, seen = next(binnings(values, 0.3)), np.zeros(40, int), []
    x = np.hstack([values, np.ones_like(values)], dtype="f4")
    for run in range(500):
        assigned = permuted(bins, strata, alone, b"%d" % run)
        seen.append(values[Matching(lambda: x, bins, assigned, None)().sources.argsort(), 0])
    assert 0 < np.mean(seen, 0).var() / values.var() < number_bound(values, bins, strata, alone) < 1


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    rows=st.integers(2, 300), count=st.integers(1, 6), seed=st.integers(0, 99), same=st.booleans()
)
def test_every_vector_goes_to_one_row_of_its_assigned_class(rows, count, seed, same):
    rng = np.random.default_rng(seed)
    x, classes = (
        rng.normal(size=(rows, 3)).astype("f4") * (not same),
        rng.integers(count, size=rows),
    )
    assigned = rng.permutation(classes)
    sources = Matching(lambda: x, classes, assigned, None)().sources
    assert sorted(sources) == list(range(rows)) and (assigned[sources] == classes).all()
    assert ((sources == np.arange(rows)) == (assigned == classes)).all()


def test_matching_in_blocks_finds_nearly_as_near_partners(monkeypatch):
    rng = np.random.default_rng(0)
    x, classes = rng.normal(size=(20_000, 4)).astype("f4"), rng.integers(2, size=20_000)
    unit, cosines = x / np.linalg.norm(x, axis=1, keepdims=True), []
    for block in (2000, 6000):
        monkeypatch.setattr(matching, "_BLOCK", block)
        sources = Matching(lambda: x, classes, classes[::-1], None)().sources
        assert len({*sources}) == len(x)
        cosines.append((unit * unit[sources]).sum(1)[classes != classes[::-1]].mean())
    assert cosines[0] > cosines[1] - 0.01 > 0.9


def test_the_predictors_error_bounds_the_leak_only_where_it_is_small():
    truth = np.arange(4000) % 2
    assert 0.02 < error_bound(truth, np.where(np.arange(4000) < 40, 1 - truth, truth), 0) < 0.07
    assert error_bound(truth, np.where(np.arange(4000) < 1000, 1 - truth, truth), 0) is None


def test_a_key_decides_the_result_and_a_seed_does_not():
    labels = np.random.default_rng(0).permutation(CLASSES)
    same, other = (kram_cli.swap(X, labels, key=key).vectors for key in ("k" * 16, b"k" * 16))
    assert (same == other).all()
    assert len({kram_cli.swap(X, labels, seed=0).vectors.tobytes() for _ in range(3)}) == 3
    with pytest.raises(kram_cli.KramError, match="at least 16 bytes"):
        kram_cli.swap(X, labels, key="short")


@pytest.mark.parametrize("count", [2, 8, 300])
def test_unrelated_strata_answer_no_question_about_rare_classes_or_tails(count):
    rng = np.random.default_rng(0)
    strata = rng.integers(count, size=3000)
    for values in (rng.zipf(1.5, 3000).clip(max=200).astype(str), rng.normal(45, 13, 3000).round()):
        assert exposed_question(make_concept("c", values), strata, 0.1) is None
