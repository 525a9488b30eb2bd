"""The two simplest baselines."""

import torch

from kram_cli.erasers.kram.predictor import fit_predictor
from kram_cli.erasers.kram.targets import make_target
from kram_cli.erasers.kram.transport import match_means
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Blank, Origin, SmoothNoise, Stage


def centre(problem: Problem) -> list[Stage]:
    """Subtract each class's mean, and keep the overall mean.

    New rows have no label, so the class is predicted. A number or a vector is predicted too, and
    the clusters of that prediction stand in for classes.
    """
    checked = problem.validation_slice(0.125)
    targets = (make_target(problem, concept, "auto", None) for concept in problem.concepts)
    classifiers = [fit_predictor(problem, target, checked).classifier for target in targets]
    origin = Origin(problem.x, torch.empty(0), [])
    for classifier in classifiers:
        classifier(problem.x, origin)
    return [*classifiers, match_means(problem.x, torch.cat(origin.assignments, 1))]


def random(problem: Problem) -> list[Stage]:
    """Keep no information: each row becomes noise. Equal rows stay equal."""
    x = problem.x
    return [Blank(), SmoothNoise.seeded(1.0, x.shape[1], problem.new_seed(), rows=x)]
