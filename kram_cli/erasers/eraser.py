"""The fitted eraser: small, frozen, and the same for every method."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from kram_cli.core.errors import KramError
from kram_cli.core.rowhash import recall, row_hashes
from kram_cli.core.runtime import resolve_device
from kram_cli.data.arrays import as_floats, as_rows
from kram_cli.erasers import model_file
from kram_cli.erasers.input_statistics import InputStatistics
from kram_cli.erasers.stages import Noise, Origin, Stage

_BLOCK_ROWS = {"cpu": 512, "cuda": 8192}
"""Rows that go through the stages at once: few enough for a CPU to keep them in its cache."""
_NO_HASHES = torch.empty(0, dtype=torch.int64)


@dataclass(eq=False, repr=False)  # not frozen, since scikit-learn sets attributes on its steps
class Eraser:
    """A fitted map that removes concepts from rows. Get one from `fit` or `load`.

    It can be a step of a scikit-learn pipeline, where fitting leaves it as it is.

    Example:
        >>> eraser.width, eraser.info["method"]
        (16, 'leace')
    """

    info: dict[str, Any]
    """The model file's metadata: method, settings, concepts, width, held-out figures."""
    statistics: InputStatistics
    stages: tuple[Stage, ...]
    seen: np.ndarray
    _placed: dict[torch.device, list[Stage]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        kinds = [stage.saved_as for stage in self.stages]
        self.info = {**self.info, "stages": kinds}

    def __repr__(self) -> str:
        names = [concept["name"] for concept in self.info["concepts"]]
        return f"Eraser(method={self.info['method']!r}, concepts={names}, width={self.width})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Eraser.from_bytes, (self.to_bytes(), "the model")

    @property
    def width(self) -> int:
        return len(self.statistics.mean)

    @property
    def concept_columns(self) -> tuple[str, ...]:
        return tuple(name for concept in self.info["concepts"] for name in concept["columns"])

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the model file."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def transform(self, x: ArrayLike, device: str | torch.device = "cpu") -> np.ndarray:
        """Erase (n, d) rows or one (d,) vector, giving float32 of the same shape.

        The other rows in a call change a row's result by rounding at most.

        Args:
            x: An array, a tensor, a data frame or a list of vectors.
            device: "cpu", "cuda" or "auto".

        Example:
            >>> eraser.transform(x[0]).shape
            (16,)
        """
        given = as_floats(x)
        rows = as_rows(given[None] if given.ndim == 1 else given)
        self.check_width(rows.shape[1], "x")
        where = resolve_device(device)
        size, erased = _BLOCK_ROWS[where.type], np.empty_like(rows)
        with torch.inference_mode(), torch.autocast(where.type, enabled=False):
            for start in range(0, len(rows), size):
                block = torch.from_numpy(rows[start : start + size].copy()).to(where)
                erased[start : start + size] = self.erase_block(block).cpu().numpy()
        if not np.isfinite(erased).all():
            raise KramError(
                "A row is so far from those the model was fitted on that erasing it overflows "
                "float32. Check that the input comes from the same encoder, on the same scale."
            )
        return erased.reshape(given.shape)

    def fit(self, x: ArrayLike, y: ArrayLike | None = None) -> Eraser:
        """Do nothing, since it is already fitted. scikit-learn's pipelines call this."""
        return self

    def __sklearn_clone__(self) -> Eraser:
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags(None, TargetTags(False), TransformerTags(["float32"]), requires_fit=False)

    def erase_block(self, block: Tensor) -> Tensor:
        """Do the arithmetic of `transform` on (n, d) float32, with no checks. Export traces it."""
        where = block.device
        if where.type != "cpu" and where not in self._placed:
            self._placed[where] = [stage.to(where) for stage in self.stages]
        mean, scale = self.statistics.mean.to(where), self.statistics.scale.to(where)
        hashes = _NO_HASHES
        if self.hashes_rows:
            hashes = torch.from_numpy(row_hashes(block.cpu().numpy()).view(np.int64)).to(where)
        z = (block - mean).div_(scale)
        origin = Origin(z, hashes, [])
        for stage in self._placed.get(where, self.stages):
            z = stage(z, origin)
        # Not `addcmul`, which may round once or twice by position: a cell's rows must be equal.
        erased = (z * scale).add_(mean)
        # An all-zero row is a failed encoding, which must not become a vector that looks real.
        return torch.where(block.abs().amax(1, keepdim=True) > 0, erased, 0.0)

    @property
    def hashes_rows(self) -> bool:
        return any(isinstance(stage, Noise) for stage in self.stages)

    def trained_on(self, x: np.ndarray) -> np.ndarray:
        """Return True for every training row, and for under 1 in 1,000 of the others."""
        return recall(self.seen, x)

    def check_width(self, width: int, source: str) -> None:
        if width != self.width:
            raise KramError(
                f"{source} has vectors of width {width}, but the model was fitted on width "
                f"{self.width}. Use a model that was fitted on this encoder's vectors."
            )

    def input_warnings(self, sample: np.ndarray) -> list[str]:
        """Return a sentence on why the model does not suit rows like these, if it does not."""
        distinct = sample[np.unique(row_hashes(sample), return_index=True)[1]]
        new = distinct[distinct.any(1) & ~self.trained_on(distinct)]
        kinds = [(concept["kind"], len(concept["levels"])) for concept in self.info["concepts"]]
        doubt = self.statistics.doubt(new, two_classes=kinds == [("categorical", 2)])
        return [f"The rows differ from those the model was fitted on: {doubt}."] if doubt else []

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, whole or not at all, to a path or URL. `load` has an example."""
        from kram_cli.io import write_bytes

        write_bytes(os.fspath(path), self.to_bytes())

    def to_bytes(self) -> bytes:
        tensors = {"seen": torch.from_numpy(self.seen)}
        tensors |= {f"profile.{k}": t for k, t in self.statistics.tensors().items()}
        for index, stage in enumerate(self.stages):
            tensors |= {f"stage.{index}.{name}": t for name, t in stage.tensors().items()}
        return model_file.encode(tensors, self.info)

    @staticmethod
    def from_bytes(data: bytes, name: str) -> Eraser:
        return Eraser(*model_file.read(data, name))


def load(path: str | os.PathLike[str]) -> Eraser:
    """Open a model file.

    Args:
        path: A path or a URL.

    Returns:
        The `Eraser` that was saved there, by this version or any earlier one.

    Example:
        >>> eraser.save("gender.kram")
        >>> kram_cli.load("gender.kram").width
        16
    """
    from kram_cli.io import read_bytes, safe_name

    name = os.fspath(path)
    return Eraser.from_bytes(read_bytes(name), safe_name(name))
