"""Threads, devices and progress: how work runs, never what it computes."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING

from kram_cli.core.errors import KramError

if TYPE_CHECKING:
    import torch

Progress = Callable[[str, float], None]
"""A function that is told what is being done, and the share of it that is finished."""


def no_progress(step: str, share: float) -> None:
    """Ignore progress."""


def thread_count() -> int:
    """Return OMP_NUM_THREADS where it is set, or else the CPUs that this process may use."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    if stated.isdigit() and int(stated) > 0:
        return int(stated)
    from joblib import cpu_count  # knows of affinity masks and container quotas

    return cpu_count()


def set_threads(threads: int | None) -> None:
    """Cap every numerical library, here and in child processes, loaded yet or not."""
    count = threads or thread_count()
    for name in ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM"):
        os.environ[f"{name}_THREADS"] = str(count)
    # OpenMP's idle threads spin for long, which slows training tenfold on a shared machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    from threadpoolctl import threadpool_limits

    threadpool_limits(count)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)
    if "pyarrow" in sys.modules:
        sys.modules["pyarrow"].set_cpu_count(count)


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Set aside the caller's no_grad, inference_mode, autocast, and default dtype and device."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):  # a caller that never loaded it has set nothing
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            for kind in ("cpu", "cuda"):
                if torch.is_autocast_enabled(kind):
                    stack.enter_context(torch.autocast(kind, enabled=False))
            if torch.empty(0).device.type != "cpu":
                stack.enter_context(torch.device("cpu"))
            if (dtype := torch.get_default_dtype()) != torch.float32:
                stack.callback(torch.set_default_dtype, dtype)
                torch.set_default_dtype(torch.float32)
        yield


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the torch device for `auto`, `cpu`, `cuda` or `cuda:N`."""
    import torch

    name = str(device)
    if name == "auto":
        name = "cpu" if _cuda_fault("cuda") else "cuda"
    if name in ("cpu", "cpu:0"):
        return torch.device("cpu")
    if not re.fullmatch("cuda(:(0|[1-9][0-9]*))?", name):
        raise KramError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if fault := _cuda_fault(name):
        raise KramError(
            f"Device {name!r} is not available: {fault}. "
            "Use --device cpu, or install a CUDA build of torch that supports this GPU."
        )
    return torch.device(name)


@cache
def _cuda_fault(name: str) -> str | None:
    """Say why torch cannot compute there. It lists even GPUs that its build cannot use."""
    import torch

    if int(name.partition(":")[2] or 0) >= torch.cuda.device_count():
        return f"torch sees {torch.cuda.device_count()} CUDA devices"
    try:
        ones = torch.ones(2, 2, device=name)
        (ones @ ones).sum().item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        reason = str(error).strip().partition("\n")[0]
        return f"torch cannot run on it ({reason})"
    return None
