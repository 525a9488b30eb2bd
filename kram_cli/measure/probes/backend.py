"""Where the probes' large matrices live: in NumPy on a CPU, and in torch on a GPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kram_cli.core.runtime import resolve_device

_WORTH_A_GPU = 10**7
"""With fewer values than this in the rows, a GPU takes longer to start than it saves."""


@dataclass(frozen=True)
class Backend:
    xp: Any = np
    """The array module. Probes use only the functions that NumPy and torch share."""
    device: Any = "cpu"

    def put(self, array: np.ndarray) -> Any:
        values = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        return self.xp.asarray(values, device=self.device)

    def get(self, array: Any) -> np.ndarray:
        return np.asarray(array if self.xp is np else array.cpu())


def backend_for(device: str, values: int) -> Backend:
    if device == "cpu" or (device == "auto" and values < _WORTH_A_GPU):
        return Backend()
    import torch

    resolved = resolve_device(device)
    return Backend() if resolved.type == "cpu" else Backend(torch, resolved)
