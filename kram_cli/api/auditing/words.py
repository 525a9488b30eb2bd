"""Inversion: guessing each row's words from its vector."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kram_cli.api.auditing.risk import ROWS_SHOWN, Attack
from kram_cli.api.auditing.section import Section, Subject, not_tested
from kram_cli.core.limits import MAX_VOCABULARY
from kram_cli.measure.risk import Features, Scores, kernel_ridge

_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+)")
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese."""
_LONGEST_TEXT, _RAREST_SHOWN = 20_000, 12


def check(subject: Subject) -> Iterator[Section]:
    if (texts := subject.rows.texts) is None:
        yield not_tested(Words.test, "--text COLUMN")
    else:
        yield Words(subject, texts.astype(bool)).section()


def words_in(texts: Iterable[str]) -> Iterator[set[str]]:
    """Runs of two or more letters or digits. A script without spaces gives pairs of characters."""
    cut = pa.array([text[:_LONGEST_TEXT].casefold() for text in texts], pa.large_string())
    runs = pc.split_pattern_regex(pc.utf8_normalize(cut, "NFKC"), r"[^\pL\pM\pN]+")
    for row in runs.to_pylist():
        parts = _UNSPACED.split(" ".join(row))
        words = {word for part in parts[::2] for word in part.split() if len(word) > 1}
        yield words | {run[i : i + 2] for run in parts[1::2] for i in range(max(len(run) - 1, 1))}


class Words(Attack):
    """Each row gets as many guesses as it has distinct words. The control guesses the commonest."""

    name, title, test = "words", "Words", "recover a row's words"
    result = (
        "An attacker who knows the text of {known:,} rows recovers {attack:.0%} of the other rows' "
        "words; guessing common words gives {control:.0%}."
    )
    remedy = (
        "Erasing a concept does not hide words. Remove sensitive text before it is embedded, or "
        "erase with kram fit --method certified."
    )

    def __init__(self, subject: Subject, eligible: np.ndarray) -> None:
        super().__init__(subject, eligible)
        assert subject.rows.texts is not None
        self._texts, rows = subject.rows.texts, np.r_[self.known, self.attacked]
        self._words = dict(zip(rows, words_in(self._texts[rows]), strict=True))
        self._sizes = np.array([len(self._words[row]) for row in self.attacked])

    def tries(self, vectors: Features, known: np.ndarray) -> Iterator[Scores]:
        counts = Counter(word for row in known for word in sorted(self._words[row]))
        vocabulary = [word for word, count in counts.most_common(MAX_VOCABULARY) if count > 1]
        if not vocabulary:
            return
        taught, truth = (self._bags(rows, vocabulary) for rows in (known, self.attacked))
        control = (truth * (np.arange(len(vocabulary)) < self._sizes[:, None])).sum(1)
        for kernel in self._kernels(vectors, known):
            scores = kernel_ridge(kernel, taught)
            last = np.minimum(self._sizes, len(vocabulary)).clip(1)[:, None]
            scores += 1e-7 * np.linspace(1, 0, len(vocabulary), dtype=np.float32)  # for ties
            guessed = scores >= np.take_along_axis(np.sort(scores), len(vocabulary) - last, 1)
            detail = np.array(vocabulary), truth > 0, guessed, kernel
            yield Scores((truth * guessed).sum(1), control, self._sizes, detail)

    def _kernels(self, vectors: Features, known: np.ndarray) -> Iterator[np.ndarray]:
        rows = np.r_[known, self.attacked]
        yield vectors.centred[rows] @ vectors.centred[known].T
        yield np.exp(2 * vectors.whitened[rows] @ vectors.whitened[known].T)

    def _bags(self, rows: np.ndarray, vocabulary: list[str]) -> np.ndarray:
        index = {word: column for column, word in enumerate(vocabulary)}
        bags = np.zeros((len(rows), len(vocabulary)), np.float32)
        for bag, row in zip(bags, rows, strict=True):
            bag[[index[word] for word in self._words[row] if word in index]] = 1
        return bags

    def evidence(self, best: Scores) -> dict[str, Any]:
        vocabulary, truth, guessed, kernel = best.detail
        right, shares = truth & guessed, truth.mean(0)
        exposed = []
        for i in (right @ np.log(shares.clip(1e-9))).argsort()[:ROWS_SHOWN]:  # by what it tells
            row = {
                "id": self.row_name(self.attacked[i]),
                "recovered": vocabulary[right[i]][::-1][:_RAREST_SHOWN].tolist(),
            }
            text = {"text": self._texts[self.attacked[i]]} if self.subject.show_text else {}
            exposed.append(row | text | {"found": int(right[i].sum()), "of": int(self._sizes[i])})
        hits, guesses = right.sum(0), guessed.sum(0)
        surest = [
            {"word": str(vocabulary[i]), "rows": int(truth[:, i].sum())}
            | {"guesses": int(guesses[i]), "right": int(hits[i])}
            for i in (shares - hits / (guesses + 5)).argsort()[:ROWS_SHOWN]
            if hits[i]
        ]
        return {"exposed_rows": exposed, "surest_words": surest, "watched": self._watched(kernel)}

    def _watched(self, kernel: np.ndarray) -> list[dict[str, Any]]:
        """The attacker names as many rows as have the word. `found` is the share that are right."""
        if not (watch := self.subject.watch):
            return []
        phrases = list(words_in(watch))
        taught, truth = (
            np.array([[bool(p) and p <= self._words[row] for p in phrases] for row in rows])
            for rows in (self.known, self.attacked)
        )
        scores, found = kernel_ridge(kernel, taught.astype(np.float32)), []
        for word, seen, present, score in zip(watch, taught.T, truth.T, scores.T, strict=True):
            named = present[(-score).argsort()[: present.sum()]]
            found.append(
                {"word": word, "known_rows": int(seen.sum()), "rows": len(named)}
                | {"found": named.mean() if seen.any() and len(named) else None}
                | {"chance": present.mean()}
            )
        return found

    def for_page(self, evidence: dict[str, Any]) -> dict[str, Any]:
        if self.subject.show_text:
            return evidence
        rows = [
            {k: v for k, v in row.items() if k != "recovered"} for row in evidence["exposed_rows"]
        ]
        return {"exposed_rows": rows, "watched": evidence["watched"]}
