import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kram_cli.api import comparing
from kram_cli.api.fitting import certification, held_out
from kram_cli.erasers import projections
from kram_cli.measure.bound import Bound
from kram_cli.report.comparison import comparison_views

FEW = ("--concept", "class", "--max-rows", 800)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shifted():
    """A file in which `shift` and `n` are one direction each, and `coin` is absent."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 12), "f4")
    shift, coin = rng.random((2, 3000)) < 0.5
    x[:, 0] += 3 * shift
    number = x[:, 1] + rng.standard_normal(3000)
    pq.write_table(pa.table({"v": list(x), "shift": shift, "coin": coin, "n": number}), "x.parquet")
    return "x.parquet"


def methods(*names):
    return [word for name in names for word in ("--method", name)]


@pytest.mark.slow
def test_each_method_and_strength_gets_a_row_and_a_command(kram, planted_file):
    found = kram("compare", planted_file, *FEW, *methods("kram", "leace", "random"), "--json").json
    rows = {(row["method"], row["strength"]): row for row in found["results"]}
    strengths = [("kram", strength) for strength in comparing.STRENGTHS]
    assert list(rows) == [("original", None), *strengths, ("leace", None), ("random", None)]
    original, gentle, strongest = rows["original", None], rows["kram", 0.5], rows["kram", 2]
    assert original["a10"] == original["recall"] == 1
    assert original["leakage"] > 0.5 > 0.3 > gentle["leakage"]
    assert strongest["recall"] < 0.05 < gentle["recall"]
    assert gentle["command"].endswith("--concept class --strength 0.5")
    under = [row for row in rows.values() if row["leakage"] <= 0.1]
    assert found["recommended"] == max(under, key=lambda row: row["recall"])


def test_one_screen_has_an_answer_a_table_and_a_command_that_is_printed_whole(kram, shifted):
    path = f"{'long ' * 20}.parquet"
    pq.write_table(pq.read_table(shifted), path)
    lines = kram("compare", path, "--concept", "shift", *methods("leace")).out.splitlines()
    assert lines[0].startswith("The best setting within the limits is leace.")
    assert len(lines) <= 10
    kram(*shlex.split(lines[-1])[1:], "--holdout", 0, "-o", "m.kram")


@pytest.mark.slow
def test_the_details_fit_80_columns_and_the_page_is_written(kram, planted_file, tmp_path):
    extra = ("--task", "task", "--seeds", 2, "--report", "c.html", "--verbose")
    out = kram("compare", planted_file, *FEW, *methods("random"), *extra).out
    tables = out.split("To make")[0]
    assert all(word in tables for word in ("Recall", "Best hit", "A_10", "Task", "DP", "±"))
    assert "…" not in tables
    assert max(map(len, tables.splitlines())) <= 80
    page = (tmp_path / "c.html").read_text(encoding="utf-8")
    assert "<svg" in page
    assert ">random<" in page


def test_a_leakage_is_rounded_and_not_cut_short():
    result = comparing._blank("original") | {"leakage": 0.099, "interval": (0, 0.149), "recall": 1}
    _, table = comparison_views({"results": [result], "recommended": None}, verbose=False)
    assert [str(*column.cells) for column in table.columns] == ["original", "0.10", "0.15", "1.00"]


def test_one_methods_fault_does_not_lose_the_others(kram, planted_file, monkeypatch):
    monkeypatch.setattr(projections, "inlp", lambda *_, **__: 1 / 0)
    done = kram("compare", planted_file, *FEW, *methods("inlp", "leace"), "--json")
    _, broken, leace = done.json["results"]
    assert "ZeroDivisionError" in broken["error"]
    assert (broken["leakage"], broken["under_limit"], leace["error"]) == (None, False, None)
    assert "inlp failed" in done.err
    assert "No method" in kram("compare", planted_file, *FEW, *methods("inlp"), code=2).err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(("--method", "x"), "Choose from"), (("--max-rows", 30), "at least 100")],
)
def test_bad_input_is_refused(kram, planted_file, arguments, said):
    assert said in kram("compare", planted_file, "--concept", "class", *arguments, code=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("concept", "tried", "best"),
    [("shift", "kram", "kram"), ("shift", "leace", "leace"), ("coin", "leace", "original")],
)
def test_the_recommended_command_keeps_the_limit_and_passes(kram, shifted, concept, tried, best):
    limits = "--max-leakage", 0.25, "--min-recall", 0.3
    done = kram("compare", shifted, "--concept", concept, *limits, *methods(tried), "--json")
    found = done.json["recommended"]
    assert (found["method"], found["gives_model"]) == (best, best != "original")
    assert found["interval"][1] <= 0.25
    assert found["recall"] >= 0.3
    assert "--max-leakage 0.25" in found["command"]
    kram(*shlex.split(found["command"])[1:])


def test_each_kind_has_the_default_limit_of_an_audit(kram, shifted, monkeypatch):
    limits, judge = {}, held_out.judge

    def recording(*arguments, **keywords):
        found = judge(*arguments, **keywords)
        limits[found.name] = found.limit
        return found

    monkeypatch.setattr(held_out, "judge", recording)
    concepts = "--concept", "n", "--concept", "coin", "--max-rows", 400
    kram("compare", shifted, *concepts, *methods("leace"))
    assert limits == {"n": 0.05, "coin": 0.1}


def test_where_nothing_meets_both_limits_it_says_how_near_one_came(kram, shifted):
    limits = "--concept", "shift", "--max-leakage", 0.25, "--min-recall", 0.95, *methods("leace")
    out = " ".join(kram("compare", shifted, *limits, code=3).out.split())
    assert "Under the leakage limit, leace has a recall of" in out
    assert "kram fit" not in out


@pytest.mark.slow
def test_cells_whose_bound_is_over_the_limit_are_not_recommended(kram, planted_file, monkeypatch):
    """The probes pass here, and the `fit` that would be recommended exits 4."""
    monkeypatch.setattr(certification, "leakage_bound", lambda *_: Bound(0.9, 0.9))
    options = "--concept", "class", "--max-leakage", 0.5, *methods("certified"), "--json"
    found = kram("compare", planted_file, *options, code=3).json
    assert found["recommended"] is None
    assert found["results"][1]["interval"][1] < 0.5 < found["results"][1]["bound"]


def test_rows_that_an_audit_fails_are_not_said_to_need_no_erasing(kram, shifted):
    site = pa.array([f"site {row % 20}" for row in range(3000)])
    pq.write_table(pq.read_table(shifted).append_column("site", site), "y.parquet")
    done = kram("compare", "y.parquet", "--concept", "shift+site", *methods("leace"), "--json")
    original = done.json["results"][0]
    assert original["leakage"] < 0.1 and not original["under_limit"]
