"""`kram_cli.EraserTransformer`. Pickled pipelines name this module, so it never moves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.validation import check_is_fitted, validate_data

from kram_cli.api.fitting import public as api
from kram_cli.api.inputs import as_dataset
from kram_cli.core.errors import KramError
from kram_cli.data.splits import folds

_FOLDS = 5


class EraserTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """`kram_cli.fit` as a scikit-learn step. After fitting, `eraser_` is the `Eraser`.

    The labels to erase are the fit parameter `concept`, never `y`: in a pipeline `y` is the task.

    Args:
        method, strength, max_leakage, holdout, seed, device: As for `kram_cli.fit`.
        preserve: Keep `y` learnable.
        settings: The method's other options.

    Example:
        >>> step = kram_cli.EraserTransformer("leace", holdout=0)
        >>> step.fit_transform(x, concept=gender).shape
        (2000, 16)
    """

    __metadata_request__fit: ClassVar = {"concept": True, "groups": True, "match": True}

    def __init__(
        self,
        method: str = "kram",
        *,
        strength: float | None = None,
        max_leakage: float | None = None,
        preserve: bool = False,
        holdout: float | None = None,
        seed: int = 0,
        device: str = "auto",
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.method = method
        self.strength = strength
        self.max_leakage = max_leakage
        self.preserve = preserve
        self.holdout = holdout
        self.seed = seed
        self.device = device
        self.settings = settings

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        concept: Any = None,
        groups: ArrayLike | None = None,
        match: ArrayLike | None = None,
    ) -> EraserTransformer:
        """`concept` is as in `kram_cli.fit`, or a data frame with a column for each concept."""
        if concept is None:
            raise KramError(
                "No concept was given, and y is never erased, as in a pipeline it is the task. "
                "Call fit(X, y, concept=labels), or a pipeline's fit(X, y, STEP__concept=labels)."
            )
        if self.preserve and y is None:
            raise KramError("preserve=True protects the task y, which was not given. Give y.")
        if hasattr(concept, "columns"):  # unlike a mapping, cross-validation slices it by row
            concept = {str(name): concept[name] for name in concept.columns}
        self.eraser_ = api.fit(
            validate_data(self, X, ensure_min_samples=2, ensure_min_features=2),
            concept,
            method=self.method,
            max_leakage=self.max_leakage,
            preserve=y if self.preserve else None,
            groups=groups,
            match=match,
            holdout=self.holdout,
            seed=self.seed,
            device=self.device,
            **{"strength": self.strength, **(self.settings or {})},
        )
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None, **labels: Any) -> np.ndarray:
        """With `preserve`, each row is erased by a model that was fitted without it.

        A model that has seen a row's `y` writes it into that row, and the next step would learn
        from a signal that new rows lack.
        """
        if not self.fit(X, y, **labels).preserve:
            return self.transform(X)
        chosen = {
            k: v for k, v in self.eraser_.info["settings"].items() if k in ("strength", "cells")
        }
        step = clone(self).set_params(max_leakage=None, holdout=0)
        step.set_params(settings=(self.settings or {}) | chosen)
        x = validate_data(self, X, reset=False)
        rows = as_dataset(x, None, None, labels.get("groups"), labels.get("match"))
        fold = folds(rows.units, np.zeros(len(x)), _FOLDS, np.random.default_rng(self.seed))
        erased = np.empty_like(rows.vectors)
        for held in (fold == each for each in np.unique(fold)):
            others = {
                name: _taken(values, np.flatnonzero(~held)) for name, values in labels.items()
            }
            step.fit(x[~held], _taken(y, np.flatnonzero(~held)), **others)
            erased[held] = step.eraser_.transform(x[held], self.device)
        return erased

    def transform(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "eraser_")
        return self.eraser_.transform(validate_data(self, X, reset=False), self.device)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _taken(labels: Any, rows: np.ndarray) -> Any:
    if isinstance(labels, Mapping):
        return {
            name: tuple(_taken(part, rows) for part in each)
            if "+" in name and isinstance(each, tuple)
            else _taken(each, rows)
            for name, each in labels.items()
        }
    return None if labels is None else _safe_indexing(labels, rows)
