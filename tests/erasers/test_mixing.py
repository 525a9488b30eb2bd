import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

import kram_cli
from kram_cli.erasers.kram import context, mixing
from kram_cli.erasers.kram.context import Settings
from kram_cli.erasers.kram.targets import make_target
from kram_cli.erasers.stages import Origin, Partner


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, "f4"))


def prepared(problem, labels):
    """The context for rows whose assignments are their true classes, and those assignments."""
    target = make_target(problem, problem.concepts[0], "auto", None)
    assignments = torch.eye(2)[labels.long()]
    known = assignments, target.values, target.values, None, None, None
    return context.Context(problem, Settings(), [target], [], *known), assignments


@pytest.mark.parametrize("seed", range(3))
def test_every_cell_is_the_mean_of_several_rows_even_about_an_outlier(seed):
    points = normalize(normal(400, 12, seed=seed) * normal(400, 1, seed=9).exp() + 2)
    points[0] *= -1
    averaging, _ = mixing.cells(points, torch.arange(50))
    torch.testing.assert_close(averaging.sum(1), torch.ones(50))
    assert averaging.max() <= 1 / mixing.FEWEST_MEMBERS


def test_copies_of_a_row_count_once_and_too_few_rows_are_not_paired(problem_of):
    x, labels = normal(100, 8).repeat(6, 1), torch.arange(600) % 2 == 0
    problem = problem_of(x.numpy(), a=labels.numpy())
    pairs, _ = prepared(problem, labels)
    members = mixing.members(problem)
    assert len(members) == len(x[members].unique(dim=0)) == 100
    assert list(mixing.rounds(problem.x, pairs, 1)) == []


def test_balancing_gives_each_anchor_its_share_of_the_rows():
    logits, sizes = normal(600, 5) + 3 * torch.arange(5), torch.tensor([50.0, 100, 100, 150, 200])
    drawn = (logits + mixing.balancing(logits, sizes)).softmax(1).sum(0)
    torch.testing.assert_close(drawn, sizes, rtol=0.01, atol=0)


def test_clusters_of_one_label_are_mixed_and_the_spread_is_kept(problem_of):
    cluster = torch.arange(1600) % 20
    x, labels = normal(20, 32, seed=1)[cluster] + 0.7 * normal(1600, 32), cluster % 2 == 0
    problem = problem_of(x.numpy(), a=labels.numpy())
    pairs, assignments = prepared(problem, labels)
    z = problem.x
    for stage in mixing.rounds(z, pairs, 1.1):
        z = stage(z, Origin(problem.x, None, [assignments]))

    def agreement(rows):
        nearest = torch.cdist(rows, rows).topk(11, largest=False).indices[:, 1:]
        return (labels[nearest] == labels[:, None]).float().mean()

    assert agreement(problem.x) > 0.99
    assert agreement(z) < 0.88  # 0.7 to 0.8, by how near the clusters of unlike labels happen to be
    torch.testing.assert_close(z.var(0).sum(), problem.x.var(0).sum(), rtol=0.01, atol=0)


def test_fitting_in_blocks_gives_the_same_eraser(monkeypatch):
    x, labels = normal(700, 128).numpy(), np.arange(700) % 2
    x[:, 0] += 4 * labels
    whole = kram_cli.fit(x, labels, holdout=0, epochs=2).transform(x)
    monkeypatch.setattr(context, "_BLOCK_VALUES", 128 * 300)
    blocks = kram_cli.fit(x, labels, holdout=0, epochs=2).transform(x)
    assert np.abs(blocks - whole).mean() < 0.01


def test_a_wide_model_pairs_reproducibly_and_row_by_row():
    x, labels = normal(700, 128).numpy(), np.arange(700) % 2
    x[:, 0] += 4 * labels
    first, second = (kram_cli.fit(x, labels, holdout=0, epochs=2) for _ in range(2))
    assert any(isinstance(stage, Partner) for stage in first.stages)
    assert first.to_bytes() == second.to_bytes()
    np.testing.assert_allclose(first.transform(x[600:603]), first.transform(x)[600:603], atol=1e-4)
