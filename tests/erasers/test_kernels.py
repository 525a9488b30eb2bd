import math

import numpy as np
import pytest
import torch

from kram_cli.core.errors import KramError
from kram_cli.data.concepts import make_concept
from kram_cli.erasers.kernels import make_kernel


def matrix(values, name, bandwidth=None, kind=None):
    concept = make_concept("a", values, kind)
    kernel = make_kernel(concept, name, bandwidth, torch.device("cpu"))
    return kernel.matrix(torch.arange(len(values))).numpy()


@pytest.mark.parametrize(
    ("name", "expected"), [("rbf", math.exp(-8)), ("laplace", math.exp(-4)), ("cauchy", 1 / 17)]
)
def test_each_kernel_is_the_function_that_it_is_named_for(name, expected):
    # The two values are 2 standard deviations apart, which is 4 bandwidths.
    assert matrix([10.5, 30.5], name, 0.5)[0, 1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["rbf", "laplace", "cauchy", "delta"])
def test_years_and_days_give_one_kernel(name):
    years = np.random.default_rng(0).integers(18, 40, 200).astype(float)
    np.testing.assert_allclose(matrix(years, name), matrix(years * 365.25 + 9, name), atol=1e-5)


@pytest.mark.parametrize("name", ["rbf", "laplace", "cauchy", "cosine", "delta"])
def test_zero_and_unlabelled_rows_leave_it_positive_semidefinite(name):
    values = np.float64(np.random.default_rng(1).random((80, 4)) < 0.2)
    values[::9] = np.nan
    k = matrix(values, name)
    assert np.linalg.eigvalsh(k).min() > -1e-4
    np.testing.assert_array_equal(k.diagonal(), 1)
    np.testing.assert_array_equal(k[0], np.eye(80)[0])


def test_cosine_sees_directions_and_keeps_zero_rows_together():
    k = matrix([[1, 0], [5, 0], [0, 1], [0, 0], [0, 0]], "cosine", 1.0)
    np.testing.assert_allclose(k[0], [1, 1, *[math.exp(-1)] * 3], rtol=1e-5)
    assert k[3, 4] == 1


def test_classes_get_the_delta_kernel():
    np.testing.assert_array_equal(matrix(list("aba"), "auto"), [[1, 0, 1], [0, 1, 0], [1, 0, 1]])


@pytest.mark.parametrize(("name", "said"), [("cosine", "only the sign"), ("delta", "distinct")])
def test_a_kernel_that_would_erase_nothing_is_refused(name, said):
    with pytest.raises(KramError, match=said):
        matrix(np.linspace(1, 2, 50), name)
