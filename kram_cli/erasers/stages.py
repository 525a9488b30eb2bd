"""The steps that a fitted eraser takes. Each maps one row without looking at any other.

A stage's class name and fields are part of the model format: add new ones, never change one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kram_cli.rowhash import word_stream


class Origin(NamedTuple):
    """What a stage may know of a block's rows, besides what the stages before made of them."""

    rows: Tensor  # (n, d) the input, centred and of unit spread
    hashes: Tensor  # (n,) int64, of the input's float32 values
    routes: list[Tensor]  # an (n, r) matrix of weights from each `Router` so far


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
class Blank(Stage):
    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return torch.zeros_like(z)


@dataclass(frozen=True, eq=False)
class Removal(Stage):
    """A projection, oblique or not, that takes r directions out: z - (z - centre) read write.

    It works in its tensors' precision. Unless noise follows that must be float64, as float32 leaves
    a trace of the removed directions that a probe can whiten and read.
    """

    centre: Tensor  # (d,)
    read: Tensor  # (d, r)
    write: Tensor  # (r, d)

    @staticmethod
    def orthogonal(directions: Tensor, centre: Tensor | None = None) -> Removal:
        """Remove the span of the (d, r) `directions`."""
        basis = torch.linalg.qr(directions.double()).Q
        return Removal(basis.new_zeros(len(basis)) if centre is None else centre, basis, basis.T)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        exact = z.to(self.read.dtype)
        return torch.addmm(exact, (exact - self.centre) @ self.read, self.write, alpha=-1).float()


@dataclass(frozen=True, eq=False)
class Router(Stage):
    """Share each row among r routes by what its input predicts of a concept. z is unchanged."""

    first: Tensor  # (d, h)
    first_length: Tensor  # (h,) weights of the row's log length
    first_bias: Tensor  # (h,)
    second: Tensor  # (h, r)
    second_bias: Tensor  # (r,)

    def hidden(self, rows: Tensor) -> Tensor:
        inputs = torch.addmm(self.first_bias, rows, self.first)
        return functional.gelu(inputs.addcmul_(log_length(rows), self.first_length))

    def scores(self, rows: Tensor) -> Tensor:
        return torch.addmm(self.second_bias, self.hidden(rows), self.second)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        # Weights too small to matter become zero, as denormal floats are very slow.
        origin.routes.append(functional.threshold(self.scores(origin.rows).softmax(1), 1e-12, 0.0))
        return z


def log_length(rows: Tensor) -> Tensor:
    """(n, 1), near 0 for a typical row of unit spread."""
    return (torch.linalg.vector_norm(rows, dim=1, keepdim=True) / rows.shape[1] ** 0.5 + 0.01).log()


@dataclass(frozen=True, eq=False)
class Shift(Stage):
    """Take each route's offset away from the rows on it."""

    offsets: Tensor  # (routes of every router, d)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return torch.addmm(z, torch.cat(origin.routes, 1), self.offsets, alpha=-1)


@dataclass(frozen=True, eq=False)
class Transport(Stage):
    """Reshape each route's rows by its own map, I + read write, of low rank."""

    read: Tensor  # (d, m)
    write: Tensor  # (m, d)
    owners: Tensor  # (m,) int64, the route that each of the m directions belongs to

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        weights = torch.cat(origin.routes, 1).gather(1, self.owners.expand(len(z), -1))
        return torch.addmm(z, (z @ self.read).mul_(weights), self.write)


@dataclass(frozen=True, eq=False)
class Partner(Stage):
    """Add a weighted mean of k anchors, chosen by the row's direction and route; scale the sum."""

    keys: Tensor  # (d, k)
    affinity: Tensor  # (routes of every router, k)
    anchors: Tensor  # (k, d)
    gain: Tensor  # ()

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        logits = torch.cat(origin.routes, 1) @ self.affinity
        logits.addmm_(functional.normalize(z), self.keys)
        # Cut off where a weight stops mattering, as denormal floats are very slow.
        odds = logits.sub_(logits.amax(1, keepdim=True)).clamp_min_(-30).exp_()
        return (odds @ self.anchors).div_(odds.sum(1, keepdim=True)).add_(z).mul_(self.gain)


@dataclass(frozen=True, eq=False)
class Residual(Stage):
    """Add a small network's correction, computed from the input, and scale the sum."""

    first: Tensor  # (d, h)
    first_bias: Tensor  # (h,)
    second: Tensor  # (h, d)
    second_bias: Tensor  # (d,)
    gain: Tensor  # ()

    def correction(self, rows: Tensor) -> Tensor:
        hidden = functional.gelu(torch.addmm(self.first_bias, rows, self.first))
        return torch.addmm(self.second_bias, hidden, self.second)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return self.correction(origin.rows).add_(z).mul_(self.gain)


@dataclass(frozen=True, eq=False)
class Blend(Stage):
    """Go only a share of the way from the input to z."""

    share: Tensor  # ()

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return torch.lerp(origin.rows, z, self.share)


@dataclass(frozen=True, eq=False)
class Sphere(Stage):
    """Move each row, along its ray from the centre, onto a sphere."""

    centre: Tensor  # (d,)
    radius: Tensor  # ()

    def project(self, z: Tensor) -> Tensor:
        return torch.addcmul(self.centre, functional.normalize(z - self.centre), self.radius)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return self.project(z)


@dataclass(frozen=True, eq=False)
class Noise(Stage):
    """Add noise that is a function of the input row and the model, on any device."""

    scale: Tensor  # () the standard deviation of each coordinate's noise
    level: Tensor  # () bool: whether the noise is `levelled`, or left Gaussian
    keys: Tensor  # (2, d) int32, drawn from the model's seed

    @staticmethod
    def seeded(scale: float, width: int, seed: int, level: bool = False) -> Noise:
        keys = torch.from_numpy(word_stream(seed, width).view(np.int32)).view(2, -1)
        return Noise(torch.tensor(scale), torch.tensor(level), keys)

    def to(self, device: torch.device | str) -> Stage:
        return Noise(self.scale.to(device), self.level, self.keys.to(device))

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        draws = hashed_normals(origin.hashes, self.keys)
        return torch.addcmul(z, levelled(draws, z) if self.level else draws, self.scale)


def levelled(draws: Tensor, z: Tensor) -> Tensor:
    """Each draw made perpendicular to its row and of one length.

    Rows then keep the order of their lengths, on which L2 neighbours depend a good deal.
    """
    unit = functional.normalize(z)
    across = torch.addcmul(draws, (draws * unit).sum(1, keepdim=True), unit, value=-1)
    return functional.normalize(across).mul_(math.sqrt(z.shape[1]))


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
