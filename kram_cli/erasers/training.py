"""The pieces of a training loop that the methods share."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice

import torch
from torch import Tensor
from torch.optim.adam import adam

from kram_cli.core.errors import KramError
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Affine, Relu, Stage

_CHECK_EVERY = 100  # steps between checks for divergence, each of which waits for the device
_ADAM: dict = {"fused": True, "amsgrad": False, "maximize": False, "beta2": 0.99, "eps": 1e-8}


class Network:
    """A ReLU network of the given weights and biases."""

    def __init__(self, layers: Iterable[tuple[Tensor, Tensor]]) -> None:
        self.layers = [(w.requires_grad_(), b.requires_grad_()) for w, b in layers]

    def __call__(self, z: Tensor) -> Tensor:
        for index, (weight, bias) in enumerate(self.layers):
            z = torch.addmm(bias, z.relu_() if index else z, weight)
        return z

    def parameters(self) -> list[Tensor]:
        return [tensor for layer in self.layers for tensor in layer]

    def stages(self) -> list[Stage]:
        stages: list[Stage] = []
        for weight, bias in self.layers:
            stages += [Relu(), Affine(weight.detach(), bias.detach())]
        return stages[1:]


class AdamW:
    """torch's fused AdamW step, without its class, which takes 1.7 s to import the compiler."""

    def __init__(self, parameters: Sequence[Tensor], decay: float = 0.0, beta1: float = 0.9):
        self.parameters = list(parameters)
        self.decay = decay
        self._adam = partial(
            adam,
            exp_avgs=[torch.zeros_like(p) for p in parameters],
            exp_avg_sqs=[torch.zeros_like(p) for p in parameters],
            max_exp_avg_sqs=[],
            state_steps=[torch.zeros((), device=p.device) for p in parameters],
            beta1=beta1,
        )

    def step(self, gradients: Sequence[Tensor], lr: float) -> None:
        gradients = [gradient.contiguous() for gradient in gradients]
        with torch.no_grad():
            torch._foreach_mul_(self.parameters, 1 - lr * self.decay)
            self._adam(self.parameters, gradients, lr=lr, weight_decay=0.0, **_ADAM)

    def descend(self, loss: Tensor, lr: float) -> None:
        self.step(torch.autograd.grad(loss, self.parameters), lr)


def learning_rate(usual: float, width: int) -> float:
    """Lower the rate for wide rows, since Adam moves a unit further the more inputs it has."""
    return usual * min(1, math.sqrt(384 / width))


def diverged() -> KramError:
    return KramError(
        "Training diverged: the weights or the rate stopped being finite. "
        "Lower --lr, or raise --epsilon where the method has one."
    )


@dataclass(frozen=True)
class Schedule:
    """Shuffled batches of one size, for some epochs or, by default, for a number of steps."""

    problem: Problem
    rows: Tensor  # (m,) indexes on the CPU
    batch_size: int
    steps: int

    @staticmethod
    def of(
        problem: Problem, rows: Tensor, batch_size: int, epochs: int | None, steps: int
    ) -> "Schedule":
        size = min(batch_size, len(rows))
        return Schedule(problem, rows, size, epochs * (len(rows) // size) if epochs else steps)

    def epoch(self) -> tuple[Tensor, ...]:
        order = self.rows[torch.randperm(len(self.rows), generator=self.problem.generator)]
        return order[: len(order) // self.batch_size * self.batch_size].split(self.batch_size)

    def run(self, doing: str, optimiser: AdamW | None = None) -> Iterator[tuple[Tensor, float]]:
        """Yield each batch with the share of the steps that is left, and stop on divergence."""
        batches = chain.from_iterable(self.epoch() for _ in count())
        for step, batch in enumerate(islice(batches, self.steps)):
            self.problem.progress(doing, step / self.steps)
            yield batch, 1 - step / self.steps
            is_due = (self.steps - 1 - step) % _CHECK_EVERY == 0
            if optimiser and is_due and not all(p.isfinite().all() for p in optimiser.parameters):
                raise diverged()
