"""`kram_cli.EraserTransformer`. Pickled pipelines name this module, so it never moves."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from kram_cli.api import fitting as api
from kram_cli.errors import KramError


class EraserTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """`kram_cli.fit` as a scikit-learn step. After fitting, `eraser_` is the `Eraser`.

    The labels to erase are the fit parameter `concept`, never `y`: in a pipeline `y` is the task,
    which `preserve=True` protects. `settings` holds the method's other options.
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
            validate_data(self, X),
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

    def transform(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "eraser_")
        return self.eraser_.transform(validate_data(self, X, reset=False), self.device)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
