"""A seeded sample of a stream of rows, in bounded memory."""

from __future__ import annotations

import numpy as np


class Reservoir:
    """Keeps the `size` rows with the lowest keys: a rank, then a random draw to break ties.

    The draws follow the rows' order, so batches and shards make no difference to the sample.
    """

    def __init__(self, size: int | None, seed: int) -> None:
        self._size = size
        self._random = np.random.default_rng(seed)
        self._keys: list[np.ndarray] = []
        self._parts: dict[object, list[np.ndarray]] = {}
        self._held = 0
        self._bar = np.inf

    def add(self, arrays: dict[object, np.ndarray], ranks: np.ndarray) -> None:
        """Offer some rows. One of a lower rank is always preferred."""
        keys = ranks + self._random.random(len(ranks))
        wanted = keys <= self._bar
        if not wanted.any():
            return
        self._keys.append(keys[wanted])
        for name, array in arrays.items():
            self._parts.setdefault(name, []).append(array[wanted])
        self._held += len(self._keys[-1])
        if self._size and self._held > 1.25 * self._size:
            self._trim()

    def _trim(self) -> None:
        if not self._size or self._held <= self._size:
            return
        self._bar = np.partition(np.concatenate(self._keys), self._size - 1)[self._size - 1]
        for index, keys in enumerate(self._keys):
            wanted = keys <= self._bar
            for parts in (self._keys, *self._parts.values()):
                parts[index] = parts[index][wanted]
        self._held = self._size

    def pop(self, name: object) -> list[np.ndarray]:
        """One array's sampled rows in their order, in pieces."""
        self._trim()
        return [part for part in self._parts.pop(name) if len(part)]

    def pop_matrix(self, name: object) -> np.ndarray:
        """The same in one piece, without ever holding it twice."""
        parts = self.pop(name)
        end = sum(map(len, parts))
        matrix = np.empty((end, parts[0].shape[1]), parts[0].dtype)
        while parts:
            part = parts.pop()
            matrix[end - len(part) : end] = part
            end -= len(part)
        return matrix
