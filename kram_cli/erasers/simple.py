"""The two simplest baselines."""

from kram_cli.erasers.kram.context import Context, Settings
from kram_cli.erasers.kram.linear import match_means
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Blank, SmoothNoise, Stage


def centre(problem: Problem) -> list[Stage]:
    """Subtract each class's mean, and keep the overall mean.

    New rows have no label, so the class is predicted. A number or a vector is predicted too, and
    the clusters of that prediction stand in for classes.
    """
    context = Context.of(problem, Settings())
    classifiers = [predictor.classifier for predictor in context.predictors]
    return [*classifiers, match_means(problem.x, context.assignments)]


def random(problem: Problem) -> list[Stage]:
    """Keep no information: each row becomes noise. Equal rows stay equal."""
    return [Blank(), SmoothNoise.seeded(problem.x, problem.new_seed())]
