"""What a row's stratum tells. The bound is a mean over classes or an R^2, which can hide that."""

from collections.abc import Iterator

import numpy as np

from kram_cli.concepts import Concept
from kram_cli.measure.question import about_column, allowed, one_of
from kram_cli.splits import factorize

_MOST_ROWS = 200_000
_MOST_SPLITS = 64

_Candidate = tuple[str, np.ndarray, np.ndarray, float]
"""Its text, some rows' strata, their answers, and the most leakage that the limit allows it."""


def exposed_question(concept: Concept, strata: np.ndarray, limit: float) -> str | None:
    """A clause on a yes-or-no question that the strata answer better than the limit allows."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(concept.labelled))[:_MOST_ROWS]
    questions = _about_classes if concept.categorical else _about_numbers
    for text, own, answers, threshold in questions(concept.take(rows), strata[rows], limit):
        if answers.all() or not answers.any():
            continue
        sizes = np.bincount(own)
        yes = np.bincount(own[answers], minlength=len(sizes))
        no = sizes - yes
        leakage = np.abs(yes / yes.sum() - no / no.sum()).sum() / 2
        # Unrelated strata give no more than this on average.
        chance = np.sqrt(sizes / sizes.sum() * (1 / yes.sum() + 1 / no.sum())).sum() / 2
        if leakage - chance > threshold:
            return f'answer the question "{text}" rightly {(1 + leakage) / 2:.0%} of the time'
    return None


def _about_classes(concept: Concept, strata: np.ndarray, limit: float) -> Iterator[_Candidate]:
    names, codes = np.array(concept.levels, object), concept.values
    threshold = limit if len(names) == 2 else allowed(limit, len(names))
    # A split sets apart the classes that are common in one stratum. Other rows score it.
    half, strata = len(codes) // 2, factorize(strata)
    overall = np.bincount(codes[:half], minlength=len(names)) / max(half, 1)
    for stratum in np.argsort(-np.bincount(strata))[:_MOST_SPLITS]:
        counts = np.bincount(codes[:half][strata[:half] == stratum], minlength=len(names))
        side = counts > overall * counts.sum()
        if 1 < side.sum() < len(names) - 1:
            text = one_of(concept.name, names[side])
            yield text, strata[half:], side[codes[half:]], allowed(limit)
    for code, name in enumerate(names):
        yield f"{concept.name} is {name}", strata, codes == code, threshold


def _about_numbers(concept: Concept, strata: np.ndarray, limit: float) -> Iterator[_Candidate]:
    for name, column in zip(concept.levels, concept.values.T, strict=True):
        texts, answers, thresholds = about_column(name, column, limit)
        for text, own, threshold in zip(texts, answers.T, thresholds, strict=True):
            yield text, strata, own, threshold
