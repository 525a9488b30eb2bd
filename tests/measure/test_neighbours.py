from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import kram_cli
from kram_cli.core.errors import KramError
from kram_cli.measure import neighbours, space
from kram_cli.measure.neighbours import align
from kram_cli.measure.views import rank


def pair(rows=400, width=12, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, width), "f4")
    return x, x[:, :-2] + 0.4 * rng.standard_normal((rows, width - 2), "f4")


def brute_force(before, after, k, metric="euclidean"):
    """Each row's share of neighbours kept; ties go to the earlier row."""

    def nearest(x):
        distances = np.nan_to_num(cdist(x, x, metric), nan=1)
        np.fill_diagonal(distances, np.inf)
        return distances.argsort(1, kind="stable")[:, :k].tolist()

    both = zip(nearest(before), nearest(after), strict=True)
    return np.array([len(set(a) & set(b)) / k for a, b in both])


@pytest.mark.parametrize(("metric", "name"), [("l2", "euclidean"), ("cosine", "cosine")])
def test_equals_brute_force(metric, name):
    x, z = pair()
    result = align(x + 1, z, [1, 10, "50%", "100%"], metric=metric)
    assert [score.k for score in result.scores] == [1, 10, 200, 399]
    for score in result.scores:
        assert score.score == pytest.approx(brute_force(x + 1, z, score.k, name).mean(), abs=1e-3)
        assert score.chance == score.k / 399


@pytest.mark.parametrize(("scale", "offset"), [(1, 1000), (1e30, 0), (1e-30, 0)])
def test_rows_far_from_the_origin_or_of_extreme_size(scale, offset):
    x, z = pair(3000 if offset else 300, 64)
    x = x * np.float32(scale) + offset
    assert align(x, z).scores[0].score == pytest.approx(brute_force(x, z, 10).mean(), abs=1e-3)


def test_one_enormous_row_disturbs_only_itself():
    x, z = pair()
    x[0] = 3e38
    assert align(x, z).scores[0].score == pytest.approx(brute_force(x, z, 10).mean(), abs=3e-3)


@pytest.mark.parametrize("copies", [3, 40])
def test_a_row_is_never_its_own_neighbour_among_duplicates(copies):
    x, z = pair()
    x = np.repeat(x, copies, 0)[:400]
    assert align(x, z).scores[0].score == pytest.approx(brute_force(x, z, 10).mean(), abs=2e-3)
    assert align(x, x).scores[0].score == 1


def test_cosine_ignores_length_and_keeps_zero_rows_from_being_near():
    x, _ = pair()
    x[:3] = 0
    lengths = np.random.default_rng(1).uniform(0.1, 10, (400, 1)).astype("f4")
    assert align(x, x * lengths, metric="cosine").scores[0].score > 0.99
    assert align(x, x * lengths).scores[0].score < 0.7
    z = pair()[1]
    expected = brute_force(x, z, 10, "cosine").mean()
    assert align(x, z, metric="cosine").scores[0].score == pytest.approx(expected, abs=3e-3)


def test_an_isometry_scores_one_and_unrelated_rows_score_chance():
    x, _ = pair()
    turn = np.linalg.qr(np.random.default_rng(1).standard_normal((12, 12))).Q
    assert align(x, np.float32(3 * x @ turn + 7)).scores[0].score > 0.999
    score = align(x, pair(seed=1)[0], [40]).scores[0]
    assert score.score == pytest.approx(score.chance, abs=0.015)


def test_blocks_and_rounds_change_nothing(monkeypatch):
    whole = align(*pair(), [5, 60])
    monkeypatch.setattr("kram_cli.measure.space._BLOCK_VALUES", 12 * 37)
    monkeypatch.setattr(neighbours, "_HITS_AT_ONCE", 60 * 90)
    parts = align(*pair(), [5, 60])
    assert [s.score for s in parts.scores] == pytest.approx([s.score for s in whole.scores], 1e-3)


def test_the_interval_of_a_sample_covers_the_exact_score():
    x, z = pair(1000)
    exact = align(x, z)
    samples = [align(x, z, queries=100, seed=seed) for seed in range(40)]
    assert not exact.sampled and all(sample.sampled for sample in samples)
    intervals = np.array([sample.scores[0].interval for sample in samples])
    assert (np.diff(np.sign(intervals - exact.scores[0].score)) == 2).sum() >= 35
    assert np.diff(intervals).max() < 0.1
    middle = samples[0].scores[0].score
    verdicts = [replace(samples[0], min_score=middle + step).verdict for step in (-0.1, 0, 0.1)]
    assert verdicts == ["pass", "inconclusive", "fail"]


def test_the_row_that_moved_is_listed_first():
    x, _ = pair()
    z = x.copy()
    z[123] *= -1
    assert align(x, z).most_changed[0].row == 123
    assert not align(x, x).most_changed


@pytest.mark.parametrize("k", [0, -1, "ten", "0%", "101%", "nan%", 2.5, 400, 10**30])
def test_a_bad_k_is_refused(k):
    with pytest.raises(KramError, match=r"^k "):
        align(*pair(), [k])


def test_other_bad_requests_are_refused():
    with pytest.raises(KramError, match="limit is 100,000"):
        neighbours.resolve_k("50%", 10**6)
    with pytest.raises(KramError, match="l2 or cosine"):
        align(*pair(), metric="dot")
    with pytest.raises(KramError, match="after has 300 values for 400 rows"):
        kram_cli.align(pair()[0], pair(300)[0])


@pytest.mark.parametrize("few_comparisons", [0, 10**9], ids=["child", "numpy"])
def test_the_search_that_macos_needs_gives_the_same_scores(monkeypatch, few_comparisons):
    expected = align(*pair()).scores[0].score
    monkeypatch.setattr(space, "_NEEDS_A_CHILD", True)
    monkeypatch.setattr(space, "_FEW_COMPARISONS", few_comparisons)
    assert align(*pair()).scores[0].score == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("rows", "expected"), [(300, 7), (5, 4), (1, 0)])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-20, 0), (1, 1000)])
def test_rank_counts_directions_and_not_rounding(rows, expected, scale, offset):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, 7)) * np.geomspace(1, 0.01, 7) @ rng.standard_normal((7, 30))
    assert rank(np.float32(x * scale + offset)) == expected
