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
    assert len(np.unique(records(x, close_copies=True))) > 0.995 * len(np.unique(identical(x)))


@pytest.mark.parametrize("copies", [2, 15, 60])
@pytest.mark.parametrize(("width", "edit"), [(8, 0.02), (32, 0.03), (32, 0.1), (300, 0.12)])
def test_small_edits_of_a_document_are_one_record(copies, width, edit):
    rng = np.random.default_rng(0)
    document = rng.permutation(np.arange(3000) // copies)
    x = rng.standard_normal((3000, width))[document] + edit * rng.standard_normal((3000, width))
    found = records(np.float32(x), close_copies=True)
    assert len(np.unique(np.c_[found, document], axis=0)) == len(np.unique(found))
    assert len(np.unique(found)) < 1.03 * 3000 / copies
    assert len(np.unique(records(np.float32(x)))) > 1000


@pytest.mark.parametrize(("topics", "spread"), [(1000, 0.3), (100, 0.3), (10, 0.02)])
def test_the_rows_of_a_topic_stay_apart(topics, spread):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((topics, 32))[np.arange(3000) % topics]
    x += spread * rng.standard_normal(x.shape)
    assert len(np.unique(records(np.float32(x), close_copies=True))) > 2970
