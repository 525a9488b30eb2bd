"""The panel of probes.

A probe is a function of a view of the rows, some folds and a random generator. It trains on each
fold's training rows, and yields predictions for its held rows, once for each of its settings. It is
never given a test row's label.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from kram_cli.measure.probes.fold import Fold
from kram_cli.measure.probes.kernels import Predictions, leading, linear, quadratic, rbf
from kram_cli.measure.probes.neighbours import knn, spreading
from kram_cli.measure.probes.network import mlp
from kram_cli.measure.probes.trees import trees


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


WHITENED_LINEAR = Probe("linear-whitened", "whitened", linear)
LINEAR = (Probe("linear", "scaled", linear), WHITENED_LINEAR)
RBF = Probe("rbf", "scaled", partial(rbf, sharpness=(2, 6)))
MLP = Probe("mlp", "half_whitened", mlp)
TREES = Probe("trees", "binned", trees)
QUICK = (RBF, Probe("knn", "scaled", knn))
"""With the linear probes, these read nearly all that the panel reads in real embeddings."""
THOROUGH = (
    MLP,
    TREES,
    Probe("knn-whitened", "whitened", knn),
    Probe("quadratic", "whitened", quadratic),
    Probe("rbf-independent", "independent", leading),
)
"""Each of these reads some way of hiding a concept that all the others miss."""
TASK = (RBF, TREES, *LINEAR)
"""These learn a task, as opposed to a concept."""
SPREADING = Probe("label-spreading", "scaled", spreading)
