"""Linkage: finding another row of the same person."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kram_cli.api.auditing.risk import ROWS_SHOWN, Attack
from kram_cli.api.auditing.section import Section, Subject, not_tested
from kram_cli.measure.risk import Features, Scores, unit
from kram_cli.measure.space import VectorSpace


def check(subject: Subject) -> Iterator[Section]:
    if (groups := subject.rows.groups) is None:
        yield not_tested(People.test, "--group COLUMN")
    else:
        yield People(subject, np.bincount(groups)[groups] > 1).section()


class People(Attack):
    """The nearest other row, also where a person's known rows are made as alike as can be."""

    name, title, test = "people", "People", "link two rows of one person"
    result = (
        "For {attack:.1%} of the rows the nearest other row is the same person's; chance gives "
        "{control:.1%}."
    )
    remedy = "Release one row for each person, or erase with kram fit --method certified."

    def tries(self, vectors: Features, known: np.ndarray) -> Iterator[Scores]:
        groups, attacked = self.units, self.attacked
        chance = (np.bincount(groups)[groups[attacked]] - 1) / (len(groups) - 1)
        for z in (vectors.centred, vectors.whitened, *self._learnt(vectors.whitened, known)):
            hits = VectorSpace.of(z).nearest(z[attacked], 2, "cosine").without(attacked)
            found = groups[hits.rows[:, 0]] == groups[attacked]
            yield Scores(1.0 * found, chance, np.ones(len(attacked)), hits)

    def _learnt(self, z: np.ndarray, known: np.ndarray) -> Iterator[np.ndarray]:
        """With less weight on the directions in which one person's rows differ."""
        order = known[self.units[known].argsort(kind="stable")]
        gaps = np.diff(z[order], axis=0)[np.diff(self.units[order]) == 0]
        if len(gaps) >= z.shape[1] / 4:
            _, sizes, axes = np.linalg.svd(gaps, full_matrices=False)
            floor = np.square(sizes).sum() / z.shape[1] * min(1, z.shape[1] / len(gaps)) + 1e-12
            yield unit(z - (z @ axes.T * (1 - np.sqrt(floor / (sizes**2 + floor)))) @ axes)

    def evidence(self, best: Scores) -> dict[str, Any]:
        nearest = [i for i in best.detail.distances[:, 0].argsort() if best.hits[i]][:ROWS_SHOWN]
        pairs = ((self.attacked[i], best.detail.rows[i, 0]) for i in nearest)
        shown = [{"id": self.row_name(a), "linked_to": self.row_name(b)} for a, b in pairs]
        return {"exposed_rows": shown}
