"""Running a panel of probes fold after fold: on all the labels, on fewer, and on shuffled ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kram_cli.measure import probes
from kram_cli.measure.cross_validation import BLEND, FEWEST_UNITS, CrossValidation
from kram_cli.measure.learning_curve import THINNINGS
from kram_cli.measure.probe_scores import Decisions, ProbeScores
from kram_cli.measure.results import Reading
from kram_cli.measure.targets import shuffled
from kram_cli.measure.verdict import FOLDS

_CURVE_PROBES = 3


@dataclass(frozen=True, eq=False)
class Folds:
    """What the folds so far showed."""

    scores: ProbeScores
    thinned: list[ProbeScores]
    """With each of THINNINGS that leaves enough rows to train on."""
    blend: np.ndarray
    failed: list[str]

    @property
    def rows(self) -> np.ndarray:
        return self.scores.tested.rows


def fold_by_fold(
    cv: CrossValidation, panel: Sequence[probes.Probe], curve: bool, attempts: int, subgroups: int
) -> Iterator[Folds]:
    """Test fold after fold. The probes that lead on validation rows train again on fewer labels."""
    units, strata = cv.units[cv.labelled], cv.target.strata[cv.labelled]
    pairs = len(np.unique(units * (strata.max() + 1) + strata))  # a group may hold every class
    most = min(len(np.unique(units)) // 4, pairs // FEWEST_UNITS)
    thinnings = [each for each in THINNINGS if curve and each <= most]
    sizes: list[list[dict[str, Decisions]]] = [[] for _ in range(1 + len(thinnings))]
    blends, failed = [], set()
    for fold in map(cv.fold, range(FOLDS)):
        found = cv.predict(fold, panel)
        blends.append(found[BLEND].values)
        failed |= {name for name, each in found.items() if np.isnan(each.quality)}
        sizes[0].append({name: Decisions.of(each, cv.target) for name, each in found.items()})
        leaders = sorted(panel, key=lambda p: np.nan_to_num(found[p.name].quality))[-_CURVE_PROBES:]
        for kept, thin in zip(sizes[1:], cv.thinned(fold, thinnings), strict=True):
            kept.append({BLEND: decisions(cv, thin, leaders)[BLEND]})
        scores, *thinned = (ProbeScores.pool(cv, each, attempts, subgroups) for each in sizes)
        yield Folds(scores, thinned, np.concatenate(blends), sorted(failed))


def decisions(
    cv: CrossValidation, fold: probes.Fold, panel: Sequence[probes.Probe]
) -> dict[str, Decisions]:
    return {name: Decisions.of(each, cv.target) for name, each in cv.predict(fold, panel).items()}


def control(cv: CrossValidation, folds: int) -> Reading:
    cv = replace(cv, target=shuffled(cv.target, cv.rng))
    return ProbeScores.pool(
        cv, [decisions(cv, cv.fold(i), probes.CONTROL) for i in range(folds)]
    ).best
