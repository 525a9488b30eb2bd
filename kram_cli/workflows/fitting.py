"""Fit an eraser, and check it on rows that it did not train on."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from kram_cli.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.methods import METHODS
from kram_cli.errors import GateUndecided, KramError
from kram_cli.runtime import Progress, no_progress
from kram_cli.workflows import fit_warnings
from kram_cli.workflows.fit_options import FitOptions
from kram_cli.workflows.trainer import Trainer

if TYPE_CHECKING:  # the probes take seconds to import, and --holdout 0 needs none
    from kram_cli.measure.results import Leakage
    from kram_cli.workflows.held_out import HeldOutCheck


def fit_eraser(
    rows: Dataset,
    options: FitOptions,
    *,
    seed: int,
    device: str,
    progress: Progress = no_progress,
) -> tuple[Eraser, list[str]]:
    """The eraser, with its held-out figures in its `info`, and warnings for the user."""
    options.criteria.check([concept.name for concept in rows.concepts], rows.groups is not None)
    method = METHODS[options.method]
    train, held = rows.split(options.holdout, seed) if options.holdout else (rows, None)
    unseen = list(fit_warnings.about_held_out(train, held)) if held is not None else []
    # Without a gate, a bound is still a claim.
    for doubt in [
        *rows.blocking_warnings * options.gated,
        *unseen * (options.gated or method.has_bound),
    ]:
        raise GateUndecided(f"No pass could be trusted, so no model was written. {doubt}")
    trainer = Trainer(
        train, options.method, options.settings, seed=seed, device=device, progress=progress
    )
    warnings = [*fit_warnings.about_rows(train), *unseen]
    if held is None:
        eraser, figures = trainer.eraser(), None
    else:
        from kram_cli.workflows.held_out import HeldOutCheck

        check = HeldOutCheck(train, held, options.criteria, seed, device, progress)
        eraser, after = _chosen(trainer, check, options)
        figures = check.figures(eraser, after, options.gated)
        warnings += [*fit_warnings.about_findings(after), *fit_warnings.about_more_labels(figures)]
        warnings += fit_warnings.about_leakage(train, after) if method.has_strength else ()
        if figures is None:
            warnings.append(
                f"The {len(held):,} held-out rows are too few to measure anything, so this model "
                "is unchecked. Audit it on other rows."
            )
    eraser = replace(eraser, info=eraser.info | {"held_out": figures})
    if not method.has_bound:
        return eraser, [*warnings, *fit_warnings.about_collapse(eraser, train.vectors)]
    from kram_cli.workflows.certification import with_cell_sizes

    eraser = with_cell_sizes(eraser, train.vectors, device)
    return eraser, [*warnings, *fit_warnings.about_cells(eraser)]


def _chosen(
    trainer: Trainer, check: HeldOutCheck, options: FitOptions
) -> tuple[Eraser, list[Leakage]]:
    """The eraser and what it leaks. Under a limit, the one that keeps most and passes."""
    from kram_cli.workflows.certification import Certifier
    from kram_cli.workflows.gate import gentlest

    if METHODS[options.method].has_bound:
        if not len(check.held):
            raise KramError("No row could be held out for the bound. Give more rows or groups.")
        certifier = Certifier(
            trainer.at_cells, check.held, check.criteria, check.seed, check.device
        )
        cells = options.settings["cells"]
        found = certifier.fixed(cells) if cells else certifier.most(len(check.train))
        if options.gated and not certifier.passes(found.bounds):
            raise certifier.unreached(found, options.holdout)
        return found.eraser, check.of_cells(found.eraser, found.bounds)
    if options.gated:
        return gentlest(trainer.at_strength, check.leakages)
    eraser = trainer.eraser()
    return eraser, check.leakages(eraser, quick=True)
