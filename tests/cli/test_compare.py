import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kram_cli.api.fitting import certification
from kram_cli.erasers import inlp
from kram_cli.erasers.methods import METHODS
from kram_cli.measure.bound import Bound

pytestmark = pytest.mark.slow

FEW = ("--concept", "class", "--max-rows", 800)


def methods(*names):
    return [word for name in names for word in ("--method", name)]


def test_each_method_and_strength_gets_a_row_and_a_line_that_runs(
    kram, planted_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(METHODS["kram"].defaults, "epochs", 30)
    found = kram("compare", planted_file, *FEW, *methods("kram", "leace", "random"), "--json").json
    rows = {(row["method"], row["strength"]): row for row in found["results"]}
    assert list(rows) == [
        ("original", None),
        *(("kram", strength) for strength in (0.25, 0.5, 0.75, 1)),
        ("leace", None),
        ("random", None),
    ]
    original, noise = rows["original", None], rows["random", None]
    assert (original["a10"], original["a_half"], original["rank"]) == (1, 1, 24)
    assert rows["leace", None]["rank"] == 22
    assert noise["a_half"] == pytest.approx(0.5, abs=0.03)
    assert original["leakage"] > 0.5 > 0.3 > rows["kram", 0.5]["leakage"]
    for row in rows.values():
        beaten = any(
            other["leakage"] <= row["leakage"] and other["a10"] > row["a10"]
            for other in rows.values()
        )
        assert row["unbeaten"] is not beaten
    assert found["suggested"] in [row["command"] for row in rows.values() if row["unbeaten"]]
    kram(*shlex.split(rows["leace", None]["command"])[1:], "--holdout", 0)
    assert (tmp_path / "emb.kram").exists()


def test_the_table_fits_80_columns_and_the_page_is_written(kram, planted_file, tmp_path):
    extra = ("--task", "task", "--seeds", 2, "--report", tmp_path / "c.html")
    out = kram("compare", planted_file, *FEW, *methods("random"), *extra).out
    table = out.split("Add --max-leakage")[0]
    assert all(word in table for word in ("Recall", "Best hit", "A_10", "Task", "DP", "±"))
    assert "…" not in table
    assert max(map(len, table.splitlines())) <= 80
    page = (tmp_path / "c.html").read_text(encoding="utf-8")
    assert "<svg" in page
    assert ">random<" in page


def test_a_long_suggested_line_is_printed_whole(kram, planted_file, tmp_path):
    path = tmp_path / f"{'long' * 25}.parquet"
    path.write_bytes(planted_file.read_bytes())
    command = ("compare", path, *FEW, *methods("leace"))
    assert kram(*command).out.splitlines()[-1].strip() == kram(*command, "--json").json["suggested"]


def test_one_methods_fault_does_not_lose_the_others(kram, planted_file, monkeypatch):
    monkeypatch.setattr(inlp, "fit", lambda *_, **__: 1 / 0)
    done = kram("compare", planted_file, *FEW, *methods("inlp", "leace"), "--json")
    _, broken, leace = done.json["results"]
    assert "ZeroDivisionError" in broken["error"]
    assert (broken["leakage"], broken["unbeaten"], leace["error"]) == (None, False, None)
    assert "inlp failed" in done.err
    assert "No method" in kram("compare", planted_file, *FEW, *methods("inlp"), code=2).err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(("--method", "x"), "Choose from"), (("--max-rows", 30), "at least 100")],
)
def test_bad_input_is_refused(kram, planted_file, arguments, said):
    assert said in kram("compare", planted_file, "--concept", "class", *arguments, code=2).err


@pytest.mark.parametrize(
    ("concept", "recall", "method"), [("class", 0.3, "swap"), ("coin", 0.9, "original")]
)
def test_the_recommended_command_runs_and_meets_both_limits(
    kram, planted, tmp_path, monkeypatch, concept, recall, method
):
    monkeypatch.chdir(tmp_path)
    x, coin = planted[0], np.random.default_rng(0).random(3000) < 0.5
    pq.write_table(
        pa.table({"v": list(x), "class": planted[1]["class"], "coin": coin}), "x.parquet"
    )
    limits = "--concept", concept, "--max-leakage", 0.25, *methods("leace", "swap"), "--json"
    best = kram("compare", "x.parquet", *limits, "--min-recall", recall).json["recommended"]
    assert (best["method"], best["gives_model"]) == (method, False)
    assert best["interval"][1] <= 0.25 and best["recall"] >= recall
    kram(*shlex.split(best["command"])[1:])
    if method == "swap":
        kram("audit", "x.swapped.parquet", "--labels", "x.parquet", *limits[:3], 0.35)


def test_where_nothing_meets_both_limits_it_says_how_near_each_came(kram, planted_file):
    limits = "--max-leakage", 0.05, "--min-recall", 0.95, *methods("random", "swap")
    assert (
        kram("compare", planted_file, *FEW, *limits, "--json", code=3).json["recommended"] is None
    )
    out = " ".join(kram("compare", planted_file, *FEW, *limits, code=3).out.split())
    assert (
        "Under the leakage limit, the best is swap" in out and "recall, the best is original" in out
    )


def test_cells_whose_bound_is_over_the_limit_are_not_recommended(kram, planted_file, monkeypatch):
    """The probes pass here, and the `fit` that would be recommended exits 4."""
    monkeypatch.setattr(certification, "leakage_bound", lambda *_: Bound(0.9, 0.9))
    options = "--concept", "class", "--max-leakage", 0.5, *methods("certified"), "--json"
    found = kram("compare", planted_file, *options, code=3).json["results"][1]
    assert found["interval"][1] < 0.5 < found["bound"] and not found["under_limit"]


def test_swap_is_not_called_proved_for_a_sample_of_only_the_labelled_rows(kram, planted, tmp_path):
    labels = pa.array(planted[1]["class"], mask=np.arange(3000) >= 1000)
    pq.write_table(pa.table({"v": list(planted[0]), "class": labels}), tmp_path / "x.parquet")
    found = kram("compare", tmp_path / "x.parquet", *FEW, *methods("swap"), "--json").json
    assert found["results"][1]["bound"] is None and found["results"][1]["interval"][1] > 0
