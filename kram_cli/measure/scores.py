"""A panel of probes run on some folds, and the figures that follow from its predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kram_cli.data import splits
from kram_cli.data.concepts import mid_ranks
from kram_cli.measure.cross_validation import CrossValidation
from kram_cli.measure.probes import Probe
from kram_cli.measure.probes.fold import Average
from kram_cli.measure.results import Reading
from kram_cli.measure.targets import Tested
from kram_cli.measure.verdict import Estimate, Margins, unit_interval

BLEND = "blend"
"""The name of the panel's joint prediction, in which the best probes weigh most."""
THINNINGS = (4, 16)
"""The learning curve's other points train on one in so many of the rows."""
_FEWEST_THINNED = 12
_RELIABLY_WRONG = 0.002
"""A probe is turned round if luck would put it so far under chance less often than this."""


class Trial:
    """The predictions for a batch of folds, to which probes are added in stages."""

    def __init__(self, cv: CrossValidation, batch: np.ndarray) -> None:
        self.cv = cv
        self.folds = [cv.fold(index) for index in batch]
        self.rows = np.concatenate([fold.held[len(fold.validation.rows) :] for fold in self.folds])
        self.blends = [Average(fold) for fold in self.folds]
        self.thinned: list[np.ndarray] = []
        """The blend's predictions for the test rows, from fewer and fewer labels."""
        self.decisions: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        """Each probe's answers for the test rows, as it gave them and turned round."""
        self.quality: dict[Probe, float] = {}
        self.failed: list[str] = []

    def add(self, probes: Sequence[Probe]) -> None:
        for averages, probe in zip(self.cv.train(probes, self.folds), probes, strict=True):
            for average, blend in zip(averages, self.blends, strict=True):
                blend.add(average.total)
            self._decide(probe.name, _on_test_rows(averages))
            self.quality[probe] = float(np.mean([each.best.max() for each in averages]))
            if any(each.failed for each in averages):
                self.failed.append(probe.name)
        self.decisions.pop(BLEND, None)  # it is listed last
        self._decide(BLEND, _on_test_rows(self.blends))

    def add_curve(self, probes: Sequence[Probe]) -> None:
        """Train these probes on fewer labels, and the leading one too if it is well over chance."""
        cv = self.cv
        leader = max(self.quality, key=self.quality.__getitem__)
        if leader not in probes and self.quality[leader] > 3 * self.blends[0].error:
            probes = [leader, *probes]
        part = splits.folds(cv.units, cv.labelled * (cv.target.strata + 1), THINNINGS[-1], cv.rng)
        folds = []
        for thinning in THINNINGS:
            kept = [fold.train.take(part[fold.train.rows] % thinning == 0) for fold in self.folds]
            if min(len(train.rows) for train in kept) >= _FEWEST_THINNED:
                pairs = zip(self.folds, kept, strict=True)
                folds += [replace(fold, train=train) for fold, train in pairs]
        if folds:
            predictions = np.vstack(cv.blend(probes, folds))
            self.thinned = np.split(predictions, len(predictions) // len(self.rows))

    def _decide(self, name: str, predictions: np.ndarray) -> None:
        decide = self.cv.target.decide
        self.decisions[name] = decide(predictions), decide(-predictions)


def _on_test_rows(averages: list[Average]) -> np.ndarray:
    return np.concatenate([each.result() for each in averages])


@dataclass(frozen=True, eq=False)
class Scores:
    """What the trials so far showed."""

    cv: CrossValidation
    trials: Sequence[Trial]
    attempts: int = 1
    subgroups: int = 1

    @cached_property
    def tested(self) -> Tested:
        return self.cv.tested(np.concatenate([trial.rows for trial in self.trials]))

    @cached_property
    def margins(self) -> Margins:
        folds = sum(len(trial.folds) for trial in self.trials)
        return Margins(self.tested.independent, folds, self.attempts, self.subgroups)

    @cached_property
    def by_probe(self) -> dict[str, Estimate]:
        """Each probe's estimate for each column. A reliably wrong probe is also turned round."""
        return dict(each for name in self.trials[0].decisions for each in self._estimates(name))

    def _estimates(self, name: str) -> Iterator[tuple[str, Estimate]]:
        given, turned = zip(*(trial.decisions[name] for trial in self.trials), strict=True)
        found = self.cv.target.estimate(np.concatenate(given), self.tested)
        yield name, found
        margin = self.margins.errors(found.signal.size, _RELIABLY_WRONG)
        if (found.signal < -margin * found.error).any():
            yield f"{name}-reversed", self.cv.target.estimate(np.concatenate(turned), self.tested)

    @cached_property
    def estimate(self) -> Estimate:
        """The estimates as (probes, columns) arrays. Classes have one column."""
        return Estimate(*np.stack(list(self.by_probe.values()), 1))

    def reading(self, name: str, estimate: Estimate) -> Reading:
        """Return the best of some estimates, with an interval that allows for that choice."""
        leakage = self.cv.target.leakage
        low = leakage(self.margins.lower(estimate)).max()
        high = leakage(self.margins.upper(estimate)).max()
        best = float(leakage(estimate.signal).max().clip(0, 1))
        return Reading(name, best, unit_interval(low, high))

    @cached_property
    def best(self) -> Reading:
        probe = int(self.estimate.signal.max(1).argmax())
        return self.reading(list(self.by_probe)[probe], self.estimate)

    @cached_property
    def column(self) -> int:
        """The column that leaks most."""
        return int(self.estimate.signal.max(0).argmax())

    @cached_property
    def blend(self) -> np.ndarray:
        return np.concatenate([_on_test_rows(trial.blends) for trial in self.trials])

    @property
    def auc(self) -> float | None:
        """The blend's area under the ROC curve for two classes, from the mean rank of each."""
        if not self.cv.target.categorical or self.blend.shape[1] > 1:
            return None
        second = self.cv.target.values[self.tested.rows] == 1
        ranks = mid_ranks(self.blend[:, 0])
        return float(0.5 + ranks[second].mean() - ranks[~second].mean())

    @cached_property
    def thinned(self) -> list[Estimate]:
        """The blend's estimate for the leading column, with each of THINNINGS that was possible."""
        target = self.cv.target
        sizes = zip(*(trial.thinned for trial in self.trials), strict=False)
        decisions = (target.decide(np.concatenate(parts)) for parts in sizes)
        return [target.estimate(each, self.tested).at(self.column) for each in decisions]

    @property
    def by_size(self) -> Estimate:
        """The blend's estimates from the most labels to the fewest, with inflated errors."""
        signals, errors = np.transpose([self.by_probe[BLEND].at(self.column), *self.thinned])
        return Estimate(signals, errors * self.margins.inflation)
