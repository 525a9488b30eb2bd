"""The steps that a fitted eraser takes. Each maps one row without looking at any other.

A stage's `saved_as` and fields are part of the model format: add new ones, never change one.
`kram export` traces this code, so it must not branch on a tensor's values or take a block's `len`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from typing_extensions import dataclass_transform

from kram_cli.erasers.waves import draw_waves


def shaped(*sizes: str, dtypes: tuple[torch.dtype, ...] = (torch.float32,)) -> Any:
    """A tensor field. d is the rows' width, and p the classes that have been predicted so far."""
    return field(metadata={"sizes": sizes, "dtypes": dtypes})


_ANY_FLOAT = (torch.float32, torch.float64)


class Origin(NamedTuple):
    """What a stage may know of a block's rows, besides what the stages before made of them."""

    rows: Tensor  # (n, d) the input, centred and of unit RMS scale
    hashes: Tensor  # (n,) int64, of the input's float32 values; only `Noise` needs them
    assignments: list[Tensor]  # (n, r) soft class assignments from each `ClassPredictor` so far


@dataclass_transform(eq_default=False, frozen_default=True)
class Stage:
    """A map of rows. Each subclass is a frozen dataclass whose every field is a tensor."""

    kinds: ClassVar[dict[str, type[Stage]]] = {}
    saved_as: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, saved_as: str | None = None) -> None:
        cls.saved_as = saved_as or cls.__name__
        Stage.kinds[cls.saved_as] = dataclass(frozen=True, eq=False)(cls)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        raise NotImplementedError

    def tensors(self) -> dict[str, Tensor]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def to(self, device: torch.device | str) -> Stage:
        moved = {name: t.detach().to(device).contiguous() for name, t in self.tensors().items()}
        return type(self)(**moved)


class Affine(Stage):
    weight: Tensor = shaped("in", "out")
    bias: Tensor = shaped("out")

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return torch.addmm(self.bias, z, self.weight)


class Relu(Stage):
    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return z.relu()


class Blank(Stage):
    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return torch.zeros_like(z)


class Removal(Stage):
    """A projection, oblique or not, that takes directions out: z - (z - centre) read write.

    It works in its tensors' precision. Unless noise follows that must be float64, as float32 leaves
    a trace of the removed directions that a probe can whiten and read.
    """

    centre: Tensor = shaped("d", dtypes=_ANY_FLOAT)
    read: Tensor = shaped("d", "rank", dtypes=_ANY_FLOAT)
    write: Tensor = shaped("rank", "d", dtypes=_ANY_FLOAT)

    @staticmethod
    def orthogonal(directions: Tensor, centre: Tensor | None = None) -> Removal:
        """Remove the span of the (d, r) `directions`."""
        basis = torch.linalg.qr(directions.double()).Q
        return Removal(basis.new_zeros(len(basis)) if centre is None else centre, basis, basis.T)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        exact = z.to(self.read.dtype)
        return torch.addmm(exact, (exact - self.centre) @ self.read, self.write, alpha=-1).float()


class ClassPredictor(Stage, saved_as="Router"):
    """Assign each row softly to classes, by what its input predicts. z is unchanged."""

    first: Tensor = shaped("d", "h")
    first_length: Tensor = shaped("h")  # weights of the row's log length
    first_bias: Tensor = shaped("h")
    second: Tensor = shaped("h", "classes")
    second_bias: Tensor = shaped("classes")

    def hidden(self, rows: Tensor) -> Tensor:
        inputs = torch.addmm(self.first_bias, rows, self.first)
        return functional.gelu(inputs.addcmul_(log_length(rows), self.first_length))

    def scores(self, rows: Tensor) -> Tensor:
        return torch.addmm(self.second_bias, self.hidden(rows), self.second)

    def assign(self, rows: Tensor) -> Tensor:
        # Weights too small to matter become zero, as denormal floats are very slow.
        return functional.threshold(self.scores(rows).softmax(1), 1e-12, 0.0)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        origin.assignments.append(self.assign(origin.rows))
        return z


def log_length(rows: Tensor) -> Tensor:
    """(n, 1), near 0 for a typical row of unit RMS scale."""
    return (torch.linalg.vector_norm(rows, dim=1, keepdim=True) / rows.shape[1] ** 0.5 + 0.01).log()


class Shift(Stage):
    """Subtract each predicted class's offset from its rows."""

    offsets: Tensor = shaped("p", "d")

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return torch.addmm(z, torch.cat(origin.assignments, 1), self.offsets, alpha=-1)


class Transport(Stage):
    """Reshape each class's rows by its own map, I + read write, of low rank."""

    read: Tensor = shaped("d", "m")
    write: Tensor = shaped("m", "d")
    owners: Tensor = shaped("m", dtypes=(torch.int64,))  # the class that each direction belongs to

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        weights = torch.cat(origin.assignments, 1).gather(1, self.owners.expand(z.shape[0], -1))
        return torch.addmm(z, (z @ self.read).mul_(weights), self.write)


class Quantiles(Stage):
    """Move the row within its leading components, by a piecewise linear map for each class.

    Each round cuts a few directions into m pieces in all. Across a piece, a ramp rises from 0 to
    1, and the row moves along that direction by the ramp times its class's height.
    """

    axes: Tensor = shaped("d", "k")  # the leading components
    read: Tensor = shaped("rounds", "k", "m")
    bias: Tensor = shaped("rounds", "m")
    heights: Tensor = shaped("rounds", "c", "m")
    write: Tensor = shaped("rounds", "m", "k")
    owners: Tensor = shaped("c", dtypes=(torch.int64,))  # the classes that have a map

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        weights = torch.cat(origin.assignments, 1).index_select(1, self.owners)
        start = z @ self.axes
        moved = start
        rounds = zip(self.read, self.bias, self.heights, self.write, strict=True)
        for read, bias, heights, write in rounds:
            ramps = torch.addmm(bias, moved, read).clamp_(0, 1)
            moved = torch.addmm(moved, ramps * (weights @ heights), write)
        return torch.addmm(z, moved - start, self.axes.T)


class Scale(Stage):
    """Multiply the row by a number."""

    gain: Tensor = shaped()

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return z * self.gain


class Partner(Stage):
    """Add a weighted mean of k anchors, and scale the sum."""

    keys: Tensor = shaped("d", "k")
    affinity: Tensor = shaped("p", "k")
    anchors: Tensor = shaped("k", "d")
    gain: Tensor = shaped()

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        logits = _key_scores(z, origin, self.keys, self.affinity)
        # Cut off where a weight stops mattering, as denormal floats are very slow.
        odds = logits.sub_(logits.amax(1, keepdim=True)).clamp_min_(-30).exp_()
        return (odds @ self.anchors).div_(odds.sum(1, keepdim=True)).add_(z).mul_(self.gain)


class Cell(Stage):
    """Replace the row by one of k centres, chosen by its direction and class."""

    keys: Tensor = shaped("d", "k")
    affinity: Tensor = shaped("p", "k")
    centres: Tensor = shaped("k", "d")

    def index(self, z: Tensor, origin: Origin) -> Tensor:
        """(n,) the cell of each row."""
        return _key_scores(z, origin, self.keys, self.affinity).argmax(1)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return self.centres.index_select(0, self.index(z, origin))


def _key_scores(z: Tensor, origin: Origin, keys: Tensor, affinity: Tensor) -> Tensor:
    return (torch.cat(origin.assignments, 1) @ affinity).addmm_(functional.normalize(z), keys)


class Residual(Stage):
    """Add a small network's correction, computed from the input, and scale the sum."""

    first: Tensor = shaped("d", "h")
    first_bias: Tensor = shaped("h")
    second: Tensor = shaped("h", "d")
    second_bias: Tensor = shaped("d")
    gain: Tensor = shaped()

    def correction(self, rows: Tensor) -> Tensor:
        hidden = functional.gelu(torch.addmm(self.first_bias, rows, self.first))
        return torch.addmm(self.second_bias, hidden, self.second)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return self.correction(origin.rows).add_(z).mul_(self.gain)


class Blend(Stage):
    """Go only a share of the way from the input to z."""

    share: Tensor = shaped()

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return torch.lerp(origin.rows, z, self.share)


class Sphere(Stage):
    """Move each row, along its ray from the centre, onto a sphere."""

    centre: Tensor = shaped("d")
    radius: Tensor = shaped()

    def project(self, z: Tensor) -> Tensor:
        return torch.addcmul(self.centre, functional.normalize(z - self.centre), self.radius)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        return self.project(z)


class SmoothNoise(Stage):
    """Add noise that is a fixed function of the input row: two fast cosine waves a coordinate.

    Rows that differ by rounding get nearly the same noise, and other rows get unrelated noise.
    """

    scale: Tensor = shaped()  # the standard deviation of each coordinate's noise
    level: Tensor = shaped(dtypes=(torch.bool,))  # whether the noise is `orthogonal`
    read: Tensor = shaped("d", "m")  # a few directions
    waves: Tensor = shaped("m", "2d")  # the mix of them that each wave runs along, and how fast
    phases: Tensor = shaped("2d")

    @staticmethod
    def seeded(rows: Tensor, seed: int) -> SmoothNoise:
        """Return noise of unit scale, with waves that suit the standardised input `rows`."""
        return SmoothNoise(torch.tensor(1.0), torch.tensor(False), *draw_waves(rows, seed))

    @cached_property
    def _orthogonal(self) -> bool:
        return bool(self.level)

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        waves = torch.addmm(self.phases, origin.rows @ self.read, self.waves).cos_()
        draws = waves[:, : z.shape[1]] + waves[:, z.shape[1] :]
        return torch.addcmul(z, orthogonal(draws, z) if self._orthogonal else draws, self.scale)


class Noise(Stage):
    """The noise of formats 1 and 2, from a hash of the input row: one changed bit redraws it."""

    scale: Tensor = shaped()  # the standard deviation of each coordinate's noise
    level: Tensor = shaped(dtypes=(torch.bool,))  # whether it is `orthogonal`, or left Gaussian
    keys: Tensor = shaped("2", "d", dtypes=(torch.int32,))  # drawn from the model's seed

    def to(self, device: torch.device | str) -> Stage:
        return Noise(self.scale.to(device), self.level, self.keys.to(device))

    def __call__(self, z: Tensor, origin: Origin) -> Tensor:
        draws = hashed_normals(origin.hashes, self.keys)
        return torch.addcmul(z, orthogonal(draws, z) if self.level else draws, self.scale)


def orthogonal(draws: Tensor, z: Tensor) -> Tensor:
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
