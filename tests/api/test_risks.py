"""The attacks that need no concept."""

import html
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli.api.auditing.words import words_in
from kram_cli.measure.risk import Scores, known_and_attacked

RNG, N, WIDTH = np.random.default_rng(0), 900, 48
BAGS = np.argsort(RNG.random((N, 150)) * np.linspace(1, 3, 150), axis=1)[:, :6]
PEOPLE = RNG.permutation(N) // 6
X = np.float32(RNG.normal(size=(150, WIDTH))[BAGS].sum(1) + 2 * RNG.normal(size=(N, WIDTH))[PEOPLE])
TEXTS = np.array([" ".join(f"w{word}" for word in bag) for bag in BAGS])
EVERY = {"original": X, "text": TEXTS, "groups": PEOPLE}


def risks(z, **options):
    return {each.name: each for each in kram_cli.audit(z, **options).risks}


def test_a_rotation_and_another_width_hide_nothing():
    found = risks(
        X @ np.linalg.qr(RNG.normal(size=(WIDTH, WIDTH)))[0][:, :40] + 7, **EVERY, max_risk=0.1
    )
    assert {each.verdict for each in found.values()} == {"fail"} and found["rows"].risk > 0.95
    words = found["words"]
    assert words.risk == pytest.approx((words.attack - words.control) / (1 - words.control))
    assert (words.known, words.tenth.known) == (450, 45) and words.tenth.risk < words.risk
    assert words.before.risk > words.risk > 0.2


def test_noise_shows_no_risk_and_cannot_pass_unless_the_pairing_is_shown():
    noise = RNG.normal(size=X.shape)
    found = risks(noise, **EVERY, max_risk=0.2).values()
    assert all(each.risk < 0.04 and each.verdict == "inconclusive" for each in found)
    assert kram_cli.audit(noise + X / 30, **EVERY, max_risk=0.2).verdict == "pass"


@pytest.mark.parametrize("given", [["text"], ["original", "text", "groups"]])
@pytest.mark.parametrize("order", [RNG.permutation(N), np.roll(np.arange(N), 1)])
def test_vectors_beside_the_wrong_rows_never_pass(order, given):
    found = risks(X[order], **{name: EVERY[name] for name in given}, max_risk=0.9)
    assert {each.verdict for each in found.values()} == {"inconclusive"}


def test_a_shift_by_one_is_found_where_adjacent_rows_are_alike():
    rows = np.lexsort(np.sort(BAGS, axis=1).T[::-1])
    (found,) = risks(np.roll(X[rows], 1, 0), text=TEXTS[rows], max_risk=0.9).values()
    assert found.interval[0] > 0 and "before its own" in found.findings[0]


def test_a_swapped_file_never_passes():
    z = kram_cli.swap(X, RNG.integers(3, size=N)).vectors
    found = risks(np.float16(z), **EVERY, max_risk=0.9).values()
    assert all(each.verdict == "inconclusive" and "swap" in each.findings[0] for each in found)


def test_known_rows_and_their_copies_are_never_scored():
    copies = np.arange(600) // 3
    known, attacked = known_and_attacked(copies, 100, 0)
    assert len(known) == 100 and not {*copies[known]} & {*copies[attacked]}
    assert len({*copies[attacked]}) == len(attacked) == 200 - len({*copies[known]})
    twice = np.r_[:N, :N]
    assert risks(RNG.normal(size=X.shape)[twice], text=TEXTS[twice])["words"].risk < 0.04


def test_the_interval_covers_the_truth_when_a_persons_rows_go_together():
    units, ones, covered = np.arange(600) // 10, np.ones(600), 0
    for _ in range(400):
        hits = RNG.random(600) < RNG.beta(1, 3, 60)[units]
        low, high = Scores(1.0 * hits, 0 * ones, ones).interval(units, 1)
        covered += low <= 0.25 <= high
    assert covered > 360


def test_words_are_found_in_any_script():
    texts = ["Don't STOP, Straße!", "मुझे हिन्दी पसंद", "我爱北京 ok", "ผมรัก", "a ?"]
    assert list(words_in(texts)) == [
        {"don", "stop", "strasse"},
        {"मुझे", "हिन्दी", "पसंद"},
        {"我爱", "爱北", "北京", "ok"},
        {"ผม", "มร", "รั", "ัก"},
        set(),
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "nothing to audit"),
        ({"text": TEXTS, "max_risk": {"rows": 0.1}}, "not tested"),
        ({"concepts": PEOPLE % 2, "max_risk": 0.1}, "not tested"),
        ({"text": TEXTS, "max_leakage": 0.1}, "about a concept"),
        ({"text": TEXTS, "known": N}, "`known` must be"),
        ({"groups": PEOPLE, "watch": ["w1"]}, "`text`"),
    ],
)
def test_a_gate_that_would_test_nothing_is_refused(options, words):
    with pytest.raises(kram_cli.KramError, match=words):
        kram_cli.audit(X, **options)


@pytest.mark.parametrize(
    "options", [{"text": [None] * N}, {"groups": np.arange(N)}, {"groups": np.zeros(N)}]
)
def test_rows_that_cannot_be_attacked_are_undecided(options):
    (found,) = risks(X, **options, max_risk=0.5).values()
    assert (found.risk, found.verdict) == (None, "inconclusive")


def test_the_command_gates_shows_evidence_and_keeps_text_off_the_page(kram, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts, ids = np.char.add(TEXTS, " <b>"), [f"u{row}" for row in range(N)]
    pq.write_table(pa.table({"v": list(X), "id": ids, "body": texts}), "x.parquet")
    Path("watch.txt").write_text("W3\nabsent\n")
    command = "audit", "x.parquet", "--text", "body", "--id", "id", "--watch", "watch.txt"
    assert kram(*command, "--json").json["verdict"] is None
    more = "--max-risk", "words=0.1", "--note", "vendor=<i>A=B", "--report", "a.html", "--force"
    evidence = kram(*command, *more, "--json", code=3).json["risks"][0]["evidence"]
    row, (seen, absent) = evidence["exposed_rows"][0], evidence["watched"]
    assert {*row["recovered"]} <= {*TEXTS[ids.index(row["id"])].split()} and "text" not in row
    assert seen["found"] > 2 * seen["chance"] and absent["found"] is None
    page = Path("a.html").read_text()
    assert row["id"] in page and f"{row['recovered'][0]} " not in page and "&lt;i&gt;A=B" in page
    assert "not tested" in page and "--concept" in page and "anonym" not in page
    line = html.unescape(page.split('id="command">')[1].split("</code>")[0])
    kram(*shlex.split(line)[1:], "--show-text", code=3)
    assert f"{TEXTS[ids.index(row['id'])]} &lt;b&gt;" in Path("a.html").read_text()


def test_python_gets_the_summary_and_the_page():
    found = kram_cli.audit(X, groups=PEOPLE, max_risk=0.01, note={"ticket": "T-7"})
    assert found.summary().startswith("FAIL") and "floor" in found.summary()
    assert "T-7" in found.page() and "max_risk=0.01" in found.page()
