"""The default method's stages in order, and how the strength sets each."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kram_cli.erasers.kram import fold, noise
from kram_cli.erasers.kram.pairing import Pairing
from kram_cli.erasers.kram.predictor import fit_predictor
from kram_cli.erasers.kram.refine import Folded, refine
from kram_cli.erasers.kram.targets import make_target
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Blend, Noise, Origin, Sphere, Stage

_PRESSURES: dict[float, float] = {0: 0.03, 0.2: 0.15, 0.35: 0.8, 0.5: 1.8, 1: 3}
"""By strength, the refiner's weight on the concept against the neighbours."""
_AMOUNTS: dict[float, float] = {0.3: 0, 0.5: 0.45, 1: 1.1}
"""By strength, how much of a partner a row takes at most."""
_NEEDS: dict[float, float] = {0.05: 0, 0.35: 1}
"""The share of that, by the predictor's R^2: a faint concept has no clusters to pair."""
_ROOM: dict[float, float] = {32: 0, 100: 0.5, 384: 1}
"""And by width: in few dimensions, a partner leaves marks of its own that a probe can read."""
_BLOCK_VALUES = 2**23
_WHOLE_WAY = 0.2
"""Below this strength, rows go only part of the way."""


def fit(problem: Problem, *, strength: float, **settings: Any) -> list[Stage]:
    return prepare(problem, **settings)(strength)


def prepare(problem: Problem, **settings: Any) -> Callable[[float], list[Stage]]:
    """Do the work that every strength shares. The result finishes an eraser of any strength."""
    return Dial(problem, **settings).at


class Dial:
    """The work that every strength shares, from which `at` finishes an eraser of any strength."""

    def __init__(
        self, problem: Problem, *, kernel: str, bandwidth: float | None, **training: Any
    ) -> None:
        self._problem, self._training = problem, training
        checked = problem.validation_slice(0.125)
        targets = [make_target(problem, c, kernel, bandwidth) for c in problem.concepts]
        predictors = [fit_predictor(problem, target, checked) for target in targets]
        tasks = [
            fit_predictor(problem, make_target(problem, task, "auto", None), checked).guesses
            for task in problem.preserve
        ]
        self._labels = torch.cat([t.values[:, : t.plain] for t in targets], 1)
        self._origin = Origin(problem.x, torch.empty(0), [])
        self._stages: list[Stage] = []

        problem.progress("Folding", 0)
        for predictor in predictors:
            self._stages.append(predictor.router)
            predictor.router(problem.x, self._origin)
        self._routes, first, z = torch.cat(self._origin.routes, 1), 0, problem.x.clone()
        self._add(fold.match_means(z, self._routes), z)
        for routes in self._origin.routes:
            self._add(fold.match_covariances(problem, z, routes, first), z)
            first += routes.shape[1]
        self._add(fold.remove_linear(z, self._labels), z)

        guesses = torch.cat([predictor.guesses for predictor in predictors], 1)
        if not (sphere := _sphere(problem)):
            self._add(fold.match_lengths(z, guesses), z)
        self._folded = Folded(z, guesses, torch.cat(tasks, 1) if tasks else None, sphere)
        self._pairing = Pairing.of(problem, targets, self._routes, guesses)
        self._skill = max(predictor.skill for predictor in predictors)
        self._noises = noise.levels(problem, self._skill)
        self._seed = problem.new_seed()

    def _add(self, stage: Stage | None, z: Tensor) -> None:
        if stage is not None:
            self._stages.append(stage)
            self._overwrite(z, stage)

    def _overwrite(self, z: Tensor, stage: Stage) -> None:
        """Pass z through a stage in blocks, so that the stage's temporaries stay small."""
        size, origin = _BLOCK_VALUES // z.shape[1], self._origin
        for start in range(0, len(z), size):
            rows = slice(start, start + size)
            part = Origin(origin.rows[rows], origin.hashes, [each[rows] for each in origin.routes])
            z[rows] = stage(z[rows], part)

    def at(self, strength: float) -> list[Stage]:
        problem = replace(self._problem, generator=torch.Generator().manual_seed(self._seed))
        z = self._folded.rows.clone()
        need = _between(_NEEDS, self._skill) * _between(_ROOM, z.shape[1])
        rounds = self._pairing.rounds(problem, z, need * _between(_AMOUNTS, strength))
        for stage in rounds:
            self._overwrite(z, stage)
        folded = replace(self._folded, rows=z)
        pressure, sigma = (_between(table, strength) for table in (_PRESSURES, self._noises))
        residual = refine(problem, folded, pressure, sigma, **self._training)
        self._overwrite(z, residual)
        # Signal and noise together have the input's spread, so distances keep their scale.
        shrink = 1 / math.sqrt(1 + sigma**2)
        gain = shrink * (z.var(0).mean() + 1e-12).rsqrt()
        balance = fold.balance(z.mul_(gain), self._routes, self._labels)
        stages = [*self._stages, *rounds, replace(residual, gain=gain), balance]
        self._overwrite(z, balance)
        # Keeping neighbours brings lengths back, and the refiner's adversary hardly sees them.
        if not folded.sphere and (lengths := fold.match_lengths(z, folded.concepts)):
            stages.append(lengths)
            self._overwrite(z, lengths)
        if strength < _WHOLE_WAY:
            stages.append(Blend(torch.tensor(strength / _WHOLE_WAY)))
        level = not folded.sphere and noise.may_level(z, folded.concepts)
        stages.append(Noise.seeded(sigma * shrink, z.shape[1], problem.new_seed(), level))
        return [*stages, folded.sphere] if folded.sphere else stages


def _between(table: dict[float, float], at: float) -> float:
    return float(np.interp(at, list(table), list(table.values())))


def _sphere(problem: Problem) -> Sphere | None:
    """The sphere about the input's origin that the rows lie on, if they all have one length."""
    lengths = torch.linalg.vector_norm(problem.x - problem.zero, dim=1)
    radius = lengths.median()
    scatter = (lengths - radius).abs().quantile(0.99)
    # Rows far from the origin also have nearly one length, but theirs varies by about the spread.
    return Sphere(problem.zero, radius) if scatter < 0.01 * radius and scatter < 0.3 else None
