"""What every step of the default method knows besides its rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from kram_cli.core.linalg import ridge
from kram_cli.erasers.kram.matches import Matches
from kram_cli.erasers.kram.predictor import Predictor, fit_predictor
from kram_cli.erasers.kram.targets import Target, make_target
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Origin, Sphere, Stage

_BLOCK_VALUES = 2**23
_VALIDATION_SHARE = 0.125
_READABLE_CODES = 0.05
"""Whole numbers are erased as classes too, if the predictor of those classes has this R^2."""
_MOST_CLASSES = 32
_FEWEST_ROWS = 20
"""Only the largest classes, and only those with this many rows, get a map of their own."""


@dataclass(frozen=True)
class Settings:
    kernel: str = "auto"
    bandwidth: float | None = None
    epochs: int | None = None
    batch_size: int = 256
    lr: float = 2.5e-3
    without: tuple[str, ...] = ()
    """The steps and loss terms that benchmarks/ablation.py leaves out, by name."""


class Classes(NamedTuple):
    """The classes of one concept that are large enough for a map of their own."""

    owners: Tensor  # (c,) their columns in `Context.assignments`
    members: Tensor  # (n, c) how far each row is in each class, by its label where it has one
    assignments: Tensor  # (n, c) the same as predicted, which is all that `apply` will know


@dataclass(frozen=True, eq=False)
class Context:
    problem: Problem
    settings: Settings
    targets: list[Target]
    predictors: list[Predictor]
    assignments: Tensor  # (n, r) the predicted classes of every concept, side by side
    predictions: Tensor  # (n, m) the predicted targets, side by side
    tasks: Tensor | None  # (n, t) the predicted tasks that are to be preserved
    sphere: Sphere | None  # the sphere that the input lies on, if there is one
    matches: Matches | None

    @staticmethod
    def of(problem: Problem, settings: Settings) -> Context:
        """Train a predictor for each concept and each task."""
        checked = problem.validation_slice(_VALIDATION_SHARE)
        targets = [
            make_target(problem, concept, settings.kernel, settings.bandwidth)
            for concept in problem.concepts
        ]
        predictors = [fit_predictor(problem, target, checked) for target in targets]
        problem.notes["validation_r2"] = [predictor.validation_r2 for predictor in predictors]
        for codes in filter(None, (concept.as_classes() for concept in problem.concepts)):
            target = make_target(problem, codes, "auto", None)
            predictor = fit_predictor(problem, target, checked)
            if predictor.validation_r2 > _READABLE_CODES:
                targets.append(target)
                predictors.append(predictor)
        wanted = [make_target(problem, task, "auto", None) for task in problem.preserve]
        tasks = [fit_predictor(problem, task, checked).predictions for task in wanted]
        if problem.spares_tasks:
            spared = torch.cat([task.values for task in wanted], 1)
            targets = [replace(t, values=_unexplained(t.values, spared)) for t in targets]
            predictors = [_apart_from(predictor, spared) for predictor in predictors]
        return Context(
            problem=problem,
            settings=settings,
            targets=targets,
            predictors=predictors,
            assignments=torch.cat([predictor.assignments for predictor in predictors], 1),
            predictions=torch.cat([predictor.predictions for predictor in predictors], 1),
            tasks=torch.cat(tasks, 1) if tasks else None,
            sphere=_sphere(problem),
            matches=Matches.of(problem.matches),
        )

    @property
    def labels(self) -> Tensor:
        """Return the (n, c) classes and ranks of every concept, side by side."""
        return torch.cat([target.values[:, : target.plain] for target in self.targets], 1)

    @property
    def validation_r2(self) -> float:
        """Return how well the most readable concept is predicted."""
        return max(predictor.validation_r2 for predictor in self.predictors)

    def large_classes(self, rows: Tensor | slice = slice(None)) -> Iterator[Classes]:
        """Yield each concept's large classes among the given rows."""
        first = 0
        for predictor in self.predictors:
            members = predictor.members[rows]
            counts, largest = members.sum(0).topk(min(members.shape[1], _MOST_CLASSES))
            large = largest[counts >= _FEWEST_ROWS]
            if len(large):
                assignments = predictor.assignments[rows]
                yield Classes(large + first, members[:, large], assignments[:, large])
            first += members.shape[1]

    def apply(self, stage: Stage, z: Tensor) -> None:
        """Pass z through a stage in place. It goes in blocks, which bounds the memory."""
        size = _BLOCK_VALUES // max(z.shape[1], 512)
        blocks = (each.split(size) for each in (z, self.problem.x, self.assignments))
        for block, x, assignments in zip(*blocks, strict=True):
            block.copy_(stage(block, Origin(x, torch.empty(0), [assignments])))


def _unexplained(values: Tensor, tasks: Tensor) -> Tensor:
    """Return the values less what the centred (n, t) labels of the tasks explain of them."""
    return values - tasks @ ridge(tasks, values)


def _apart_from(predictor: Predictor, tasks: Tensor) -> Predictor:
    """Make the classes differ only as they do among the rows that agree in every task."""
    members = _unexplained(predictor.members, tasks).clamp_min(0)
    predictions = _unexplained(predictor.predictions, tasks)
    return replace(predictor, members=members, predictions=predictions)


def _sphere(problem: Problem) -> Sphere | None:
    """Return the sphere about the input's origin, if the rows all have one length."""
    lengths = torch.linalg.vector_norm(problem.x - problem.zero, dim=1)
    radius = lengths.median()
    scatter = (lengths - radius).abs().quantile(0.99)
    # Rows far from the origin also have nearly one length, but theirs varies by their scale.
    return Sphere(problem.zero, radius) if scatter < 0.01 * radius and scatter < 0.3 else None
