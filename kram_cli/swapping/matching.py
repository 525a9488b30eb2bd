"""Which row gets which vector. Any matching that fits the assigned classes keeps the proof."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_BLOCK = 3000
_RETRIES = 3
"""Times that a row whose partner is taken waits for its turn again. More gain no recall."""
_SAME_TASK = 4
"""Added to the similarity of rows with one task value. No cosine outweighs it."""


class Matched(NamedTuple):
    rows: int
    sources: np.ndarray
    """For each row, the row whose vector it gets."""


@dataclass(frozen=True, eq=False)
class Matching:
    """One file or shard. It can be sent to another process."""

    load: Callable[[], np.ndarray]
    own: np.ndarray
    """(n,) codes of each row's stratum and class."""
    assigned: np.ndarray
    """(n,) the same codes, as the permutation assigns them to the rows' vectors."""
    task: np.ndarray | None

    def __call__(self, advance: Callable[[int], object] = int) -> Matched:
        x, sources = self.load(), np.arange(len(self.own))
        moving = np.flatnonzero(self.own != self.assigned)
        takers, givers = (
            moving[c[moving].argsort(kind="stable")] for c in (self.own, self.assigned)
        )
        cuts = np.flatnonzero(np.diff(self.own[takers])) + 1
        pending = list(zip(np.split(takers, cuts), np.split(givers, cuts), strict=True))
        while pending:
            takers, givers = pending.pop()
            if len(takers) > _BLOCK:
                pending += _halves(x, takers, givers)
                continue
            if len(takers) > 1:
                givers = givers[_greedy(self._similarity(x, takers, givers))]
            sources[takers] = givers
            advance(len(takers))
        advance(len(sources) - len(moving))
        return Matched(len(sources), sources)

    def _similarity(self, x: np.ndarray, takers: np.ndarray, givers: np.ndarray) -> np.ndarray:
        """The cosine less 1, from centred rows so that float32 keeps small differences."""
        a, b = _unit(x[takers]), _unit(x[givers])
        centre = a.mean(0)
        a, b = a - centre, b - centre
        similarity = a @ b.T
        similarity -= np.square(b).sum(1) / 2
        similarity -= np.square(a).sum(1, keepdims=True) / 2
        if self.task is not None:
            similarity += np.float32(_SAME_TASK) * (self.task[takers, None] == self.task[givers])
        return similarity


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))[:, None]
    return rows / np.where(lengths > 0, lengths, 1).astype(np.float32)


def _halves(x: np.ndarray, *sides: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each side cut at its own median, along the direction in which both vary most."""
    sample = _unit(x[np.concatenate([side[:: len(side) // 500] for side in sides])])
    sample -= sample.mean(0)
    axis = sample[0]
    for _ in range(10):  # power iteration
        axis = _unit((sample @ axis @ sample)[None])[0]
    halves = []
    for side in sides:
        blocks = np.array_split(side, len(side) // 1000)
        along = np.concatenate([_unit(x[block]) @ axis for block in blocks])
        halves.append(np.array_split(side[along.argsort()], 2))
    return list(zip(*halves, strict=True))


def _greedy(similarity: np.ndarray) -> np.ndarray:
    """Each row's own column, the most similar pairs first.

    Only very near rows appear in the same results, so this keeps more recall than the assignment
    with the greatest total similarity does.
    """
    partners, taken = similarity.argmax(1), np.zeros(len(similarity), np.float32)
    waiting = [(-float(similarity[row, best]), row, 0) for row, best in enumerate(partners)]
    heapq.heapify(waiting)
    while waiting:
        _, row, retries = heapq.heappop(waiting)
        if taken[partners[row]]:
            partners[row] = (similarity[row] + taken).argmax()
            if retries < _RETRIES:
                heapq.heappush(waiting, (-float(similarity[row, partners[row]]), row, retries + 1))
                continue
        taken[partners[row]] = -np.inf
    return partners
