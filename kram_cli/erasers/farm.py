"""FaRM (Basu Roy Chowdhury and Chaturvedi, 2022): maximise R(Z) plus each class's own rate."""

import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.erasers import rates
from kram_cli.erasers.binning import as_classes
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.rates import Rate
from kram_cli.erasers.stages import Stage
from kram_cli.erasers.training import send


def fit(
    problem: Problem,
    *,
    bins: int,
    epsilon: float,
    epochs: int | None,
    batch_size: int,
    layers: int,
    lr: float,
) -> list[Stage]:
    labels = [torch.from_numpy(codes) for codes in as_classes(problem, bins)]

    def objective(z: Tensor, rows: Tensor) -> Rate:
        total = rates.rate(z, rates.precision(z, epsilon))
        for codes in labels:
            total = total.plus(per_class_rate(z, codes[rows], epsilon), 1 / len(labels))
        return total

    network = rates.near_identity(problem, layers)
    rates.maximise(
        objective, network, functional.normalize, rates.schedule_of(problem, batch_size, epochs), lr
    )
    return rates.onto_sphere(network, problem.x.shape[1])


def per_class_rate(z: Tensor, codes: Tensor, epsilon: float) -> Rate:
    """Return the sum over classes of n_c / n R(Z_c). `codes` is on the CPU, and -1 is no class."""
    bits = z.new_zeros(())
    gradient = torch.zeros_like(z)
    for code in codes[codes >= 0].unique():
        rows = send((codes == code).nonzero()[:, 0], z.device)
        share = len(rows) / len(z)
        part = rates.rate(z[rows], rates.precision(z[rows], epsilon))
        bits += share * part.bits
        gradient.index_add_(0, rows, part.gradient, alpha=share)
    return Rate(bits, gradient)
