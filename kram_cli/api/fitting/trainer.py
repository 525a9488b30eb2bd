"""From training rows and a method to a frozen eraser."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from kram_cli import __version__
from kram_cli.api.fitting.options import FitOptions
from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_FIT_WIDTH
from kram_cli.core.rowhash import remember
from kram_cli.core.runtime import Progress, no_progress, resolve_device
from kram_cli.data.concepts import Concept
from kram_cli.data.dataset import Dataset
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.input_statistics import InputStatistics
from kram_cli.erasers.kernels import kernel_name
from kram_cli.erasers.methods import DEFAULT_METHOD, METHODS, check_supported
from kram_cli.erasers.model_file import FORMAT_VERSION
from kram_cli.erasers.problem import Problem, without_lone_labels
from kram_cli.erasers.stages import Stage
from kram_cli.erasers.training import diverged
from kram_cli.measure.search import check_matches

FEWEST_ROWS = 10
_DRIFT_ROWS = 4000


class Trainer:
    """Trains one method on one set of rows, preserving their `tasks` and using their `matches`."""

    def __init__(self, train: Dataset, options: FitOptions, progress: Progress = no_progress):
        _check_options(train, options.settings)
        if train.tasks:
            check_supported(options.method, "preserve")
        if train.matches is not None:
            check_supported(options.method, "match")
            check_matches(train.matches)
        self._seen = remember(train.vectors)
        self._rows = len(train)
        nonzero = np.count_nonzero(train.vectors, axis=1) > 0
        if nonzero.any() and not nonzero.all():  # An eraser leaves all-zero rows as they are.
            train = train.take(nonzero)
        for concept in (*train.concepts, *train.tasks):
            if (count := int(concept.labelled.sum())) < FEWEST_ROWS:
                raise KramError(
                    f"Only {count} training rows have a label for {concept.name!r}, and fit needs "
                    f"at least {FEWEST_ROWS}. Label more rows, or lower --holdout."
                )
        self._statistics = InputStatistics.of(train.vectors)
        self._train = train
        self._method = options.method
        self._searched = METHODS[options.method].searched or ""
        self._settings = options.settings
        self._seed = options.seed
        concepts = [without_lone_labels(each, train.records) for each in train.concepts]
        if options.also_erased is not None:
            scores = (train.vectors @ options.also_erased).astype(np.float64)
            concepts.append(Concept("scores", "vector", scores, ("",) * scores.shape[1], ()))
        where = resolve_device(options.device)
        self._problem = Problem(
            x=self._statistics.standardise(train.vectors).to(where),
            zero=(-self._statistics.mean / self._statistics.scale).to(where),
            concepts=tuple(concepts),
            generator=torch.Generator().manual_seed(options.seed),
            records=train.records,
            preserve=tuple(without_lone_labels(each, train.records) for each in train.tasks),
            groups=train.together,
            progress=progress,
            scale=float(self._statistics.scale),
            matches=train.matches,
            spares_tasks=bool(options.allowed_by_tasks),
        )

    def eraser(self) -> Eraser:
        if self._searched:
            return self.at(self._settings[self._searched])
        return self._freeze(self._trained, self._settings)

    def at(self, value: float) -> Eraser:
        """Return the eraser at a strength, or with so many cells. It is trained only once."""
        return self._freeze(self._trained(value), self._settings | {self._searched: value})

    def finished(self, eraser: Eraser) -> Eraser:
        """Add what an eraser needs to notice rows of another kind. Trial erasers go without."""
        vectors = self._train.vectors
        rows = vectors[:: max(1, len(vectors) // max(_DRIFT_ROWS, 8 * eraser.width))]
        statistics = self._statistics.with_drift_direction(rows, eraser.transform(rows))
        return replace(eraser, statistics=statistics)

    @cached_property
    def _trained(self) -> Any:
        """The stages, or for a method with a searched setting a function that gives them."""
        settings = {name: value for name, value in self._settings.items() if name != self._searched}
        return METHODS[self._method].load()(self._problem, **settings)

    def _kernels(self) -> list[str] | None:
        """Return each concept's kernel. The default method compares classes by delta alone."""
        if (asked := self._settings.get("kernel")) is None:
            return None
        return [
            "delta" if c.categorical and self._method == DEFAULT_METHOD else kernel_name(c, asked)
            for c in self._train.concepts
        ]

    def _freeze(self, stages: list[Stage], settings: dict[str, Any]) -> Eraser:
        train = self._train
        settings = {name.rstrip("_"): value for name, value in settings.items()}
        settings |= {"seed": self._seed, "preserve": [task.name for task in train.tasks]}
        if train.matches is not None:
            settings["match"] = True
        info = {
            "format_version": FORMAT_VERSION,
            "method": self._method,
            "settings": settings,
            "concepts": [concept.described() for concept in train.concepts],
            "width": train.vectors.shape[1],
            "training_rows": self._rows,
            "versions": {"kram": __version__, "numpy": np.__version__, "torch": torch.__version__},
            "training": self._problem.notes | {"kernels": self._kernels()},
            "held_out": None,
        }
        frozen = tuple(stage.to("cpu") for stage in stages)
        if not all(t.isfinite().all() for stage in frozen for t in stage.tensors().values()):
            raise diverged()
        eraser = Eraser(info, self._statistics, frozen, self._seen)
        try:
            eraser.transform(train.vectors[:100])
        except KramError as overflow:
            raise diverged() from overflow
        return eraser


def _check_options(train: Dataset, settings: dict[str, Any]) -> None:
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
    by_class = all(concept.categorical for concept in train.concepts)
    kernel = settings.get("kernel")
    if settings.get("bandwidth") and (kernel == "delta" or (kernel == "auto" and by_class)):
        raise KramError(
            "--bandwidth has no effect on the delta kernel, which classes get by default. "
            "Leave it out, or choose another --kernel."
        )
