"""The baseline that practitioners try first: subtract each class's mean.

New rows have no label, so the class is predicted. A number or a vector is predicted too, and the
clusters of that prediction stand in for classes. The rows keep their overall mean.
"""

import torch

from kram_cli.erasers.kram.predictor import fit_predictor
from kram_cli.erasers.kram.targets import make_target
from kram_cli.erasers.kram.transport import match_means
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Origin, Stage


def fit(problem: Problem) -> list[Stage]:
    checked = problem.validation_slice(0.125)
    targets = (make_target(problem, concept, "auto", None) for concept in problem.concepts)
    classifiers = [fit_predictor(problem, target, checked).classifier for target in targets]
    origin = Origin(problem.x, torch.empty(0), [])
    for classifier in classifiers:
        classifier(problem.x, origin)
    return [*classifiers, match_means(problem.x, torch.cat(origin.assignments, 1))]
