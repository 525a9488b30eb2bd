"""`kram_cli.EraserTransformer`. Pickled pipelines name this module, so it never moves."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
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


@dataclass(eq=False, repr=False)
class EraserTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """`kram_cli.fit` as a scikit-learn step. After fitting, `eraser_` is the `Eraser`.

    The labels to erase are the fit parameter `concept`, never `y`: in a pipeline `y` is the task.

    Args:
        method, strength, max_leakage, examples, holdout, seed, device: As for `kram_cli.fit`.
        preserve: Keep `y` learnable.
        settings: Any other keywords of `kram_cli.fit`, such as `missing` or `epochs`.

    Example:
        >>> step = kram_cli.EraserTransformer("leace", holdout=0)
        >>> step.fit_transform(x, concept=gender).shape
        (2000, 16)
    """

    __metadata_request__fit: ClassVar = {"concept": True, "groups": True, "match": True}
    method: str = "kram"
    _: KW_ONLY
    strength: float | None = None
    max_leakage: float | None = None
    examples: tuple[ArrayLike, Any] | None = None
    preserve: bool = False
    holdout: float | None = None
    seed: int = 0
    device: str = "auto"
    settings: dict[str, Any] | None = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        concept: Any = None,
        groups: ArrayLike | None = None,
        match: ArrayLike | None = None,
    ) -> "EraserTransformer":
        """Fit the eraser. `concept` is given as `concepts` is to `kram_cli.fit`."""
        if concept is None and self.examples is None:
            raise KramError(
                "No concept was given, and y is never erased, as in a pipeline it is the task. "
                "Call fit(X, y, concept=labels), or a pipeline's fit(X, y, STEP__concept=labels)."
            )
        if self.preserve and y is None:
            raise KramError("preserve=True protects the task y, which was not given. Give y.")
        x = validate_data(self, X, ensure_min_samples=2, ensure_min_features=2)
        keywords = self.get_params(deep=False) | {"preserve": y if self.preserve else None}
        keywords |= keywords.pop("settings") or {}
        rows = X if hasattr(X, "iloc") else x  # A frame's index is checked against the labels'.
        self.eraser_ = api.fit(rows, concept, groups=groups, match=match, **keywords)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None, **labels: Any) -> np.ndarray:
        """With `preserve`, each row is erased by a model that was fitted without it.

        A model that has seen a row's `y` writes it into that row, and the next step would learn
        from a signal that new rows lack.
        """
        if not self.fit(X, y, **labels).preserve:
            return self.transform(X)
        chosen = {key: self.eraser_.info["settings"].get(key) for key in ("strength", "cells")}
        settings = (self.settings or {}) | chosen | {"max_leakage": None, "holdout": 0}
        step = clone(self).set_params(settings=settings)
        x = validate_data(self, X, reset=False)
        rows = as_dataset(x, groups=labels.get("groups"), match=labels.get("match"))
        fold = folds(rows.units, np.zeros(len(x)), _FOLDS, np.random.default_rng(self.seed))
        erased = np.empty_like(rows.vectors)
        for held in (fold == each for each in np.unique(fold)):
            step.fit(x[~held], **_taken(labels | {"y": y}, np.flatnonzero(~held)))
            erased[held] = step.eraser_.transform(x[held], self.device)
        return erased

    def transform(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "eraser_")
        return self.eraser_.transform(validate_data(self, X, reset=False), self.device)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _taken(labels: Any, rows: np.ndarray, name: str = "") -> Any:
    """Return some rows of the labels, which may be nested in mappings and in an `a+b` pair."""
    if isinstance(labels, Mapping):
        return {key: _taken(each, rows, str(key)) for key, each in labels.items()}
    if "+" in name and isinstance(labels, tuple):
        return tuple(_taken(part, rows) for part in labels)
    return None if labels is None else _safe_indexing(labels, rows)
