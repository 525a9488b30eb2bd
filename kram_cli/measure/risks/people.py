"""Linkage: finding another row of the same person."""

from collections.abc import Iterator

import numpy as np

from kram_cli.data import splits
from kram_cli.data.dataset import Dataset
from kram_cli.measure.risks import scoring
from kram_cli.measure.risks.scoring import Attack, AttackOptions, Evidence, Features, Scores
from kram_cli.measure.space import VectorSpace

_RANKS = 10


class PeopleAttack(Attack):
    """Guesses that a near vector is the same person's.

    Copies of a row under other accounts hide nothing. Exact copies therefore count as one vector,
    and the attacker may pass over the nearest few, which can be edited copies.
    """

    def __init__(self, rows: Dataset, options: AttackOptions) -> None:
        assert rows.groups is not None
        self._people = people = rows.groups
        super().__init__(rows, options, eligible=np.bincount(people)[people] > 1)
        self._records = splits.separate(rows.records, splits.common(rows.records))
        _, self._first_rows, self._holders = np.unique(
            self._records, return_index=True, return_counts=True
        )
        self._holdings = np.sort(self._records * len(rows) + people)

    def tries(self, vectors: Features, known: np.ndarray) -> Iterator[Scores]:
        own = self._records[self.attacked]
        if (self._holders[own] > 1).any():
            yield self._scores(own)
        for z in (vectors.centred, vectors.whitened, *self._learnt(vectors.whitened, known)):
            space = VectorSpace.of(z[self._first_rows])
            nearest = space.nearest(z[self.attacked], _RANKS + 1, "cosine").without(own).rows
            yield from map(self._scores, nearest.T)
            yield self._scores(np.where(self._holders[own] > 1, own, nearest[:, 0]))

    def _scores(self, guessed: np.ndarray) -> Scores:
        """A guessed record is a hit if another row of the same person holds it."""
        people = self._people[self.attacked]
        is_own = guessed == self._records[self.attacked]
        holding = guessed * len(self.rows) + people
        held = self._holdings.searchsorted(holding, "right") - self._holdings.searchsorted(holding)
        chance = (np.bincount(self._people)[people] - 1) / (len(self.rows) - 1)
        control = 1 - (1 - chance) ** (self._holders[guessed] - is_own)
        return Scores((held > is_own).astype(float), control, np.ones(len(held)), guessed)

    def _learnt(self, z: np.ndarray, known: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the rows with less weight on the directions in which one person's rows differ."""
        order = known[self._people[known].argsort(kind="stable")]
        gaps = np.diff(z[order], axis=0)[np.diff(self._people[order]) == 0]
        if len(gaps) >= z.shape[1] / 4:
            _, sizes, axes = np.linalg.svd(gaps, full_matrices=False)
            floor = np.square(sizes).sum() / z.shape[1] * min(1, z.shape[1] / len(gaps)) + 1e-12
            yield scoring.unit(z - (z @ axes.T * (1 - np.sqrt(floor / (sizes**2 + floor)))) @ axes)

    def evidence(self, best: Scores) -> Evidence:
        linked = []
        for index in np.flatnonzero(best.hits)[: scoring.EVIDENCE_ROWS]:
            row = self.attacked[index]
            holders = np.flatnonzero(self._records == best.detail[index])
            partner = holders[(self._people[holders] == self._people[row]) & (holders != row)][0]
            linked.append({"id": self.row_name(row), "linked_to": self.row_name(partner)})
        return {"exposed_rows": linked}
