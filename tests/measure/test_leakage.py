import numpy as np
import pytest
import torch

from kram_cli.core.errors import KramError
from kram_cli.data.concepts import make_concept
from kram_cli.measure import probes
from kram_cli.measure.cross_validation import FOLDS, CrossValidation
from kram_cli.measure.findings import near_duplicates
from kram_cli.measure.leakage import measure_leakage

BY_NAME = {probe.name: probe for probe in probes.FULL}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def measure(x, labels, *names, limit=0.1, **options):
    """With the whitened linear probe and those named."""
    only = (probes.WHITENED_LINEAR, *map(BY_NAME.get, names))
    concept = make_concept("c", labels)
    return measure_leakage(np.float32(x), concept, only=only, limit=limit, **options)


def turned(x, rng):
    return x @ np.linalg.qr(rng.standard_normal((x.shape[1],) * 2)).Q


def by_probe(result):
    return {probe.name: probe.leakage for probe in result.probes}


def kinds(result):
    return [finding.kind for finding in result.findings]


@pytest.mark.slow
def test_every_nonlinear_probe_reads_an_xor_that_the_linear_ones_miss(rng):
    x = rng.standard_normal((700, 4), "f4")
    result = measure_leakage(x, make_concept("c", x[:, 0] * x[:, 1] > 0))
    found = by_probe(result)
    assert max(found.pop("linear"), found.pop("linear-whitened")) < 0.2
    assert min(found.values()) > 0.65 and len(found) == len(probes.FULL) - 1
    assert result.verdict == "fail" and result.auc > 0.97
    assert result.control.leakage < 0.15 and result.control.interval[0] == 0
    assert not result.findings


@pytest.mark.parametrize("kind", ["categorical", "continuous", "vector"])
@pytest.mark.slow
def test_a_concept_is_read_before_it_is_removed_and_not_after(rng, kind):
    x = rng.standard_normal((1500, 5), "f4")
    labels = {"categorical": np.digitize(x[:, 0], [-0.5, 0.5]), "continuous": x[:, 0] ** 3}
    concept = make_concept("c", labels.get(kind, np.c_[rng.random(1500), x[:, 0]]))
    before = measure_leakage(x, concept, limit=0.15, quick=True)
    after = measure_leakage(x[:, 1:], concept, limit=0.15, quick=True)
    assert (concept.kind, before.verdict, after.verdict) == (kind, "fail", "pass")
    assert before.leakage > 0.85 and after.leakage < 0.06
    assert kind != "vector" or before.worst.name == "c[1]"


def test_a_direction_a_million_times_fainter_is_read(rng):
    labels, x = rng.integers(2, size=1000), rng.standard_normal((1000, 24))
    x[:, 0] = 1e-6 * (3 * labels + x[:, 0])
    found = by_probe(measure(turned(x, rng), labels, "linear"))
    assert found["linear"] < 0.15 and found["linear-whitened"] > 0.8


def test_clusters_behind_hubs_are_read(rng):
    """Rows near the centre are everyone's nearest neighbours, so that plain kNN reads 0.1."""
    cluster = np.arange(1500) % 150
    x = rng.standard_normal((150, 96))[cluster] + 1.3 * rng.standard_normal((1500, 96))
    x[:300] = 0.2 * rng.standard_normal((300, 96))
    assert by_probe(measure(x, cluster % 2, "knn"))["knn"] > 0.65


def test_a_product_of_two_directions_among_many_is_read(rng):
    x = rng.standard_normal((6000, 100))
    assert measure(turned(x, rng), x[:, 0] * x[:, 1] > 0, "quadratic").leakage > 0.6


def test_trees_read_stripes_in_a_nearly_constant_coordinate(rng):
    x = rng.standard_normal((1000, 200))
    labels = np.sin(6 * x[:, 150]) > 0
    x[:, 150] *= 1e-30
    assert measure(x, labels, "trees").leakage > 0.7


@pytest.mark.slow
def test_trees_read_many_classes_from_a_code(rng):
    labels, x = rng.integers(30, size=900), rng.standard_normal((900, 3))
    x[:, 1] = rng.permutation(30)[labels]
    assert measure(x, labels.astype(str), "trees").leakage > 0.9


@pytest.mark.parametrize("change", ["tiny", "huge", "shifted", "outliers", "constant columns"])
def test_scale_offset_and_outliers_hide_nothing(rng, change):
    x = rng.standard_normal((500, 4))
    labels = x[:, 0] * x[:, 1] > 0
    x = {
        "tiny": x * 1e-35,
        "huge": x * 1e37,
        "shifted": x + 1e4,
        "outliers": x * np.where(np.arange(500) < 10, 1e20, 1)[:, None],
        "constant columns": np.c_[x, np.zeros(500), np.full(500, 7.3)],
    }[change]
    found = by_probe(measure(x, labels, "rbf", "rbf-whitened"))
    assert min(found["rbf"], found["rbf-whitened"]) > 0.65


def test_a_rare_class_counts_as_much_as_a_common_one(rng):
    labels, x = rng.random(3000) < 0.02, rng.standard_normal((3000, 6))
    x[labels, 0] += 2.5
    result = measure(x, labels)
    assert result.interval[0] < 0.79 < result.interval[1] and result.verdict == "fail"


def test_a_class_too_rare_to_probe_does_not_dilute_and_is_not_passed(rng):
    x = rng.standard_normal((10_000, 4))
    labels = np.where(x[:, 0] > 0, "female", "male")
    labels[:2] = "F"
    assert measure(x, labels).leakage > 0.9
    result = measure(x[:, 1:], labels)
    assert (result.verdict, kinds(result)) == ("inconclusive", ["rare-classes"])
    assert result.classes["F"] == 2 and measure(x[2:, 1:], labels[2:]).verdict == "pass"


def test_one_exposed_class_among_many_is_not_averaged_away(rng):
    labels, x = rng.integers(25, size=4000), rng.standard_normal((4000, 4))
    x[labels == 7, 0] += 8
    result = measure(x, labels.astype(str), "mlp")
    assert result.interval[1] < 0.1 and result.worst.name == "7" and result.worst.leakage > 0.9
    assert (result.verdict, kinds(result)) == ("fail", ["exposed-class"])


@pytest.mark.slow
def test_a_thousand_classes(rng):
    labels = np.arange(6000) % 1000
    x = rng.standard_normal((1000, 16))[labels] + 0.1 * rng.standard_normal((6000, 16))
    assert measure(x, labels.astype(str), "knn").leakage > 0.9


def test_a_number_whose_spread_is_recoverable_fails(rng):
    x = rng.standard_normal((2000, 4))
    result = measure(x, rng.standard_normal(2000) * np.exp(x[:, 0]))
    assert by_probe(result)["linear-whitened"] < 0.03
    assert (result.verdict, result.best_probe) == ("fail", "quantile-bins")
    assert "spread" in result.findings[0].message


@pytest.mark.parametrize("kind", ["classes", "number"])
def test_rows_that_an_eraser_was_fitted_on_are_a_finding_not_a_pass(rng, kind):
    labels = rng.integers(2, size=4000) if kind == "classes" else rng.random(4000)
    x, centred = rng.standard_normal((4000, 100)), labels - labels.mean()
    assert measure(x[:, :10], labels).verdict == "pass"
    result = measure(x - np.outer(centred, centred @ x) / (centred @ centred), labels)
    assert (result.verdict, kinds(result)) == ("inconclusive", ["below-chance"])


@pytest.mark.slow
def test_copies_and_groups_raise_no_false_alarm_and_near_copies_get_a_warning(rng):
    person = rng.integers(120, size=400)
    copies, labels = rng.standard_normal((120, 16), "f4")[person], rng.random(120)[person] < 0.5
    near = copies + 0.02 * rng.standard_normal(copies.shape, "f4")
    assert measure(copies, labels, "knn").verdict == "inconclusive"
    assert measure(near, labels, "knn", groups=person).verdict == "inconclusive"
    result = measure_leakage(near, make_concept("c", labels))
    assert result.verdict == "fail" and "--group" in result.findings[0].message


@pytest.mark.parametrize("rows", ["twins in few rows", "two dimensions", "a few tight clusters"])
def test_only_real_twins_are_near_duplicates(rng, rows):
    centres, width, noise = {
        "twins in few rows": (150, 500, 0.05),
        "two dimensions": (1, 2, 1),
        "a few tight clusters": (10, 30, 0.05),
    }[rows]
    x = rng.standard_normal((centres, width))[rng.integers(centres, size=500)]
    x = np.float32(x + noise * rng.standard_normal(x.shape))
    panel = CrossValidation.of(
        x, make_concept("c", rng.random(500)), groups=None, seed=0, device="cpu"
    )
    assert any(near_duplicates(panel, grouped=False)) == (rows == "twins in few rows")


def test_clumps_along_one_direction_are_read(rng):
    clump, x = rng.integers(6, size=3000), rng.standard_normal((3000, 12))
    x[:, 0] = (clump + 0.1 * x[:, 0]) / 1.7
    assert measure(turned(x, rng), clump % 2, "rbf-independent").leakage > 0.8


def test_repeating_rows_adds_no_confidence(rng):
    x, labels = rng.standard_normal((200, 3)), rng.integers(2, size=200)
    result = measure(np.tile(x, (40, 1)), np.tile(labels, 40))
    assert result.interval[1] - result.leakage > 0.1


@pytest.mark.parametrize("kind", ["classes", "number"])
@pytest.mark.parametrize(("rows", "width"), [(3, 2), (19, 2), (21, 2), (40, 300)])
@pytest.mark.slow
def test_too_few_rows_are_inconclusive(rng, kind, rows, width):
    labels = np.arange(rows) % 2 if kind == "classes" else rng.random(rows)
    result = measure_leakage(rng.random((rows, width), "f4"), make_concept("c", labels))
    assert result.verdict == "inconclusive" and result.rows_needed > rows
    assert 0 <= result.interval[0] <= result.leakage <= result.interval[1] <= 1


def test_identical_vectors_with_unlike_labels_are_evidence():
    result = measure(np.ones((2000, 3)), np.arange(2000) % 2)
    assert (result.verdict, result.leakage) == ("pass", pytest.approx(0))
    grouped = measure(np.ones((500, 3)), np.arange(500) % 2, groups=np.arange(500) // 100)
    assert grouped.verdict == "inconclusive" and "count as 1 " in grouped.findings[0].message


@pytest.mark.slow
def test_the_rows_said_to_be_needed_do_decide(rng):
    def independent(rows):
        return measure(rng.standard_normal((rows, 4)), rng.integers(2, size=rows))

    needed = [independent(300).rows_needed for _ in range(40)]  # None where chance gives a finding
    verdicts = [independent(rows).verdict for rows in needed if rows]
    assert verdicts.count("pass") >= 29  # nine in ten pass, so this is four deviations lower


def test_unlabelled_rows_are_counted_and_left_out(rng):
    x = rng.standard_normal((900, 3))
    result = measure(x, np.where(np.arange(900) % 3, np.nan, x[:, 0]))
    assert (result.rows, result.labelled_rows, result.tested_rows) == (900, 300, 300)
    assert result.leakage > 0.99


def test_a_signal_that_more_labels_would_show_is_not_passed(rng):
    """By the median of five audits, since one interval in forty is meant to miss."""
    found = []
    for _ in range(5):
        x = rng.standard_normal((3000, 400))
        labels = 0.15**0.5 * x[:, 0] + 0.85**0.5 * rng.standard_normal(3000)
        found.append(measure(x, labels, limit=0.13))
    assert np.median([max(probe.interval[1] for probe in each.probes) for each in found]) < 0.13
    assert 0.15 < np.median([each.interval[1] for each in found]) < 0.25
    assert sum(each.verdict == "inconclusive" for each in found) >= 3


@pytest.mark.slow
def test_few_rows_at_the_limit_seldom_pass(rng):
    passes = 0
    for _ in range(300):  # a row shows its class one time in ten, so the true leakage is 0.1
        labels = rng.integers(5, size=1000)
        shown = np.where(rng.random(1000) < 0.1, labels, rng.integers(5, size=1000))
        x = rng.standard_normal((1000, 8)) + 8 * np.eye(8)[shown]
        passes += measure(x, labels, limit=0.1).verdict == "pass"
    assert passes <= 22  # 5% of the runs, and two standard errors


def test_folds_share_no_unit_and_test_every_row_once(rng):
    x, groups = rng.random((600, 3), "f4"), rng.integers(150, size=600)
    panel = CrossValidation.of(x, make_concept("c", x[:, 0]), groups=groups, seed=0, device="cpu")
    tested = []
    for fold in map(panel.fold, range(FOLDS)):
        validation, test = np.split(fold.held, [len(fold.validation_y)])
        assert sum(len(set(groups[p])) for p in (fold.train, validation, test)) == len(set(groups))
        tested += test.tolist()
    assert sorted(tested) == list(range(600))


@pytest.mark.slow
def test_the_seed_alone_decides_and_nothing_global_changes(rng):
    x = rng.standard_normal((200, 4), "f4")
    concept, kept = make_concept("c", x[:, 0] + rng.random(200) > 0), x.copy()
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first, again, other = (measure_leakage(x, concept, quick=True, seed=s) for s in (1, 1, 2))
    assert first == again != other
    assert (x == kept).all() and (torch.get_rng_state() == state).all()
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("shape", "limit", "cause"),
    [((30, 2), np.nan, "from 0 to 1"), ((31, 2), 0.1, "30 values"), ((30, 9000), 0.1, "8,192")],
)
def test_bad_requests_are_refused(shape, limit, cause):
    with pytest.raises(KramError, match=cause):
        measure(np.zeros(shape), np.arange(30) % 2, limit=limit)


@needs_cuda
@pytest.mark.parametrize("kind", ["classes", "number"])
def test_cuda_agrees_with_the_cpu(rng, kind):
    x = rng.standard_normal((2000, 8), "f4")
    product = x[:, 0] * x[:, 1]
    concept = make_concept("c", product > 0 if kind == "classes" else product)
    cpu, cuda = (by_probe(measure_leakage(x, concept, device=name)) for name in ("cpu", "cuda"))
    assert cuda == pytest.approx(cpu, abs=0.06) and cuda["mlp"] > 0.8


@needs_cuda
def test_the_network_waits_for_the_device_once_a_round_not_once_a_step(rng):
    x = rng.standard_normal((20_000, 8), "f4")
    panel = CrossValidation.of(
        x, make_concept("c", x[:, 0] > 0), groups=None, seed=0, device="cuda"
    )
    rounds = probes.mlp(x, panel.fold(0))
    next(rounds)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as waits:
            next(rounds)  # of over 100 steps
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) <= 4
