"""Leaks that an average hides: one easy yes-or-no question, or a leak among the main classes.

A mean over classes, or an R^2, can be low while one question is easy. A concept that leaks evenly
at its limit also answers some questions better than that limit, so each question has a threshold:
its leakage under such an even leak, plus a margin.

Every class counts equally in a leakage. Classes such as "no answer", which cannot be told from the
others, therefore divide the leak between the real ones by up to their number.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from kram_cli.core.criteria import CLASSES_LIMIT
from kram_cli.core.wording import listed
from kram_cli.data.concepts import Concept
from kram_cli.measure.projection import shift_leakage
from kram_cli.measure.results import Question, Reading
from kram_cli.measure.scores import Scores
from kram_cli.measure.targets import Classes
from kram_cli.measure.verdict import FOLDS, RISK, TAIL, Estimate, rate_bounds, unit_interval

_TAILS = np.array([0.002, 0.005, 0.015, 0.04, 0.1, 0.25])
_MOST_VALUES = 128
_RARE_FLAG = 0.2
_ONE_ERROR = 0.16
"""The tail beyond one standard error."""
_GAP = 1.5
"""The main classes end where a class is this many times as large as the next."""
_DILUTION = 1.5
"""Classes are judged apart only if the others could divide their leakage by this much."""
_ALL_OF_IT = 0.8
"""A class adds nothing when the others have this share of the recall over chance without it."""
_PLAIN = 0.2
"""An idle class of ordinary size may be a real one that lies between the others, as neutral words
lie between male and female ones. It is left out only if the others then leak more than this.
"""


def allowed(limit: float, classes: int = 0) -> float:
    """Return the most that a split of the classes may leak, or one of `classes` against the rest.

    Among three classes no split can leak over twice the concept's leakage, and more classes get no
    more. One class among many may leak as it does when all lie equally far apart.
    """
    threshold = float(_with_margin(min(2 * limit, (1 + limit) / 2)))
    if classes < 3 or not 0 < limit < 0.99:
        return threshold
    lengths = np.linspace(0, 8, 65)
    length = np.interp(limit, [shift_leakage(each**2, classes) for each in lengths], lengths)
    even = 2 * ndtr(length * classes / (classes - 1) / 2) - 1
    return max(threshold, float(_with_margin(even, 0.05)))


def allowed_for_number(limit: float, share: np.ndarray) -> np.ndarray:
    """Return the most that a tail of this share may leak, going by a Gaussian number."""
    gap = np.exp(-(ndtri(share) ** 2) / 2) / np.sqrt(2 * np.pi) / (share * (1 - share))
    return _with_margin(2 * ndtr(gap * np.sqrt(limit / max(1 - limit, 1e-9)) / 2) - 1)


def _with_margin(leakage: np.ndarray | float, margin: float = 0.1) -> np.ndarray:
    return np.minimum(leakage + margin, (1 + leakage) / 2)


class _Candidates(NamedTuple):
    """Questions, with their true answers and predicted scores as (test rows, questions) arrays."""

    texts: Sequence[str]
    answers: np.ndarray
    scores: np.ndarray
    thresholds: np.ndarray | float


def worst_question(scores: Scores, concept: Concept, limit: float) -> Question:
    """Return the question with the highest lower bound. One over its threshold comes first."""
    names = scores.cv.target.names
    if concept.categorical and len(names) == 2:
        best = scores.best
        return Question(f"{concept.name} is {names[0]}", best.leakage, best.interval, limit)
    about = _about_classes if concept.categorical else _about_numbers
    texts: list[str] = []
    thresholds: list[float] = []
    figures = []
    for block in about(scores, concept, limit):
        texts += block.texts
        thresholds += np.broadcast_to(block.thresholds, len(block.texts)).tolist()
        figures.append(_rates(block, scores))
    rates, counts = np.concatenate(figures, -1)
    fewer = counts / scores.margins.inflation**2
    low = _difference(rates, fewer, TAIL / len(texts))[0]
    exposed = (_difference(rates, counts, _ONE_ERROR)[0] > thresholds) & (low > 0)
    i = int((low + exposed + (low > thresholds)).argmax())
    interval = unit_interval(low[i], _difference(rates, fewer, RISK)[1][i])
    leakage = max(float(rates[0, i] - rates[1, i]), 0.0)
    return Question(texts[i], leakage, interval, thresholds[i], bool(exposed[i]))


def _rates(block: _Candidates, scores: Scores) -> np.ndarray:
    """Return the rates of hits and of false alarms, and the independent rows behind each."""
    sides = [side / side.sum(0, np.float32).clip(1) for side in (block.answers, ~block.answers)]
    predicted = block.scores > (block.scores * (sides[0] + sides[1])).sum(0) / 2
    rates = [(predicted * side).sum(0).clip(0, 1) for side in sides]
    squares = np.array([np.square(scores.tested.unit_sums(side)).sum(0) for side in sides])
    return np.array([rates, np.where(squares > 0, 1 / squares.clip(1e-12), 0)], np.float64)


def _difference(rates: np.ndarray, counts: np.ndarray, tail: float) -> np.ndarray:
    """Return Newcombe's interval for the first of two rates less the second."""
    low, high = rate_bounds(rates, counts, tail)
    below = np.hypot(rates[0] - low[0], high[1] - rates[1])
    above = np.hypot(high[0] - rates[0], rates[1] - low[1])
    return np.asarray(rates[0] - rates[1] + np.stack([-below, above]))


def _about_classes(scores: Scores, concept: Concept, limit: float) -> Iterator[_Candidates]:
    """Yield each class against the rest, and splits of the classes in two."""
    target, tested = scores.cv.target, scores.tested
    codes, names = target.values[tested.rows], np.array(target.names, object)
    texts = [f"{concept.name} is {name}" for name in names]
    answers = codes[:, None] == np.arange(len(names))
    yield _Candidates(texts, answers, scores.blend, allowed(limit, len(names)))
    if len(names) <= 3:
        return
    blocks = []
    for fold in dict.fromkeys(tested.folds):  # its predictions choose splits without its labels
        predictions = scores.blend[tested.folds == fold]
        sides = _splits(predictions)
        summed = predictions @ sides
        blocks.append((sides[codes[tested.folds == fold]], summed / (summed.std(0) + 1e-12)))
    texts = [f"{concept.name} is one of {listed(names[side], most=8)}" for side in sides.T]
    answers, summed = map(np.concatenate, zip(*blocks, strict=True))
    yield _Candidates(texts, answers, summed, allowed(limit))


def _splits(predictions: np.ndarray) -> np.ndarray:
    """Return (classes, splits) masks, which cut the classes along the predictions' main axes."""
    sides = []
    for axis in np.linalg.eigh(np.cov(predictions.T)).eigenvectors.T[-3:]:
        axis = axis * np.sign((axis**3).sum())
        for cut in (0, (axis.min() + axis.max()) / 2, *np.quantile(axis, [0.75, 0.9])):
            sides.append(axis > cut)
    return np.transpose(sides)


def _about_numbers(scores: Scores, concept: Concept, limit: float) -> Iterator[_Candidates]:
    """Yield each coordinate's tails and common values, read by the blend and by a linear probe."""
    cv, tested = scores.cv, scores.tested
    z, folds = cv.views.whitened[cv.labelled], cv.folds[cv.labelled]
    place = cv.labelled.cumsum()[tested.rows] - 1
    parts = [z[folds == fold] for fold in range(FOLDS)]
    for name, column in zip(concept.levels, concept.values[cv.rows[cv.labelled]].T, strict=True):
        if name not in cv.target.names:
            continue
        texts, answers, thresholds = _about_column(name, column, limit)
        centred = answers - answers.mean(0, np.float32)
        sums = np.array([part.T @ centred[folds == fold] for fold, part in enumerate(parts)])
        linear = np.empty(answers.shape, np.float32)
        for fold, part in enumerate(parts):
            direction = sums.sum(0) - sums[fold]
            linear[folds == fold] = part @ (direction / (np.linalg.norm(direction, axis=0) + 1e-20))
        value = scores.blend[:, [cv.target.names.index(name)]] * np.sign(column @ centred)
        for predicted in (linear[place], value):
            yield _Candidates(texts, answers[place], predicted, thresholds)


def _about_column(
    name: str, column: np.ndarray, limit: float
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the questions about one number, their answers and their thresholds."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) == 2:
        common, cuts = values[[counts.argmin()]], values[:0]
    else:
        frequent = np.argsort(-counts, kind="stable")[:_MOST_VALUES]
        common = values[frequent[counts[frequent] >= FOLDS]]
        cuts = np.quantile(column, np.r_[_TAILS, 0.5, 1 - _TAILS], method="lower")
        cuts = np.setdiff1d(cuts, values[-1])
    texts = [f"{name} is {value:.10g}" for value in common]
    texts += [f"{name} is over {cut:.4g}" for cut in cuts]
    answers = np.hstack([column[:, None] == common, column[:, None] > cuts])
    share = np.minimum(answers.mean(0), 1 - answers.mean(0))
    thresholds = allowed_for_number(limit, share)
    if len(values) == 2 and share[0] < _RARE_FLAG:  # these are two classes, and R^2 says little
        thresholds[:] = _with_margin(max(limit, CLASSES_LIMIT))
    return texts, answers, thresholds


def main_classes(scores: Scores, by_size_only: bool = False) -> Reading | None:
    """Return the highest leakage among the largest classes, or with an idle class left out."""
    target = scores.cv.target
    if not isinstance(target, Classes) or len(target.names) < 3:
        return None
    sizes = np.bincount(target.values[scores.cv.labelled])
    order = np.argsort(-sizes, kind="stable")
    gaps = 1 + np.flatnonzero(sizes[order[:-1]] >= _GAP * sizes[order[1:]])
    found = {}
    for count in (*gaps[gaps > 1], len(order)):
        main = tuple(order[:count])
        whole = _among(main, target, scores)
        if len(order) - 1 >= _DILUTION * (count - 1):
            found[main] = whole
        for idle in main if count > 2 and count - 1 >= _DILUTION * (count - 2) else ():
            rest = tuple(code for code in main if code != idle)
            without = _among(rest, target, scores)
            adds_nothing = (count - 2) * without.signal >= _ALL_OF_IT * (count - 1) * whole.signal
            outsized = sizes[idle] >= _GAP * sizes[rest[0]]
            if adds_nothing and (outsized or (without.signal > _PLAIN and not by_size_only)):
                found[rest] = without
    if not found:
        return None
    estimates = Estimate(*np.concatenate(list(found.values()), 1))
    lows = scores.margins.lower(estimates)
    best = int(np.where(lows > 0, 1 + estimates.signal, lows).argmax())
    names = ", ".join(repr(target.names[code]) for code in list(found)[best])
    interval = unit_interval(lows[best], scores.margins.upper(estimates)[best])
    return Reading(names, max(float(estimates.signal[best]), 0), interval)


def _among(codes: tuple[int, ...], target: Classes, scores: Scores) -> Estimate:
    """Score the blend on the rows of these classes, choosing among them alone."""
    position = np.full(len(target.names), -1)
    position[list(codes)] = np.arange(len(codes))
    subset = Classes(position[target.values], tuple(target.names[code] for code in codes))
    kept = subset.values[scores.tested.rows] >= 0
    guesses = scores.blend[kept][:, codes].argmax(1)
    return subset.estimate(guesses, scores.cv.tested(scores.tested.rows[kept]))
