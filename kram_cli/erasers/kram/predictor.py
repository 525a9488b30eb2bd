"""A small network that guesses a concept from a row: the label that apply will not have."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.erasers.kram.settings import DEFAULTS, Settings
from kram_cli.erasers.kram.targets import Target, class_columns
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Router
from kram_cli.erasers.training import AdamW, Schedule, learning_rate, send
from kram_cli.linalg import k_means, squared_distances

_BATCH = 256
_MOST_STEPS = 3000
_CHECK_EVERY = 20
_PATIENCE = 6


@dataclass(frozen=True, eq=False)
class Predictor:
    router: Router
    guesses: Tensor  # (n, m) the target's columns as predicted, moved a little toward the labels
    skill: float  # the share of the target's variance that it explains on the validation slice


def fit_predictor(
    problem: Problem, target: Target, checked: np.ndarray, settings: Settings = DEFAULTS
) -> Predictor:
    """Train until the loss on the `checked` rows stops falling, and keep the best weights."""
    labelled = target.labelled.cpu().numpy()
    train, test = (torch.from_numpy(np.flatnonzero(labelled & s)) for s in (~checked, checked))
    if min(len(train), len(test)) < 2:
        train = test = torch.from_numpy(np.flatnonzero(labelled))
    test = test[:4000].to(problem.x.device)
    network = _train(problem, target, train, test, settings)
    scores = torch.cat([network.scores(block) for block in problem.x.split(8192)])
    if target.shares is None:
        guesses, router = scores, _route_by_cluster(problem, network, scores, settings.clusters)
    else:
        guesses = class_columns(scores.softmax(1), target.shares)
        router = _route_by_class(network, scores, target.shares, settings.decisiveness)
    truth = target.values
    skill = 1 - (guesses - truth)[test].square().sum() / truth[test].square().sum()
    guesses = torch.lerp(guesses, truth, settings.truth_in_guesses * target.labelled[:, None])
    return Predictor(router, guesses - guesses.mean(0), max(0.0, float(skill)))


def _train(
    problem: Problem, target: Target, train: Tensor, test: Tensor, settings: Settings
) -> Router:
    x, (width, outputs) = problem.x, (problem.x.shape[1], target.values.shape[1])
    weights = [
        problem.randn(width, settings.hidden) / math.sqrt(3 * width),
        problem.randn(settings.hidden),
        problem.randn(settings.hidden) / math.sqrt(3 * width),
        problem.randn(settings.hidden, outputs) / math.sqrt(30 * settings.hidden),
        x.new_zeros(outputs) if target.shares is None else target.shares.log(),
    ]
    averages = [weight.clone() for weight in weights]
    network, averaged = Router(*(w.requires_grad_() for w in weights)), Router(*averages)
    optimiser, noise = AdamW(weights, decay=0.1), problem.device_generator()

    def loss(scores: Tensor, rows: Tensor) -> Tensor:
        if target.codes is None:
            return (scores - target.values[rows]).square().sum(1).mean()
        return functional.cross_entropy(scores, target.codes[rows])

    best, best_step, kept, boost = math.inf, 0, averages, 1 / (1 - settings.dropout)
    lr = learning_rate(settings.predictor_lr, width)
    schedule = Schedule.of(problem, train, _BATCH, None, _MOST_STEPS)
    for step, (batch, _) in enumerate(schedule.run("Learning the concept", optimiser), 1):
        rows = send(batch, x.device)
        hidden = network.hidden(x[rows])
        alive = torch.rand(hidden.shape, generator=noise, device=x.device) > settings.dropout
        scores = torch.addmm(weights[4], hidden * alive, weights[3], alpha=boost)
        optimiser.descend(loss(scores, rows), lr)
        with torch.no_grad():
            torch._foreach_lerp_(averages, weights, max(0.03, 2 / (step + 1)))
        if step % _CHECK_EVERY:
            continue
        error = float(loss(averaged.scores(x[test]), test))
        if error < best - 1e-3:
            best, best_step, kept = error, step, [average.clone() for average in averages]
        elif step - best_step >= max(_PATIENCE * _CHECK_EVERY, len(train) / _BATCH):
            break
    return Router(*kept)


def _route_by_class(network: Router, scores: Tensor, shares: Tensor, wanted: float) -> Router:
    prior = shares.log() / 2  # taken out, or a rare class would seldom get a row
    sample, sharpness = scores[:: max(1, len(scores) // 4000)] - prior, 0.5
    while sharpness < 4 and (sample * sharpness).softmax(1).amax(1).mean() < wanted:
        sharpness *= 1.2
    bias = (network.second_bias - prior) * sharpness
    return replace(network, second=network.second * sharpness, second_bias=bias)


def _route_by_cluster(problem: Problem, network: Router, scores: Tensor, count: int) -> Router:
    """Route softly among clusters of the prediction. -|s - c|^2 / w is linear in s, up to s^2."""
    centres = k_means(scores[problem.permutation(len(scores))[:20_000]], count)
    width = 2 * squared_distances(scores, centres).amin(1).mean() + 1e-3 * scores.var(0).sum()
    weight = 2 * centres.T / (width + 1e-12)
    bias = network.second_bias @ weight - centres.square().sum(1) / (width + 1e-12)
    return replace(network, second=network.second @ weight, second_bias=bias)
