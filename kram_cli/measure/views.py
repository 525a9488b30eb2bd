"""The forms in which probes are shown the rows. None of them uses a label."""

from functools import cached_property

import numpy as np
import torch

from kram_cli.data import duplicates
from kram_cli.measure import faiss_client
from kram_cli.measure.geometry import blocks, covariance

QUANTILES = 64
_COMPONENTS = 32
_GRAPH_NEIGHBOURS = 11
_FAR = 4
"""Rows this many times farther out than nine in ten are pulled in, lest they set the scale."""
_ROUNDING = 4e-15
"""A few times the variance that rounding to float32 adds, as a share of a value's square."""


class Views:
    """Each view is (n, features), and is made when a probe first asks for it."""

    def __init__(self, x: np.ndarray, task: np.ndarray | None = None, own: int | None = None):
        """Only the first `own` rows set the centre and scale. The others merely pass through."""
        self.x = x
        self.task = task
        """What other models predict for each row, where there are any."""
        self._own = x[:own]

    @cached_property
    def _typical(self) -> np.ndarray:
        x = self._own
        centre = np.median(x[:: 1 + len(x) // 512].astype(np.float64), axis=0)
        radii = np.concatenate([np.linalg.norm(b - centre, axis=1) for b in blocks(x)])
        near = radii <= _outlier_radius(radii)
        return x if near.all() else x[near]

    @cached_property
    def cells(self) -> np.ndarray:
        """(n,) codes, equal for identical rows."""
        return duplicates.identical(self.x)

    @cached_property
    def graph(self) -> np.ndarray:
        """Each row's nearest rows, itself among them."""
        rows = [(self.scaled, np.arange(len(self.x)))]
        return faiss_client.nearest(self.scaled, rows, min(_GRAPH_NEIGHBOURS, len(self.x)))[1]

    @cached_property
    def _mean(self) -> np.ndarray:
        return self._typical.mean(0, dtype=np.float64)

    @cached_property
    def scaled(self) -> np.ndarray:
        """Centred and divided by one number, so that distances keep their order."""
        squares = sum(((b - self._mean) ** 2).sum() for b in blocks(self._typical))
        scale = np.sqrt(squares / self._typical.size) or 1
        return _without_outliers([_single((b - self._mean) / scale) for b in blocks(self.x)])

    @cached_property
    def whitened(self) -> np.ndarray:
        """Unit variance in every direction that holds more than rounding, found in float64."""
        moments = covariance(self._typical, self._mean)
        deviations = np.sqrt(moments.diagonal())
        deviations[deviations == 0] = np.inf
        variances, axes = np.linalg.eigh(moments / deviations / deviations[:, None])
        rounding = _ROUNDING * (1 + (self._mean / deviations) ** 2) @ axes**2
        kept = variances > rounding + 4 * np.finfo(float).eps * variances[-1]
        if not kept.any():
            return self.scaled
        whitening = axes[:, kept] / np.sqrt(variances[kept]) / deviations[:, None]
        return _without_outliers([_single((b - self._mean) @ whitening) for b in blocks(self.x)])

    @cached_property
    def independent(self) -> np.ndarray:
        """The least Gaussian directions of the whitened rows, the least first, by FastICA.

        Clumps or heavy tails along one direction can hold a concept in no mean and no covariance.
        """
        z = torch.from_numpy(self.whitened[:: 1 + self.whitened.size // 10**7])
        axes = torch.eye(z.shape[1], min(z.shape[1], _COMPONENTS))
        for _ in range(30):
            activations = (z @ axes).tanh_()
            step = z.T @ activations / len(z) - axes * (1 - activations.square()).mean(0)
            # Ordered by how non-Gaussian they are, so that an unconverged axis disturbs no other.
            order = (step * axes).sum(0).abs().argsort(descending=True)
            axes = torch.linalg.qr(step[:, order]).Q
        return self.whitened @ axes.numpy()

    @cached_property
    def binned(self) -> np.ndarray:
        """uint8 quantiles of the raw, whitened and independent coordinates, and of some sums."""
        sums = [np.einsum("ij,ij->i", v, v) for v in (self.scaled, self.whitened)]
        summaries = [
            np.stack([np.linalg.norm(b, axis=1), b.sum(1), b.max(1), (b == 0).sum(1)], 1)
            for b in blocks(self.x)
        ]
        extras = np.column_stack([*sums, np.concatenate(summaries), self.independent[:, :8]])
        return np.hstack([_quantiles(part) for part in (self.x, self.whitened, extras)])


def _outlier_radius(radii: np.ndarray) -> float:
    return _FAR * float(np.quantile(radii[radii > 0], 0.9)) if radii.any() else np.inf


def _single(block: np.ndarray) -> np.ndarray:
    return block.clip(-1e15, 1e15, out=block).astype(np.float32)


def _without_outliers(parts: list[np.ndarray]) -> np.ndarray:
    z = np.concatenate(parts)
    radii = np.sqrt(np.einsum("ij,ij->i", z, z))
    far = radii > (margin := _outlier_radius(radii))
    z[far] *= (margin / radii[far])[:, None]
    return z


def _quantiles(x: np.ndarray) -> np.ndarray:
    """Codes below 2 * QUANTILES. A value that many rows share gets a code of its own."""
    sample = np.sort(x[:: 1 + len(x) // 4096], axis=0)
    edges = torch.from_numpy(sample[np.arange(1, QUANTILES) * len(sample) // QUANTILES].T.copy())
    codes = np.empty(x.shape, np.uint8)
    for start in range(0, x.shape[1], 64):
        part = slice(start, start + 64)
        columns = torch.from_numpy(x[:, part].T.copy())
        below, upto = (
            torch.searchsorted(edges[part], columns, right=right, out_int32=True)
            for right in (False, True)
        )
        codes[:, part] = (below + upto).T.numpy()
    return codes
