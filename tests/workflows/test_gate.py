"""The search for a strength, with audits whose answers are known."""

import numpy as np
import pytest

from kram_cli.concepts import make_concept
from kram_cli.errors import GateFailed, GateUndecided
from kram_cli.measure.results import Leakage
from kram_cli.measure.verdict import decide
from kram_cli.workflows.gate import gentlest
from kram_cli.workflows.labelled_rows import LabelledRows

ROWS = np.float32(np.arange(400).reshape(200, 2))
HELD = LabelledRows(ROWS, (make_concept("a", np.arange(200) % 2 == 0),))


def search(leakage, limit, margin=0.01, needed=None):
    """The "eraser" is its strength. Returns the one chosen and the rows of each audit."""
    audited = []

    def audit(strength, rows):
        audited.append(frozenset(rows.x[:, 0]))
        value = leakage(strength, audited)
        interval = (value - margin, value + margin)
        verdict = decide(interval, limit)
        return [Leakage("a", "categorical", verdict, value, interval, 1, 1, rows_needed=needed)]

    return gentlest(lambda strength: strength, HELD, audit, limit, 0)[0], audited


@pytest.mark.parametrize(("limit", "expected"), [(0.99, 0.05), (0.305, 0.75), (0.02, 1.0)])
def test_it_takes_the_gentlest_whose_whole_interval_is_under_the_limit(limit, expected):
    assert search(lambda strength, _: 1 - strength, limit)[0] == expected


def test_rows_without_the_concept_are_left_alone():
    assert search(lambda *_: 0, 0.1)[0] == 0


def test_it_confirms_on_rows_that_the_search_did_not_use():
    *searches, confirmation, whole = search(lambda strength, _: 1 - strength, 0.5)[1]
    assert len(set(searches)) == 1
    assert not confirmation & searches[0]
    assert confirmation | searches[0] == whole


@pytest.mark.parametrize("stricter", [lambda a: a[-1] != a[0], lambda a: len(a[-1]) == 200])
def test_a_lucky_search_is_overruled(stricter):
    assert search(lambda strength, a: 1 - strength + 0.2 * stricter(a), 0.5)[0] == 0.75


def test_a_limit_out_of_reach_fails_and_one_within_the_noise_is_undecided():
    with pytest.raises(GateFailed, match=r"leaks 0\.300"):
        search(lambda *_: 0.3, 0.1)
    with pytest.raises(GateUndecided, match="about 1,800"):
        search(lambda *_: 0.05, 0.1, margin=0.2, needed=900)
