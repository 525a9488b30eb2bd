"""The leakage among the main classes alone.

Every class counts equally in a leakage. Classes such as "no answer", which cannot be told from the
others, therefore divide the leak between the real ones by up to their number.
"""

import numpy as np

from kram_cli.measure.results import Reading
from kram_cli.measure.scores import Scores
from kram_cli.measure.targets import Classes
from kram_cli.measure.verdict import Estimate, unit_interval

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
