"""Match sets: rows that belong together, such as the translations of one text."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True, eq=False)
class Matches:
    """The m rows that have a match, set after set. Every tensor is on the CPU."""

    share: float  # of all the rows
    rows: Tensor  # (m,) their indexes
    sets: Tensor  # (m,) the set that each is in, numbered from 0
    starts: Tensor  # (s,) where in `rows` each set begins
    sizes: Tensor  # (s,)

    @staticmethod
    def of(codes: np.ndarray | None) -> Matches | None:
        """From (n,) codes, with -1 for none. None if no two rows match."""
        if codes is None:
            return None
        _, sets, sizes = np.unique(codes, return_inverse=True, return_counts=True)
        rows = np.flatnonzero((codes >= 0) & (sizes[sets] > 1))
        if not len(rows):
            return None
        rows = rows[codes[rows].argsort(kind="stable")]
        _, starts, sets, sizes = np.unique(
            codes[rows], return_index=True, return_inverse=True, return_counts=True
        )
        return Matches(len(rows) / len(codes), *map(torch.from_numpy, (rows, sets, starts, sizes)))

    def trust(self, width: int) -> float:
        """From 0 to 1, how far what these sets share can be expected of other sets."""
        return len(self.sizes) / (len(self.sizes) + width / 4)

    def others(self, matched: Tensor) -> Tensor:
        """For each of the (m, d) matched rows, the mean of the other rows of its set."""
        sets, starts, sizes = (t.to(matched.device) for t in (self.sets, self.starts, self.sizes))
        every = torch.arange(len(matched), device=matched.device)
        sums = functional.embedding_bag(every, matched, starts, mode="sum")
        return sums[sets].sub_(matched).div_(sizes[sets, None] - 1)

    def draw(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The indexes of `count` rows and then of a match of each, and the (count,) sets."""
        one = torch.randint(len(self.rows), (count,), generator=generator)
        sets = self.sets[one]
        start, size = self.starts[sets], self.sizes[sets]
        ahead = 1 + torch.randint(2**62, (count,), generator=generator) % (size - 1)
        return self.rows[torch.cat([one, start + (one - start + ahead) % size])], sets
