"""The search for a strength, with audits whose answers are known."""

import pytest

from kram_cli.api.fitting.gate import STRENGTHS, lowest_passing
from kram_cli.core.errors import GateFailed, GateUndecided
from kram_cli.measure.results import Leakage
from kram_cli.measure.verdict import decide


def search(leakage, limit, margin=0.01, needed=None):
    """The "eraser" is its strength. Returns the one chosen and the options of each audit."""
    audited = []

    def audit(strength, **options):
        audited.append(options)
        value = leakage(strength, options["quick"])
        interval = (value - margin, value + margin)
        verdict = decide(interval, limit)
        return [
            Leakage("a", "categorical", verdict, value, interval, 1, 1, limit, rows_needed=needed)
        ]

    return lowest_passing(lambda strength: strength, audit)[0], audited


@pytest.mark.parametrize(("limit", "expected"), [(0.99, 0.05), (0.305, 0.75), (0.02, 1.0)])
def test_it_takes_the_gentlest_whose_whole_interval_is_under_the_limit(limit, expected):
    assert search(lambda strength, _: 1 - strength, limit)[0] == expected


def test_rows_without_the_concept_are_left_alone():
    assert search(lambda *_: 0, 0.1)[0] == 0


def test_the_full_audit_has_the_last_word_and_each_pays_for_every_strength():
    strength, audits = search(lambda strength, quick: 1 - strength + 0.2 * (not quick), 0.5)
    assert strength == 0.75 and audits[-1]["simulate"] and not audits[-1]["quick"]
    assert {each["attempts"] for each in audits} == {len(STRENGTHS)}


def test_a_limit_out_of_reach_fails_and_one_within_the_noise_is_undecided():
    with pytest.raises(GateFailed, match=r"leaks between 0\.290 and 0\.310"):
        search(lambda *_: 0.3, 0.1)
    with pytest.raises(GateUndecided, match="about 900 held-out"):
        search(lambda *_: 0.05, 0.1, margin=0.2, needed=900)
    with pytest.raises(GateUndecided):
        search(lambda *_: 0.2, 0.1, margin=0.15)
