"""The default method: a list of steps that match the classes to one another, and then noise.

The steps are fitted once. The strength only sets the noise and how many rounds of mixing are used,
so trying another costs no training.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from kram_cli.erasers.kram import linear, matching, mixing, network, noise, quantiles, transport
from kram_cli.erasers.kram.context import Context, Settings
from kram_cli.erasers.methods import WHOLE_WAY
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Partner, Stage

Step = Callable[[Tensor, Context], Iterator[Stage]]
"""A step is given the rows so far. Each stage that it yields is applied to them at once."""


def repeat_after_network(z: Tensor, context: Context) -> Iterator[Stage]:
    """Match means and covariances again, since the network's batches are too small to show them."""
    if context.problem.notes.get("network_trained"):
        if not context.problem.spares_tasks:  # LEACE would take the entangled task out again.
            yield from linear.remove_linear(z, context)
        yield from transport.match_covariances(z, context)


STEPS: Sequence[Step] = (
    matching.regress_on_matches,
    matching.weigh_directions,
    linear.remove_linear,
    transport.match_covariances,
    linear.centre_classes,
    network.train_network,
    repeat_after_network,
    quantiles.match_quantiles,
    mixing.mix_neighbours,
    transport.equalise_lengths,
)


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
    last_stages = noise.dial(rows, context)
    rounds = [stage for stage in stages if isinstance(stage, Partner)]

    def at_strength(strength: float) -> list[Stage]:
        unused = rounds[max(0, round(mixing.ROUNDS * (strength - WHOLE_WAY) / (1 - WHOLE_WAY))) :]
        return [*(stage for stage in stages if stage not in unused), *last_stages(strength)]

    return at_strength
