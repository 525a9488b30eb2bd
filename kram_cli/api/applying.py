"""`kram apply`: a model as the transform of a job, and what to warn of before it runs."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from kram_cli.core.runtime import resolve_device, thread_count
from kram_cli.erasers.eraser import Eraser
from kram_cli.io.inputs import Input

_SLICE_ROWS = 512
_SAMPLE_ROWS, _SAMPLE_SHARDS = 4096, 8
_UNIT_TOLERANCE = 0.01
"""Wide enough for rows that were normalised and then rounded to bfloat16."""


@dataclass(frozen=True)
class Erase:
    eraser: Eraser
    normalize: bool
    device: str

    def _erase(self, rows: np.ndarray) -> np.ndarray:
        erased = self.eraser.transform(rows, self.device)
        if not self.normalize:
            return erased
        lengths = np.linalg.norm(erased.astype(np.float64), axis=1, keepdims=True)
        return (erased / np.where(lengths > 0, lengths, 1)).astype(np.float32)

    @contextmanager
    def started(self) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
        """On a CPU, slices of a batch are erased side by side, each on one thread and of one size.

        That wastes less than torch's own threads do beside the reader and the writer, and the sums
        come out the same, to the bit, for any threads, workers, shards or format.
        """
        if resolve_device(self.device).type != "cpu":
            yield self._erase
            return

        def one_thread() -> None:
            torch.get_num_threads()  # a thread's first call would undo the next line
            torch.set_num_threads(1)

        def erase(rows: np.ndarray) -> np.ndarray:
            def fill(start: int) -> None:
                full = part = rows[start : start + _SLICE_ROWS]
                if len(part) < _SLICE_ROWS:
                    full = np.resize(part, (_SLICE_ROWS, rows.shape[1]))
                erased[start : start + _SLICE_ROWS] = self._erase(full)[: len(part)]

            erased = np.empty_like(rows)
            list(pool.map(fill, range(0, len(rows), _SLICE_ROWS)))
            return erased

        before = torch.get_num_threads()
        try:
            with ThreadPoolExecutor(thread_count(), initializer=one_thread) as pool:
                yield erase
        finally:
            torch.set_num_threads(before)

    def warnings(self, given: Input, erased_before: bool) -> Iterator[str]:
        rows = _first_rows(given)
        if not erased_before:
            yield from self.eraser.input_warnings(rows)
        rows = rows[rows.any(1)][:: len(rows) // _SLICE_ROWS + 1]
        before = np.abs(np.linalg.norm(rows.astype(np.float64), axis=1) - 1).max(initial=0)
        if len(rows) and before < _UNIT_TOLERANCE and not self.normalize:
            lengths = np.linalg.norm(self.eraser.transform(rows), axis=1)
            if np.abs(lengths - 1).max() > before + _UNIT_TOLERANCE / 10:
                yield (
                    f"The input's rows have unit length, and the erased ones run from about "
                    f"{lengths.min():.3f} to {lengths.max():.3f}, so their dot products are no "
                    "longer cosines. If an index relies on that, add --normalize, and audit the "
                    "result."
                )


def _first_rows(given: Input) -> np.ndarray:
    """The first good rows of shards from all over the input."""
    filled = [source for source, rows in zip(given.sources, given.shard_rows, strict=True) if rows]
    sources = filled[:: len(filled) // _SAMPLE_SHARDS + 1]
    parts = [np.empty((0, given.width), "f4")]
    for source in sources:
        with source.open() as table:
            part = next(given.decode(source, table, ()))
            parts.append(part.vectors[~part.bad][: _SAMPLE_ROWS // len(sources)])
    return np.concatenate(parts)
