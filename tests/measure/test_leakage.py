import subprocess
import sys

import numpy as np
import pytest

from kram_cli.core.criteria import Criteria
from kram_cli.core.errors import KramError
from kram_cli.data.concepts import make_concept
from kram_cli.data.dataset import Dataset
from kram_cli.measure import cross_validation, probes
from kram_cli.measure.cross_validation import CrossValidation
from kram_cli.measure.judging import estimate_leakage
from kram_cli.measure.leakage import Setting, measure_leakage
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.verdict import FOLDS


def whole_panel(x, labels, limit=0.1, **options):
    setting = Setting(limit, JudgeOptions(**options))
    return measure_leakage(np.float32(x), make_concept("c", labels), setting)


def turned(x, rng):
    return x @ np.linalg.qr(rng.standard_normal((x.shape[1],) * 2)).Q


def by_probe(result):
    return {probe.name: probe.leakage for probe in result.probes}


def kinds(result):
    return [finding.kind for finding in result.findings]


def test_every_nonlinear_probe_reads_an_xor_that_the_linear_ones_miss(rng):
    x = rng.standard_normal((700, 4), "f4")
    result = whole_panel(x, x[:, 0] * x[:, 1] > 0)
    found = by_probe(result)
    assert max(found.pop("linear"), found.pop("linear-whitened")) < 0.2
    assert min(found.values()) > 0.65 and len(found) == len(probes.QUICK + probes.THOROUGH) + 1
    assert result.verdict == "fail" and result.auc > 0.97
    assert result.control.leakage < 0.15 and result.control.interval[0] == 0
    assert not result.findings


def test_a_clear_fail_skips_the_costly_probes_unless_all_are_wanted(rng):
    x = rng.standard_normal((400, 4))
    early, full = (whole_panel(x, x[:, 0] > 0, effort=effort) for effort in ("verdict", "full"))
    assert set(by_probe(full)) - set(by_probe(early)) == {each.name for each in probes.THOROUGH}
    assert early.verdict == "fail" and early.leakage == pytest.approx(full.leakage, abs=0.08)


@pytest.mark.parametrize("kind", ["categorical", "continuous", "vector"])
def test_a_concept_is_read_before_it_is_removed_and_not_after(measure, rng, kind):
    x = rng.standard_normal((1500, 5))
    labels = {"categorical": np.digitize(x[:, 0], [-0.5, 0.5]), "continuous": x[:, 0] ** 3}
    labels = labels.get(kind, np.c_[rng.random(1500), x[:, 0]])
    before, after = (measure(rows, labels, "rbf", limit=0.15) for rows in (x, x[:, 1:]))
    assert (before.kind, before.verdict, after.verdict) == (kind, "fail", "pass")
    assert before.leakage > 0.85 and after.leakage < 0.08


def test_each_kind_has_its_default_limit_unless_one_is_given():
    classes, number = make_concept("a", ["x", "y"] * 6), make_concept("b", np.arange(12) / 2)
    for given, limits in [(None, [0.1, 0.05]), (0.3, [0.3, 0.3]), ({"b": 0}, [0.1, 0])]:
        assert [Criteria.of(given).limit_of(each) for each in (classes, number)] == limits


def test_a_direction_a_million_times_fainter_is_read(measure, rng):
    labels, x = rng.integers(2, size=1000), rng.standard_normal((1000, 24))
    x[:, 0] = 1e-6 * (3 * labels + x[:, 0])
    found = by_probe(measure(turned(x, rng), labels))
    assert found["linear"] < 0.15 and found["linear-whitened"] > 0.8


def test_clusters_behind_hubs_are_read(measure, rng):
    """Rows near the centre are everyone's nearest neighbours, so that plain kNN reads 0.1."""
    cluster = np.arange(1500) % 150
    x = rng.standard_normal((150, 96))[cluster] + 1.3 * rng.standard_normal((1500, 96))
    x[:300] = 0.2 * rng.standard_normal((300, 96))
    assert by_probe(measure(x, cluster % 2, "knn"))["knn"] > 0.65


def test_a_product_of_two_directions_among_many_is_read(measure, rng):
    x = rng.standard_normal((6000, 100))
    assert measure(turned(x, rng), x[:, 0] * x[:, 1] > 0, "quadratic").leakage > 0.6


@pytest.mark.slow
def test_the_network_reads_a_parity_of_three_faint_directions(measure, rng):
    x = rng.standard_normal((3000, 8))
    labels = x[:, :3].prod(1) > 0
    x[:, :3] /= 100
    assert measure(turned(x, rng), labels, "mlp").leakage > 0.6


def test_clusters_in_faint_directions_are_read(measure, rng):
    cluster, x = rng.integers(100, size=1000), rng.standard_normal((1000, 24))
    x[:, :16] = (rng.standard_normal((100, 16))[cluster] + 0.2 * x[:, :16]) / 100
    found = by_probe(measure(turned(x, rng), cluster % 2, "knn", "knn-whitened"))
    assert found["knn"] < 0.2 and found["knn-whitened"] > 0.8


def test_trees_read_stripes_in_a_nearly_constant_coordinate(measure, rng):
    x = rng.standard_normal((1000, 200))
    labels = np.sin(6 * x[:, 150]) > 0
    x[:, 150] *= 1e-30
    assert measure(x, labels, "trees").leakage > 0.7


def test_trees_read_many_classes_from_a_code(measure, rng):
    labels, x = rng.integers(30, size=900), rng.standard_normal((900, 3))
    x[:, 1] = rng.permutation(30)[labels]
    assert measure(x, labels.astype(str), "trees").leakage > 0.9


@pytest.mark.parametrize("change", ["tiny", "huge", "shifted", "outliers", "constant columns"])
def test_scale_offset_and_outliers_hide_nothing(measure, rng, change):
    x = rng.standard_normal((500, 4))
    labels = x[:, 0] * x[:, 1] > 0
    x = {
        "tiny": x * 1e-35,
        "huge": x * 1e37,
        "shifted": x + 1e4,
        "outliers": x * np.where(np.arange(500) < 10, 1e20, 1)[:, None],
        "constant columns": np.c_[x, np.zeros(500), np.full(500, 7.3)],
    }[change]
    found = by_probe(measure(x, labels, "rbf", "knn-whitened"))
    assert min(found["rbf"], found["knn-whitened"]) > 0.65


def test_a_rare_class_counts_as_much_as_a_common_one(measure, rng):
    labels, x = rng.random(3000) < 0.02, rng.standard_normal((3000, 6))
    x[labels, 0] += 2.5
    result = measure(x, labels)
    assert result.leakage == pytest.approx(0.79, abs=0.15) and result.verdict == "fail"


def test_a_class_too_rare_to_probe_does_not_dilute_and_is_not_passed(measure, rng):
    x = rng.standard_normal((10_000, 4))
    labels = np.where(x[:, 0] > 0, "female", "male")
    labels[:2] = "F"
    assert measure(x, labels).leakage > 0.9
    result = measure(x[:, 1:], labels)
    assert (result.verdict, kinds(result)) == ("inconclusive", ["rare-classes"])
    assert result.classes["F"] == 2 and measure(x[2:, 1:], labels[2:]).verdict == "pass"


def test_one_exposed_class_among_many_is_not_averaged_away(measure, rng):
    labels, x = rng.integers(25, size=4000), rng.standard_normal((4000, 4))
    x[labels == 7, 0] += 8
    result = measure(x, labels.astype(str))
    assert result.leakage < 0.1 and result.question.text == "c is 7"
    assert (result.verdict, kinds(result)) == ("fail", ["exposed-class"])


@pytest.mark.slow
def test_hundreds_of_classes_are_read(measure, rng):
    labels = np.arange(1800) % 300
    x = rng.standard_normal((300, 16))[labels] + 0.3 * rng.standard_normal((1800, 16))
    assert measure(x, labels.astype(str), "knn").leakage > 0.9


def test_a_number_whose_spread_is_recoverable_fails(measure, rng):
    x = rng.standard_normal((2000, 4))
    result = measure(x, rng.standard_normal(2000) * np.exp(x[:, 0]))
    assert (result.verdict, kinds(result)[-1]) == ("fail", "quantile-bins")
    assert "spread" in result.findings[-1].message


def test_birth_years_among_ages_hide_nothing(measure, rng):
    x, age = rng.standard_normal((2000, 4)), rng.uniform(18, 80, 2000)
    x[:, 0] += (age - age.mean()) / age.std()
    result = measure(x, np.where(rng.random(2000) < 0.02, 2024 - age, age), limit=0.3)
    assert result.verdict == "fail" and result.leakage > 0.38


@pytest.mark.parametrize("kind", ["classes", "number"])
def test_a_probe_that_is_reliably_wrong_is_turned_round(measure, rng, kind):
    """With the covariance removed exactly, the test rows' is the opposite of the others'."""
    labels = rng.integers(2, size=2000) if kind == "classes" else rng.random(2000)
    x, centred = rng.standard_normal((2000, 300)), labels - labels.mean()
    assert "below-chance" not in kinds(measure(x, labels))
    result = measure(x - np.outer(centred, centred @ x) / (centred @ centred), labels, limit=0.05)
    assert result.verdict == "fail" and "below-chance" in kinds(result)
    assert result.best_probe.endswith("-reversed")


def test_honest_rows_are_seldom_called_reliably_wrong(measure, rng):
    found = [measure(rng.standard_normal((300, 2)), rng.random(300) < 0.3) for _ in range(60)]
    assert sum("below-chance" in kinds(each) for each in found) <= 2


def test_copies_and_groups_raise_no_false_alarm(measure, rng):
    person = rng.integers(120, size=400)
    copies, labels = rng.standard_normal((120, 16), "f4")[person], rng.random(120)[person] < 0.5
    near = copies + 0.3 * rng.standard_normal(copies.shape, "f4")
    assert measure(copies, labels, "knn").verdict == "inconclusive"
    assert measure(near, labels, "knn", groups=person).verdict == "inconclusive"


def test_clumps_along_one_direction_are_read(measure, rng):
    clump, x = rng.integers(6, size=3000), rng.standard_normal((3000, 12))
    x[:, 0] = (clump + 0.1 * x[:, 0]) / 1.7
    assert measure(turned(x, rng), clump % 2, "rbf-independent").leakage > 0.8


def test_repeating_rows_adds_no_confidence(measure, rng):
    x, labels = rng.standard_normal((200, 3)), rng.integers(2, size=200)
    result = measure(np.tile(x, (40, 1)), np.tile(labels, 40))
    assert result.interval[1] - result.leakage > 0.1


@pytest.mark.parametrize("kind", ["classes", "number"])
@pytest.mark.parametrize(("rows", "width"), [(3, 2), (19, 2), (21, 2), (40, 300)])
def test_too_few_rows_are_inconclusive(rng, kind, rows, width):
    labels = np.arange(rows) % 2 if kind == "classes" else rng.random(rows)
    result = whole_panel(rng.random((rows, width)), labels)
    assert result.verdict == "inconclusive" and result.rows_needed > rows
    assert 0 <= result.interval[0] <= result.leakage <= result.interval[1] <= 1


def test_identical_vectors_with_unlike_labels_are_evidence(measure):
    result = measure(np.ones((2000, 3)), np.arange(2000) % 2)
    assert (result.verdict, result.leakage) == ("pass", pytest.approx(0))
    grouped = measure(np.ones((500, 3)), np.arange(500) % 2, groups=np.arange(500) // 100)
    assert grouped.verdict == "inconclusive" and "count as 1 " in grouped.findings[0].message


@pytest.mark.slow
def test_the_rows_said_to_be_needed_do_decide(measure, rng):
    def independent(rows):
        return measure(rng.standard_normal((rows, 4)), rng.integers(2, size=rows))

    needed = [independent(300).rows_needed for _ in range(40)]  # None where chance gives a finding
    verdicts = [independent(rows).verdict for rows in needed if rows]
    assert verdicts.count("pass") >= 29  # nine in ten pass, so this is four deviations lower


def test_unlabelled_rows_are_counted_and_left_out(measure, rng):
    x = rng.standard_normal((900, 3))
    result = measure(x, np.where(np.arange(900) % 3, np.nan, x[:, 0]))
    assert (result.rows, result.labelled_rows, result.tested_rows) == (900, 300, 300)
    assert result.leakage > 0.99


def test_a_signal_that_more_labels_would_show_is_not_passed(measure, rng):
    """The true R^2 is 0.15, and the probes alone would pass it under 0.11."""
    for _ in range(5):
        x = rng.standard_normal((3000, 400))
        labels = 0.15**0.5 * x[:, 0] + 0.85**0.5 * rng.standard_normal(3000)
        found = measure(x, labels, limit=0.11)
        assert found.leakage < 0.11 < found.interval[1] < 0.25
        assert found.verdict == "inconclusive"


@pytest.mark.slow
def test_few_rows_at_the_limit_seldom_pass(measure, rng):
    passes = 0
    for _ in range(300):  # a row shows its class one time in ten, so the true leakage is 0.1
        labels = rng.integers(5, size=1000)
        shown = np.where(rng.random(1000) < 0.1, labels, rng.integers(5, size=1000))
        x = rng.standard_normal((1000, 8)) + 8 * np.eye(8)[shown]
        passes += measure(x, labels, limit=0.1).verdict == "pass"
    assert passes <= 22  # 5% of the runs, and two standard errors


def test_folds_share_no_unit_and_test_every_row_once(rng):
    x, groups = rng.random((600, 3), "f4"), rng.integers(150, size=600)
    panel = CrossValidation.of(x, make_concept("c", x[:, 0]), groups, JudgeOptions())
    tested = []
    for fold in map(panel.fold, range(FOLDS)):
        parts = [fold.train.rows, *np.split(fold.held, [len(fold.validation.rows)])]
        assert sum(len(set(groups[part])) for part in parts) == len(set(groups))
        tested += parts[-1].tolist()
    assert sorted(tested) == list(range(600))


def test_many_rows_are_tested_only_until_the_verdict_is_clear(measure, rng, monkeypatch):
    monkeypatch.setattr(cross_validation, "_TESTED_AT_ONCE", 900)
    x = rng.standard_normal((2000, 3))
    labels = x[:, 0] + rng.standard_normal(2000) > 0  # the leakage is 0.5
    clear, near = (measure(x, labels, "rbf", "knn", limit=limit) for limit in (0.1, 0.5))
    assert clear.tested_rows == pytest.approx(800, abs=2) and near.tested_rows == 2000
    assert near.leakage == pytest.approx(0.5, abs=0.07)


def test_the_seed_alone_decides_whatever_the_threads(rng, monkeypatch):
    x = rng.standard_normal((200, 4), "f4")
    labels, kept = x[:, 0] + rng.random(200) > 0, x.copy()
    first, other = (whole_panel(x, labels, seed=seed, effort="full") for seed in (1, 2))
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert first == whole_panel(x, labels, seed=1, effort="full") != other
    assert (x == kept).all()


@pytest.mark.parametrize("kind", ["classes", "number"])
@pytest.mark.parametrize("shift", [0, 0.5])
def test_the_quick_estimate_is_unbiased_and_knows_its_error(rng, kind, shift, monkeypatch):
    monkeypatch.setattr(probes, "QUICK", ())
    found = []
    for _ in range(30):
        x = rng.standard_normal((1000, 4), "f4")
        values = shift * x[:, 0] + (1 - shift**2) ** 0.5 * rng.standard_normal(1000)
        concept = make_concept("c", values > 0 if kind == "classes" else values)
        found.append(estimate_leakage(x, Dataset(x), concept, JudgeOptions()))
    truth = 2 / np.pi * np.arcsin(shift) if kind == "classes" else shift**2
    leakages, errors = np.transpose(found)
    assert leakages.mean() == pytest.approx(truth, abs=0.03)
    if shift:
        assert errors.mean() == pytest.approx(leakages.std(), rel=0.8)
        more = estimate_leakage(x, Dataset(x), concept, JudgeOptions(attacker_labels=5000))
        assert more.leakage >= leakages[-1]


def test_the_quick_estimate_loads_neither_torch_nor_scikit_learn():
    code = """if True:
        import sys, numpy as np
        from kram_cli.data.concepts import make_concept
        from kram_cli.data.dataset import Dataset
        from kram_cli.measure.judging import JudgeOptions, estimate_leakage
        x = np.random.default_rng(0).random((100, 3), "f4")
        assert estimate_leakage(x, Dataset(x), make_concept("c", x[:, 0]), JudgeOptions())
        assert not {"torch", "sklearn"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("shape", "limit", "cause"),
    [((30, 2), np.nan, "from 0 to 1"), ((30, 9000), 0.1, "8,192")],
)
def test_bad_requests_are_refused(measure, shape, limit, cause):
    with pytest.raises(KramError, match=cause):
        measure(np.zeros(shape), np.arange(30) % 2, limit=limit)
