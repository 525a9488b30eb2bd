"""The floor to compare with: each row becomes noise that keeps nothing of it but its identity."""

from __future__ import annotations

from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Blank, Noise, Stage


def fit(problem: Problem) -> list[Stage]:
    return [Blank(), Noise.seeded(1.0, problem.x.shape[1], problem.new_seed())]
