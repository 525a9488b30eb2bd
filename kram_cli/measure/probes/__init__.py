"""The panel of probes.

A probe is a function of a view of the rows, some folds and a random generator. It trains on each
fold's training rows, and yields predictions for its held rows, once for each of its settings. It is
never given a test row's label.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from kram_cli.measure.probes.fold import Fold
from kram_cli.measure.probes.kernels import Predictions, leading, linear, quadratic, rbf
from kram_cli.measure.probes.neighbours import knn, spreading


class Probe(NamedTuple):
    name: str
    view: str
    """The name of one of the `Views`."""
    run: Callable[[np.ndarray, Sequence[Fold], np.random.Generator], Predictions]


def side_probe(view: str) -> Probe:
    """Return the probe for some features that the attacker has besides the rows."""

    def run(x: np.ndarray, folds: Sequence[Fold], rng: np.random.Generator) -> Predictions:
        yield from linear(x, folds, rng)
        yield from rbf(x, folds, rng, sharpness=(1,), rows=3000)

    return Probe(view, view, run)


def _from_models(name: str, *arguments: Any) -> Any:
    """Import scikit-learn only when it is needed, and through one module, so on one thread."""
    return getattr(import_module("kram_cli.measure.probes.models"), name)(*arguments)


WHITENED_LINEAR = Probe("linear-whitened", "whitened", linear)
LINEAR = (Probe("linear", "scaled", linear), WHITENED_LINEAR)
RBF = Probe("rbf", "scaled", partial(rbf, sharpness=(2, 6)))
TREES = Probe("trees", "binned", partial(_from_models, "trees"))
QUICK = (RBF, Probe("knn", "scaled", knn))
"""With the linear probes, these read nearly all that the panel reads in real embeddings."""
THOROUGH = (
    Probe("mlp", "half_whitened", partial(_from_models, "mlp")),
    TREES,
    Probe("knn-whitened", "whitened", knn),
    Probe("quadratic", "whitened", quadratic),
    Probe("rbf-independent", "independent", leading),
)
"""Each of these reads some way of hiding a concept that all the others miss."""
TASK = (RBF, TREES, *LINEAR)
"""These learn a task, as opposed to a concept."""
SPREADING = Probe("label-spreading", "scaled", spreading)
