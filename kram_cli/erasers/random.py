"""The baseline with no information: each row becomes noise. Equal rows stay equal."""

from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Blank, SmoothNoise, Stage


def fit(problem: Problem) -> list[Stage]:
    x = problem.x
    return [Blank(), SmoothNoise.seeded(1.0, x.shape[1], problem.new_seed(), rows=x)]
