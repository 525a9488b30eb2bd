"""The three attacks: matching rows to their originals, recovering words, and linking people."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import logsumexp

from kram_cli.core.limits import MAX_VOCABULARY
from kram_cli.data import splits
from kram_cli.data.dataset import Dataset
from kram_cli.measure.risks import scoring
from kram_cli.measure.risks.scoring import Attack, AttackOptions, Evidence, Features, Scores
from kram_cli.measure.space import VectorSpace
from kram_cli.measure.views import standardised

_SHOWN = 10
_SHARPNESS = 20
_PAIRS_KEPT = 32
_RANKS = 10
_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+)")
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese, which put no spaces between words."""
_LONGEST_TEXT = 20_000


class RowsAttack(Attack):
    """Matches rows directly, through a linear map, and by the few features that agree best."""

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
        assert self.rows.original is not None
        z, x = vectors.centred[rows], Features(self.rows.original).centred[rows]
        guesses = [z[count:]] if z.shape == x.shape else []
        for features in (z, vectors.whitened[rows]):
            guesses.append(scoring.kernel_ridge(features @ features[:count].T, x[:count]))
        for guess in guesses:
            cosines = scoring.unit(guess) @ scoring.unit(x[count:]).T
            # An original that is near to many rows is the original of only one.
            yield cosines - logsumexp(_SHARPNESS * cosines, 0) / _SHARPNESS
        z, x = standardised(z, count), standardised(x, count)
        partners = np.abs(z[:count].T @ x[:count]).argmax(0)
        yield _log_likelihoods(z[:, partners], x, count)
        if count > z.shape[1] + x.shape[1]:  # with fewer rows, some directions agree by chance
            yield _log_likelihoods(*_canonical_pairs(z, x, count), count)

    def evidence(self, best: Scores) -> Evidence:
        leads = best.detail
        surest = [row for row in (-leads).argsort()[:_SHOWN] if leads[row] > 0]
        return {"exposed_rows": [{"id": self.row_name(row)} for row in self.attacked[surest]]}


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


def words_in(texts: Iterable[str]) -> Iterator[set[str]]:
    """Yield each text's runs of two or more letters or digits. Unspaced scripts give pairs."""
    cut = pa.array([text[:_LONGEST_TEXT].casefold() for text in texts], pa.large_string())
    runs = pc.split_pattern_regex(pc.utf8_normalize(cut, "NFKC"), r"[^\pL\pM\pN]+")
    for row in runs.to_pylist():
        parts = _UNSPACED.split(" ".join(row))
        words = {word for part in parts[::2] for word in part.split() if len(word) > 1}
        yield words | {run[i : i + 2] for run in parts[1::2] for i in range(max(len(run) - 1, 1))}


class WordsAttack(Attack):
    """Each row gets as many guesses as it has distinct words. The control guesses the commonest."""

    def __init__(self, rows: Dataset, options: AttackOptions) -> None:
        assert rows.texts is not None
        super().__init__(rows, options, eligible=rows.texts.astype(bool))
        self._texts = rows.texts
        used = np.r_[self.known, self.attacked]
        self._words = dict(zip(used, words_in(self._texts[used]), strict=True))
        self._sizes = np.array([len(self._words[row]) for row in self.attacked])

    def tries(self, vectors: Features, known: np.ndarray) -> Iterator[Scores]:
        counts = Counter(word for row in known for word in sorted(self._words[row]))
        vocabulary = [word for word, count in counts.most_common(MAX_VOCABULARY) if count > 1]
        if not vocabulary:
            return
        taught = self._bags(known, vocabulary)
        truth = self._bags(self.attacked, vocabulary)
        control = (truth & (np.arange(len(vocabulary)) < self._sizes[:, None])).sum(1)
        last_guess = len(vocabulary) - self._sizes.clip(1, len(vocabulary))[:, None]
        rows = np.r_[known, self.attacked]
        linear = vectors.centred[rows] @ vectors.centred[known].T
        for kernel in (linear, np.exp(2 * vectors.whitened[rows] @ vectors.whitened[known].T)):
            scores = scoring.kernel_ridge(kernel, taught.astype(np.float32))
            scores += 1e-7 * np.linspace(1, 0, len(vocabulary), dtype=np.float32)  # breaks ties
            guessed = scores >= np.take_along_axis(np.sort(scores), last_guess, 1)
            detail = np.array(vocabulary), truth, guessed, kernel
            yield Scores((truth & guessed).sum(1), control, self._sizes, detail)

    def _bags(self, rows: np.ndarray, vocabulary: list[str]) -> np.ndarray:
        columns = {word: column for column, word in enumerate(vocabulary)}
        bags = np.zeros((len(rows), len(vocabulary)), bool)
        for bag, row in zip(bags, rows, strict=True):
            bag[[columns[word] for word in self._words[row] if word in columns]] = True
        return bags

    def evidence(self, best: Scores) -> Evidence:
        """A row's words stand beside its id only if the user asked to be shown text."""
        vocabulary, truth, guessed, kernel = best.detail
        right = truth & guessed
        shares = truth.mean(0)
        information = right @ -np.log(shares.clip(1e-9))
        exposed = []
        for index in (-information).argsort()[:_SHOWN]:
            row: dict[str, Any] = {"id": self.row_name(self.attacked[index])}
            if self.options.show_text:
                row["recovered"] = vocabulary[right[index]][::-1][:_SHOWN].tolist()
                row["text"] = self._texts[self.attacked[index]]
            exposed.append(row | {"found": int(right[index].sum()), "of": int(self._sizes[index])})
        rows, guesses, hits = truth.sum(0), guessed.sum(0), right.sum(0)
        surest = [
            {"word": str(vocabulary[i]), "rows": rows[i], "guesses": guesses[i], "right": hits[i]}
            for i in (shares - hits / (guesses + 5)).argsort()[:_SHOWN]
            if hits[i]
        ]
        watched = list(self._watched(kernel)) if self.options.watch else []
        return {"exposed_rows": exposed, "surest_words": surest, "watched": watched}

    def _watched(self, kernel: np.ndarray) -> Iterator[dict[str, Any]]:
        """The attacker names as many rows as have the word. `found` is the share that are right."""
        phrases = list(words_in(self.options.watch))
        has_phrase = np.array(
            [[bool(each) and each <= words for each in phrases] for words in self._words.values()]
        )
        taught, truth = np.split(has_phrase, [len(self.known)])
        scores = scoring.kernel_ridge(kernel, taught.astype(np.float32))
        for column, word in enumerate(self.options.watch):
            present = truth[:, column]
            named = present[(-scores[:, column]).argsort()[: present.sum()]]
            yield {
                "word": word,
                "known_rows": taught[:, column].sum(),
                "rows": len(named),
                "found": named.mean() if taught[:, column].any() and len(named) else None,
                "chance": present.mean(),
            }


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
        for index in np.flatnonzero(best.hits)[:_SHOWN]:
            row = self.attacked[index]
            holders = np.flatnonzero(self._records == best.detail[index])
            partner = holders[(self._people[holders] == self._people[row]) & (holders != row)][0]
            linked.append({"id": self.row_name(row), "linked_to": self.row_name(partner)})
        return {"exposed_rows": linked}
