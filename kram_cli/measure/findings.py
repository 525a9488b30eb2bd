"""What an auditor should know beside the figure."""

from collections.abc import Iterator, Sequence

import numpy as np

from kram_cli.measure import faiss_client
from kram_cli.measure.cross_validation import FEWEST_UNITS, FOLDS, CrossValidation
from kram_cli.measure.probe_scores import BINS, ProbeScores
from kram_cli.measure.probes import WHITENED_LINEAR
from kram_cli.measure.results import Finding, Point, Question
from kram_cli.measure.targets import Numbers

_TELLING = 0.05
_NEAR = 0.3
"""Rows nearer than this share of a neighbourhood's radius are near-duplicates."""


def too_few(rows: int, units: int, classes: dict[str, int] | None) -> Finding:
    counted = f"{rows:,} labelled rows"
    if units < rows:
        counted += f", which count as {units:,} once groups and identical vectors are joined"
    varied = f"two classes with {FOLDS} or more each" if classes else "values that vary"
    needs = f"A probe needs {FEWEST_UNITS} independent rows, and {varied}"
    return Finding("too-few-rows", f"{needs}. There are {counted}.", blocks_pass=True)


def rare_classes(names: Sequence[str]) -> Iterator[Finding]:
    if names:
        listed = ", ".join(map(repr, names[:5]))
        if len(names) > 5:
            listed += f" and {len(names) - 5} more"
        yield Finding(
            "rare-classes",
            f"Too rare to probe, with under {FOLDS} independent rows each: {listed}. The top of "
            "the interval assumes that they can be recovered. Merge them with other classes, "
            "label more rows, or leave them out with --missing.",
        )


def failed(names: Sequence[str]) -> Iterator[Finding]:
    if names:
        yield Finding(
            "probe-failed",
            f"The {' and '.join(names)} probe gave no finite answer, so what it would have read is "
            "unknown. Look for extreme values in the vectors, or try another --seed.",
            blocks_pass=True,
        )


def copies(recurring: float, lookup: float, grouped: bool) -> Iterator[Finding]:
    """`recurring` is the share of rows whose vector many hold; `lookup`, what they give away."""
    if lookup > _TELLING:
        advice = "" if grouped else " If they are one person's or document's, say so with --group."
        yield Finding(
            "copies",
            f"{recurring:.0%} of the labelled rows are identical to many others, as the zero "
            f"vectors of a failed encoding are, and looking them up gives a leakage of up to "
            f"{lookup:.2f}. No eraser can part identical rows: mend or remove them.{advice}",
        )


def more_labels(leakage: float, projected: Point, limit: float) -> Iterator[Finding]:
    if projected.leakage > leakage and projected.interval[1] >= limit:
        yield Finding(
            "more-labels",
            f"This pass would not survive ten times the labels: with {projected.labels:,}, the "
            f"leakage is projected to be {projected.leakage:.2f}, and up to "
            f"{projected.interval[1]:.2f}. To judge against such an attacker, add "
            f"--attacker-labels {projected.labels}.",
        )


def about(scores: ProbeScores) -> Iterator[Finding]:
    """Findings in the probes' predictions."""
    target, linear = scores.cv.target, scores.of_probe(WHITENED_LINEAR.name)
    margin = scores.margins.errors(len(linear.signal), tail=0.001) * linear.signal_error
    if (linear.signal < -margin).any():
        yield Finding(
            "below-chance",
            "A linear probe scores well below chance, so an eraser was probably fitted on these "
            "very rows. Their scores say nothing of new rows: audit rows that it never saw.",
            blocks_pass=True,
        )
    if isinstance(target, Numbers):
        column, plain = scores.leader[1], scores.estimate.value[:, ~scores.binned].max()
        if scores.best.name == BINS:
            meaning = {
                "order": "whether a value is high or low",
                "spread": "how far a value lies from the middle",
                "pattern": "which bands a value may lie in",
            }[target.aspects[column]]
            yield Finding(
                "quantile-bins",
                f"The {target.aspects[column]} of {target.names[column]!r} is more recoverable "
                f"than its value (R² {max(plain, 0):.2f}): the vectors tell {meaning}. The leakage "
                "given is that of its quantile bins.",
            )


def exposed(question: Question | None) -> Iterator[Finding]:
    if question and question.exposed:
        yield Finding(
            "exposed-class",
            f"The concept's figure is an average, which hides that {question.sentence}. Erase and "
            "audit that question as a concept of its own.",
            blocks_pass=True,
        )


def _twinned(z: np.ndarray, test: np.ndarray, train: np.ndarray) -> float:
    """The share of test rows that are far nearer to one training row than to the nearest 5%."""
    k = min(1 + len(train) // 20, 500)
    squares, _ = faiss_client.nearest(z[test], [(z[train], train)], k)
    products = (z[test] @ z[test].T).astype(np.float64)
    dimensions = np.trace(products) ** 2 / (np.square(products).sum() + 1e-30)
    # In few dimensions unrelated rows come close too: by chance, one test row in 1,000 may.
    chance = (1e-3 / k) ** (2 / max(dimensions, 1))
    return float((squares[:, 0] < min(_NEAR**2, chance) * squares[:, -1]).mean())


def near_duplicates(cv: CrossValidation, grouped: bool) -> Iterator[Finding]:
    """Whether test rows have close twins among the training rows, whose labels they give away."""
    test, train = np.flatnonzero(cv.folds == 0), np.flatnonzero(cv.folds > 0)
    # Identical rows lie in several folds only if they are known to be no one record's copies.
    test = test[~np.isin(cv.views.cells[test], cv.views.cells[train])]
    if not len(test):
        return
    test = test[:: 1 + len(test) // 400]
    share = max(_twinned(z, test, train) for z in (cv.views.scaled, cv.views.whitened))
    if share * len(test) >= max(0.03 * len(test), 3):
        advice = "Check that --group covers" if grouped else "Use --group with a column that marks"
        yield Finding(
            "near-duplicates",
            f"{share:.0%} of test rows have a near-duplicate among the training rows, so a probe "
            f"may be recognising a person or document, not the concept. {advice} rows that belong "
            "together.",
        )
