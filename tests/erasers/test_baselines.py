"""Each method other than the default has the property that defines it."""

import numpy as np
import pytest
import torch
from concept_erasure import LeaceEraser

import kram_cli
from kram_cli.core.errors import KramError
from kram_cli.erasers.paper import near_identity, per_class_rate
from kram_cli.erasers.problem import as_classes
from kram_cli.erasers.projections import nystrom, onto_fantope
from kram_cli.erasers.stages import Affine

SHORT = {"epochs": 30, "batch_size": 128}


@pytest.mark.parametrize("name", ["class", "number", "vector"])
def test_leace_equals_the_reference_package(planted, erase, name):
    x, labels = planted[0], planted[1][name]
    design = labels[:, None] == np.unique(labels) if name == "class" else labels
    pair = (torch.tensor(np.float64(each[:1500])) for each in (x, design))
    reference = LeaceEraser.fit(*pair, shrinkage=False, constrain_cov_trace=False, svd_tol=1e-6)
    expected = reference(torch.tensor(np.float64(x[1500:])))
    np.testing.assert_allclose(erase(x, labels, method="leace")[1], expected, atol=1e-4)


def test_leace_leaves_no_covariance_with_any_concept_on_its_labelled_rows(planted):
    x, labels = planted
    number, vector = labels["number"].copy(), labels["vector"].copy()
    number[::2], vector[::3] = np.nan, np.nan
    eraser = kram_cli.fit(x, {"n": number, "v": vector}, method="leace", holdout=0)
    z = eraser.transform(x)
    for values in (number, *vector.T):
        known = ~np.isnan(values)
        assert np.abs(np.corrcoef(values[known], z[known].T)[0, 1:]).max() < 1e-4
    np.testing.assert_allclose(eraser.transform(z), z, atol=1e-4)


@pytest.mark.parametrize("name", ["class", "number", "vector"])
def test_the_papers_method_blinds_a_probe_that_worked_before(planted, erase, readable, name):
    x, labels = planted[0], planted[1][name]
    assert readable(x[1500:], labels) > 0.55
    assert readable(erase(x, labels, method="kram-paper", lr=3e-3, **SHORT)[1], labels) < 0.25


@pytest.mark.slow
def test_the_papers_method_erases_each_of_several_concepts(planted, erase, readable):
    x, labels = planted[0], {name: planted[1][name] for name in ("class", "number")}
    z = erase(x, labels, method="kram-paper", lr=3e-3, epochs=60, batch_size=128)[1]
    assert max(readable(z, values) for values in labels.values()) < 0.25


def test_the_papers_method_does_not_depend_on_the_inputs_scale(planted, erase):
    x, labels = planted[0], planted[1]["number"]
    small, large = (erase(x * s, labels, method="kram-paper", epochs=3)[1] for s in (1, 1024))
    np.testing.assert_allclose(large / 1024, small, atol=1e-4)


def test_kram_linear_is_linear_and_weakens_a_linear_probe(planted, erase, readable):
    x, labels = planted[0] + 2, planted[1]["number"]
    eraser, z = erase(x, labels, method="kram-linear", **SHORT)
    mixed = eraser.transform(3 * x[1500:1600] - 0.5 * x[1600:1700])
    np.testing.assert_allclose(mixed, 3 * z[:100] - 0.5 * z[100:200], atol=1e-3)
    assert readable(x[1500:], labels, linear=True) > 0.8 > 0.5 > readable(z, labels, linear=True)


def test_kram_linear_sees_two_classes_whose_means_are_opposite(many, erase, readable):
    x, labels = many[0], many[1]["task"]
    z = erase(x, labels, 1500, method="kram-linear", **SHORT)[1]
    assert readable(z, labels, linear=True) < 0.15 < 0.75 < readable(x[1500:], labels, linear=True)


@pytest.mark.parametrize("layers", [1, 2, 4])
def test_the_rate_network_starts_as_the_identity_where_no_unit_is_off(problem_of, planted, layers):
    problem = problem_of(planted[0], task=planted[1]["task"])
    rows = 0.1 * problem.x[:50]
    torch.testing.assert_close(near_identity(problem, layers)(rows), rows)


@pytest.mark.parametrize("name", ["class", "number", "vector"])
def test_centre_blinds_a_linear_probe_without_labels_for_new_rows(many, erase, readable, name):
    """Rows whose class is mispredicted lose the wrong mean, which leaves about 0.1."""
    x, labels = many[0], many[1][name]
    z = erase(x, labels, 1500, method="centre")[1]
    assert readable(z, labels, linear=True) < 0.18 < 0.35 < readable(x, labels, linear=True)


def test_centre_subtracts_the_mean_of_each_clear_class_and_keeps_the_overall_mean(erase):
    rng = np.random.default_rng(0)
    labels, means = rng.integers(3, size=1200), 4 * rng.standard_normal((3, 8))
    x = means[labels] + rng.standard_normal((1200, 8))
    found = np.array([x[:600][labels[:600] == each].mean(0) for each in range(3)])
    expected = x[600:] - found[labels[600:]] + x[:600].mean(0)
    z = erase(x, labels, method="centre")[1]
    # The soft assignments put up to 0.04 of a row's weight on other classes.
    assert np.abs(z - expected).mean() < 0.06 * np.abs(x[600:] - expected).mean()


def test_inlp_keeps_most_of_a_table_whose_columns_are_correlated(erase, readable):
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.standard_normal((60, 60)))[0] / np.arange(1, 61)[:, None] ** 0.7
    causes = rng.standard_normal((3000, 60))
    x, labels = causes @ mixing, causes.sum(1)
    z = erase(x, labels, method="inlp")[1]
    assert np.linalg.matrix_rank(z - z.mean(0), tol=1e-3) > 30
    assert readable(z, labels, linear=True) < 0.1


@pytest.mark.parametrize("name", ["class", "number", "vector"])
def test_inlp_drives_a_linear_probe_to_chance(many, erase, readable, name):
    x, labels = many[0], many[1][name]
    assert readable(x[1500:], labels, linear=True) > 0.35
    assert readable(erase(x, labels, 1500, method="inlp")[1], labels, linear=True) < 0.1


@pytest.mark.parametrize("rank", [1, 3])
def test_rlace_is_a_projection_of_the_rank_asked_for_that_beats_chance(many, erase, readable, rank):
    x, labels = many[0], many[1]["task"]
    eraser, z = erase(x, labels, 1500, method="rlace", rank=rank)
    matrix = eraser.transform(1 + np.eye(24)) - eraser.transform(np.ones((1, 24)))
    np.testing.assert_allclose(matrix @ matrix, matrix, atol=1e-4)
    np.testing.assert_allclose(matrix.T, matrix, atol=1e-4)
    assert matrix.trace() == pytest.approx(24 - rank, abs=1e-3)
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((24, rank)))[0]
    at_random = x[1500:] - x[1500:] @ basis @ basis.T
    assert readable(z, labels, linear=True) < 0.15 < 0.6 < readable(at_random, labels, linear=True)


def test_the_fantope_projection_shifts_and_clips():
    found = onto_fantope(torch.tensor([-1.0, 0.5, 0.9, 4.0]), 2)
    torch.testing.assert_close(found, torch.tensor([0, 0.3, 0.7, 1]))


@pytest.mark.slow
def test_kce_lowers_its_own_kernels_probe(many, erase, readable, problem_of):
    x, labels = many[0], many[1]["task"]
    z = erase(x, labels, 1500, method="kce", epochs=30)[1]
    features = nystrom(problem_of(x[:1500], task=labels[:1500]))
    mean, scale = x.mean(0), (x - x.mean(0)).std()
    before, after = (
        readable(features(torch.tensor((rows - mean) / scale)).numpy(), labels, linear=True)
        for rows in (x[1500:], z)
    )
    assert after < before - 0.2  # it falls by about 0.3


def test_farm_raises_the_per_class_rate(planted, erase, readable):
    x, labels = planted[0], planted[1]["class"]
    z = erase(x, labels, method="farm", lr=3e-3, **SHORT)[1]
    codes = torch.tensor(np.unique(labels[1500:], return_inverse=True)[1])
    before, after = (
        per_class_rate(torch.nn.functional.normalize(torch.tensor(r - x.mean(0))), codes, 0.7).bits
        for r in (x[1500:], z)
    )
    assert after > before + 0.5
    assert readable(z, labels) < readable(x[1500:], labels) - 0.2


def test_random_keeps_neither_the_concept_nor_the_neighbours(planted, erase, readable):
    x, labels = planted[0], planted[1]["class"]
    z = erase(x, labels, method="random")[1]
    assert readable(z, labels) < 0.08
    assert kram_cli.align(x[1500:], z).scores[0].score == pytest.approx(10 / 1499, abs=0.003)


def test_numbers_become_quantile_bins_and_vectors_clusters(problem_of):
    rng = np.random.default_rng(0)
    corner = rng.integers(4, size=400)
    vector = np.array([[0, 0], [0, 9], [9, 0], [9, 9]])[corner] + rng.random((400, 2))
    skewed, capped = np.exp(3 * rng.standard_normal(400)), np.minimum(rng.random(400), 0.1)
    problem = problem_of(rng.random((400, 3)), a=skewed, b=vector, c=capped)
    bins, clusters, ties = as_classes(problem, 4)
    assert np.bincount(bins).tolist() == [100] * 4
    assert (np.diff(bins[skewed.argsort()]) >= 0).all()
    assert len(set(zip(clusters, corner, strict=True))) == 4
    np.testing.assert_array_equal(ties, capped == 0.1)


@pytest.mark.parametrize("method", ["kram", "kram-paper", "farm", "kce"])
def test_divergence_is_an_error_that_names_the_fix(planted, erase, method):
    with pytest.raises(KramError, match=r"diverged.*`lr`"):
        erase(planted[0][:600], planted[1]["class"][:600], method=method, lr=1e30, epochs=5)


@pytest.mark.parametrize("method", ["leace", "rlace", "inlp"])
def test_no_trace_of_a_removed_direction_hides_in_the_rounding(erase, method):
    rng = np.random.default_rng(0)
    x, labels = rng.standard_normal((8000, 6)), rng.random(8000) < 0.5
    x[:, 0] += 4 * labels
    z = np.float64(erase(x, labels, method=method)[1])
    faintest = z @ np.linalg.eigh(np.cov(z.T))[1][:, 0]
    assert faintest.std() < 1e-6
    assert abs(np.corrcoef(faintest, labels[4000:])[0, 1]) < 0.05


def test_strength_one_of_the_papers_method_is_its_published_training(planted, erase):
    """The same steps with torch's own layers and autograd, from the same start."""
    x, labels = planted[0][:400], planted[1]["task"][:400]
    options = {"method": "kram-paper", "strength": 1, "batch_size": 200}
    start = erase(x, labels, epochs=1, lr=1e-30, **options)[0]
    found = erase(x, labels, epochs=5, **options)[1]

    first, *others = (stage for stage in start.stages if isinstance(stage, Affine))
    weights = [first.weight.clone(), *(stage.weight.clone() for stage in others)]
    biases = [stage.bias.clone() for stage in (first, *others)]
    assert weights[1].abs().max() == pytest.approx(24**-0.5, rel=0.02)
    parameters = [tensor.requires_grad_() for tensor in weights + biases]
    optimiser = torch.optim.SGD(parameters, lr=1e-3, momentum=0.9, weight_decay=5e-4)
    rows = start.statistics.standardise(x)  # Their scale is over 1, which is the most that is kept.

    def network(z):
        for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            z = (z.relu() if index else z) @ weight + bias
        return torch.nn.functional.layer_norm(z, [24])

    def nats(z, kernel=1):
        return torch.logdet(torch.eye(200) + 24 / (200 * 0.5) * (z @ z.T) * kernel) / 2

    b = nats(rows[:200])
    kernel = torch.tensor(labels[:200, None] == labels[:200])
    for _ in range(5):
        z = network(rows[:200])
        optimiser.zero_grad()
        ((nats(z) - b).abs() - nats(z, kernel)).backward()
        optimiser.step()
    expected = network(rows[200:]).detach()
    torch.testing.assert_close(start.statistics.standardise(found), expected, atol=0.02, rtol=0)
    assert (start.statistics.standardise(start.transform(x[200:])) - expected).abs().max() > 0.5


def test_the_papers_method_goes_no_further_than_its_published_training(planted, erase):
    with pytest.raises(KramError, match="strength"):
        erase(planted[0], planted[1]["task"], method="kram-paper", strength=1.5)
