"""The yes-or-no question about a concept that is answered best. docs/leakage.md has the rules.

A mean over classes, or an R^2, can be low while one question is easy. The test rows are split
into parts. Each part is scored on the question, and by the rule, that the other parts chose.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri

from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.measure.results import Question
from kram_cli.measure.verdict import TAIL, rate_bounds, unit_interval

if TYPE_CHECKING:  # it imports torch, which `swap` does not need
    from kram_cli.measure.probe_scores import ProbeScores

_PARTS = 5
_TAILS = (0.002, 0.005, 0.015, 0.04, 0.1, 0.25)
_MOST_VALUES = 256
_BLOCK = 256
_RARE_FLAG = 0.2
_ONE_ERROR = 0.16
"""The tail beyond one standard error."""
_NAMES_SHOWN = 8


def allowed(limit: float, classes: int = 0) -> float:
    """The most that a split of the classes may leak. Give `classes` for one against the rest.

    Among three classes no split can leak over twice the concept's leakage, and more classes get
    no more. One class among many may leak as it does when all lie equally far apart.
    """
    threshold = _with_margin(min(2 * limit, (1 + limit) / 2))
    if classes < 3 or not 0 < limit < 0.99:
        return threshold
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def excess(shift: float) -> float:
        accuracy = weights @ ndtr(nodes + shift) ** (classes - 1) / weights.sum()
        return (accuracy * classes - 1) / (classes - 1) - limit

    distance = brentq(excess, -1, 12) * (classes / (classes - 1)) ** 0.5
    return max(threshold, _with_margin(float(2 * ndtr(distance / 2) - 1), 0.05))


def allowed_for_number(limit: float, share: np.ndarray) -> np.ndarray:
    """The same for a tail of this share, from a Gaussian number whose R^2 is the limit."""
    gap = np.exp(-(ndtri(share) ** 2) / 2) / np.sqrt(2 * np.pi) / (share * (1 - share))
    even = 2 * ndtr(gap * np.sqrt(limit / max(1 - limit, 1e-9)) / 2) - 1
    return np.vectorize(_with_margin, otypes=[float])(even)


def _with_margin(leakage: float, margin: float = 0.1) -> float:
    return min(leakage + margin, (1 + leakage) / 2)


class _Candidates(NamedTuple):
    texts: list[str]
    answers: np.ndarray
    """(rows, questions) bool."""
    thresholds: np.ndarray
    """(questions,) the most leakage that the limit allows each."""
    scores: list[np.ndarray]
    """Each (rows, questions), from one predictor: higher means yes."""


class _Choice(NamedTuple):
    merit: float
    text: str
    threshold: float
    answers: np.ndarray
    predicted: np.ndarray


def worst_question(
    scores: ProbeScores, blend: np.ndarray, concept: Concept, limit: float
) -> Question | None:
    """`blend` holds the probes' joint predictions for the test rows of `scores`."""
    cv, tested = scores.cv, scores.tested
    if concept.categorical and len(cv.target.names) == 2:
        text = f"{concept.name} is {cv.target.names[0]}"
        return Question(text, scores.best.leakage, scores.best.interval, limit)
    outputs = blend.copy()
    for fold in np.unique(tested.folds):  # each fold's models have their own offset and scale
        rows = tested.folds == fold
        outputs[rows] = (blend[rows] - blend[rows].mean(0)) / (blend[rows].std(0) + 1e-12)
    parts = splits.folds(tested.units, cv.target.strata[tested.rows], _PARTS, cv.rng)
    choices = []
    for part in range(_PARTS):
        search = _Search(scores, outputs, parts, part, limit)
        if concept.categorical:
            blocks = search.about_classes(concept.name)
        else:
            blocks = search.about_numbers(concept)
        found = [choice for block in blocks for choice in search.best(block)]
        if found:
            choices.append((max(found, key=lambda choice: choice.merit), parts == part))
    return _pooled(choices, scores) if choices else None


@dataclass(frozen=True, eq=False)
class _Search:
    """The questions that could be chosen for one part, without its labels."""

    probes: ProbeScores
    outputs: np.ndarray
    parts: np.ndarray
    part: int
    limit: float

    @cached_property
    def choosing(self) -> np.ndarray:
        return self.parts != self.part

    @cached_property
    def whitened(self) -> np.ndarray:
        return self.probes.cv.views.whitened[self.probes.tested.rows]

    def about_classes(self, name: str) -> Iterator[_Candidates]:
        target = self.probes.cv.target
        codes, names = target.values[self.probes.tested.rows], np.array(target.names, object)
        threshold = allowed(self.limit, len(names))
        for block in np.array_split(np.arange(len(names)), 1 + len(names) // _BLOCK):
            answers = codes[:, None] == block
            texts = [f"{name} is {each}" for each in names[block]]
            scores = [self.outputs[:, block], self.linear(self.whitened, answers)]
            yield _Candidates(texts, answers, np.full(len(block), threshold), scores)
        if len(names) > 3 and (sides := self.class_splits(codes, len(names))).size:
            texts = [one_of(name, names[side]) for side in sides]
            answers = sides.T[codes]
            scores = [self.linear(each, answers) for each in (self.outputs, self.whitened)]
            yield _Candidates(texts, answers, np.full(len(sides), allowed(self.limit)), scores)

    def class_splits(self, codes: np.ndarray, count: int) -> np.ndarray:
        """(splits, classes) bool: cuts along the main axes of the classes' mean predictions."""
        from sklearn.utils.extmath import randomized_svd

        rows = np.flatnonzero(self.choosing)
        sizes = np.bincount(codes[rows], minlength=count).clip(1)
        weights = np.float32(sizes[codes[rows]] ** -0.5)
        scaled_means = csr_array((weights, (codes[rows], rows)), (count, len(codes))) @ self.outputs
        sides = []
        for axis in randomized_svd(scaled_means, 3, random_state=0)[0].T:
            place = axis / np.sqrt(sizes)
            middle = (place.min() + place.max()) / 2
            for cut in (0, middle, *np.quantile(place, [0.1, 0.25, 0.75, 0.9])):
                side = place > cut
                sides.append(side if side.sum() <= count / 2 else ~side)
        distinct = np.unique(sides, axis=0)
        return distinct[distinct.sum(1) > 1]

    def about_numbers(self, concept: Concept) -> Iterator[_Candidates]:
        cv = self.probes.cv
        values = concept.values[cv.rows[self.probes.tested.rows]]
        names = np.array(cv.target.names, object)
        for name, column in zip(concept.levels, values.T, strict=True):
            texts, answers, thresholds = about_column(name, column, self.limit)
            if not texts or not (names == name).any():
                continue
            own = self.outputs[:, names == name]
            scores = [self.linear(each, answers) for each in (own, self.whitened)]
            yield _Candidates(texts, answers, thresholds, scores)

    def linear(self, features: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Each row's score along the covariance of features and answers in other rows.

        Those are the choosing rows outside the row's own part.
        """
        members = [np.flatnonzero(self.parts == part) for part in range(_PARTS)]
        covariances = np.zeros((_PARTS, features.shape[1], answers.shape[1]), np.float32)
        for part, rows in enumerate(members):
            if part != self.part and len(rows):
                covariances[part] = features[rows].T @ np.float32(
                    answers[rows] - answers[rows].mean(0)
                )
        scores, total = np.empty(answers.shape, np.float32), covariances.sum(0)
        for rows, own in zip(members, covariances, strict=True):
            direction = total - own
            scores[rows] = features[rows] @ (
                direction / (np.linalg.norm(direction, axis=0) + 1e-20)
            )
        return scores

    def best(self, block: _Candidates) -> Iterator[_Choice]:
        """For each predictor, the question with the highest lower bound on the choosing rows."""
        answers, units = block.answers[self.choosing], self.probes.tested.units[self.choosing]
        yes, no = (side / side.sum(0, dtype="f4").clip(1) for side in (answers, ~answers))
        counts = np.stack([_effective_units(units, side) for side in (yes, no)])
        usable = _both_answers(answers) & _both_answers(block.answers[~self.choosing])
        if not usable.any():
            return
        for scores in block.scores:
            middle = (scores[self.choosing] * (yes + no)).sum(0) / 2
            predicted = scores > middle
            rates = np.stack([(predicted[self.choosing] * side).sum(0) for side in (yes, no)])
            low = _difference(rates, counts, TAIL)[0]
            # A question that is over its threshold comes before any that is under its own.
            merit = np.where(usable, low + (low > block.thresholds), -np.inf)
            i = int(merit.argmax())
            yield _Choice(
                merit[i], block.texts[i], block.thresholds[i], block.answers[:, i], predicted[:, i]
            )


def about_column(
    name: str, column: np.ndarray, limit: float
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The questions about one number, their (rows, questions) answers, and their thresholds."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) <= 2:
        rare, cuts = values[[counts.argmin()]][: len(values) - 1], values[:0]
    else:
        frequent = np.argsort(-counts, kind="stable")[:_MOST_VALUES]
        rare = values[frequent[counts[frequent] >= _PARTS]]
        levels = [*_TAILS, 0.5, *(1 - tail for tail in _TAILS)]
        cuts = np.setdiff1d(np.quantile(column, levels, method="lower"), values[-1])
    texts = [f"{name} is {value:.10g}" for value in rare]
    texts += [f"{name} is over {cut:.4g}" for cut in cuts]
    answers = np.hstack([column[:, None] == rare, column[:, None] > cuts])
    share = np.minimum(answers.mean(0), 1 - answers.mean(0))
    thresholds = allowed_for_number(limit, share)
    if len(values) == 2 and share[0] < _RARE_FLAG:  # two classes, whose R^2 says little
        thresholds[:] = limit
    return texts, answers, thresholds


def _both_answers(answers: np.ndarray) -> np.ndarray:
    return np.asarray(answers.any(0) & ~answers.all(0))


def _effective_units(units: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Kish's effective number of units for each column of (rows, columns) weights."""
    sums = csr_array((np.ones(len(units), "f4"), (units, np.arange(len(units))))) @ weights
    return 1 / np.square(sums).sum(0).clip(1e-9)


def _difference(rates: np.ndarray, counts: np.ndarray, tail: float) -> np.ndarray:
    """Newcombe's interval for the first of two rates less the second, from so many rows each."""
    low, high = rate_bounds(rates, counts, tail)
    below = np.hypot(rates[0] - low[0], high[1] - rates[1])
    above = np.hypot(high[0] - rates[0], rates[1] - low[1])
    return rates[0] - rates[1] + np.stack([-below, above])


def _pooled(choices: list[tuple[_Choice, np.ndarray]], probes: ProbeScores) -> Question:
    """The mean over the parts, named after the question that most of them chose."""
    weights, rates = np.zeros((len(probes.tested.rows), 2)), np.zeros(2)
    for choice, rows in choices:
        for side, members in enumerate((rows & choice.answers, rows & ~choice.answers)):
            weights[members, side] = 1 / members.sum() / len(choices)
            rates[side] += choice.predicted[members].mean() / len(choices)
    counts = _effective_units(probes.tested.units, weights)
    # Folds that train on each other's rows are correlated, so they count for fewer.
    low, high = _difference(rates, counts / probes.margins.inflation**2, TAIL)
    likely = _difference(rates, counts, _ONE_ERROR)[0]
    threshold = float(np.mean([choice.threshold for choice, _ in choices]))
    text = Counter(choice.text for choice, _ in choices).most_common(1)[0][0]
    leakage, exposed = max(float(rates[0] - rates[1]), 0.0), bool(likely > threshold and low > 0)
    return Question(text, leakage, unit_interval(low, high), threshold, exposed)


def one_of(concept: str, names: np.ndarray) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return f"{concept} is one of {', '.join(names[:_NAMES_SHOWN])}{more}"
