import numpy as np
import pytest
import torch

from kram_cli.data.duplicates import identical, records

ROUNDINGS = {
    "none": lambda x, rng: x,
    "jitter": lambda x, rng: x + 1e-6 * rng.standard_normal(x.shape),
    "float16": lambda x, rng: np.where(rng.random((len(x), 1)) < 0.5, np.float16(x), x),
    "bfloat16": lambda x, rng: np.where(
        rng.random((len(x), 1)) < 0.5, torch.tensor(x).bfloat16().double().numpy(), x
    ),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("width", [8, 300])
def test_copies_are_one_record_however_they_were_rounded(rounding, width):
    rng, record = np.random.default_rng(0), np.arange(3000) % 200
    x = np.c_[rng.standard_normal((200, width)), np.zeros(200)][record]
    found = records(np.float32(ROUNDINGS[rounding](x, rng)))
    assert len(np.unique(found)) == len(np.unique(np.c_[found, record], axis=0)) == 200


@pytest.mark.parametrize("shape", ["1", "2", "3", "64", "one huge column", "outliers", "clusters"])
def test_unrelated_rows_stay_apart(shape):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((20_000, int(shape) if shape.isdigit() else 16))
    if shape == "one huge column":
        x[:, 0] *= 1e7
    elif shape == "outliers":
        x[:100] *= 1e20
    elif shape == "clusters":
        x = rng.standard_normal((10, 16))[np.arange(20_000) % 10] + 0.05 * x
    x = np.float32(x)
    assert len(np.unique(records(x))) > 0.995 * len(np.unique(identical(x)))
