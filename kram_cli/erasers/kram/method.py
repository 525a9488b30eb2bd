"""The default method as a list of steps, each a function from the rows so far to stages."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kram_cli.erasers.kram import linear, matching, mixing, noise, residual, transport
from kram_cli.erasers.kram.context import Context, Settings, look_up
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Stage

Step = Callable[[Tensor, Context], Iterator[Stage]]
"""The rows have been through each stage that a step yields by the time it resumes."""

SHARED: Sequence[Step] = (
    matching.regress_on_matches,
    matching.weigh_directions,
    transport.move_covariances,
    linear.remove_linear,
)
BY_STRENGTH: Sequence[Step] = (
    mixing.mix_neighbours,
    residual.refine,
    linear.decorrelate,
    residual.move_covariances_again,
    transport.equalise_lengths,
    noise.blend,
    noise.add_noise,
    noise.restore_length,
)


def fit(problem: Problem, *, strength: float, **settings: Any) -> list[Stage]:
    return prepare(problem, **settings)(strength)


def prepare(problem: Problem, **settings: Any) -> Callable[[float], list[Stage]]:
    """Do the work that every strength shares. The result finishes an eraser of any strength."""
    return prepare_from(Context.of(problem, Settings(**settings)))


def prepare_from(context: Context) -> Callable[[float], list[Stage]]:
    """`prepare`, once the predictors are trained."""
    problem, rows = context.problem, context.problem.x.clone()
    shared = [*(p.classifier for p in context.predictors), *_run(SHARED, rows, context)]
    noises, seed = noise.levels(context), problem.new_seed()

    def finish(strength: float) -> list[Stage]:
        fresh, z = replace(problem, generator=torch.Generator().manual_seed(seed)), rows.clone()
        sigma = look_up(noises, strength)
        now = replace(context, problem=fresh, strength=strength, noise=sigma)
        return [*shared, *_run(BY_STRENGTH, z, now)]

    return finish


def _run(steps: Sequence[Step], z: Tensor, context: Context) -> Iterator[Stage]:
    for step in steps:
        if step.__name__ not in context.settings.without:
            for stage in step(z, context):
                context.apply(stage, z)
                yield stage
