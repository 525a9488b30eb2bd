"""Threads, devices and progress: how work runs, never what it computes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from kram_cli.errors import KramError

if TYPE_CHECKING:
    import torch

Progress = Callable[[str, float], None]
"""Told what is being done and the share of it, from 0 to 1, that is finished."""

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",  # torch, FAISS, scikit-learn and Arrow
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def no_progress(step: str, share: float) -> None:
    """The `Progress` of a caller that does not want any."""


def thread_count() -> int:
    """OMP_NUM_THREADS where it is set, or else the CPUs that this process may use."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    if stated.isdigit() and int(stated) > 0:
        return int(stated)
    from joblib import cpu_count  # knows of affinity masks and container quotas

    return cpu_count()


def set_threads(threads: int | None) -> None:
    """Cap every numerical library, here and in child processes, loaded yet or not."""
    count = threads or thread_count()
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(count)))
    # OpenMP's idle threads spin for long, which slows training tenfold on a shared machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    from threadpoolctl import threadpool_limits

    threadpool_limits(count)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)
    if "pyarrow" in sys.modules:
        sys.modules["pyarrow"].set_cpu_count(count)


def resolve_device(name: str) -> torch.device:
    """The torch device for `auto`, `cpu`, `cuda` or `cuda:N`."""
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    kind, colon, index = name.partition(":")
    if kind != "cuda" or (colon and not index.isdigit()):
        raise KramError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if int(index or 0) >= torch.cuda.device_count():
        raise KramError(
            f"Device {name!r} is not available: torch sees {torch.cuda.device_count()} CUDA "
            "devices. Use --device cpu, or install a CUDA build of torch."
        )
    return torch.device(name)
