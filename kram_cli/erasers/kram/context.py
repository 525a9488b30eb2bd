"""What a step knows besides its rows. It is made once, and no step changes it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from kram_cli.erasers.kram.matches import Matches
from kram_cli.erasers.kram.predictor import Predictor, fit_predictor
from kram_cli.erasers.kram.settings import Settings
from kram_cli.erasers.kram.targets import Target, make_target
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Origin, Sphere, Stage

_BLOCK_VALUES = 2**23


@dataclass(frozen=True, eq=False)
class Context:
    problem: Problem
    settings: Settings
    targets: list[Target]
    predictors: list[Predictor]
    routes: Tensor  # (n, r) the weights from every concept's router, side by side
    labels: Tensor  # (n, c) the classes and numbers themselves, likewise
    guesses: Tensor  # (n, m) the targets as predicted, likewise
    tasks: Tensor | None  # (n, t) the tasks to preserve, as predicted
    sphere: Sphere | None  # that the input lies on, and so the output must
    matches: Matches | None
    strength: float = 0.0
    noise: float = 0.0  # at that strength, in units of the rows' spread

    @staticmethod
    def of(problem: Problem, settings: Settings) -> Context:
        checked, kernel = problem.validation_slice(0.125), (settings.kernel, settings.bandwidth)
        targets = [make_target(problem, concept, *kernel) for concept in problem.concepts]
        predictors = [fit_predictor(problem, target, checked, settings) for target in targets]
        wanted = (make_target(problem, task, "auto", None) for task in problem.preserve)
        tasks = [fit_predictor(problem, task, checked, settings).guesses for task in wanted]
        problem.notes["validation_r2"] = [predictor.skill for predictor in predictors]
        origin = Origin(problem.x, torch.empty(0), [])
        for predictor in predictors:
            predictor.router(problem.x, origin)
        return Context(
            problem, settings, targets, predictors, torch.cat(origin.routes, 1),
            torch.cat([target.values[:, : target.plain] for target in targets], 1),
            torch.cat([predictor.guesses for predictor in predictors], 1),
            torch.cat(tasks, 1) if tasks else None, _sphere(problem), Matches.of(problem.matches),
        )  # fmt: skip

    @property
    def skill(self) -> float:
        return max(predictor.skill for predictor in self.predictors)

    def routes_by_concept(self) -> Iterator[tuple[int, Tensor]]:
        """The index of each concept's first route, and its own columns of `routes`."""
        first = 0
        for predictor in self.predictors:
            count = len(predictor.router.second_bias)
            yield first, self.routes[:, first : first + count]
            first += count

    def apply(self, stage: Stage, z: Tensor) -> Tensor:
        """Pass z through a stage in place and in blocks, as the memory limit needs."""
        size = _BLOCK_VALUES // z.shape[1]
        for part, x, routes in zip(*(t.split(size) for t in (z, self.problem.x, self.routes))):  # noqa: B905
            part.copy_(stage(part, Origin(x, torch.empty(0), [routes])))
        return z


def _sphere(problem: Problem) -> Sphere | None:
    """The sphere about the input's origin that the rows lie on, if they all have one length."""
    lengths = torch.linalg.vector_norm(problem.x - problem.zero, dim=1)
    radius = lengths.median()
    scatter = (lengths - radius).abs().quantile(0.99)
    # Rows far from the origin also have nearly one length, but theirs varies by about the spread.
    return Sphere(problem.zero, radius) if scatter < 0.01 * radius and scatter < 0.3 else None
