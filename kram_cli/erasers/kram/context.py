"""What a step knows besides its rows: the settings, and the concepts as predicted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kram_cli.erasers.kram.matches import Matches
from kram_cli.erasers.kram.predictor import Predictor, fit_predictor
from kram_cli.erasers.kram.targets import Target, make_target
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Origin, Sphere, Stage

_BLOCK_VALUES = 2**23
Table = tuple[tuple[float, float], ...]
"""Points of a function that is linear between them and flat beyond."""


def look_up(table: Table, at: float) -> float:
    return float(np.interp(at, *np.transpose(table)))


@dataclass(frozen=True)
class Settings:
    """What the user chooses, and then what benchmarks/ablation.py changes."""

    kernel: str = "auto"
    bandwidth: float | None = None
    epochs: int | None = None
    batch_size: int = 256  # the terms on distances cost 5 times as much at 512, for 0.02 at most
    lr: float = 2.5e-3
    without: tuple[str, ...] = ()  # steps to leave out, by name
    steps: Table = ((6000, 200), (12_000, 400))  # by rows: longer training gained nothing
    neighbour_weight: float = 1.0
    rate_weight: float = 7.0  # times the erasure weight; 10 gains under 0.01
    marginal_weight: float = 200.0  # likewise; large, as HSIC is of the order of 0.01
    stay_weight: float = 2.5  # without it a small table loses a fifth of its neighbours
    match_weight: float = 3.0  # more gains 0.01 at most


@dataclass(frozen=True, eq=False)
class Context:
    problem: Problem
    settings: Settings
    targets: list[Target]
    predictors: list[Predictor]
    assignments: Tensor  # (n, r) every concept's soft class assignments, side by side
    labels: Tensor  # (n, c) the classes and numbers themselves, likewise
    predictions: Tensor  # (n, m) the targets as predicted, likewise
    tasks: Tensor | None  # (n, t) the tasks to preserve, as predicted
    sphere: Sphere | None  # that the input lies on, and so the output must
    matches: Matches | None
    strength: float = 0.0
    noise: float = 0.0  # at that strength, in units of the rows' RMS scale

    @staticmethod
    def of(problem: Problem, settings: Settings) -> Context:
        checked, kernel = problem.validation_slice(0.125), (settings.kernel, settings.bandwidth)
        targets = [make_target(problem, concept, *kernel) for concept in problem.concepts]
        predictors = [fit_predictor(problem, target, checked) for target in targets]
        wanted = (make_target(problem, task, "auto", None) for task in problem.preserve)
        tasks = [fit_predictor(problem, task, checked).predictions for task in wanted]
        problem.notes["validation_r2"] = [predictor.validation_r2 for predictor in predictors]
        origin = Origin(problem.x, torch.empty(0), [])
        for predictor in predictors:
            predictor.classifier(problem.x, origin)
        return Context(
            problem, settings, targets, predictors, torch.cat(origin.assignments, 1),
            torch.cat([target.values[:, : target.plain] for target in targets], 1),
            torch.cat([predictor.predictions for predictor in predictors], 1),
            torch.cat(tasks, 1) if tasks else None, _sphere(problem), Matches.of(problem.matches),
        )  # fmt: skip

    @property
    def validation_r2(self) -> float:
        return max(predictor.validation_r2 for predictor in self.predictors)

    def assignments_by_concept(self) -> Iterator[tuple[int, Tensor]]:
        """The index of each concept's first class, and its own columns of `assignments`."""
        first = 0
        for predictor in self.predictors:
            count = len(predictor.classifier.second_bias)
            yield first, self.assignments[:, first : first + count]
            first += count

    def apply(self, stage: Stage, z: Tensor) -> Tensor:
        """Pass z through a stage in place and in blocks, as the memory limit needs."""
        size = _BLOCK_VALUES // z.shape[1]
        blocks = (each.split(size) for each in (z, self.problem.x, self.assignments))
        for part, x, assignments in zip(*blocks, strict=True):
            part.copy_(stage(part, Origin(x, torch.empty(0), [assignments])))
        return z


def _sphere(problem: Problem) -> Sphere | None:
    """The sphere about the input's origin that the rows lie on, if they all have one length."""
    lengths = torch.linalg.vector_norm(problem.x - problem.zero, dim=1)
    radius = lengths.median()
    scatter = (lengths - radius).abs().quantile(0.99)
    # Rows far from the origin also have nearly one length, but theirs varies by their scale.
    return Sphere(problem.zero, radius) if scatter < 0.01 * radius and scatter < 0.3 else None
