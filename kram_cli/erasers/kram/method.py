"""The default method: a list of steps that match the classes to one another, and then noise.

The steps are fitted once. The strength only sets the noise, so trying another costs no training.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from kram_cli.erasers.kram import linear, matching, network, noise, quantiles, transport
from kram_cli.erasers.kram.context import Context, Settings
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Stage

Step = Callable[[Tensor, Context], Iterator[Stage]]
"""A step is given the rows so far. Each stage that it yields is applied to them at once."""

STEPS: Sequence[Step] = (
    matching.regress_on_matches,
    matching.weigh_directions,
    linear.remove_linear,
    transport.match_covariances,
    network.train_network,
    linear.match_means,
    transport.match_covariances_again,
    quantiles.match_quantiles,
    transport.equalise_lengths,
)


def fit(problem: Problem, *, strength: float, **settings: Any) -> list[Stage]:
    return prepare(problem, **settings)(strength)


def prepare(problem: Problem, **settings: Any) -> Callable[[float], list[Stage]]:
    """Fit the steps, and return a function that gives the eraser's stages at any strength."""
    context = Context.of(problem, Settings(**settings))
    rows = problem.x.clone()
    stages: list[Stage] = [predictor.classifier for predictor in context.predictors]
    for step in STEPS:
        if step.__name__ in context.settings.without:
            continue
        for stage in step(rows, context):
            context.apply(stage, rows)
            stages.append(stage)
    dial = noise.Dial.of(rows, context)
    return lambda strength: [*stages, *dial.stages(strength)]
