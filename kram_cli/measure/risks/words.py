"""Inversion: guessing each row's words from its vector."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.core.limits import MAX_VOCABULARY
from kram_cli.data.dataset import Dataset
from kram_cli.measure.risks import scoring
from kram_cli.measure.risks.scoring import Attack, AttackOptions, Evidence, Features, Scores

_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+)")
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese, which put no spaces between words."""
_LONGEST_TEXT = 20_000
_RAREST_SHOWN = 12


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
        for index in (-information).argsort()[: scoring.EVIDENCE_ROWS]:
            row: dict[str, Any] = {"id": self.row_name(self.attacked[index])}
            if self.options.show_text:
                row["recovered"] = vocabulary[right[index]][::-1][:_RAREST_SHOWN].tolist()
                row["text"] = self._texts[self.attacked[index]]
            exposed.append(row | {"found": int(right[index].sum()), "of": int(self._sizes[index])})
        rows, guesses, hits = truth.sum(0), guessed.sum(0), right.sum(0)
        surest = [
            {"word": str(vocabulary[i]), "rows": rows[i], "guesses": guesses[i], "right": hits[i]}
            for i in (shares - hits / (guesses + 5)).argsort()[: scoring.EVIDENCE_ROWS]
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
