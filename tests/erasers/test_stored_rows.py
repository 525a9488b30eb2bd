"""No method's model holds the vector of a training row."""

import numpy as np
import pytest

import kram_cli
from kram_cli.erasers.methods import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WIDTH = 48


def nearest_stored(eraser, rows):
    """The highest cosine between a centred row and a stored vector, or the span of a few."""
    rows = rows - eraser.statistics.mean.numpy()
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    tensors = [tensor.numpy() for stage in eraser.stages for tensor in stage.tensors().values()]
    matrices = [side for each in tensors if each.ndim == 2 for side in (each, each.T)]
    cosines = [0.0]
    for vectors in (each for each in matrices if each.shape[1] == WIDTH and len(each)):
        units = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30)
        cosines.append(np.abs(rows @ units.T).max())
        if len(vectors) <= 8:
            cosines.append(np.linalg.norm(rows @ np.linalg.qr(vectors.T)[0], axis=1).max())
    return max(cosines)


def fit(x, labels, method, cells=4):
    options = {"cells": cells, "holdout": 0.1} if method == "certified" else {"holdout": 0}
    if method == "kram":
        options["strength"] = 1
    if "epochs" in METHODS[method].defaults:
        options["epochs"] = 4
    return kram_cli.fit(x, labels, method=method, **options)


@pytest.mark.parametrize("method", METHODS)
def test_a_row_that_a_label_singles_out_is_not_stored(method):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, WIDTH), "f4")
    classes = rng.choice(["a", "b"], 400)
    flags = rng.integers(2, size=(400, 2)) * np.array([1.0, 0.0])
    x[:, 0] += 3 * (classes == "a")
    x[1:4] = x[0]
    classes[:4] = "c"  # One record, four times.
    flags[9, 1] = 1
    labels = {"class": classes, "flags": flags}
    if method == "certified":  # It refuses a concept that its held-out rows cannot test.
        del labels["flags"]
    assert nearest_stored(fit(x, labels, method), x) < 0.85


def test_no_key_of_a_cell_is_a_row_when_the_cells_are_too_many():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((200, WIDTH), "f4")
    eraser = fit(x, rng.integers(2, size=200), "certified", cells=180)
    keys = eraser.stages[-1].keys.numpy()
    rows = x - x.mean(0)
    assert (rows @ keys / np.linalg.norm(rows, axis=1, keepdims=True)).max() < 0.75


def test_a_concept_that_varies_in_one_row_alone_is_refused():
    x = np.random.default_rng(0).standard_normal((50, 4))
    with pytest.raises(kram_cli.KramError, match="constant on the training rows, or nearly so"):
        fit(x, ["rare"] + ["usual"] * 49, "leace")
