"""The attacks that need no concept."""

import html
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kram_cli
from kram_cli.measure.risks.attacks import words_in
from kram_cli.measure.risks.scoring import Scores, known_and_attacked

pytestmark = pytest.mark.filterwarnings("ignore:Rows that are alike")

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
    faint = kram_cli.audit(noise + X / 30, **EVERY, max_risk=0.2, by_position=True)
    assert faint.verdict == "pass"


@pytest.mark.parametrize("given", [["text"], ["original", "text", "groups"]])
@pytest.mark.parametrize("order", [RNG.permutation(N), np.roll(np.arange(N), 1)])
def test_vectors_beside_the_wrong_rows_never_pass(order, given):
    found = risks(X[order], **{name: EVERY[name] for name in given}, max_risk=0.9)
    assert {each.verdict for each in found.values()} == {"inconclusive"}


def test_a_shift_by_one_is_found_where_adjacent_rows_are_alike():
    rows = np.lexsort(np.sort(BAGS, axis=1).T[::-1])
    (found,) = risks(np.roll(X[rows], 1, 0), text=TEXTS[rows], max_risk=0.9).values()
    assert found.interval[0] > 0 and "before its own" in found.findings[0]


def test_raw_vectors_of_which_most_have_changed_places_never_pass():
    order = np.r_[:100, 100 + RNG.permutation(N - 100)]
    found = risks(np.float16(X[order]), **EVERY, max_risk=0.9).values()
    assert {each.verdict for each in found} == {"inconclusive"}
    assert all(any("beside other rows" in text for text in each.findings) for each in found)


@pytest.mark.parametrize(("width", "turned"), [(48, False), (48, True), (600, False)])
def test_a_few_copied_coordinates_single_a_row_out(width, turned):
    x, z = RNG.normal(size=(2, N, width))
    z[:, 5:9] = 3 * x[:, :4] + 1
    if turned:
        x, z = (each @ np.linalg.qr(RNG.normal(size=(width, width)))[0] for each in (x, z))
    assert risks(z, original=x)["rows"].risk > 0.95


@pytest.mark.parametrize(("copies", "edit", "least"), [(1, 0, 0.9), (8, 0, 0.9), (2, 0.1, 0.2)])
def test_copies_under_other_accounts_do_not_hide_a_person(copies, edit, least):
    author = np.arange(400) // 4
    x = RNG.normal(size=(100, 32))[author] + 0.3 * RNG.normal(size=(400, 32))
    again = np.tile(x, (copies, 1)) + edit * RNG.normal(size=(400 * copies, 32))
    found = risks(np.r_[x, again], groups=np.r_[author, 100 + np.arange(len(again))])["people"]
    assert found.risk > least and found.verdict == "fail"


def test_people_who_are_seldom_linked_pass_without_the_original():
    z = RNG.normal(size=(3000, 16)) + 0.6 * RNG.normal(size=(300, 16))[np.arange(3000) // 10]
    found = risks(z, groups=np.arange(3000) // 10)["people"]
    assert found.interval[0] > 0 and found.verdict == "pass"


def test_a_vector_that_many_strangers_share_links_nobody():
    noise = RNG.normal(size=X.shape)
    noise[:200] = noise[np.arange(200) % 25]
    assert risks(noise, groups=PEOPLE)["people"].risk < 0.04


@pytest.mark.parametrize(
    ("options", "counted"),
    [
        ({}, {"words"}),
        ({"max_risk": {"people": 0.5}}, {"words", "people"}),
        ({"max_risk": 0.5}, {"rows", "words", "people"}),
    ],
)
def test_beside_a_concept_only_words_count_unless_a_limit_names_the_others(options, counted):
    every = {name: values[:300] for name, values in EVERY.items()}
    found = kram_cli.audit(X[:300], PEOPLE[:300] % 2, **every, **options)
    assert {each.name for each in found.risks if each.verdict} == counted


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
    assert "of a row's words can be recovered" in kram(*command, code=3).out.splitlines()[0]
    more = "--max-risk", "words=0.1", "--note", "vendor=<i>A=B", "--report", "a.html", "--force"
    evidence = kram(*command, *more, "--json", code=3).json["risks"][0]["evidence"]
    row, (seen, absent) = evidence["exposed_rows"][0], evidence["watched"]
    assert set(row) == {"id", "found", "of"}
    assert seen["found"] > 2 * seen["chance"] and absent["found"] is None
    page = Path("a.html").read_text()
    assert row["id"] in page and "surest" not in page and "&lt;i&gt;A=B" in page
    assert "not tested" in page and "--concept" in page and "anonym" not in page
    line = html.unescape(page.split('id="command">')[1].split("</code>")[0])
    shown = kram(*shlex.split(line)[1:], "--show-text", code=3).json["risks"][0]["evidence"]
    assert {*shown["exposed_rows"][0]["recovered"]} <= {*TEXTS[ids.index(row["id"])].split()}
    assert f"{TEXTS[ids.index(row['id'])]} &lt;b&gt;" in Path("a.html").read_text()


def test_python_gets_the_summary_and_the_page():
    found = kram_cli.audit(X, groups=PEOPLE, max_risk=0.01, note={"ticket": "T-7"})
    assert found.summary().startswith("FAIL") and "risk to people" in found.summary()
    assert "T-7" in found.page() and "max_risk=0.01" in found.page()
