"""The model file: safetensors, with one metadata key that holds sorted JSON.

The checksum finds damage. Anyone who edits a file can give it a new one, so every part is checked.
"""

import hashlib
import json
from dataclasses import fields
from typing import Any, get_args

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_WIDTH
from kram_cli.data.concepts import Kind
from kram_cli.erasers.input_statistics import OPTIONAL_SAVED_AS, SAVED_AS, InputStatistics
from kram_cli.erasers.stages import Affine, Relu, Removal, Stage

FORMAT_VERSION = 4
_KEY = "kram"
_METADATA = {
    "format_version": int,
    "method": str,
    "settings": dict,
    "concepts": [{"name": str, "kind": str, "columns": [str], "levels": [str]}],
    "width": int,
    "training_rows": int,
    "held_out": dict | None,
    "versions": dict,
    "stages": [str],
}
_HELD_OUT = {
    "rows": int,
    "concepts": [{"name": str, "leakage": int | float | None}],
    "tasks": [{"name": str}],
    "retrieval": dict | None,
}


def encode(tensors: dict[str, Tensor], info: dict[str, Any]) -> bytes:
    """Return the file's bytes, which depend on nothing but the arguments."""
    copies = {name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    metadata = {**info, "checksum": _checksum(copies, info)}
    return safetensors.torch.save(copies, {_KEY: _sorted_json(metadata)})


def read(data: bytes, name: str) -> tuple[Any, ...]:
    """Return the metadata, and what `assemble` makes of the tensors. `name` is for messages."""
    try:
        tensors, info = decode(data, name)
        return info, *assemble(tensors, info)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        reason = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise KramError(
            f"{name} is damaged or is not a kram model ({reason}). "
            "Copy it again, or make one with `kram fit`."
        ) from error


def decode(data: bytes, name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the metadata that `encode` was given."""
    tensors = safetensors.torch.load(data)
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    info = json.loads(header["__metadata__"][_KEY])
    if info["format_version"] > FORMAT_VERSION:
        raise KramError(
            f"{name} has model format {info['format_version']}, newer than the format "
            f"{FORMAT_VERSION} that this version reads. Upgrade kram."
        )
    _need(info.pop("checksum") == _checksum(tensors, info), "its checksum does not match")
    return tensors, info


def _sorted_json(info: dict[str, Any]) -> str:
    return json.dumps(info, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _checksum(tensors: dict[str, Tensor], info: dict[str, Any]) -> str:
    digest = hashlib.sha256(_sorted_json(info).encode())
    for name in sorted(tensors):
        values = tensors[name].numpy()
        digest.update(f"{name}{values.dtype}{values.shape}".encode() + values.tobytes())
    return digest.hexdigest()


def assemble(
    tensors: dict[str, Tensor], info: dict[str, Any]
) -> tuple[InputStatistics, tuple[Stage, ...], np.ndarray]:
    """Return the statistics, the stages and the filter of training rows."""
    _check_metadata(info)
    left, width = dict(tensors), info["width"]
    sizes = {"d": width, "2d": 2 * width, "2": 2}
    saved = SAVED_AS | OPTIONAL_SAVED_AS if "profile.quiet" in left else SAVED_AS
    statistics = InputStatistics(
        *(_take(left, f"profile.{k}", dict(sizes), v) for k, v in saved.items())
    )
    _need(statistics.scale > 0, "profile.spread is not above 0")
    seen = _take(left, "seen", {}, ("bytes",), (torch.uint8,))
    stages, reached, classes = [], width, 0
    for index, name in enumerate(info["stages"]):
        _need(name in Stage.kinds, f"stage {index} is of the unknown kind {name!r}")
        kind, bound = Stage.kinds[name], sizes | {"in": reached, "p": classes}
        _need(reached == width or kind in (Affine, Relu), f"stage {index} gets width {reached}")
        parts = {
            each.name: _take(left, f"stage.{index}.{each.name}", bound, **each.metadata)
            for each in fields(kind)
        }
        if kind is Removal:
            widest = torch.promote_types(parts["centre"].dtype, parts["read"].dtype)
            same = widest == parts["read"].dtype == parts["write"].dtype
            _need(same, f"stage {index} mixes two precisions")
        if "owners" in parts:
            known = (parts["owners"] >= 0) & (parts["owners"] < classes)
            _need(known.all(), f"stage.{index}.owners names a class that there is not")
        stages.append(kind(**parts))
        reached, classes = bound.get("out", reached), classes + bound.get("classes", 0)
    _need(reached == width, f"its stages turn width {width} into {reached}")
    _need(not left, f"nothing uses the tensor {min(left, default='')!r}")
    return statistics, tuple(stages), seen.numpy()


def _need(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _take(
    left: dict[str, Tensor],
    name: str,
    bound: dict[str, int],
    sizes: tuple[str, ...],
    dtypes: tuple[torch.dtype, ...] = (torch.float32,),
) -> Tensor:
    """Remove a tensor from `left`. A size that is not yet `bound` is bound to what it has."""
    _need(name in left, f"{name} is missing")
    tensor = left.pop(name)
    # Formats 1 and 2 wrote a lone number in torch's default dtype, which changes no result's type.
    lone = not sizes and tensor.dtype == torch.float64 and torch.float32 in dtypes
    _need(tensor.dtype in dtypes or lone, f"{name} holds {tensor.dtype}")
    fits = tensor.ndim == len(sizes) and all(
        bound.setdefault(size, found) == found and (found or size == "rank")
        for size, found in zip(sizes, tensor.shape, strict=True)
    )
    _need(fits, f"{name} has shape {tuple(tensor.shape)}")
    _need(np.isfinite(tensor.numpy()).all(), f"{name} is not finite")
    return tensor


def _check_metadata(info: dict[str, Any]) -> None:
    _check_type(info, _METADATA, "metadata")
    if info["held_out"] is not None:  # which has no `retrieval` before format 3
        _check_type({"retrieval": None} | info["held_out"], _HELD_OUT, "metadata.held_out")
    _need("model" not in info, "its metadata claims a fingerprint")
    for key in ("format_version", "width", "training_rows"):
        _need(info[key] > 0, f"metadata.{key} is {info[key]}")
    _need(info["width"] <= MAX_WIDTH, f"metadata.width is over {MAX_WIDTH:,}")
    for key in ("concepts", "stages"):
        _need(info[key], f"metadata.{key} is empty")
    for concept in info["concepts"]:
        _need(concept["kind"] in get_args(Kind), f"{concept['kind']!r} is no kind of concept")
        _need(concept["columns"], f"the concept {concept['name']!r} has no column")


def _check_type(value: Any, form: Any, path: str) -> None:
    """`form` is a type, a list of one form, or a dictionary of the forms of required keys."""
    wanted = type(form) if isinstance(form, dict | list) else form
    _need(isinstance(value, wanted) and not isinstance(value, bool), f"{path} has the wrong type")
    if isinstance(form, dict):
        for key, inner in form.items():
            _need(key in value, f"{path}.{key} is missing")
            _check_type(value[key], inner, f"{path}.{key}")
    elif isinstance(form, list):
        for item in value:
            _check_type(item, form[0], f"{path}[]")
