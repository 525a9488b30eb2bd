"""Fit an eraser, and check it on rows that it did not train on."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kram_cli.api.fitting import fit_warnings
from kram_cli.api.fitting.fit_options import FitOptions
from kram_cli.api.fitting.trainer import Trainer
from kram_cli.core.errors import GateFailed, GateUndecided, KramError
from kram_cli.core.runtime import Progress, no_progress
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.methods import DEFAULT_METHOD, METHODS
from kram_cli.measure.search import reaches

if TYPE_CHECKING:  # the probes take seconds to import, and --holdout 0 needs none
    from kram_cli.api.fitting.held_out import HeldOutCheck
    from kram_cli.measure.results import Leakage

_NO_PASS = "No pass could be trusted, so no model was written."


def fit_eraser(
    rows: Dataset,
    options: FitOptions,
    *,
    seed: int,
    device: str,
    progress: Progress = no_progress,
) -> tuple[Eraser, list[str]]:
    """The eraser, with its held-out figures in its `info`, and warnings for the user."""
    options.criteria.check(rows.concepts, rows.groups is not None)
    method = METHODS[options.method]
    rows = rows.with_records(always_together=method.has_bound)
    is_held = rows.held_out(options.holdout, seed)
    train, held = rows.take(~is_held), rows.take(is_held)
    untested = list(fit_warnings.about_held_out(train, held))
    if options.gated and rows.blocking_warnings:
        raise GateUndecided(f"{_NO_PASS} {rows.blocking_warnings[0]}")
    # A bound is a claim even without a gate.
    if untested and (options.gated or method.has_bound):
        raise GateUndecided(f"{_NO_PASS} {untested[0]}")
    trainer = Trainer(
        train, options.method, options.settings, seed=seed, device=device, progress=progress
    )
    warnings = [*fit_warnings.about_rows(train), *untested]
    warnings += fit_warnings.about_kernel(train, options.method, options.settings)
    if not options.holdout:
        eraser, figures = trainer.eraser(), None
    else:
        from kram_cli.api.fitting.held_out import HeldOutCheck

        check = HeldOutCheck(train, held, options.criteria, seed, device, progress)
        eraser, after = _chosen(trainer, check, options, rows, is_held)
        figures = check.figures(eraser, after, options.gated)
        _check_recall(figures, options)
        warnings += fit_warnings.about_findings(after)
        if options.method == DEFAULT_METHOD:
            warnings += fit_warnings.about_leakage(train, after)
        if figures:
            warnings += fit_warnings.about_more_labels(figures)
        else:
            warnings.append(
                f"The {len(held):,} held-out rows are too few to measure anything, so this model "
                "is unchecked. Audit it on other rows."
            )
    eraser = replace(eraser, info=eraser.info | {"held_out": figures})
    if options.method == DEFAULT_METHOD:
        warnings += fit_warnings.about_benefit(eraser.info)
    if not method.has_bound:
        return eraser, [*warnings, *fit_warnings.about_collapse(eraser, train.vectors)]
    from kram_cli.api.fitting.certification import with_cell_sizes

    eraser = with_cell_sizes(eraser, train, device)
    return eraser, [*warnings, *fit_warnings.about_cells(eraser)]


def _check_recall(figures: dict[str, Any] | None, options: FitOptions) -> None:
    if options.min_recall is None:
        return
    if figures is None:
        raise GateUndecided(f"{_NO_PASS} The held-out rows are too few to measure recall.")
    low, high = figures["search"]["raw_queries"]["recall_interval"]
    if (verdict := reaches((low, high), options.min_recall)) != "pass":
        raise (GateFailed if verdict == "fail" else GateUndecided)(
            f"Recall with raw queries is between {low:.3f} and {high:.3f}, against a floor of "
            f"{options.min_recall:g}, so no model was written. To see what each setting keeps, "
            "run kram compare."
        )


def _chosen(
    trainer: Trainer, check: HeldOutCheck, options: FitOptions, rows: Dataset, held: np.ndarray
) -> tuple[Eraser, list[Leakage]]:
    """The eraser and what it leaks. Under a limit, the one that keeps most and passes."""
    from kram_cli.api.fitting.certification import Certifier
    from kram_cli.api.fitting.gate import lowest_passing

    if METHODS[options.method].has_bound:
        if not len(check.held):
            raise KramError("No row could be held out for the bound. Give more rows or groups.")
        certifier = Certifier(
            trainer.at_cells, rows, held, check.criteria, check.seed, check.device
        )
        cells = options.settings["cells"]
        found = certifier.fixed(cells) if cells else certifier.most()
        measured = check.of_cells(found.eraser, found.bounds)
        exposed = any(each.is_exposed for each in measured)
        if options.gated and (exposed or certifier.over_limit(found.bounds)):
            raise certifier.failure(found, measured, _advice(options, rows))
        return found.eraser, measured
    if options.gated:
        return lowest_passing(trainer.at_strength, check.leakages, _advice(options, rows))
    eraser = trainer.eraser()
    return eraser, check.leakages(eraser, quick=True)


def _advice(options: FitOptions, rows: Dataset) -> str:
    """What to change after a failed gate. It names no option that the user did not give."""
    changes = ["allow more leakage"]
    if rows.tasks:
        changes.append("drop --preserve")
    if options.settings.get("cells"):
        changes.append("use fewer --cells")
    if rows.total_rows > len(rows):
        changes.append(f"use more of the input's {rows.total_rows:,} rows")
    return f"You could also {', or '.join(changes)}."
