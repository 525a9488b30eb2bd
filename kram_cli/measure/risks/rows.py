"""Singling out: finding each released row among the originals."""

from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

from kram_cli.data.dataset import Dataset
from kram_cli.measure.risks import scoring
from kram_cli.measure.risks.scoring import Attack, AttackOptions, Evidence, Features, Scores

_SHARPNESS = 20
_PAIRS_KEPT = 32


class RowsAttack(Attack):
    """Matches rows directly, through a linear map, and by the few features that agree best."""

    def __init__(self, rows: Dataset, options: AttackOptions) -> None:
        super().__init__(rows, options, eligible=True)
        assert rows.original is not None
        self._originals = Features(rows.original).centred

    def tries(self, vectors: Features, known: np.ndarray) -> Iterator[Scores]:
        count = len(self.attacked)
        for fits in self._fits(vectors, known):
            own = fits.diagonal()
            hits = fits.argmax(1) == np.arange(count)
            leads = own - np.partition(fits, -2)[:, -2]
            # The rank of each row's own original shows a link that is far too weak for a hit.
            linked = bool((fits < own[:, None]).mean() > 0.5 + 4 / (12 * count) ** 0.5)
            yield Scores(1.0 * hits, np.full(count, 1 / count), np.ones(count), leads, linked)

    def _fits(self, vectors: Features, known: np.ndarray) -> Iterator[np.ndarray]:
        """Yield, for each way of guessing, how well every attacked row fits every original."""
        rows = np.r_[known, self.attacked]
        count = len(known)
        z, x = vectors.centred[rows], self._originals[rows]
        guesses = [z[count:]] if z.shape == x.shape else []
        for features in (z, vectors.whitened[rows]):
            guesses.append(scoring.kernel_ridge(features @ features[:count].T, x[:count]))
        for guess in guesses:
            cosines = scoring.unit(guess) @ scoring.unit(x[count:]).T
            # An original that is near to many rows is the original of only one.
            yield cosines - logsumexp(_SHARPNESS * cosines, 0) / _SHARPNESS
        z, x = _standardised(z, count), _standardised(x, count)
        partners = np.abs(z[:count].T @ x[:count]).argmax(0)
        yield _log_likelihoods(z[:, partners], x, count)
        if count > z.shape[1] + x.shape[1]:  # with fewer rows, some directions agree by chance
            yield _log_likelihoods(*_canonical_pairs(z, x, count), count)

    def evidence(self, best: Scores) -> Evidence:
        leads = best.detail
        surest = [row for row in (-leads).argsort()[: scoring.EVIDENCE_ROWS] if leads[row] > 0]
        return {"exposed_rows": [{"id": self.row_name(row)} for row in self.attacked[surest]]}


def _standardised(x: np.ndarray, known: int) -> np.ndarray:
    """Scale each column to mean 0 and variance 1 over the first `known` rows."""
    centred = x - x[:known].mean(0, dtype=np.float64)
    return centred / centred[:known].std(0).clip(1e-12)


def _canonical_pairs(z: np.ndarray, x: np.ndarray, known: int) -> tuple[np.ndarray, np.ndarray]:
    """Rotate both sides so that their columns correlate in pairs, as strongly as they can."""
    whitened = []
    for side in (z, x):
        variances, axes = np.linalg.eigh(side[:known].T @ side[:known] / known)
        whitened.append(side @ axes / np.sqrt(variances.clip(0) + 1e-9))
    z, x = whitened
    left, _, right = np.linalg.svd(z[:known].T @ x[:known], full_matrices=False)
    return z @ left, x @ right.T


def _log_likelihoods(z: np.ndarray, x: np.ndarray, known: int) -> np.ndarray:
    """Return how likely each attacked row is to come from each original, given paired columns.

    A pair's weight is the inverse of its residual variance, so a copied coordinate decides alone.
    """
    correlations = (z[:known] * x[:known]).mean(0)
    kept = np.argsort(-np.abs(correlations))[:_PAIRS_KEPT]
    spreads = np.sqrt((1 - correlations[kept] ** 2).clip(1e-9))
    released = z[known:, kept] / spreads
    expected = x[known:, kept] * correlations[kept] / spreads
    return released @ expected.T - np.square(expected).sum(1) / 2
