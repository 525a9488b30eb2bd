"""The mathematics of the default method's stages."""

import numpy as np
import pytest
import torch

from kram_cli.core.linalg import power
from kram_cli.core.rowhash import row_hashes, word_stream
from kram_cli.data.concepts import make_concept
from kram_cli.erasers.kram import linear, network, quantiles, transport
from kram_cli.erasers.kram.context import Classes
from kram_cli.erasers.stages import Origin, hashed_normals


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape))


def test_the_rate_gap_is_zero_only_for_an_independent_concept():
    z = normal(500, 5)
    independent, nonlinear = normal(500, 1, seed=1), (z[:, :1] * z[:, 1:2]).sign()
    assert abs(network.rate_gap(z, independent - independent.mean())) < 0.05
    assert network.rate_gap(z, nonlinear - nonlinear.mean()) > 0.3


def moved_by_quantiles(values, members):
    read, bias, heights, write = quantiles.quantile_moves(values, members).ramps(torch.eye(1))
    return values + ((values @ read + bias).clamp(0, 1) * (members @ heights)) @ write


def test_quantile_transport_matches_shapes_that_share_a_mean_and_a_variance():
    second = torch.arange(8000) % 2 == 1
    values = normal(8000, 1).float()
    values[second] = 0.9 * values[second].sign() + 0.436 * normal(4000, 1, seed=1).float()
    moved = moved_by_quantiles(values, torch.eye(2)[second.long()])

    def gap(each):
        levels = torch.linspace(0.05, 0.95, 19)
        return (each[second].quantile(levels) - each[~second].quantile(levels)).abs().mean()

    assert gap(moved) < 0.35 * gap(values)
    for rows in (second, ~second):  # Each class keeps its order.
        assert (moved[rows][values[rows, 0].argsort(), 0].diff() > -1e-5).all()


def test_quantile_transport_hardly_moves_classes_that_differ_by_chance():
    members = torch.eye(2)[torch.arange(400) % 2]
    rows = [normal(400, 1, seed=seed).float() for seed in range(30)]
    moves = [(moved_by_quantiles(each, members) - each).square().mean() for each in rows]
    assert np.mean(moves) < 1 / 400  # Matching them exactly would move them by over twice this.


def test_ranks_hide_typos_and_only_whole_numbers_that_repeat_are_codes():
    ages = np.arange(400) % 20 + 20.0
    typed = np.where(ages == 39, 1985, ages)
    np.testing.assert_array_equal(*(make_concept("a", a).ranked().values for a in (ages, typed)))
    np.testing.assert_array_equal(make_concept("a", typed).as_classes().values, ages - 20)
    assert make_concept("a", ages + 0.5).as_classes() is None
    assert make_concept("a", np.arange(400)).as_classes() is None


def test_marginal_dependence_sees_one_coordinates_spread():
    y, columns = normal(2000, 1).sign().float(), normal(2000, 3, seed=1).float()

    def mean(columns):
        rng = torch.Generator().manual_seed(0)
        return np.mean([network.marginal_dependence(columns, y, rng) for _ in range(20)])

    assert abs(mean(columns)) < 0.002 < 0.02 < mean(columns * (y > 0))


def test_the_barycentre_of_commuting_covariances_averages_their_roots():
    covariances = [torch.diag(torch.tensor(v)).double() for v in ([1.0, 16], [9.0, 4])]
    centre = transport.barycentre(covariances, torch.tensor([0.5, 0.5]).double())
    torch.testing.assert_close(power(centre, 0.5).diagonal(), torch.tensor([2.0, 3]).double())


def test_transport_lays_two_gaussians_on_each_other(problem_of):
    second = torch.arange(6000) % 2 == 1
    x = normal(6000, 4).float()
    x[second] = x[second] * torch.tensor([3, 1, 0.5, 1]) + 5
    problem, assignments = problem_of(x.numpy(), a=second.numpy()), torch.eye(2)[second.long()]
    origin = Origin(problem.x, None, [assignments])
    classes = Classes(torch.arange(2), assignments, assignments)
    centred = linear.match_means(problem.x, assignments)(problem.x, origin)
    z = transport.to_barycentre(centred, torch.eye(4), classes)(centred, origin)

    def gap(rows):
        return (rows[second].T.cov() - rows[~second].T.cov()).norm()

    assert z[second].mean(0).abs().max() < 1e-3
    assert gap(z) < 0.1 * gap(centred)


def test_classes_that_are_too_many_for_leace_are_centred(erase, readable):
    rng = np.random.default_rng(0)
    labels = rng.integers(40, size=4000)
    x = rng.standard_normal((4000, 16)) + 1.5 * rng.standard_normal((40, 16))[labels]
    _, z = erase(x, labels.astype(str), strength=0.5)
    assert readable(z, labels.astype(str), linear=True) < 0.1


def test_hashed_noise_is_standard_normal_and_independent_across_rows_and_coordinates():
    rows = np.zeros((40_000, 2), np.float32)
    rows[:, 1] = np.arange(40_000)  # rows as alike as they can be
    hashes = torch.from_numpy(row_hashes(rows).view(np.int64))
    noise = hashed_normals(hashes, torch.from_numpy(word_stream(5, 32).view("i4")).view(2, -1))
    assert abs(noise.mean()) < 0.004
    assert (noise**4).mean() == pytest.approx(3, abs=0.05)
    for values in (noise, noise**2):
        both = torch.cat([values[1:], values[:-1]], 1)
        assert (both.T.corrcoef() - torch.eye(64)).abs().max() < 0.025


def test_row_hashes_follow_float32_values_alone():
    x = np.float16(np.random.default_rng(0).integers(-1, 2, (5000, 30)))
    hashes = row_hashes(x)
    assert len(set(hashes)) == 5000
    np.testing.assert_array_equal(row_hashes(np.asfortranarray(np.where(x, x, -0.0), "f8")), hashes)
