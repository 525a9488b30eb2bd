"""A seeded sample of a stream of rows that is fair to each concept, in bounded memory."""

from __future__ import annotations

import zlib

import numpy as np

from kram_cli.rowhash import scramble

_TOGETHER = 32
"""The most rows of one match that are drawn as one, so that a sample has many draws."""
_COUNTERS = 1 << 22
_DRAWS, _LABELLED = object(), object()


class Draws:
    """A uniform number for each row. They follow the rows' order, so shards make no difference."""

    def __init__(self, seed: int, whole: bool = False) -> None:
        self._together = 1 << 40 if whole else _TOGETHER
        self._seed, self._random = np.uint64(seed), np.random.default_rng(seed)
        self._seen = np.zeros(_COUNTERS, np.uint32)  # pages that are never touched take no memory

    def take(self, rows: int, matches: np.ndarray | None) -> np.ndarray:
        """Rows that share a match get nearly one number: apart, few would keep a partner."""
        draws = self._random.random(rows)
        if matches is None:
            return draws
        named = np.flatnonzero(np.not_equal(matches, np.array(None)))
        hashes = np.array([zlib.crc32(str(each).encode()) for each in matches[named]], np.uint64)
        slots = (hashes % np.uint64(_COUNTERS)).astype(np.int64)
        order = slots.argsort(kind="stable")
        earlier = self._seen[slots].astype(np.int64)
        earlier[order] += np.arange(len(slots)) - slots[order].searchsorted(slots[order])
        np.add.at(self._seen, slots, 1)
        cluster = hashes | (earlier // self._together).astype(np.uint64) << np.uint64(32)
        shared = scramble(scramble(cluster) + self._seed) >> np.uint64(34)
        draws[named] = (shared + draws[named]) / 2**30
        return draws


class Reservoir:
    """Keeps `size` rows, of which each concept gets its labelled rows with the lowest draws.

    The concepts get equal numbers, as far as they have them, and rows with no label fill any room
    that is left. Until the end it holds up to `size` rows for each concept.
    """

    def __init__(self, size: int | None) -> None:
        self._size = size
        self._parts: dict[object, list[np.ndarray]] = {_DRAWS: [], _LABELLED: []}
        self._bars: np.ndarray | float = np.inf
        """For each concept and then for no label, the draw above which a row cannot be chosen."""
        self._held, self._room = 0, size or np.inf

    def add(
        self,
        arrays: dict[object, np.ndarray],
        draws: np.ndarray,
        labelled: np.ndarray,
        allowed: np.ndarray | bool = True,
    ) -> None:
        """Offer the allowed ones of some rows. `labelled` is (rows, concepts)."""
        strata = np.column_stack([labelled, ~labelled.any(1)])
        wanted = (strata & (draws[:, None] <= self._bars)).any(1) & allowed
        if not wanted.any():
            return
        for name, array in {**arrays, _DRAWS: draws, _LABELLED: strata}.items():
            self._parts.setdefault(name, []).append(array[wanted])
        self._held += int(wanted.sum())
        if self._size and self._held > 1.25 * self._room:
            draws, ranks = self._ranks()
            last = ranks == self._size - 1
            self._bars = np.where(last.any(0), draws[last.argmax(0)], self._bars)
            self._keep(ranks.min(1) < self._size)
            self._room = max(self._held, self._size)

    def _ranks(self) -> tuple[np.ndarray, np.ndarray]:
        """Each held row's draw, and its place among each concept's rows, infinite without a label.

        In the last column, rows with no label at all come after every labelled one.
        """
        draws, strata = (np.concatenate(self._parts[name]) for name in (_DRAWS, _LABELLED))
        order, ranks = draws.argsort(kind="stable"), np.empty(strata.shape)
        ranks[order] = np.where(strata[order], strata[order].cumsum(0) - 1, np.inf)
        ranks[:, -1] += (~strata[:, -1]).sum()
        return draws, ranks

    def _keep(self, wanted: np.ndarray) -> None:
        ends = np.cumsum([len(part) for part in self._parts[_DRAWS]])
        for index, rows in enumerate(np.split(wanted, ends[:-1])):
            for parts in self._parts.values():
                parts[index] = parts[index] if rows.all() else parts[index][rows]
        self._held = int(wanted.sum())

    def finish(self) -> np.ndarray | None:
        """(rows, concepts): True where a chosen row belongs to that concept's own fair sample.

        A row that was chosen for another concept's sake does not. None if no row was offered.
        """
        if not self._held:
            return None
        draws, ranks = self._ranks()
        chosen = np.zeros(self._held, bool)
        chosen[np.lexsort([draws, ranks.min(1)])[: self._size]] = True
        self._keep(chosen)
        first_left_out = ranks[~chosen].min(0, initial=self._size or np.inf)
        return (ranks[chosen] < first_left_out)[:, :-1]

    def pop(self, name: object) -> list[np.ndarray]:
        """One array's sampled rows in their order, in pieces."""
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
