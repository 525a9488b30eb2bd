"""A small network that predicts a concept from a row, since `apply` has no labels."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.core.linalg import k_means, squared_distances
from kram_cli.erasers.kram.targets import Target, class_columns
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import ClassPredictor
from kram_cli.erasers.training import AdamW, Schedule, learning_rate

HIDDEN = 256  # units in each network: more gained nothing
_LR = 5e-3  # high, since the weights are averaged over the steps
_DROPOUT = 0.2  # or it memorises noisy labels before it learns the concept
_CLUSTERS = 8  # classes for a number or vector: each still has rows for a covariance
_CONFIDENCE = 0.96  # the mean weight on the likeliest class: nearly hard, but continuous
_LABEL_SHARE = 0.25  # in the predictions: a network that sees labels alone memorises their noise
_BATCH = 256
_MOST_STEPS = 3000
_CHECK_EVERY = 20
_PATIENCE = 6


@dataclass(frozen=True, eq=False)
class Predictor:
    classifier: ClassPredictor
    assignments: Tensor  # (n, r) what the classifier gives for the training rows
    members: Tensor  # (n, r) the same, with a row's true class in its place where that is known
    predictions: Tensor  # (n, m) the target's columns, moved a little toward the labels
    validation_r2: float  # the share of the target's variance that it explains on validation rows


def fit_predictor(problem: Problem, target: Target, checked: np.ndarray) -> Predictor:
    """Train until the loss on the `checked` rows stops falling, and keep the best weights."""
    labelled = target.labelled.cpu().numpy()
    train, test = (torch.from_numpy(np.flatnonzero(labelled & s)) for s in (~checked, checked))
    if min(len(train), len(test)) < 2:
        train = test = torch.from_numpy(np.flatnonzero(labelled))
    test = test[:4000].to(problem.x.device)
    network = _train(problem, target, train, test)
    scores = torch.cat([network.scores(block) for block in problem.x.split(8192)])
    if target.shares is None:
        predictions = scores
        classifier = _assign_by_cluster(problem, network, scores, _CLUSTERS)
    else:
        predictions = class_columns(scores.softmax(1), target.shares)
        classifier = _assign_by_class(network, scores, target.shares, _CONFIDENCE)
    truth = target.values
    validation_r2 = 1 - (predictions - truth)[test].square().sum() / truth[test].square().sum()
    predictions = torch.lerp(predictions, truth, _LABEL_SHARE * target.labelled[:, None])
    assignments = torch.cat([classifier.assign(block) for block in problem.x.split(8192)])
    return Predictor(
        classifier=classifier,
        assignments=assignments,
        members=_members(target, assignments),
        predictions=predictions - predictions.mean(0),
        validation_r2=max(0.0, float(validation_r2)),
    )


def _members(target: Target, assignments: Tensor) -> Tensor:
    """Return each row's class as its label tells it, or as predicted where it has none.

    A number has no classes but the predicted ones.
    """
    if target.codes is None:
        return assignments
    known = torch.zeros_like(assignments).scatter_(1, target.codes[:, None], 1)
    return torch.where(target.labelled[:, None], known, assignments)


def _train(problem: Problem, target: Target, train: Tensor, test: Tensor) -> ClassPredictor:
    x, (width, outputs) = problem.x, (problem.x.shape[1], target.values.shape[1])
    weights = [
        problem.randn(width, HIDDEN) / math.sqrt(3 * width),
        problem.randn(HIDDEN),
        problem.randn(HIDDEN) / math.sqrt(3 * width),
        problem.randn(HIDDEN, outputs) / math.sqrt(30 * HIDDEN),
        x.new_zeros(outputs) if target.shares is None else target.shares.log(),
    ]
    averages = [weight.clone() for weight in weights]
    network = ClassPredictor(*(w.requires_grad_() for w in weights))
    averaged = ClassPredictor(*averages)
    optimiser, noise = AdamW(weights, decay=0.1), problem.device_generator()

    def loss(scores: Tensor, rows: Tensor) -> Tensor:
        if target.codes is None:
            return (scores - target.values[rows]).square().sum(1).mean()
        return functional.cross_entropy(scores, target.codes[rows])

    best, best_step, kept, boost = math.inf, 0, averages, 1 / (1 - _DROPOUT)
    lr = learning_rate(_LR, width)
    schedule = Schedule.of(problem, train, _BATCH, None, _MOST_STEPS)
    for step, (batch, _) in enumerate(schedule.run("Learning the concept", optimiser), 1):
        rows = batch.to(x.device)
        hidden = network.hidden(x[rows])
        alive = torch.rand(hidden.shape, generator=noise, device=x.device) > _DROPOUT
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
    return ClassPredictor(*kept)


def _assign_by_class(
    network: ClassPredictor, scores: Tensor, shares: Tensor, wanted: float
) -> ClassPredictor:
    prior = shares.log() / 2  # taken out, or a rare class would seldom get a row
    sample, sharpness = scores[:: max(1, len(scores) // 4000)] - prior, 0.5
    while sharpness < 4 and (sample * sharpness).softmax(1).amax(1).mean() < wanted:
        sharpness *= 1.2
    bias = (network.second_bias - prior) * sharpness
    return replace(network, second=network.second * sharpness, second_bias=bias)


def _assign_by_cluster(
    problem: Problem, network: ClassPredictor, scores: Tensor, count: int
) -> ClassPredictor:
    """Assign softly to clusters of the prediction. -|s - c|^2 / w is linear in s, up to s^2."""
    centres = k_means(scores[problem.permutation(len(scores))[:20_000]], count)
    width = 2 * squared_distances(scores, centres).amin(1).mean() + 1e-3 * scores.var(0).sum()
    weight = 2 * centres.T / (width + 1e-12)
    bias = network.second_bias @ weight - centres.square().sum(1) / (width + 1e-12)
    return replace(network, second=network.second @ weight, second_bias=bias)
