"""Which rows a model doubts. An encoder here is a basis whose directions have falling variance."""

from dataclasses import replace

import numpy as np
import pytest

import kram_cli

WIDTH = 96


def encoder(seed):
    random = np.random.default_rng(seed)
    basis = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0] * np.geomspace(1, 0.05, WIDTH)

    def encode(side, topic=0.0):
        latent = random.normal(size=(len(side), WIDTH)) + topic * random.normal(size=WIDTH)
        latent[:, 20] += 6 * side
        return np.float32(latent @ basis.T)

    return encode


SIDE = np.arange(1500) % 2


@pytest.fixture(scope="module")
def own():
    return encoder(0)


@pytest.fixture(scope="module")
def model(own):
    return kram_cli.fit(own(SIDE), {"side": SIDE}, method="leace", holdout=0)


@pytest.mark.parametrize("rows", [1, 5, 60, 1000])
def test_honest_rows_raise_no_doubt(model, own, rows):
    side = SIDE[:rows]
    copies = own(side[:1]).repeat(rows, 0)
    for x in (own(side), own(side * 0), own(side, topic=0.7), copies, copies * 0):
        assert model.input_warnings(x) == []


def test_foreign_and_erased_rows_do(model, own):
    for x in (encoder(1)(SIDE[:60]), own(SIDE) * 2.5, own(SIDE) / 2.5, own(SIDE) + 1):
        assert "another encoder" in model.input_warnings(x)[0]
    assert "they seem to be already erased" in model.input_warnings(model.transform(own(SIDE)))[0]


def test_a_model_without_quiet_directions_notices_only_large_changes(model, own):
    older = replace(model, statistics=model.statistics._replace(quiet=None, quiet_variances=None))
    older = kram_cli.Eraser.from_bytes(older.to_bytes(), "older")
    assert older.input_warnings(own(SIDE, topic=0.5)) == []
    assert older.input_warnings(own(SIDE) + 1)


def test_rows_that_the_default_method_erased_are_told_from_one_class():
    random = np.random.default_rng(0)
    x = np.float32(random.normal(size=(3000, 8)))
    x[:, 0] += 4 * np.tile(SIDE, 2)
    model = kram_cli.fit(x[:1500], {"side": SIDE}, strength=1, holdout=0)
    assert model.input_warnings(x[1500::2]) == []
    assert "already erased" in model.input_warnings(model.transform(x[1500:]))[0]
