"""The floor to compare with: each row becomes noise that keeps nothing of it but its identity."""

from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Blank, SmoothNoise, Stage


def fit(problem: Problem) -> list[Stage]:
    x = problem.x
    return [Blank(), SmoothNoise.seeded(1.0, x.shape[1], problem.new_seed(), rows=x)]
