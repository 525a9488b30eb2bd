"""`kram_cli.EraserModule`. Saved SentenceTransformers name this module, so it never moves."""

import os
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from kram_cli.core.errors import KramError
from kram_cli.erasers.eraser import Eraser, load

_FILE = "eraser.kram"
_DOCUMENTS_ONLY = "documents_only"
_STATE = "model_file"
_FEATURE = "sentence_embedding"


class EraserModule(torch.nn.Module):
    """An eraser as a frozen last layer, through which no gradient passes.

    It holds no parameter or buffer, so `half()` on the model around it cannot round its weights.
    Its `state_dict` holds the model file's bytes.

    Args:
        eraser: An `Eraser`, or the path of one.
        documents_only: Leave what a SentenceTransformer's `encode_query` gives as it is.

    Example:
        >>> kram_cli.EraserModule(eraser)(torch.tensor(x[:5])).shape
        torch.Size([5, 16])
    """

    forward_kwargs: ClassVar = {"task"}  # what a SentenceTransformer is to pass to `forward`

    def __init__(self, eraser: Eraser | str | os.PathLike[str], documents_only: bool = False):
        super().__init__()
        self.eraser = eraser if isinstance(eraser, Eraser) else load(eraser)
        self.documents_only = documents_only

    def forward(self, features: Tensor | MutableMapping[str, Any], task: str | None = None) -> Any:
        """Erase a tensor of shape (..., width), or a SentenceTransformer's sentence embeddings."""
        if self.documents_only and task == "query":
            return features
        if not isinstance(features, Tensor):
            features[_FEATURE] = self.forward(self._as_fitted(features[_FEATURE]))
            return features
        rows = features.detach().unsqueeze(0).flatten(0, -2)
        if not (torch.jit.is_tracing() or torch.compiler.is_compiling()):
            device = rows.device if rows.is_cuda else "cpu"
            erased = torch.from_numpy(self.eraser.transform(rows, device))
        elif self.eraser.hashes_rows:
            raise KramError("A model from kram 0.2 or earlier cannot be traced. Fit it again.")
        else:
            with torch.autocast(rows.device.type, enabled=False):
                erased = self.eraser.erase_block(rows.float())
        dtype = features.dtype if features.is_floating_point() else torch.float32
        return erased.to(features.device, dtype).reshape_as(features)

    def _as_fitted(self, rows: Tensor) -> Tensor:
        """Allow for `truncate_dim` and `normalize_embeddings`, which act after the last module."""
        if rows.shape[-1] > self.eraser.width:
            raise KramError(
                f"The encoder gives width {rows.shape[-1]}, and the eraser was fitted on "
                f"{self.eraser.width}. It comes before truncate_dim, so fit it on untruncated rows."
            )
        fitted_on_unit_rows = abs(self.eraser.statistics.length - 1) < 1e-3
        return torch.nn.functional.normalize(rows, dim=-1) if fitted_on_unit_rows else rows

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        data = bytearray(self.eraser.to_bytes())
        destination[prefix + _STATE] = torch.frombuffer(data, dtype=torch.uint8)

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *others: Any
    ) -> None:
        if (data := state.pop(prefix + _STATE, None)) is None:
            missing.append(prefix + _STATE)
        else:
            self.eraser = Eraser.from_bytes(data.numpy(force=True).tobytes(), "The state's model")
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *others)

    def save(self, folder: str, **_: Any) -> None:
        """Write the module's files, for `SentenceTransformer.save`."""
        self.eraser.save(Path(folder, _FILE))
        Path(folder, _DOCUMENTS_ONLY).unlink(missing_ok=True)
        if self.documents_only:
            Path(folder, _DOCUMENTS_ONLY).touch()

    @staticmethod
    def load(folder: str) -> "EraserModule":
        """Read the module, for `SentenceTransformer`, which first fetches the folder."""
        return EraserModule(Path(folder, _FILE), Path(folder, _DOCUMENTS_ONLY).exists())
