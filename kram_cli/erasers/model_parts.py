"""From a model file's tensors and metadata to an eraser's parts, with both validated.

The checksum finds damage, but anyone who edits a file can give it a new one.
"""

from dataclasses import fields
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from kram_cli.core.limits import MAX_WIDTH
from kram_cli.data.concepts import Kind
from kram_cli.erasers.input_statistics import OPTIONAL_SAVED_AS, SAVED_AS, InputStatistics
from kram_cli.erasers.stages import Affine, Relu, Removal, Stage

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


class Invalid(Exception):
    """What is wrong with the file, as a clause."""


def assemble(
    tensors: dict[str, Tensor], info: dict[str, Any]
) -> tuple[InputStatistics, tuple[Stage, ...], np.ndarray]:
    """The statistics, the stages and the filter of training rows."""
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
        raise Invalid(fault)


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
