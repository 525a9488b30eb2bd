import shlex

import pytest

from kram_cli.erasers import inlp
from kram_cli.erasers.methods import METHODS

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
    table = out.split("The best balance")[0]
    assert all(word in table for word in ("A_10", "A_n/2", "Task", "DP", "Rank", "±"))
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
