"""Smooth noise and cells."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import kram_cli
from kram_cli.erasers.stages import Cell, ClassPredictor, Origin, SmoothNoise

N = 2000


def rows_of(kind):
    rng = np.random.default_rng(0)
    x = {
        "narrow": lambda: rng.standard_normal((N, 2)),
        "wide": lambda: rng.standard_normal((N, 400)),
        "rank 2": lambda: rng.standard_normal((N, 2)) @ rng.standard_normal((2, 64)),
        "one-hot": lambda: np.eye(8)[rng.integers(8, size=(N, 7))].reshape(N, -1),
        "far-out": lambda: (
            np.where(np.arange(N) % 999, 1, 300)[:, None] * rng.standard_normal((N, 32))
        ),
    }[kind]()
    return torch.tensor((x - x.mean(0)) / (x - x.mean(0)).std(), dtype=torch.float32)


def noise_of(stage, x):
    return stage(torch.zeros_like(x), Origin(x, torch.empty(0), []))


@pytest.mark.parametrize("kind", ["narrow", "wide", "rank 2", "one-hot", "far-out"])
def test_smooth_noise_has_its_scale_follows_rounding_and_reveals_no_row(kind):
    x = rows_of(kind)
    stage = replace(SmoothNoise.seeded(x, seed=1), scale=torch.tensor(0.5))
    noise = noise_of(stage, x)
    assert (noise.std(0) - 0.5).abs().max() < 0.05
    assert noise.mean(0).abs().max() < 0.06  # five standard errors

    size = min(1, (x - x.median(0).values).square().mean(1).quantile(0.9).sqrt())
    jitter = 5e-4 * size * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    assert (noise_of(stage, x + jitter) - noise).std() < 0.5 * 64 * 5e-4 * 1.2

    # Neither a line through the noise nor the row with the nearest noise says where a row is.
    side, half = (x[:, 0] > x[:, 0].median()).float(), N // 2
    side -= side.mean()
    nearest = torch.cdist(noise[half:], noise[:half]).argmin(1)
    for predicted in (side[nearest], noise[half:] @ (noise[:half].T @ side[:half])):
        assert abs(np.corrcoef(predicted, side[half:])[0, 1]) < 0.12  # four standard errors


def test_orthogonal_smooth_noise_adds_the_same_to_every_squared_length():
    x = rows_of("wide")[:50]
    stage = replace(SmoothNoise.seeded(x, 1), scale=torch.tensor(0.5), level=torch.tensor(True))
    gain = stage(x, Origin(x, torch.empty(0), [])).square().sum(1) - x.square().sum(1)
    torch.testing.assert_close(gain, torch.full((50,), 0.25 * 400), atol=1e-2, rtol=0)


def test_another_seed_gives_unrelated_noise():
    x = rows_of("one-hot")
    first, second = (noise_of(SmoothNoise.seeded(x, seed), x) for seed in (1, 2))
    assert (first * second).mean().abs() < 0.02


def test_a_cell_follows_its_formula_and_gives_only_k_rows_in_any_batch(planted):
    x, rng = planted[0][:, :21] * 3 + 0.1, np.random.default_rng(0)
    shapes = (21, 4), 4, 4, (4, 3), 3, (21, 5), (3, 5), (5, 21)
    drawn = [torch.from_numpy(rng.standard_normal(shape, "f4")) for shape in shapes]
    classifier, cell = ClassPredictor(*drawn[:5]), Cell(*drawn[5:])
    eraser = replace(kram_cli.fit(x, x[:, 0], method="leace", holdout=0), stages=(classifier, cell))
    erased = np.vstack([eraser.transform(part) for part in np.split(x, [1, 2, 9, 700])])
    assert len(np.unique(erased, axis=0)) == 5

    z = eraser.statistics.standardise(x)
    scores = (
        z / z.norm(dim=1, keepdim=True) @ cell.keys
        + classifier.scores(z).softmax(1) @ cell.affinity
    )
    torch.testing.assert_close(
        eraser.statistics.standardise(erased), cell.centres[scores.argmax(1)]
    )
