import numpy as np
import pytest
import torch

from kram_cli.measure.probes import kernels, network
from kram_cli.measure.views import Views


def tensor(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape))


def test_the_written_gradient_is_autograds():
    shapes = [(5, 7), (7, 4), (4, 3)]
    flat = tensor(0, sum((a + 1) * b for a, b in shapes)).requires_grad_()
    layers, y, gradient = network._layers(flat, shapes), tensor(1, 9, 3), torch.zeros_like(flat)
    values = network._forward(layers, tensor(2, 9, 5))
    ((values[-1] - y) ** 2 / 2).sum().backward()
    with torch.no_grad():
        network._backward(layers, network._layers(gradient, shapes), values, values[-1] - y)
    assert torch.allclose(gradient, flat.grad)


def test_the_kernel_solver_reaches_weighted_ridge_with_an_intercept():
    x, y, weights = tensor(0, 40, 3), tensor(1, 40, 2), tensor(2, 40, 1).abs() + 0.5
    kernel = (-torch.cdist(x, x).square()).exp()
    *_, found = kernels._kernel_ridge(kernel, y, weights.sqrt())
    # At the optimum the coefficients sum to 0, and each is its row's weighted error / the penalty.
    intercepts = y - kernel @ found - 0.1 * found / weights
    assert found.sum(0).abs().max() < 1e-8 and intercepts.std(0).max() < 1e-3


@pytest.mark.parametrize("offset", [0, 100])
def test_whitening_evens_out_real_directions_and_drops_rounding(offset):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((500, 5)) * np.geomspace(1, 1e-3, 5) @ rng.standard_normal((5, 20))
    z = Views(np.float32(x + offset)).whitened
    assert np.cov(z.T, bias=True) == pytest.approx(np.eye(5), abs=1e-3)
