import numpy as np
import pytest

from kram_cli.measure.probes.kernels import kernel_ridge, squared_distances
from kram_cli.measure.views import Views


def test_the_solver_reaches_weighted_ridge_on_each_folds_own_rows(rng):
    x, y = rng.standard_normal((40, 3)), rng.standard_normal((2, 40))
    weights = (rng.random((2, 40)) + 0.5) * (rng.random((2, 40)) < 0.5)
    y -= (weights * y).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    kernel = np.exp(-squared_distances(x, x))
    *_, (_, found) = kernel_ridge(lambda v: v @ kernel, y, weights)
    for labels, weight, fitted in zip(y, weights, found, strict=True):
        own = weight > 0
        ones = np.ones((own.sum(), 1))
        system = np.block([[kernel[own][:, own] + np.diag(0.1 / weight[own]), ones], [ones.T, 0]])
        coefficients = np.linalg.solve(system, np.r_[labels[own], 0])[:-1]
        assert fitted == pytest.approx(coefficients @ kernel[own], abs=1e-4)


@pytest.mark.parametrize("offset", [0, 100])
def test_whitening_evens_out_real_directions_and_drops_rounding(offset):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((500, 5)) * np.geomspace(1, 1e-3, 5) @ rng.standard_normal((5, 20))
    z = Views(np.float32(x + offset)).whitened
    assert np.cov(z.T, bias=True) == pytest.approx(np.eye(5), abs=1e-3)
