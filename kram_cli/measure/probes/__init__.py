"""The panel of probes.

A probe is a function of a view of the rows and a `Fold`. It trains on the fold's training rows
and yields predictions for the held rows, one for each of its settings. The caller chooses among
them on the validation rows, and a probe is never given a test row's label.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from kram_cli.measure.probes.fold import Fold
from kram_cli.measure.probes.kernels import knn, leading, linear, quadratic, rbf
from kram_cli.measure.probes.lookup import spreading, table
from kram_cli.measure.probes.network import mlp
from kram_cli.measure.probes.trees import boosted_trees


class Probe(NamedTuple):
    name: str
    view: str
    """An attribute of `Views`."""
    run: Callable[[np.ndarray, Fold], Iterator[np.ndarray]]


LINEAR = Probe("linear", "scaled", linear)
WHITENED_LINEAR = Probe("linear-whitened", "whitened", linear)
KNN = Probe("knn", "scaled", knn)
RBF = Probe("rbf", "scaled", partial(rbf, sharpness=(1, 3, 8)))
QUICK_MLP = Probe("mlp", "scaled", partial(mlp, patience=3))

FULL = (
    LINEAR,
    WHITENED_LINEAR,
    Probe("rbf-independent", "independent", leading),
    KNN,
    Probe("knn-whitened", "whitened", knn),
    RBF,
    Probe("rbf-whitened", "whitened", partial(rbf, sharpness=(1, 3))),
    Probe("quadratic", "whitened", quadratic),
    Probe("trees", "binned", boosted_trees),
    Probe("mlp", "scaled", mlp),
    Probe("mlp-whitened", "whitened", partial(mlp, rate=4e-3, patience=12)),
)

QUICK = (
    LINEAR,
    WHITENED_LINEAR,
    KNN,
    Probe("rbf", "scaled", partial(rbf, sharpness=(3,))),
    Probe("trees", "binned", partial(boosted_trees, features=32, outputs=3, rounds=40)),
    QUICK_MLP,
)

TASK = Probe("task", "task", partial(rbf, sharpness=(1,), rows=2000))
"""Reads the concept from what task models predict."""

TABLE = Probe("table", "cells", table)
"""For an input in which some vectors recur."""

SPREADING = Probe("label-spreading", "graph", spreading)
"""For an input with many unlabelled rows."""

CONTROL = (LINEAR, WHITENED_LINEAR, Probe("rbf", "scaled", partial(rbf, sharpness=(3,), rows=1500)))
"""Run on shuffled labels."""
