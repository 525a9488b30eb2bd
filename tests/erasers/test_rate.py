import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kram_cli.data.concepts import make_concept
from kram_cli.erasers.kernels import make_kernel
from kram_cli.erasers.paper import (
    bits_and_inverse,
    kernelized_rate,
    objective,
    per_class_rate,
    precision,
    rate,
)

CPU = torch.device("cpu")
quick = settings(max_examples=40, deadline=None, derandomize=True)
shapes = {"n": st.integers(3, 40), "d": st.integers(2, 30), "seed": st.integers(0, 10**6)}
kernels = st.sampled_from(["rbf", "laplace", "cauchy", "cosine"])


def unit_rows(n, d, seed):
    rows = torch.from_numpy(np.random.default_rng(seed).standard_normal((n, d)))
    return torch.nn.functional.normalize(rows)


def some_kernel(name, n, seed):
    labels = np.random.default_rng(seed + 1).standard_normal((n, 3))
    return make_kernel(make_concept("a", labels), name, None, CPU).matrix(torch.arange(n)).double()


def by_formula(z, kernel, c):
    return torch.logdet(torch.eye(len(z)) + c * (z @ z.T) * kernel) / 2 / math.log(2)


def assert_matches_autograd(found, z, formula):
    z = z.clone().requires_grad_()
    bits = formula(z)
    torch.testing.assert_close(found.bits, bits.detach())
    torch.testing.assert_close(found.gradient, torch.autograd.grad(bits, z)[0])


@quick
@given(name=kernels, epsilon=st.floats(0.2, 2), **shapes)
def test_the_kernelized_rate_lies_between_the_papers_two_bounds(name, epsilon, n, d, seed):
    z = unit_rows(n, d, seed)
    c = precision(z, epsilon)
    bits = kernelized_rate(z, some_kernel(name, n, seed), c).bits
    assert rate(z, c).bits - 1e-4 <= bits <= n / 2 * math.log2(1 + d / (n * epsilon**2)) + 1e-4


def test_both_bounds_are_reached():
    z = unit_rows(12, 5, 0)
    assert kernelized_rate(z, torch.ones(12, 12), 2).bits == pytest.approx(rate(z, 2).bits.item())
    assert kernelized_rate(z, torch.eye(12), 2).bits == pytest.approx(6 * math.log2(3))


@quick
@given(name=kernels, **shapes)
def test_the_closed_form_gradients_equal_autograd(name, n, d, seed):
    z, kernel = unit_rows(n, d, seed), some_kernel(name, n, seed)
    assert_matches_autograd(rate(z, 1.5), z, lambda z: by_formula(z, 1, 1.5))
    assert_matches_autograd(
        kernelized_rate(z, kernel, 1.5), z, lambda z: by_formula(z, kernel, 1.5)
    )


def test_the_inverse_and_the_determinant():
    z = unit_rows(301, 40, 2)
    bits, inverse = bits_and_inverse(z @ z.T)
    torch.testing.assert_close(bits, torch.logdet(torch.eye(301) + z @ z.T) / math.log(4))
    torch.testing.assert_close(inverse, torch.linalg.inv(torch.eye(301) + z @ z.T))


@pytest.mark.parametrize("bad", [0, 299])
def test_a_failed_factorisation_is_not_a_number(bad):
    gram = torch.eye(300)
    gram[bad, bad] = -3
    assert bits_and_inverse(gram)[0].isnan()


@pytest.mark.parametrize("target", [1.0, 50.0])
def test_the_whole_objective_follows_the_formula(target):
    rng, z, rows = np.random.default_rng(3), unit_rows(20, 8, 3), torch.arange(5, 25)
    concepts = [make_concept("a", rng.choice(list("xyz"), 30)), make_concept("b", rng.random(30))]
    both = [make_kernel(concept, "auto", None, CPU) for concept in concepts]
    c = 8 / (20 * 0.5**2)

    def formula(z):
        mean = sum(by_formula(z, kernel.matrix(rows), c) for kernel in both) / 2
        return mean - 0.7 * (by_formula(z, 1, c) - target).abs()

    assert_matches_autograd(objective(z, rows, both, 0.7, 0.5, torch.tensor(target)), z, formula)


def test_the_per_class_rate_weighs_each_class_by_its_size():
    z, codes = unit_rows(10, 4, 4), torch.tensor([0, 0, 0, 1, 1, 1, 1, 1, 1, -1])

    def formula(z):
        return 0.3 * by_formula(z[:3], 1, 4 / 3) + 0.6 * by_formula(z[3:9], 1, 4 / 6)

    assert_matches_autograd(per_class_rate(z, codes, 1.0), z, formula)
