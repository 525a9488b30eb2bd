"""The default method, judged on rows that it never saw by probes that share no code with it."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

import kram_cli
from kram_cli.erasers.stages import Residual

pytestmark = pytest.mark.slow

HALF = {"strength": 0.5}


def kept(x, z):
    return kram_cli.align(x[-len(z) :], z).scores[0].score


@pytest.mark.parametrize("name", ["class", "number", "vector"])
def test_a_probe_that_worked_fails_and_the_rest_survives(many, erase, readable, name):
    x, labels = many
    z = erase(x, labels[name], 1500, **HALF)[1]
    assert readable(x[1500:], labels[name]) > 0.55
    assert readable(z, labels[name]) < 0.18
    assert readable(z, labels["task"]) > 0.75
    assert kept(x, z[-1500:]) > 0.4
    assert np.corrcoef(x[1500:].ravel(), z.ravel())[0, 1] > 0.8


def test_it_leaks_less_than_leace(many, erase, readable):
    x, labels = many[0], many[1]["class"]
    linear = readable(erase(x, labels, 1500, method="leace")[1], labels)
    assert readable(erase(x, labels, 1500, **HALF)[1], labels) < linear - 0.03


def test_several_partly_labelled_concepts_are_each_erased(planted, erase, readable):
    x, labels = planted
    partial = {"class": labels["class"].astype(object), "number": labels["number"].copy()}
    partial["class"][::3], partial["number"][1::3] = None, np.nan
    z = erase(x, partial | {"vector": labels["vector"]}, **HALF)[1]
    assert max(readable(z, labels[name]) for name in ("class", "number", "vector")) < 0.2


@pytest.mark.parametrize("hiding", ["xor", "norm", "faint", "scale", "rare", "skewed"])
def test_a_hidden_concept_is_erased_too(erase, readable, hiding):
    rng, n = np.random.default_rng(1), 16_000
    x, labels = rng.standard_normal((n, 16)), rng.random(n) < 0.5
    if hiding == "xor":
        x[:, 0] = np.abs(x[:, 0]) * np.sign(x[:, 1]) * (2 * labels - 1)
    elif hiding == "norm":
        x *= 1 + labels[:, None]
    elif hiding == "faint":
        x[:, 0] = 1e-4 * (labels + 0.1 * x[:, 0])
    elif hiding == "scale":
        labels = rng.standard_normal(n)
        x[:, 0] = 2 * np.abs(labels) + 0.2 * x[:, 0]
    elif hiding == "rare":
        labels = rng.random(n) < 0.04
        x[labels, 0] += 4
    else:
        labels = np.exp(2 * x[:, 0] + 0.3 * rng.standard_normal(n))
    x = x @ np.linalg.qr(rng.standard_normal((16, 16)))[0]
    z = erase(x, labels, train=4000, **HALF)[1]
    shown = {"scale": np.abs, "skewed": np.log}.get(hiding, np.asarray)(labels)
    before, after = (readable(PCA(whiten=True).fit_transform(a), shown) for a in (x[4000:], z))
    assert before > 0.5
    assert after < 0.25 * before


def test_a_concept_in_the_lengths_of_wide_rows_is_erased_from_them(erase, readable):
    rng = np.random.default_rng(1)
    scale = 1 + rng.random(9000)
    x = rng.standard_normal((9000, 64)) * np.geomspace(2, 0.3, 64) * scale[:, None]
    z = erase(x, scale, train=3000, **HALF)[1]
    before, after = (
        np.corrcoef(np.linalg.norm(rows, axis=1), scale[3000:])[0, 1] for rows in (x[3000:], z)
    )
    assert before > 0.8 and abs(after) < 0.1
    assert readable(z, scale) < 0.12 < 0.35 < readable(x[3000:], scale)
    np.testing.assert_allclose(erase(x, scale, strength=0)[1], x[4500:], atol=1e-4)


def test_leakage_and_neighbours_fall_with_strength(many, erase, readable):
    x, labels = many[0], many[1]["class"]
    outputs = [erase(x, labels, 1500, strength=s)[1] for s in (0, 0.15, 0.3, 0.5, 1, 2)]
    np.testing.assert_allclose(outputs[0], x[1500:], atol=1e-4)
    assert (np.diff([kept(x, z[-1500:]) for z in outputs]) < 0).all()
    leaks = [readable(z, labels) for z in outputs]
    assert (np.diff(leaks) < 0.03).all()
    assert leaks[0] > 0.55 > 0.11 > leaks[-2]
    assert abs(np.corrcoef((x - x.mean(0))[1500:].ravel(), outputs[-1].ravel())[0, 1]) < 0.03


@pytest.mark.parametrize("radius", [1, 12])
def test_rows_of_one_length_keep_it(planted, erase, radius):
    x = planted[0] + 0.5
    x = np.float16(radius * x / np.linalg.norm(x, axis=1, keepdims=True))
    z = erase(x, planted[1]["class"], **HALF)[1]
    np.testing.assert_allclose(np.linalg.norm(z, axis=1), radius, rtol=1e-5)


def test_rescaling_and_shifting_the_input_does_the_same_to_the_output(planted, erase):
    # Exact in float32 once moved. Rounding could reorder rows, and so draw other noise.
    x, labels = np.round(planted[0] * 256) / 256, planted[1]["number"]
    z = erase(x, labels, **HALF)[1]
    np.testing.assert_array_equal(erase(x * 64, labels, **HALF)[1] / 64, z)
    # A shift rounds the mean otherwise, and the search for directions then takes another path.
    moved = (erase(x * 50 + 1000, labels, **HALF)[1] - 1000) / 50
    assert np.square(moved - z).mean() < 0.01 * z.var()


@pytest.mark.parametrize("method", ["kram", "kram-paper"])
def test_years_and_days_give_one_eraser(planted, erase, method):
    x, years = planted[0], planted[1]["number"]
    both = [erase(x, age, method=method, epochs=3, **HALF)[1] for age in (years, years * 365.25)]
    np.testing.assert_allclose(*both, atol=0.01)


def test_the_kernel_and_its_bandwidth_matter(planted, erase):
    x, labels = planted[0][:800], planted[1]["number"][:800]
    choices = [{}, {"kernel": "laplace"}, {"bandwidth": 0.2}]
    usual, *others = (erase(x, labels, **HALF, **choice)[1] for choice in choices)
    assert min(np.abs(other - usual).mean() for other in others) > 1e-3


def test_preserve_keeps_a_faint_task_that_noise_would_drown(erase, readable):
    rng = np.random.default_rng(2)
    x, concept, task = rng.standard_normal((3000, 16)), *(rng.random((2, 3000)) < 0.5)
    x[:, 0] += 3 * concept
    x[:, 1] = 0.5 * task + 0.1 * x[:, 1]
    plain = erase(x, concept, strength=1)[1]
    guarded = erase(x, concept, strength=1, preserve=task[:1500])[1]
    assert readable(guarded, task) > readable(plain, task) + 0.4
    assert readable(guarded, concept) < 0.12


def test_a_table_with_constant_and_one_hot_columns_and_duplicates(erase, readable):
    rng = np.random.default_rng(3)
    labels = rng.integers(3, size=11_000)
    x = np.hstack([np.eye(3)[labels], np.ones((11_000, 2)), rng.standard_normal((11_000, 8))])
    x[1:3000:2], labels[1:3000:2] = x[0:3000:2], labels[0:3000:2]
    z = erase(x, labels, train=3000, **HALF)[1]
    assert readable(z, labels.astype(str), trees=True) < 0.12


def test_a_width_of_two_keeps_the_other_coordinate(erase, readable):
    rng = np.random.default_rng(4)
    x, labels = rng.standard_normal((2000, 2)), rng.random(2000) < 0.5
    x[:, 0] += 4 * labels
    z = erase(x, labels, **HALF)[1]
    assert readable(x[1000:], labels) > 0.9 > 0.25 > readable(z, labels)
    assert np.corrcoef(x[1000:, 1], z[:, 1])[0, 1] > 0.9


def test_many_classes_leave_most_of_the_rows_and_a_small_model(erase, readable):
    rng = np.random.default_rng(5)
    codes, rest = rng.integers(200, size=8000), rng.standard_normal((8000, 48))
    x = rest + rng.standard_normal((200, 48))[codes]
    eraser, z = erase(x, codes.astype(str), **HALF)
    assert readable(x[-3000:], codes.astype(str)) > 0.7
    assert readable(z[-3000:], codes.astype(str)) < 0.15
    assert np.corrcoef(rest[4000:].ravel(), z.ravel())[0, 1] > 0.6
    assert (
        sum(t.numel() for s in eraser.stages for t in s.tensors().values() if t.ndim == 2)
        < 200 * 48**2
    )  # which one map for each class would take alone


def test_fewer_rows_than_dimensions_work_with_a_warning():
    rng = np.random.default_rng(6)
    x = rng.standard_normal((40, 600))
    with pytest.warns(UserWarning, match="fewer labelled training rows"):
        eraser = kram_cli.fit(x, rng.random(40), holdout=0, **HALF)
    fresh = rng.standard_normal((50, 600))
    assert np.corrcoef(fresh.ravel(), eraser.transform(fresh).ravel())[0, 1] > 0.6


@pytest.mark.parametrize(
    ("rows", "options", "trained"),
    [("dense", {}, False), ("dense", {"epochs": 1}, True), ("one-hot", {}, True)],
)
def test_the_network_is_trained_for_a_table_or_when_asked(erase, rows, options, trained):
    rng = np.random.default_rng(8)
    x, labels = rng.standard_normal((200, 40)), np.arange(200) % 2 == 0
    x[:, 0] += 3 * labels
    if rows == "one-hot":
        x = np.eye(10)[x.reshape(200, 4, 10).argmax(2)].reshape(200, 40)
    eraser = erase(x, labels, **HALF, **options)[0]
    assert any(isinstance(stage, Residual) for stage in eraser.stages) == trained
    assert eraser.info["training"]["network_trained"] == trained


def test_clusters_that_share_a_mean_and_a_covariance_are_merged(erase, readable):
    """The class is the parity of three signs, which only quantile transport can see."""
    rng = np.random.default_rng(9)
    signs = rng.choice([-1, 1], (10_000, 3))
    x = rng.standard_normal((10_000, 12))
    x[:, :3] = 2 * signs + 0.6 * x[:, :3]
    x = x @ np.linalg.qr(rng.standard_normal((12, 12)))[0]
    labels = signs.prod(1) > 0
    assert (
        readable(x[4000:], labels) > 0.9 > 0.2 > readable(erase(x, labels, 4000, **HALF)[1], labels)
    )


def test_birth_years_among_ages_do_not_save_the_ages(erase, readable):
    rng = np.random.default_rng(10)
    age, x = rng.integers(18, 81, 6000), rng.standard_normal((6000, 8))
    x[:, 0] += (age - 49) / 9
    typed = np.where(rng.random(6000) < 0.02, 2024 - age, age)
    assert readable(x[2000:], age) > 0.7 > 0.05 > readable(erase(x, typed, 2000, **HALF)[1], age)


def test_whole_number_codes_are_erased_as_classes(erase, readable):
    rng = np.random.default_rng(11)
    country = rng.integers(14, size=8000)
    x = rng.standard_normal((8000, 8)) + 3 * rng.standard_normal((14, 8))[country]
    z = erase(x, 1000 + 7 * country, 3000, **HALF)[1]
    assert readable(x[3000:], country.astype(str)) > 0.9 > 0.1 > readable(z, country.astype(str))


def test_all_zero_rows_stay_zero_and_do_not_hide_the_sphere(planted, erase):
    x = planted[0] / np.linalg.norm(planted[0], axis=1, keepdims=True)
    x[::10] = 0
    lengths = np.linalg.norm(erase(x, planted[1]["class"], **HALF)[1], axis=1)
    np.testing.assert_allclose(lengths, np.arange(1500) % 10 > 0, atol=1e-5)
