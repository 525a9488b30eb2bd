"""The mathematics of the default method's stages."""

import numpy as np
import pytest
import torch

from kram_cli.core.linalg import power, squared_distances
from kram_cli.core.rowhash import row_hashes, word_stream
from kram_cli.erasers.kram import linear, losses, transport
from kram_cli.erasers.stages import Origin, hashed_normals


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape))


@pytest.mark.parametrize("seed", range(3))
def test_the_rate_gaps_gradient_equals_autograd(seed):
    z, y = (normal(40, 6, seed=seed) / 4).requires_grad_(), normal(40, 2, seed=9)
    distances = squared_distances(z, z)
    inverse = (
        torch.eye(40) + (-losses._SHARPNESS * distances).exp() / losses._DISTORTION
    ).inverse()
    kernel = y @ y.T
    expected = (kernel.diagonal() @ inverse.diagonal() / (kernel @ inverse).trace()).log()
    gap, gradient = losses.rate_gap(distances.detach(), y)
    torch.testing.assert_close(gap, expected.detach())
    gradient = losses.pull_back(gradient, z.detach())
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, z)[0])


def test_the_rate_gap_is_zero_only_for_an_independent_concept():
    z = normal(500, 5)
    distances = losses.relative_distances(z)[1]
    independent, nonlinear = normal(500, 1, seed=1), (z[:, :1] * z[:, 1:2]).sign()
    assert abs(losses.rate_gap(distances, independent - independent.mean())[0]) < 0.05
    assert losses.rate_gap(distances, nonlinear - nonlinear.mean())[0] > 0.3


def test_the_neighbour_gradient_vanishes_for_a_similarity_and_otherwise_leads_back():
    x, one = normal(60, 5), torch.tensor(1.0)
    before = losses.relative_distances(x)[1]
    turned = losses.relative_distances(7 * x @ torch.linalg.qr(normal(5, 5, seed=1)).Q + 3)[1]
    assert losses.neighbour_gradient(before, turned, one).abs().max() < 1e-8
    moved = losses.relative_distances(x + 0.3 * normal(60, 5, seed=2))[1]
    assert (losses.neighbour_gradient(before, moved, one) * (moved - before)).sum() > 0.1


def test_marginal_dependence_sees_one_coordinates_spread():
    y, columns = normal(2000, 1).sign().float(), normal(2000, 3, seed=1).float()

    def mean(columns):
        rng = torch.Generator().manual_seed(0)
        return np.mean([losses.marginal_dependence(columns, y, rng) for _ in range(20)])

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
    centred = transport.match_means(problem.x, assignments)(problem.x, origin)
    z = transport.match_covariances(problem, centred, assignments, 0)(centred, origin)

    def gap(rows):
        return (rows[second].T.cov() - rows[~second].T.cov()).norm()

    assert z[second].mean(0).abs().max() < 1e-3
    assert gap(z) < 0.1 * gap(centred)


def test_balance_decorrelates_without_losing_rank():
    z = normal(3000, 6).float() + 1
    labels = torch.eye(2)[(z[:, 0] + 0.3 * normal(3000, seed=1) > 1).long()] - 0.5
    assignments = (4 * torch.stack([1 - z[:, 0], z[:, 0] - 1], 1)).softmax(1)
    out = linear.balance(z, assignments, labels - labels.mean(0))(z, Origin(z, None, [assignments]))
    assert (out.T @ labels).abs().max() < 0.02 * (z.T @ labels).abs().max()
    assert out.mean(0).abs().max() < 1e-4
    assert torch.linalg.eigvalsh(out.T.cov()).min() > 0.05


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
