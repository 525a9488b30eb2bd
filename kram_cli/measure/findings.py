"""What an auditor should know beside the figure."""

from collections.abc import Iterator, Sequence

import numpy as np

from kram_cli.core.wording import listed
from kram_cli.measure.results import Finding, Leakage
from kram_cli.measure.scores import Scores
from kram_cli.measure.targets import Numbers
from kram_cli.measure.verdict import FOLDS

_TELLING = 0.05


def about_figures(result: Leakage) -> Iterator[Finding]:
    """Yield the reasons to withhold a pass that the concept's own figure does not show."""
    main, limit = result.main_classes, result.limit
    if main and main.leakage > limit and main.interval[0] > 0:  # and more than luck would give
        message = (
            f"Among the main classes, {main.name}, the leakage is {main.leakage:.2f}, which the "
            "other classes dilute. If those stand for no answer, name them with --missing."
        )
        yield Finding("diluted", message, blocks_pass=True)
    if result.question and result.question.exposed:
        message = (
            f"The concept's figure is an average, which hides that {result.question.sentence}. "
            "Erase and audit that question as a concept of its own."
        )
        yield Finding("exposed-class", message, blocks_pass=True)
    projected = result.at(result.attacker_labels)
    if result.leakage <= limit < projected.leakage:
        message = (
            f"This was measured with {result.labelled_rows:,} labels. An attacker with "
            f"{projected.labels:,} is expected to reach a leakage of {projected.leakage:.2f}."
        )
        yield Finding("more-labels", message, blocks_pass=True)


def about_probes(scores: Scores) -> Iterator[Finding]:
    if failed := sorted({name for trial in scores.trials for name in trial.failed}):
        message = (
            f"The {' and '.join(failed)} probe gave no finite answer, so what it would have read "
            "is unknown. Look for extreme values in the vectors, or try another --seed."
        )
        yield Finding("probe-failed", message, blocks_pass=True)
    if any(name.endswith("-reversed") for name in scores.by_probe):
        message = (
            "A probe is reliably wrong, as happens on the rows that an eraser was fitted on. An "
            "attacker can turn its answers round, so that counts as a leak."
        )
        yield Finding("below-chance", message)
    target = scores.cv.target
    if isinstance(target, Numbers):
        by_value = scores.reading("", scores.estimate.at((..., np.equal(target.aspects, "value"))))
        if scores.best.interval[0] > by_value.leakage:
            message = (
                f"The {target.aspects[scores.column]} of {target.names[scores.column]!r} can be "
                f"read better than its value, whose R² is {by_value.leakage:.2f}. The leakage "
                "given is that of its ranks."
            )
            yield Finding("quantile-bins", message)


def about_rows(rare: Sequence[str], lookup: float) -> Iterator[Finding]:
    if rare:
        message = (
            f"These classes have under {FOLDS} independent rows each, which is too few to probe: "
            f"{listed(rare, most=6)}. The upper bound assumes that they can be recovered. Merge "
            "them with other classes, label more rows, or leave them out with --missing."
        )
        yield Finding("rare-classes", message)
    if lookup > _TELLING:
        message = (
            "Many rows are identical and share a label, and looking them up gives a leakage of up "
            f"to {lookup:.2f}. No eraser can part identical rows, so mend or remove them. If they "
            "are one person's or document's, say so with --group."
        )
        yield Finding("copies", message)
