import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

import kram_cli
from kram_cli.erasers.kram import mixing


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, "f4"))


@pytest.mark.parametrize("seed", range(3))
def test_every_anchor_is_the_mean_of_several_rows_even_beside_an_outlier(seed):
    points = normalize(normal(400, 12, seed=seed) * normal(400, 1, seed=9).exp() + 2)
    points[0] *= -1
    averaging, sizes = mixing._clusters(points, points[:50])
    torch.testing.assert_close(averaging.sum(1), torch.ones(len(sizes)))
    assert averaging.max() <= 1 / mixing.FEWEST_MEMBERS + 1e-6


def test_balancing_gives_each_anchor_its_share_of_the_rows():
    logits, sizes = normal(600, 5) + 3 * torch.arange(5), torch.tensor([50.0, 100, 100, 150, 200])
    drawn = (logits + mixing._balancing(logits, sizes)).softmax(1).sum(0)
    torch.testing.assert_close(drawn, sizes, rtol=0.01, atol=0)


def clusters(rows):
    cluster = np.arange(rows) % 400
    x = normal(400, 300, seed=1)[cluster] + 0.7 * normal(rows, 300)
    x[:, :10] += 2 * torch.from_numpy(cluster % 2)[:, None]
    return x.numpy(), cluster % 2


def test_the_strength_sets_the_number_of_rounds():
    x, labels = clusters(400)
    stages = [
        kram_cli.fit(x, labels, strength=strength, holdout=0).info["stages"]
        for strength in (0.2, 0.5, 1.5)
    ]
    assert [each.count("Partner") for each in stages] == [0, 2, mixing.ROUNDS]


def test_copies_of_a_row_count_once_so_too_few_records_make_no_anchors():
    x, labels = clusters(100)
    eraser = kram_cli.fit(np.tile(x, (6, 1)), np.tile(labels, 6), strength=1, holdout=0)
    assert "Partner" not in eraser.info["stages"]
