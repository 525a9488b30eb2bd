"""The steps that a fitted eraser takes. Each maps one row without looking at any other.

A stage's class name and fields are part of the model format: add new ones, never change one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Origin(NamedTuple):
    """What a stage may know of a block's rows, besides what the stages before made of them."""

    rows: Tensor  # (n, d) the input, centred and of unit spread
    hashes: Tensor  # (n,) int64, of the input's float32 values


@dataclass(frozen=True, eq=False)
class Stage:
    """A map of rows whose every field is a tensor."""

    kinds: ClassVar[dict[str, type[Stage]]] = {}

    def __init_subclass__(cls) -> None:
        Stage.kinds[cls.__name__] = cls

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        raise NotImplementedError

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to(self, device: torch.device | str) -> Stage:
        moved = {name: t.detach().to(device).contiguous() for name, t in self.tensors().items()}
        return type(self)(**moved)


@dataclass(frozen=True, eq=False)
class Affine(Stage):
    weight: Tensor  # (d_in, d_out)
    bias: Tensor  # (d_out,)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return torch.addmm(self.bias, z, self.weight)


@dataclass(frozen=True, eq=False)
class Relu(Stage):
    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return z.relu()


@dataclass(frozen=True, eq=False)
class Removal(Stage):
    """A projection, oblique or not, that takes r directions out: z - (z - centre) read write."""

    centre: Tensor  # (d,)
    read: Tensor  # (d, r)
    write: Tensor  # (r, d)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return torch.addmm(z, (z - self.centre) @ self.read, self.write, alpha=-1)


@dataclass(frozen=True, eq=False)
class Sphere(Stage):
    """Move each row, along its ray from the centre, onto a sphere."""

    centre: Tensor  # (d,)
    radius: Tensor  # ()

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return torch.addcmul(self.centre, functional.normalize(z - self.centre), self.radius)


@dataclass(frozen=True, eq=False)
class Noise(Stage):
    """Add Gaussian noise that is a function of the input row and the model, on any device."""

    scale: Tensor  # (d,) standard deviations
    keys: Tensor  # (2, d) int32, drawn from the model's seed

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return torch.addcmul(z, hashed_normals(origin.hashes, self.keys), self.scale)


def hashed_normals(hashes: Tensor, keys: Tensor) -> Tensor:
    """(n, d) standard normals from (n,) int64 row hashes and (2, d) int32 keys.

    Multiply-xorshift rounds in wrapping int32 arithmetic, which every device does alike, mix both
    halves of a hash with each coordinate's keys. The top 23 bits go through the normal quantile.
    """
    low, high = hashes.int()[:, None], (hashes >> 32).int()[:, None]
    words = (low ^ keys[0]).mul_(0x21F0AAAD)
    words ^= words >> 15
    words.add_(high).add_(keys[1]).mul_(0x735A2D97)
    words ^= words >> 15
    words.mul_(0x2C1B3C6D)
    uniform = (words >> 9).float().add_(0.5).mul_(2.0**-22)  # strictly inside (-1, 1)
    return uniform.erfinv_().mul_(math.sqrt(2))
