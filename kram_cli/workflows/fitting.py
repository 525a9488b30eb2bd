"""Fit an eraser, and check it on rows that it did not train on."""

from __future__ import annotations

from dataclasses import replace

from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.methods import METHODS
from kram_cli.errors import KramError
from kram_cli.runtime import Progress, no_progress
from kram_cli.workflows import fit_warnings
from kram_cli.workflows.fit_options import FitOptions
from kram_cli.workflows.labelled_rows import LabelledRows
from kram_cli.workflows.trainer import Trainer


def fit_eraser(
    sample: LabelledRows,
    options: FitOptions,
    *,
    seed: int,
    device: str,
    progress: Progress = no_progress,
) -> tuple[Eraser, list[str]]:
    """The eraser, with its held-out figures in its `info`, and warnings for the user."""
    erased = {column for concept in sample.concepts for column in concept.columns}
    for task in sample.tasks:
        if erased.intersection(task.columns):
            raise KramError(f"{task.name!r} is both to erase and to preserve. Choose one.")
    train, held = sample.split(options.holdout, seed) if options.holdout else (sample, None)
    trainer = Trainer(
        train, options.method, options.settings, seed=seed, device=device, progress=progress
    )
    warnings = list(fit_warnings.about_rows(train))
    if held is None:
        eraser = trainer.eraser()
    else:
        from kram_cli.workflows.held_out import HeldOutCheck

        check = HeldOutCheck(held, options.max_leakage, seed, device, progress)
        eraser, after = check.run(trainer)
        figures = check.figures(eraser, after)
        if METHODS[options.method].has_strength:
            warnings += fit_warnings.about_leakage(train, after)
        if figures is None:
            warnings.append(
                f"The {len(held):,} held-out rows are too few to measure anything, so this model "
                "is unchecked. Audit it on other rows."
            )
        eraser = replace(eraser, info=eraser.info | {"held_out": figures})
    return eraser, [*warnings, *fit_warnings.about_collapse(eraser, train.x)]
