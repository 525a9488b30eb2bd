"""The shape of a set of rows, and the forms in which probes see them. None uses a label."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

CODES = 128
"""The codes of the binned view are below this."""
_COMPONENTS = 32
_FAR = 4
"""Rows this many times farther out than nine in ten are pulled in, or they would set the scale."""
_ROUNDING = 4e-15
"""A few times the variance that rounding to float32 adds, as a share of a value's square."""
_BLOCK_VALUES = 1 << 22
_FAINTEST = 1e-5
"""A direction that varies less than this share of the values' size is only rounding."""


class Views:
    """Each view has one entry for each row, and is made when a probe first asks for it.

    `side` holds other features of the rows, by name. Only the first `own` rows set the centre and
    the scale.
    """

    def __init__(
        self, x: np.ndarray, side: Mapping[str, np.ndarray] | None = None, own: int | None = None
    ) -> None:
        self.x = x
        self.side = side or {}
        self._own = x[:own]

    def named(self, name: str) -> np.ndarray:
        return Views(self.side[name]).scaled if name in self.side else getattr(self, name)

    @cached_property
    def _typical(self) -> np.ndarray:
        """The rows that are not far out."""
        x = self._own
        centre = np.median(x[:: 1 + len(x) // 256].astype(np.float64), axis=0)
        radii = np.concatenate([np.linalg.norm(block - centre, axis=1) for block in blocks(x)])
        near = radii <= _outlier_radius(radii)
        return x if near.all() else x[near]

    @cached_property
    def _mean(self) -> np.ndarray:
        return self._typical.mean(0, dtype=np.float64)

    @cached_property
    def scaled(self) -> np.ndarray:
        """The rows centred and divided by one number, so that distances keep their order."""
        squares = sum(((block - self._mean) ** 2).sum() for block in blocks(self._typical))
        scale = np.sqrt(squares / self._typical.size) or 1
        return _tamed([_single((block - self._mean) / scale) for block in blocks(self.x)])

    @cached_property
    def whitened(self) -> np.ndarray:
        """The rows with unit variance in every direction that holds more than rounding."""
        moments = covariance(self._typical, self._mean)
        deviations = np.sqrt(moments.diagonal())
        deviations[deviations == 0] = np.inf
        variances, axes = np.linalg.eigh(moments / deviations / deviations[:, None])
        rounding = _ROUNDING * (1 + (self._mean / deviations) ** 2) @ axes**2
        kept = variances > rounding + 4 * np.finfo(float).eps * variances[-1]
        if not kept.any():
            return self.scaled
        whitening = axes[:, kept] / np.sqrt(variances[kept]) / deviations[:, None]
        return _tamed([_single((block - self._mean) @ whitening) for block in blocks(self.x)])

    @cached_property
    def half_whitened(self) -> np.ndarray:
        """The rows with each direction's variance halfway between the scaled view's and 1."""
        mapping = (self.whitened.T @ self.scaled).astype(np.float64) / len(self.x)
        variances = (np.eye(len(mapping)) + mapping @ mapping.T) / 2
        return self.whitened @ np.linalg.cholesky(variances).astype(np.float32)

    @cached_property
    def independent(self) -> np.ndarray:
        """The least Gaussian directions of the whitened rows, the least first, by FastICA.

        Clumps or heavy tails along one direction can hold a concept in no mean and no covariance.
        """
        z = self.whitened[:: 1 + self.whitened.size // 10**7]
        axes = np.eye(z.shape[1], min(z.shape[1], _COMPONENTS), dtype=np.float32)
        for _ in range(30):
            activations = np.tanh(z @ axes)
            step = z.T @ activations / len(z) - axes * (1 - activations**2).mean(0)
            # In this order, an axis that has not converged disturbs no better one.
            axes = np.linalg.qr(step[:, np.argsort(-np.abs((step * axes).sum(0)))]).Q
        return self.whitened @ axes

    @cached_property
    def binned(self) -> np.ndarray:
        """Quantile codes of the raw, whitened and independent coordinates, and of some sums."""
        lengths = [np.einsum("ij,ij->i", view, view) for view in (self.scaled, self.whitened)]
        summaries = [
            np.c_[np.linalg.norm(block, axis=1), block.sum(1), block.max(1), (block == 0).sum(1)]
            for block in blocks(self.x)
        ]
        columns = [*self.x.T, *self.whitened.T, *self.independent.T[:8], *lengths]
        return np.stack([_quantiles(each) for each in (*columns, *np.vstack(summaries).T)], 1)


def _outlier_radius(radii: np.ndarray) -> float:
    return _FAR * float(np.quantile(radii[radii > 0], 0.9)) if radii.any() else np.inf


def _single(block: np.ndarray) -> np.ndarray:
    return block.clip(-1e15, 1e15, out=block).astype(np.float32)


def _tamed(parts: list[np.ndarray]) -> np.ndarray:
    """Join the blocks of rows, and pull in the rows that lie far out."""
    z = np.concatenate(parts)
    radii = np.sqrt(np.einsum("ij,ij->i", z, z))
    radius = _outlier_radius(radii)
    z[radii > radius] *= radius / radii[radii > radius, None]
    return z


def _quantiles(column: np.ndarray) -> np.ndarray:
    """Return codes below CODES. A value that many rows share gets a code of its own."""
    sample = np.sort(column[:: 1 + len(column) // 4096])
    edges = sample[np.arange(2, CODES, 2) * len(sample) // CODES]
    edges = np.sort(np.r_[edges, np.nextafter(edges, np.inf)])
    return np.searchsorted(edges, column, "right").astype(np.uint8)


def blocks(x: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows as float64, a few at a time."""
    step = max(1, _BLOCK_VALUES // x.shape[1])
    return (x[start : start + step].astype(np.float64) for start in range(0, len(x), step))


def covariance(x: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the (d, d) float64 covariance about this mean."""
    total = np.zeros((x.shape[1], x.shape[1]))
    for block in blocks(x):
        block -= mean
        total += block.T @ block
    return total / len(x)


def rank(x: np.ndarray) -> int:
    """Return the number of directions in which the rows vary by more than float32 rounding."""
    mean = x.mean(0, dtype=np.float64)
    moments = (x - mean) @ (x - mean).T / len(x) if len(x) < x.shape[1] else covariance(x, mean)
    variances = np.linalg.eigvalsh(moments)
    variance, offset = variances.sum() / x.shape[1], np.mean(mean**2)
    return int((variances > _FAINTEST**2 * variance + np.finfo(np.float32).eps ** 2 * offset).sum())


def standardised(x: np.ndarray, known: int | None = None) -> np.ndarray:
    """Scale each column to mean 0 and variance 1 over all the rows, or the first `known`."""
    centred = x - x[:known].mean(0, dtype=np.float64)
    return centred / centred[:known].std(0).clip(1e-12)
