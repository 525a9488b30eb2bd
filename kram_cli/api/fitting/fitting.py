"""Fit an eraser, and check it on rows that it did not train on."""

from dataclasses import replace
from typing import Any

import numpy as np

from kram_cli.api.fitting import choosing, warnings
from kram_cli.api.fitting.certification import Certifier, with_cell_sizes
from kram_cli.api.fitting.choosing import Choice
from kram_cli.api.fitting.examples import label_from_examples
from kram_cli.api.fitting.held_out import HeldOutCheck
from kram_cli.api.fitting.options import FitOptions
from kram_cli.api.fitting.prices import Prices
from kram_cli.api.fitting.trainer import Trainer
from kram_cli.core.errors import GateFailed, GateUndecided, KramError
from kram_cli.core.runtime import Progress, no_progress
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.methods import METHODS
from kram_cli.measure.verdict import reaches


def fit_eraser(
    rows: Dataset,
    options: FitOptions,
    examples: Dataset | None = None,
    progress: Progress = no_progress,
) -> tuple[Eraser, list[str]]:
    """Return the eraser, with its figures in its `info`, and any warnings for the user."""
    options.criteria.check(rows.concepts, rows.groups is not None)
    if doubts := rows.blocking_warnings + (examples.blocking_warnings if examples else ()):
        error = GateUndecided if options.gated else KramError
        raise error(f"{doubts[0]} No model was written.")
    info: dict[str, Any] = {}
    if examples is not None:
        rows, options, info["examples"] = label_from_examples(rows, examples, options)
    if allowed := choosing.allowed_by_tasks(rows, options):
        options = replace(options, allowed_by_tasks=allowed)
        info["allowed_by_tasks"] = allowed
    has_bound = METHODS[options.method].has_bound
    rows = rows.with_records(always_together=has_bound)
    is_held = rows.held_out(options.holdout, options.seed)
    train, held = rows.take(~is_held), rows.take(is_held)
    untested = list(warnings.about_held_out(train, held))
    if untested and (options.gated or has_bound):
        raise GateUndecided(f"{untested[0]} No model was written.")

    trainer = Trainer(train, options, progress)
    check = HeldOutCheck(train, held, options, progress)
    choice = _choose(trainer, check, options, rows, is_held)
    eraser = trainer.finished(choice.eraser)
    if has_bound:
        eraser = with_cell_sizes(eraser, train, options.device)

    progress("Measuring what is kept", 0)
    prices = Prices(rows, options)
    figures = check.figures(eraser, choice.after)
    if figures:
        figures["search"] = prices.search(eraser)
    if figures and examples is not None:
        _withhold_pass(figures)
    _check_recall(figures, options)
    info["held_out"] = figures
    if options.chooses_strength:
        info["strengths"] = prices.of_strengths(trainer, choice)
    return replace(eraser, info=eraser.info | info), [*warnings.about_rows(train), *untested]


def _choose(
    trainer: Trainer, check: HeldOutCheck, options: FitOptions, rows: Dataset, held: np.ndarray
) -> Choice:
    if options.chooses_strength and options.gated:
        return choosing.under_limit(trainer, check, options)
    if options.chooses_strength:
        return choosing.by_default(trainer, check, options, rows)
    if not options.holdout:
        return Choice(trainer.eraser(), [], None)
    if not METHODS[options.method].has_bound:
        eraser = trainer.eraser()
        after = check.leakages(eraser)
        if options.gated and any(found.verdict != "pass" for found in after):
            raise choosing.no_pass(after, f"With --method {options.method}")
        return Choice(eraser, after, None)
    if not len(check.held):
        raise KramError("No row could be held out for the bound. Give more rows or groups.")
    certifier = Certifier(trainer.at, rows, held, options)
    cells = options.settings["cells"]
    found = certifier.fixed(cells) if cells else certifier.most()
    measured = check.leakages(found.eraser, bounds=found.bounds)
    exposed = any(each.is_exposed for each in measured)
    if options.gated and (exposed or certifier.over_limit(found.bounds)):
        raise certifier.failure(found, measured)
    return Choice(found.eraser, measured, None)


def _withhold_pass(figures: dict[str, Any]) -> None:
    """Predicted labels leak less than true ones, so they can show a failure and nothing more."""
    for each in (figures, *figures["concepts"]):
        if each["verdict"] == "pass":
            each["verdict"] = "inconclusive"


def _check_recall(figures: dict[str, Any] | None, options: FitOptions) -> None:
    if options.min_recall is None:
        return
    if figures is None:
        raise GateUndecided("The rows are too few to measure recall, so no model was written.")
    low, high = figures["search"]["raw_queries"]["recall_interval"]
    verdict = reaches((low, high), options.min_recall)
    if verdict != "pass":
        raise (GateFailed if verdict == "fail" else GateUndecided)(
            f"Recall with raw queries is between {low:.3f} and {high:.3f}, against a floor of "
            f"{options.min_recall:g}, so no model was written. To see what each setting keeps, "
            "run kram compare."
        )
