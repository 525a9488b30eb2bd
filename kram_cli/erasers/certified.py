"""Each row becomes the centre of one of a few cells, which every class fills alike.

Nothing here proves anything: `measure/bound.py` does, from rows that this module never sees.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.core.errors import KramError
from kram_cli.core.limits import FEWEST_IN_A_CELL
from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import strata_of
from kram_cli.erasers.binning import as_classes
from kram_cli.erasers.kram.predictor import fit_predictor
from kram_cli.erasers.kram.targets import make_target
from kram_cli.erasers.kram.transport import match_means
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Cell, ClassPredictor, Origin, Stage

_FOLDS = 3
_BINS = 8
_TASK_WEIGHT = 0.7
"""Of a task's prediction beside the unit row. Less loses the task, and more loses neighbours."""
_TASK_SHARPNESS = 0.5
"""Softer predictions keep their order, so that balancing moves the least certain rows first."""
_TRUTH = 0.5
"""The labels' share in what is balanced. The rest is their prediction, which has no label noise."""
_LLOYD_STEPS = 20
_TEMPERATURES = (0.04, 0.03, 0.02, 0.015, 0.01)
"""Of the soft assignment under which biases are set, falling toward the hard one that is served."""
_BIAS_STEPS = 40


def fit(problem: Problem, *, cells: int) -> list[Stage]:
    return prepare(problem)(cells)


def prepare(problem: Problem) -> Callable[[int], list[Stage]]:
    """Do the work that every number of cells shares."""
    x, strata = problem.x, strata_of(problem.concepts)
    rng = np.random.default_rng(problem.new_seed())
    folds = splits.folds(problem.units, strata, _FOLDS, rng)
    classes = as_classes(problem, _BINS)
    task_classes = as_classes(replace(problem, concepts=problem.preserve), _BINS)
    concepts = [_cross_fitted(problem, codes, folds, 1) for codes in classes]
    tasks = [_cross_fitted(problem, codes, folds, _TASK_SHARPNESS) for codes in task_classes]
    assignments = torch.cat([assignments for _, assignments in concepts], 1)
    shift = match_means(x, assignments)
    points = [functional.normalize(x - assignments @ shift.offsets)]
    points += [_TASK_WEIGHT * (each - each.mean(0)) for _, each in tasks]
    stages: list[Stage] = [classifier for classifier, _ in concepts]
    stages += [shift, *(classifier for classifier, _ in tasks)]
    members = torch.cat([*map(_indicators, problem.concepts)], 1).to(x.device)
    task_means = torch.cat([x.new_zeros(0), *(each.mean(0) for _, each in tasks)])
    space = _Space(
        problem, stages, torch.cat(points, 1), assignments, members, task_means, len(concepts)
    )
    return partial(_finish, space, problem.new_seed())


@dataclass(frozen=True, eq=False)
class _Space:
    problem: Problem
    stages: list[Stage]
    points: Tensor  # (n, d + t) unit rows less their class's mean, then the tasks' predictions
    assignments: Tensor  # (n, r) of every concept, from networks that did not train on the row
    members: Tensor  # (n, m) 1 where a row is in a class or bin that is to be balanced
    task_means: Tensor  # (t,)
    classifiers: int


def _cross_fitted(
    problem: Problem, codes: np.ndarray, folds: np.ndarray, sharpness: float
) -> tuple[ClassPredictor, Tensor]:
    """The mean of several networks as one, and assignments that are like a new row's."""
    levels = tuple(map(str, range(codes.max() + 1)))
    target = make_target(problem, Concept("", "categorical", codes, levels, ()), "auto", None)
    networks = [fit_predictor(problem, target, folds == i).classifier for i in range(_FOLDS)]
    scores = problem.x.new_empty(len(codes), len(levels))
    for index, network in enumerate(networks):
        rows = torch.from_numpy(folds == index).to(scores.device)
        scores[rows] = network.scores(problem.x[rows])
    first, length, bias, second, last = zip(*(n.tensors().values() for n in networks), strict=True)
    share = sharpness / _FOLDS
    hidden = torch.cat(first, 1), torch.cat(length), torch.cat(bias)
    classifier = ClassPredictor(
        *hidden, share * torch.cat(second), share * torch.stack(last).sum(0)
    )
    return classifier, functional.threshold((sharpness * scores).softmax(1), 1e-12, 0.0)


def _indicators(concept: Concept) -> Tensor:
    """(n, m) for classes, or for the lower, middle and upper values of each coordinate."""
    known, values = concept.labelled, concept.values
    if concept.categorical:
        inside = values[:, None] == np.unique(values[known])
    else:
        low, high = np.quantile(values[known], [1 / 3, 2 / 3], axis=0)
        inside = np.hstack([values < low, (low <= values) & (values <= high), values > high])
    inside &= known[:, None]
    return torch.from_numpy(inside[:, inside.any(0)]).float()


def _finish(space: _Space, seed: int, cells: int) -> list[Stage]:
    problem = replace(space.problem, generator=torch.Generator().manual_seed(seed))
    width = problem.x.shape[1]
    keys, biases = _balanced_clusters(
        space, space.points[problem.permutation(len(problem.x))[:cells]]
    )
    # A row's assignments sum to 1, so the tasks' means can be subtracted from every class.
    task_keys = _TASK_WEIGHT * keys[width:]
    affinity = torch.cat([biases - space.task_means @ task_keys / space.classifiers, task_keys])
    return [*space.stages, _with_centres(problem, space.stages, keys[:width], affinity)]


def _balanced_clusters(space: _Space, seeds: Tensor) -> tuple[Tensor, Tensor]:
    """Spherical k-means with a bias for each pair of a predicted class and a cell.

    Returns the (d + t, k) unit centres and the (r, k) biases. As in Sinkhorn's method, a bias
    falls while that class has more than its share of that cell.
    """
    points, assignments, members = space.points, space.assignments, space.members
    keys, biases = functional.normalize(seeds).T, points.new_zeros(assignments.shape[1], len(seeds))
    for _ in range(_LLOYD_STEPS):
        keys = _moved(keys, points, points @ keys)
    known = members.amax(1, keepdim=True)
    in_class = (assignments.T @ members) / (assignments.T @ known + 1e-6)
    weights = functional.normalize(
        torch.lerp(assignments @ in_class, members, _TRUTH * known), 1, 0
    )
    influence = functional.normalize(assignments.T @ weights, 1) / space.classifiers
    for done, temperature in enumerate(_TEMPERATURES):
        space.problem.progress("Balancing the cells", done / len(_TEMPERATURES))
        if done:
            keys = _moved(keys, points, points @ keys + assignments @ biases)
        scores = points @ keys / temperature
        for _ in range(_BIAS_STEPS):
            logits = torch.addmm(scores, assignments, biases, alpha=1 / temperature)
            odds = logits.sub_(logits.amax(1, keepdim=True)).clamp_min_(-30).exp_()
            shares = (weights / odds.sum(1, keepdim=True)).T @ odds + 0.01 / len(seeds)
            biases -= temperature * influence @ (shares / shares.mean(0)).log()
    return keys, biases


def _moved(keys: Tensor, points: Tensor, scores: Tensor) -> Tensor:
    """One of Lloyd's steps. A cell with no rows stays where it is."""
    return functional.normalize((1e-3 * keys.T).index_add(0, scores.argmax(1), points)).T


def _with_centres(
    problem: Problem, stages: Sequence[Stage], keys: Tensor, affinity: Tensor
) -> Cell:
    """Each centre is the mean of the distinct rows that its cell is served. Small cells close."""
    z = x = problem.x[problem.distinct_rows()]
    if len(x) < FEWEST_IN_A_CELL:
        raise KramError(
            f"A cell is the mean of at least {FEWEST_IN_A_CELL} distinct training rows, and there "
            f"are {len(x)}. Give more rows."
        )
    origin = Origin(x, torch.empty(0), [])
    for stage in stages:
        z = stage(z, origin)
    while True:
        index = Cell(keys, affinity, x[:0]).index(z, origin)
        sizes = torch.bincount(index, minlength=keys.shape[1])
        if not (small := int((sizes < FEWEST_IN_A_CELL).sum())):
            sums = x.new_zeros(len(sizes), x.shape[1]).index_add(0, index, x)
            return Cell(keys, affinity, sums / sizes[:, None])
        kept = sizes.argsort(stable=True)[(small + 1) // 2 :]
        keys, affinity = keys[:, kept], affinity[:, kept]
