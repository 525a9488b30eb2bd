"""The default method with matches, judged on match sets that it never saw."""

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from kram_cli.erasers.input_statistics import InputStatistics
from kram_cli.erasers.kram import method, network
from kram_cli.erasers.kram.matches import Matches
from kram_cli.erasers.stages import Origin

pytestmark = pytest.mark.slow

SETS, WIDTH, FIT = 800, 24, 1500


@pytest.fixture(scope="module")
def translated():
    """Three views of each meaning, each turned and shifted its own way, beside loud chatter."""
    rng = np.random.default_rng(0)
    codes, view = np.arange(3 * SETS) // 3, np.arange(3 * SETS) % 3
    turns = np.eye(16) + 0.2 * rng.standard_normal((3, 16, 16))
    meaning = np.einsum("ni,nij->nj", rng.standard_normal((SETS, 16))[codes], turns[view])
    x = np.hstack(
        [
            meaning + 0.3 * rng.standard_normal(meaning.shape),
            1.5 * rng.standard_normal((3 * SETS, 8)),
        ]
    )
    x += 1.5 * rng.standard_normal((3, WIDTH))[view]
    return np.float32(x), view, codes


def erased(problem_of, x, concept, matches, strength=0.5, **settings):
    problem = problem_of(x[:FIT], matches, a=concept[:FIT])
    z = InputStatistics.of(x[:FIT]).standardise(x[FIT:])
    origin = Origin(z, None, [])
    for stage in method.prepare(problem, **{"epochs": 5} | settings)(strength):
        z = stage(z, origin)
    return z


def hits(z, codes):
    unit = normalize(torch.as_tensor(z))
    nearest = (unit @ unit.T).fill_diagonal_(-2).argmax(1)
    return (codes[FIT:][nearest] == codes[FIT:]).mean()


@pytest.mark.parametrize("kind", ["class", "number"])
def test_matches_are_found_more_often_and_the_concept_still_goes(
    problem_of, translated, readable, kind
):
    x, view, codes = translated
    concept = view.astype(str) if kind == "class" else view + np.linspace(0, 0.01, len(x))
    plain, matched = (erased(problem_of, x, concept, m) for m in (None, codes[:FIT]))
    assert hits(matched, codes) > 0.6 > 0.3 > hits(plain, codes)
    # Strength 0.5 leaves about 0.15 of these classes, and so few test rows err by 0.04.
    stronger = erased(problem_of, x, concept, codes[:FIT], strength=1)
    assert hits(stronger, codes) > hits(plain, codes)
    assert readable(x[FIT:], concept) > 0.9 > 0.15 > readable(stronger.numpy(), concept)


def test_a_few_matches_help_and_one_pair_does_no_harm(problem_of, translated):
    x, view, codes = translated
    none, one, few = (
        hits(erased(problem_of, x, view, np.where(np.arange(FIT) < rows, codes[:FIT], -1)), codes)
        for rows in (0, 2, 240)
    )
    assert one > none - 0.03
    assert few > none + 0.1


def test_a_few_huge_sets_leave_the_rows_their_rank(problem_of, translated):
    x, view, _ = translated
    z = erased(problem_of, x, view, np.int64(x[:FIT, 0] > x[:FIT, 0].mean()), strength=0.2)
    assert torch.linalg.eigvalsh(z.T.cov())[WIDTH // 4] > 0.1


def test_matches_that_are_copies_give_finite_rows(problem_of, translated):
    x, view, codes = translated
    assert erased(problem_of, x[3 * codes], view[codes], codes[:FIT]).isfinite().all()


def test_the_network_alone_pulls_matches_together(problem_of, translated):
    x, view, codes = translated
    linear = ("regress_on_matches", "weigh_directions")
    idle, pulling = (
        hits(erased(problem_of, x, view, codes[:FIT], without=without, epochs=20), codes)
        for without in ((*linear, "match"), linear)
    )
    assert pulling > idle + 0.1


def test_strength_zero_changes_nothing_and_one_strength_leaves_another_alone(
    problem_of, translated
):
    x, view, codes = translated
    z = erased(problem_of, x, view, codes[:FIT], strength=0, epochs=1)
    torch.testing.assert_close(z, InputStatistics.of(x[:FIT]).standardise(x[FIT:]))
    first, second = (problem_of(x[:300], codes[:300], a=view[:300]) for _ in range(2))
    finish = method.prepare(first, epochs=1)
    finish(1)
    for a, b in zip(finish(0.5), method.prepare(second, epochs=1)(0.5), strict=True):
        torch.testing.assert_close(a.tensors(), b.tensors(), rtol=0, atol=0)


def test_only_rows_with_a_match_are_drawn_each_with_another_of_its_set():
    codes = np.array([7, -1, 3, 7, -1, 9, 3, 7])
    matches = Matches.of(codes)
    rows, _ = matches.draw(300, torch.Generator().manual_seed(0))
    pairs = set(zip(*rows.view(2, -1).tolist(), strict=True))
    assert pairs == {(0, 3), (0, 7), (3, 0), (3, 7), (7, 0), (7, 3), (2, 6), (6, 2)}
    assert matches.others(matches.rows[:, None].float())[:, 0].tolist() == [6, 2, 5, 3.5, 1.5]
    assert Matches.of(np.array([-1, -1, 4])) is None


def test_rows_of_one_set_are_not_each_others_rivals():
    sets = torch.tensor([0, 0, 1])
    z = torch.eye(2)[sets.repeat(2)]
    floor = (4 * np.log(3) + 2 * np.log(1)) / 6  # a row shares its choice among its own set
    assert network.info_nce(z, sets, 0.01) == pytest.approx(floor, abs=1e-4)
