"""The default method's stages in order, and how the strength sets each."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kram_cli.erasers.kram import fold
from kram_cli.erasers.kram.predictor import fit_predictor
from kram_cli.erasers.kram.refine import Folded, refine
from kram_cli.erasers.kram.targets import make_target
from kram_cli.erasers.linalg import squared_distances
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Blend, Noise, Origin, Sphere, Stage

_PRE = 1
_POST = 1
_NOISE = None
_PRESSURE = 1.0
_MIDDLE_NOISE = 0.3
_FULL_NOISE = 0.9
_NOISE_KEEPS = 0.78
"""At the default strength, noise alone must keep this share of a row's ten nearest neighbours."""


def fit(problem: Problem, *, strength: float, **settings: Any) -> list[Stage]:
    return Dial(problem, **settings).at(strength)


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
        z = problem.x
        for predictor in predictors:
            z = self._add(predictor.router, z)
        if _PRE == 2:
            z = self._add(fold.remove_linear(z, self._labels), z)
        self._routes, first = torch.cat(self._origin.routes, 1), 0
        z = self._add(fold.match_means(z, self._routes), z)
        for routes in self._origin.routes:
            z = self._add(fold.match_covariances(problem, z, routes, first), z)
            first += routes.shape[1]
        if _PRE == 1:
            z = self._add(fold.remove_linear(z, self._labels), z)

        guesses = torch.cat([predictor.guesses for predictor in predictors], 1)
        self._folded = Folded(z, guesses, torch.cat(tasks, 1) if tasks else None, _sphere(problem))
        skill = max(predictor.skill for predictor in predictors)
        self._noise = _affordable_noise(problem)
        self.debug = (round(skill,3), round(self._noise,3))
        self._seed = problem.new_seed()

    def _add(self, stage: Stage | None, z: Tensor) -> Tensor:
        if stage is None:
            return z
        self._stages.append(stage)
        return stage(z, self._origin)

    def at(self, strength: float) -> list[Stage]:
        problem = replace(self._problem, generator=torch.Generator().manual_seed(self._seed))
        pressure = float(np.interp(strength, [0, 0.2, 0.35, 0.5, 1], [0.03, 0.05, 0.25, 1, 2])) * _PRESSURE
        noise = float(np.interp(strength, [0, 0.5, 1], [0, self._noise, _FULL_NOISE]))
        noise = _NOISE or noise
        residual = refine(problem, self._folded, pressure, noise, **self._training)
        z = residual(self._folded.rows, self._origin)
        # Signal and noise together have the input's spread, so distances keep their scale.
        shrink = 1 / math.sqrt(1 + noise**2)
        gain = shrink * (z.var(0).mean() + 1e-12).rsqrt()
        stages = [*self._stages, replace(residual, gain=gain)]
        stages.append(fold.balance(z * gain, self._routes, self._labels * _POST))
        if strength < 0.2:
            stages.append(Blend(torch.tensor(strength / 0.2)))
        stages.append(Noise.seeded(torch.full((z.shape[1],), noise * shrink), problem.new_seed()))
        return [*stages, self._folded.sphere] if self._folded.sphere else stages


def _sphere(problem: Problem) -> Sphere | None:
    """The sphere about the input's origin that the rows lie on, if they all have one length."""
    lengths = torch.linalg.vector_norm(problem.x - problem.zero, dim=1)
    radius, scatter = lengths.median(), (lengths - lengths.median()).abs().quantile(0.99)
    # Rows far from the origin have nearly one length too, so compare with the spread as well.
    on_it = scatter < 0.01 * radius and scatter < 0.01 * problem.x.shape[1] ** 0.5 and scatter < 0.3
    return Sphere(problem.zero, radius) if on_it else None


def _affordable_noise(problem: Problem) -> float:
    """The most noise that costs few neighbours. Narrow or evenly spread rows can bear little."""
    rows = problem.x[problem.permutation(len(problem.x))[:2000]]
    rows = rows.unique(dim=0)
    draws, k = problem.randn(*rows.shape), min(11, len(rows))

    def nearest(z: Tensor) -> Tensor:
        return squared_distances(z[:500], z).topk(k, largest=False).indices[:, 1:]

    before, noise = nearest(rows), _MIDDLE_NOISE
    while noise > 0.05:
        kept = (nearest(rows + noise * draws)[:, :, None] == before[:, None]).any(2)
        if kept.float().mean() >= _NOISE_KEEPS:
            break
        noise *= 0.9
    return noise
