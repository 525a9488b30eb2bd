"""Singling out: finding each released row among the originals."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import logsumexp

from kram_cli.api.auditing.risk import ROWS_SHOWN, Attack, Risk
from kram_cli.api.auditing.section import Section, Subject, not_tested
from kram_cli.measure.risk import Features, Scores, kernel_ridge, unit

_SHARPNESS = 20


def check(subject: Subject) -> Iterator[Section]:
    subject.shared["linked"] = False
    if subject.rows.original is None:
        yield not_tested(Rows.test, "--original INPUT")
    else:
        yield Rows(subject).section()


class Rows(Attack):
    """Directly, and through a linear map that is fitted on the known rows."""

    name, title, test = "rows", "Rows", "find a row among the originals"
    result = (
        "Among {attacked:,} originals, an attacker who knows {known:,} other pairs finds the right "
        "one for {attack:.1%} of the rows."
    )
    remedy = "Only kram fit --method certified stops rows from being matched to their originals."

    def tries(self, vectors: Features, known: np.ndarray) -> Iterator[Scores]:
        assert self.subject.rows.original is not None
        z = vectors.centred
        x = Features(self.subject.rows.original).centred
        attacked = self.attacked
        guesses = [z[attacked]] if z.shape == x.shape else []
        for each in (z, vectors.whitened):
            guesses.append(kernel_ridge(each[np.r_[known, attacked]] @ each[known].T, x[known]))
        ones = np.ones(len(attacked))
        for guess in guesses:
            cosines = unit(guess) @ unit(x[attacked]).T
            # An original that is near to many rows is the original of only one.
            cosines -= logsumexp(_SHARPNESS * cosines, 0) / _SHARPNESS
            hits = cosines.argmax(1) == np.arange(len(attacked))
            yield Scores(1.0 * hits, ones / len(attacked), ones, cosines)

    def is_linked(self, found: Risk, best: Scores) -> bool:
        """By the rank of each row's own original, which shows a link far too weak for a hit."""
        beaten = (best.detail < best.detail.diagonal()[:, None]).mean()
        self.subject.shared["linked"] = beaten > 0.5 + 4 / (12 * len(best.hits)) ** 0.5
        return self.subject.shared["linked"]

    def evidence(self, best: Scores) -> dict[str, Any]:
        leads = best.detail.diagonal() - np.partition(best.detail, -2)[:, -2]
        surest = [i for i in (-leads).argsort()[:ROWS_SHOWN] if leads[i] > 0]
        shown = [
            {"id": self.row_name(self.attacked[i]), "lead_in_cosine": leads[i]} for i in surest
        ]
        return {"exposed_rows": shown}
