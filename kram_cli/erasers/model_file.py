"""The model file: safetensors, with one metadata key that holds sorted JSON."""

import hashlib
import json
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from kram_cli.core.errors import KramError

FORMAT_VERSION = 4
_KEY = "kram"


def encode(tensors: dict[str, Tensor], info: dict[str, Any]) -> bytes:
    """The file's bytes, which depend on nothing but the arguments."""
    copies = {name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    metadata = {**info, "checksum": _checksum(copies, info)}
    return safetensors.torch.save(copies, {_KEY: _sorted_json(metadata)})


def decode(data: bytes, name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and metadata that `encode` was given; `name` is for messages."""
    try:
        tensors = safetensors.torch.load(data)
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        info = json.loads(header["__metadata__"][_KEY])
        if info["format_version"] > FORMAT_VERSION:
            raise KramError(
                f"{name} has model format {info['format_version']}, newer than the format "
                f"{FORMAT_VERSION} that this version reads. Upgrade kram."
            )
        intact = info.pop("checksum") == _checksum(tensors, info)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise damaged(name, f"{type(error).__name__}: {error}") from error
    if not intact:
        raise damaged(name, "its checksum does not match")
    return tensors, info


def damaged(name: str, reason: str) -> KramError:
    return KramError(
        f"{name} is damaged or is not a kram model ({reason}). "
        "Copy it again, or make one with `kram fit`."
    )


def _sorted_json(info: dict[str, Any]) -> str:
    return json.dumps(info, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _checksum(tensors: dict[str, Tensor], info: dict[str, Any]) -> str:
    digest = hashlib.sha256(_sorted_json(info).encode())
    for name in sorted(tensors):
        values = tensors[name].numpy()
        digest.update(f"{name}{values.dtype}{values.shape}".encode() + values.tobytes())
    return digest.hexdigest()
