"""Each row becomes the centre of one of a few cells, which every class fills alike.

The idea is FARE's (Jovanovic et al., 2023): on few distinct vectors the best attacker is a table
from cell to class, whose score can be bounded. The cells are spherical k-means clusters of the
rows less their predicted class's mean. This module proves nothing: `api/fitting/certification.py`
bounds the leakage on rows that this module never sees.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.core.errors import KramError
from kram_cli.core.limits import FEWEST_IN_A_CELL
from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import strata_of
from kram_cli.erasers.kram.linear import match_means
from kram_cli.erasers.kram.predictor import fit_predictor
from kram_cli.erasers.kram.targets import make_target
from kram_cli.erasers.problem import Problem, as_classes
from kram_cli.erasers.stages import Cell, ClassPredictor, Origin, Stage

_FOLDS = 3
_BINS = 8
_TASK_WEIGHT = 0.7  # beside the unit row: less loses the task, and more loses neighbours
_TASK_SHARPNESS = 0.5  # soft, so that balancing moves the least certain rows first
_LABEL_SHARE = 0.5  # of what is balanced; the rest is the prediction, which has no label noise
_LLOYD_STEPS = 20
_TEMPERATURES = (0.04, 0.03, 0.02, 0.015, 0.01)  # falling toward the hard choice that is served
_BIAS_STEPS = 40
_FEWEST_IN_A_KEY = 5  # a cell's key is a mean of rows too, and the model file holds it


def prepare(problem: Problem) -> Callable[[int], list[Stage]]:
    """Do the work that every number of cells shares."""
    x = problem.x
    if (distinct := len(problem.distinct_rows())) < FEWEST_IN_A_CELL:
        raise KramError(
            f"A cell is the mean of at least {FEWEST_IN_A_CELL} distinct training rows, and there "
            f"are {distinct}. Give more rows."
        )
    rng = np.random.default_rng(problem.new_seed())
    folds = splits.folds(problem.units, strata_of(problem.concepts), _FOLDS, rng)
    classes = as_classes(problem, _BINS)
    task_classes = as_classes(replace(problem, concepts=problem.preserve), _BINS)
    concepts = [_cross_fitted(problem, codes, folds, 1) for codes in classes]
    tasks = [_cross_fitted(problem, codes, folds, _TASK_SHARPNESS) for codes in task_classes]
    assignments = torch.cat([each for _, each in concepts], 1)
    task_assignments = torch.cat([x[:, :0], *(each for _, each in tasks)], 1)
    task_means = task_assignments.mean(0)
    shift = match_means(x, assignments)
    unit_rows = functional.normalize(x - assignments @ shift.offsets)
    points = torch.cat([unit_rows, _TASK_WEIGHT * (task_assignments - task_means)], 1)
    stages = [*(stage for stage, _ in concepts), shift, *(stage for stage, _ in tasks)]
    seed = problem.new_seed()

    def with_cells(cells: int) -> list[Stage]:
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))
        seeds = points[order[: min(cells, distinct // FEWEST_IN_A_CELL)]]
        keys, biases = _balanced_clusters(problem, points, assignments, seeds)
        # A row's assignments sum to 1, so the tasks' means can be subtracted from every class.
        task_keys = _TASK_WEIGHT * keys[x.shape[1] :]
        affinity = torch.cat([biases - task_means @ task_keys / len(concepts), task_keys])
        return [*stages, _with_centres(problem, stages, keys[: x.shape[1]], affinity)]

    return with_cells


def _cross_fitted(
    problem: Problem, codes: np.ndarray, folds: np.ndarray, sharpness: float
) -> tuple[ClassPredictor, Tensor]:
    """Return the mean of one network for each fold, and each row's out-of-fold assignment."""
    levels = tuple(map(str, range(codes.max() + 1)))
    target = make_target(problem, Concept("", "categorical", codes, levels, ()), "auto", None)
    networks = [fit_predictor(problem, target, folds == i).classifier for i in range(_FOLDS)]
    scores = problem.x.new_empty(len(codes), len(levels))
    for index, network in enumerate(networks):
        rows = torch.from_numpy(folds == index).to(scores.device)
        scores[rows] = network.scores(problem.x[rows])
    classifier = ClassPredictor(
        first=torch.cat([each.first for each in networks], 1),
        first_length=torch.cat([each.first_length for each in networks]),
        first_bias=torch.cat([each.first_bias for each in networks]),
        second=sharpness / _FOLDS * torch.cat([each.second for each in networks]),
        second_bias=sharpness * torch.stack([each.second_bias for each in networks]).mean(0),
    )
    return classifier, functional.threshold((sharpness * scores).softmax(1), 1e-12, 0.0)


def _balanced_clusters(
    problem: Problem, points: Tensor, assignments: Tensor, seeds: Tensor
) -> tuple[Tensor, Tensor]:
    """Run spherical k-means with a bias for each pair of a predicted class and a cell.

    Return the (d + t, k) unit keys and the (r, k) biases. As in Sinkhorn's method, a bias falls
    while that class has more than its share of that cell.
    """
    keys = functional.normalize(seeds).T
    biases = points.new_zeros(assignments.shape[1], len(seeds))
    weights = _class_weights(problem, assignments)
    influence = functional.normalize(assignments.T @ weights, 1) / len(problem.concepts)
    for _ in range(_LLOYD_STEPS - 1):
        keys = _moved(keys, points, (points @ keys).argmax(1))
    for done, temperature in enumerate(_TEMPERATURES):
        problem.progress("Balancing the cells", done / len(_TEMPERATURES))
        cell = (points @ keys + assignments @ biases).argmax(1)
        keys = _moved(keys, points, cell)
        scores = points @ keys / temperature
        for _ in range(_BIAS_STEPS):
            logits = torch.addmm(scores, assignments, biases, alpha=1 / temperature)
            odds = logits.sub_(logits.amax(1, keepdim=True)).clamp_min_(-30).exp_()
            shares = (weights / odds.sum(1, keepdim=True)).T @ odds + 0.01 / len(seeds)
            biases -= temperature * influence @ (shares / shares.mean(0)).log()
    kept = torch.bincount(cell[problem.distinct_rows()], minlength=len(seeds)) >= _FEWEST_IN_A_KEY
    return keys[:, kept], biases[:, kept]


def _class_weights(problem: Problem, assignments: Tensor) -> Tensor:
    """Return (n, m): each row's share of each class or bin that the cells are to hold alike."""
    members = torch.cat([_indicators(each) for each in problem.concepts], 1).to(problem.x.device)
    known = members.amax(1, keepdim=True)
    in_class = (assignments.T @ members) / (assignments.T @ known + 1e-6)
    blended = torch.lerp(assignments @ in_class, members, _LABEL_SHARE * known)
    return functional.normalize(blended, p=1, dim=0)


def _indicators(concept: Concept) -> Tensor:
    """Return (n, m) for the classes, or for the lower, middle and upper values of a coordinate."""
    values = concept.values
    if concept.categorical:
        inside = values[:, None] == np.unique(values[concept.labelled])
    else:
        low, high = np.quantile(values[concept.labelled], [1 / 3, 2 / 3], axis=0)
        inside = np.hstack([values < low, (low <= values) & (values <= high), values > high])
    inside &= concept.labelled[:, None]
    return torch.from_numpy(inside[:, inside.any(0)]).float()


def _moved(keys: Tensor, points: Tensor, cell: Tensor) -> Tensor:
    """Take one of Lloyd's steps. A cell with no rows stays where it is."""
    return functional.normalize((1e-3 * keys.T).index_add(0, cell, points)).T


def _with_centres(
    problem: Problem, stages: Sequence[Stage], keys: Tensor, affinity: Tensor
) -> Cell:
    """Close the small cells, and give each other one the mean of its distinct rows as a centre."""
    z = x = problem.x[problem.distinct_rows()]
    origin = Origin(x, torch.empty(0), [])
    for stage in stages:
        z = stage(z, origin)
    while True:
        index = Cell(keys, affinity, x[:0]).index(z, origin)
        sizes = torch.bincount(index, minlength=keys.shape[1])
        small = int((sizes < FEWEST_IN_A_CELL).sum())
        if not small:
            sums = x.new_zeros(len(sizes), x.shape[1]).index_add(0, index, x)
            # The model holds the mean of all rows. Were the centres to add up to the mean of the
            # distinct rows, the difference would be the vector of a row that has copies.
            return Cell(keys, affinity, sums / sizes[:, None] - x.mean(0))
        kept = sizes.argsort(stable=True)[(small + 1) // 2 :]
        keys = keys[:, kept]
        affinity = affinity[:, kept]
