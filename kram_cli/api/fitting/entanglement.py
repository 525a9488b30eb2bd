"""How much of a concept the labels of a preserved task give away by themselves."""

import numpy as np

from kram_cli.core.criteria import Criteria
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.data.splits import factorize

_FEWEST_ROWS = 40
_DECILES = np.arange(1, 10) / 10


def allowed_by_tasks(rows: Dataset, criteria: Criteria) -> dict[str, float]:
    """Return the leakage that the tasks give each concept, where that is over its limit."""
    allowed = {}
    for concept in rows.concepts:
        for part, limit in criteria.with_parts(concept):
            leakage = max((_revealed(task, part) for task in rows.tasks), default=0.0)
            if leakage > limit:
                allowed[part.name] = leakage
    return allowed


def _revealed(task: Concept, concept: Concept) -> float:
    """Return the concept's leakage to a lookup table on the task's labels.

    The table is learnt on the even rows and scored on the odd ones.
    """
    rows = task.labelled & concept.labelled
    if rows.sum() < _FEWEST_ROWS:
        return 0.0
    values = concept.values[rows]
    if concept.categorical:
        codes = factorize(values)
        values = np.eye(codes.max() + 1, dtype=np.float32)[codes]
    values = values[:, values[::2].std(0) * values[1::2].std(0) > 0]
    if values.shape[1] < (2 if concept.categorical else 1):
        return 0.0
    keys = [task.values[rows]]
    if not task.categorical:
        keys = [np.searchsorted(np.quantile(each, _DECILES), each) for each in task.values[rows].T]
    return max(_lookup_leakage(key, values, concept.categorical) for key in keys)


def _lookup_leakage(keys: np.ndarray, values: np.ndarray, one_hot: bool) -> float:
    known = values[::2]
    tested = values[1::2]
    sums = np.zeros((keys.max() + 1, values.shape[1]))
    np.add.at(sums, keys[::2], known)
    counts = np.bincount(keys[::2], minlength=len(sums))[:, None]
    predicted = ((sums + known.mean(0)) / (counts + 1))[keys[1::2]]
    if not one_hot:
        return float((1 - np.square(predicted - tested).mean(0) / tested.var(0)).max())
    right = tested[np.arange(len(tested)), (predicted / known.mean(0)).argmax(1)]
    recalls = tested.T @ right / tested.sum(0)
    return float((recalls.sum() - 1) / (len(recalls) - 1))
