"""The two ways in which `fit` chooses a strength: by default, and under `--max-leakage`."""

from collections.abc import Sequence
from typing import NamedTuple

from kram_cli.api.fitting.held_out import HeldOutCheck
from kram_cli.api.fitting.options import FitOptions
from kram_cli.api.fitting.strength import STRENGTHS, UNMEASURED, Goal, StrengthSearch
from kram_cli.api.fitting.trainer import Trainer
from kram_cli.core.errors import GateFailed, GateUndecided, KramError
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.methods import STRONGEST
from kram_cli.erasers.problem import design_matrix
from kram_cli.measure.judging import estimate_leakage
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.results import Leakage

_MEASURED_SHARE = 0.4
_MOST_MEASURED = 5000
_MOST_TRIAL_ROWS = 12_000
_AUDIT_MARGIN = 3.0
"""An audit passes a leakage that is about this many of its standard errors under the limit."""
_GATE_MARGIN = 2.5
_FEWEST_TO_RETRY = 150
"""Fewer held-out rows can fail every strength by one piece of luck."""
_RETRIES = (0, 0.08, 0.2, 0.45, 1)
"""The strengths that the held-out rows judge in turn, as shares of the way from the first to 2."""


class Choice(NamedTuple):
    eraser: Eraser
    after: list[Leakage]
    """What the held-out rows show of it. The list is empty if there are none."""
    search: StrengthSearch | None
    """It is None if the labels were too few to try one."""


def by_default(trainer: Trainer, check: HeldOutCheck, options: FitOptions, rows: Dataset) -> Choice:
    """Choose with a trial eraser that leaves out more of the rows than the final one does.

    Those rows measure it, so the choice is less noisy than the held-out rows alone could make it.
    """
    search = _trial_search(rows, check, options)
    strength = max(search.choose() if search else UNMEASURED, options.least_strength)
    labels = min(check.input_labels(index) for index in range(len(rows.concepts)))
    if labels < rows.vectors.shape[1]:  # The eraser then misses much, and so does the measurement.
        strength = max(strength, UNMEASURED)
    if not len(check.held):
        return Choice(trainer.at(strength), [], search)
    # The full panel of probes may find a leak that the search's quick ones did not.
    for retry in _retries(strength)[:-1] or [strength]:
        eraser = trainer.at(retry)
        after = check.leakages(eraser, attempts=2)  # Some of these rows helped to choose.
        failed = {found.name for found in after if found.verdict == "fail"}
        if failed <= set(options.allowed_by_tasks) or len(check.held) < _FEWEST_TO_RETRY:
            break
    return Choice(eraser, after, search)


def _trial_search(rows: Dataset, check: HeldOutCheck, options: FitOptions) -> StrengthSearch | None:
    share = min(_MEASURED_SHARE, _MOST_MEASURED / len(rows))
    is_measured = rows.held_out(share, options.seed + 1)
    measured = rows.take(is_measured)
    trial_rows = rows.take(~is_measured).sample(_MOST_TRIAL_ROWS, options.seed)
    try:
        trial = Trainer(trial_rows, options, check.progress)
    except KramError:  # These rows have too few labels, or no two that match.
        return None
    # The trial eraser has fewer rows and so leaks more. Its attacker gets fewer labels in return.
    labels = round(_attacker_labels(check) * (len(trial_rows) / len(check.train)) ** 1.5)
    judging = JudgeOptions(options.seed, check.progress, attacker_labels=labels)
    # Labels that are predicted from examples can pass no audit, so they need no margin for one.
    margin = _AUDIT_MARGIN * share**0.5 if options.also_erased is None else 0
    return StrengthSearch(trial.at, measured, _goals(measured, options), margin, judging)


def under_limit(trainer: Trainer, check: HeldOutCheck, options: FitOptions) -> Choice:
    """Return the gentlest eraser that passes on the held-out rows, or raise an error.

    Those rows also suggest where to start. Neighbouring strengths share their noise and so err
    together, and the intervals are widened for every strength that may be judged.
    """
    goals = _goals(check.held, options)
    for goal in goals:
        if goal.allowed > goal.limit:
            raise GateFailed(
                f"The preserved task's own labels give {goal.concept.name!r} a leakage of "
                f"{goal.allowed:.2f}, over the limit of {goal.limit:g}, so no model was written. "
                "Allow more leakage, or drop --preserve."
            )
    labels = _attacker_labels(check)
    judging = JudgeOptions(options.seed, check.progress, attacker_labels=labels)
    search = StrengthSearch(trainer.at, check.held, goals, _GATE_MARGIN, judging, must_pass=True)
    for strength in _retries(search.choose()):
        eraser = trainer.at(strength)
        after = check.leakages(eraser, attempts=len(_RETRIES))
        if all(found.verdict == "pass" for found in after):
            return Choice(eraser, after, search)
    raise no_pass(after, "Even at the greatest strength")


def allowed_by_tasks(rows: Dataset, options: FitOptions) -> dict[str, float]:
    """Return the leakage that a task's own labels give each concept, if it is over the limit."""
    allowed: dict[str, float] = {}
    for task in rows.tasks:
        known = rows.take(task.labelled).sample(_MOST_MEASURED, options.seed)
        labels = design_matrix(known.tasks[rows.tasks.index(task)]).float().numpy()
        for concept, limit, _ in _goals(known, options) if labels.size else ():
            found = estimate_leakage(labels, known, concept, JudgeOptions(options.seed))
            if found and found.leakage > max(limit, allowed.get(concept.name, 0)):
                allowed[concept.name] = found.leakage
    return allowed


def _goals(rows: Dataset, options: FitOptions) -> list[Goal]:
    return [
        Goal(part, limit, options.allowed_by_tasks.get(part.name, 0.0))
        for concept in rows.concepts
        for part, limit in options.criteria.with_parts(concept)
    ]


def _attacker_labels(check: HeldOutCheck) -> int:
    labels = max(check.input_labels(index) for index in range(len(check.train.concepts)))
    return max(labels, check.options.criteria.attacker_labels or 0)


def _retries(first: float) -> list[float]:
    wanted = (first + share * (STRONGEST - first) for share in _RETRIES)
    return sorted({min(STRENGTHS, key=lambda each: abs(each - strength)) for strength in wanted})


def no_pass(after: Sequence[Leakage], setting: str) -> KramError:
    """Return the error for an eraser that did not pass. `setting` opens a sentence about it."""
    short = [found for found in after if found.verdict != "pass"]
    found = short[0]
    low, high = found.at(found.attacker_labels).interval
    sentences = [
        "The leakage is not shown to be under its limit, so no model was written.",
        f"{setting}, the held-out rows show that {found.name!r} leaks between "
        f"{low:.2f} and {high:.2f}, against a limit of {found.limit:g}.",
        *(finding.message for finding in found.findings if finding.blocks_pass),
    ]
    if needed := max(each.rows_needed or 0 for each in short):
        sentences.append(f"About {needed:,} held-out labelled rows would decide it.")
    sentences.append("Label more rows, or allow more leakage.")
    failed = any(each.verdict == "fail" for each in short)
    return (GateFailed if failed else GateUndecided)(" ".join(sentences))
