"""`kram_cli.EraserModule`. Saved SentenceTransformers name this module, so it never moves."""

from __future__ import annotations

import os
from collections.abc import MutableMapping
from typing import Any

import torch
from torch import Tensor

from kram_cli.api import fitting as api
from kram_cli.erasers.eraser import Eraser

_FILE = "eraser.kram"
_FEATURE = "sentence_embedding"


class EraserModule(torch.nn.Module):
    """An `Eraser`, or the path of one, as a frozen last layer through which no gradient passes.

    It holds no parameter or buffer, so `half()` on the model around it cannot round its weights.
    """

    def __init__(self, eraser: Eraser | str | os.PathLike[str]) -> None:
        super().__init__()
        self.eraser = eraser if isinstance(eraser, Eraser) else api.load(eraser)

    def forward(self, features: Tensor | MutableMapping[str, Any]) -> Any:
        """Erase a tensor of shape (..., width), or a SentenceTransformer's sentence embeddings."""
        if not isinstance(features, Tensor):
            features[_FEATURE] = self.forward(features[_FEATURE])
            return features
        rows = features.flatten(0, -2) if features.ndim > 2 else features
        erased = self.eraser.transform(rows, rows.device if rows.is_cuda else "cpu")
        dtype = features.dtype if features.is_floating_point() else torch.float32
        return torch.from_numpy(erased).to(features.device, dtype).view(features.shape)

    def extra_repr(self) -> str:
        return repr(self.eraser)

    def save(self, folder: str, **_: Any) -> None:
        """Called by `SentenceTransformer.save`."""
        self.eraser.save(os.path.join(folder, _FILE))

    @staticmethod
    def load(folder: str) -> EraserModule:
        """Called by `SentenceTransformer`, which fetches the folder if `load` takes only that."""
        return EraserModule(os.path.join(folder, _FILE))
