"""From training rows and a method to a frozen eraser."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from kram_cli import __version__
from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_FIT_WIDTH
from kram_cli.core.runtime import Progress, resolve_device
from kram_cli.data.dataset import Dataset
from kram_cli.erasers import training_rows
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.input_statistics import InputStatistics
from kram_cli.erasers.kernels import kernel_name
from kram_cli.erasers.methods import DEFAULT_METHOD, METHODS
from kram_cli.erasers.model_file import FORMAT_VERSION
from kram_cli.erasers.problem import Problem
from kram_cli.erasers.stages import Stage
from kram_cli.erasers.training import diverged
from kram_cli.measure.retrieval import check_matches

FEWEST_ROWS = 10
_DRIFT_ROWS = 4000


class Trainer:
    """One method on one set of rows. Their `tasks` are preserved, and their `matches` used."""

    def __init__(
        self,
        train: Dataset,
        method: str,
        settings: dict[str, Any],
        *,
        seed: int,
        device: str,
        progress: Progress,
    ) -> None:
        _check(train, settings)
        self._train, self._method, self._settings, self._seed = train, method, settings, seed
        self._statistics = statistics = InputStatistics.of(train.vectors)
        where = resolve_device(device)
        self._problem = Problem(
            statistics.standardise(train.vectors).to(where),
            (-statistics.mean / statistics.scale).to(where),
            train.concepts,
            torch.Generator().manual_seed(seed),
            train.records,
            train.tasks,
            train.together,
            progress,
            matches=train.matches,
        )

    def eraser(self) -> Eraser:
        stages = METHODS[self._method].load()(self._problem, **self._settings)
        return self._freeze(stages, self._settings)

    def at_strength(self, strength: float) -> Eraser:
        """What `eraser` gives at that strength, reusing shared work."""
        return self._freeze(self._prepared(strength), self._settings | {"strength": strength})

    def at_cells(self, cells: int) -> Eraser:
        return self._freeze(self._prepared(cells), self._settings | {"cells": cells})

    @cached_property
    def _prepared(self) -> Callable[[float], list[Stage]]:
        settings = {k: v for k, v in self._settings.items() if k not in ("strength", "cells")}
        return METHODS[self._method].load("prepare")(self._problem, **settings)

    def _kernels(self) -> list[str] | None:
        """For each concept. The default method compares classes by the delta kernel alone."""
        if (asked := self._settings.get("kernel")) is None:
            return None
        return [
            "delta" if c.categorical and self._method == DEFAULT_METHOD else kernel_name(c, asked)
            for c in self._train.concepts
        ]

    def _freeze(self, stages: list[Stage], settings: dict[str, Any]) -> Eraser:
        if not all(t.isfinite().all() for stage in stages for t in stage.tensors().values()):
            raise diverged()
        train = self._train
        info = {
            "format_version": FORMAT_VERSION,
            "method": self._method,
            "settings": {name.rstrip("_"): value for name, value in settings.items()}
            | {"seed": self._seed, "preserve": [task.name for task in train.tasks]}
            | ({} if train.matches is None else {"match": True}),
            "concepts": [concept.described() for concept in train.concepts],
            "width": train.vectors.shape[1],
            "training_rows": len(train),
            "versions": {"kram": __version__, "numpy": np.__version__, "torch": torch.__version__},
            "training": self._problem.notes | {"kernels": self._kernels()},
            "held_out": None,
        }
        frozen = tuple(stage.to("cpu") for stage in stages)
        eraser = Eraser(info, self._statistics, frozen, training_rows.remember(train.vectors))
        rows = train.vectors[:: max(1, len(train) // max(_DRIFT_ROWS, 8 * eraser.width))]
        try:
            erased = eraser.transform(rows)
        except KramError as overflow:
            raise diverged() from overflow
        return replace(eraser, statistics=self._statistics.with_drift_direction(rows, erased))


def _check(train: Dataset, settings: dict[str, Any]) -> None:
    width = train.vectors.shape[1]
    if not 2 <= width <= MAX_FIT_WIDTH:
        raise KramError(
            f"The vectors have width {width:,}, and fit takes widths from 2 to {MAX_FIT_WIDTH:,}. "
            "Check --embedding, or reduce wide vectors to their leading principal components."
        )
    erased = {column for concept in train.concepts for column in concept.columns}
    for task in train.tasks:
        if erased.intersection(task.columns):
            raise KramError(f"{task.name!r} is both to erase and to preserve. Choose one.")
    if train.matches is not None:
        check_matches(train.matches)
    for concept in (*train.concepts, *train.tasks):
        values = concept.values[concept.labelled]
        if len(values) < FEWEST_ROWS:
            raise KramError(
                f"Only {len(values)} training rows have a label for {concept.name!r}, and fit "
                f"needs at least {FEWEST_ROWS}. Label more rows, or lower --holdout."
            )
        if (values == values[0]).all():
            raise KramError(
                f"{concept.name!r} is constant on the training rows. "
                "Use more rows or more groups, or lower --holdout."
            )
    by_class = all(concept.categorical for concept in train.concepts)
    kernel = settings.get("kernel")
    if settings.get("bandwidth") and (kernel == "delta" or (kernel == "auto" and by_class)):
        raise KramError(
            "--bandwidth has no effect on the delta kernel, which classes get by default. "
            "Leave it out, or choose another --kernel."
        )
