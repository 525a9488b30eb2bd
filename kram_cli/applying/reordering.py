"""`kram swap`: a file's own vectors, in another order, as the transform of a job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from kram_cli.io.inputs import Input


@dataclass(eq=False)
class Reorder:
    input: Input
    sources: np.ndarray = field(init=False, repr=False)
    """For each row, the row whose vector it gets. It is set once the output has been checked."""

    def load(self) -> np.ndarray:
        return self.input.gather(np.arange(self.input.rows))

    @contextmanager
    def started(self) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
        reordered, done = self.input.gather(self.sources), 0

        def following(rows: np.ndarray) -> np.ndarray:
            nonlocal done
            done += len(rows)
            return reordered[done - len(rows) : done]

        yield following
