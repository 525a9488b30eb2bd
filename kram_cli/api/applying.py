"""Applying a model to stored rows: the work of `kram apply`."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from kram_cli import __version__
from kram_cli.core.errors import KramError
from kram_cli.core.runtime import Progress, resolve_device, thread_count
from kram_cli.core.wording import listed
from kram_cli.erasers.eraser import Eraser
from kram_cli.io import provenance
from kram_cli.io.inputs import Input
from kram_cli.io.writing.run import WriteSettings, Written, write_output

_SLICE_ROWS = 512
_CHECKED_ROWS = 1024
"""The most rows of each batch that are compared with those the model was fitted on."""


@dataclass(frozen=True)
class Erase:
    """A model as the transform of a job."""

    eraser: Eraser
    normalize: bool
    allow_drift: bool
    device: str

    def trained_on(self, rows: np.ndarray) -> np.ndarray:
        return self.eraser.trained_on(rows)

    def check(self, rows: np.ndarray, name: str) -> None:
        """Refuse rows that look already erased, or that seem to come from another encoder."""
        if self.allow_drift:
            return
        if doubts := self.eraser.input_warnings(rows[:: len(rows) // _CHECKED_ROWS + 1]):
            raise KramError(
                f"{name}: {doubts[0]} Give the model original vectors from its own encoder, or "
                "fit one on rows like these. To erase them regardless, add --allow-drift."
            )

    def _erase(self, rows: np.ndarray) -> np.ndarray:
        erased = self.eraser.transform(rows, self.device)
        erased[~rows.any(1)] = 0
        if not self.normalize:
            return erased
        lengths = np.linalg.norm(erased.astype(np.float64), axis=1, keepdims=True)
        return (erased / np.where(lengths > 0, lengths, 1)).astype(np.float32)

    def _erase_slice(self, rows: np.ndarray) -> np.ndarray:
        """A short slice is padded, since the order of a sum depends on the number of rows."""
        return self._erase(np.resize(rows, (_SLICE_ROWS, rows.shape[1])))[: len(rows)]

    @contextmanager
    def started(self) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
        """On a CPU, slices of a batch are erased side by side, each on one thread.

        That wastes less than torch's own threads do beside the reader and the writer, and the sums
        come out the same, to the bit, for any threads, workers, shards or format.
        """
        if resolve_device(self.device).type != "cpu":
            yield self._erase
            return

        def erase(rows: np.ndarray) -> np.ndarray:
            slices = np.split(rows, range(_SLICE_ROWS, len(rows), _SLICE_ROWS))
            return np.concatenate(list(pool.map(self._erase_slice, slices)))

        before = torch.get_num_threads()
        try:
            with ThreadPoolExecutor(thread_count(), initializer=_use_one_thread) as pool:
                yield erase
        finally:
            torch.set_num_threads(before)


def _use_one_thread() -> None:
    torch.get_num_threads()  # a thread's first call would undo the next line
    torch.set_num_threads(1)


def apply_model(erase: Erase, given: Input, settings: WriteSettings, progress: Progress) -> Written:
    """Erase every row of an input, and write them with their id and the columns to keep."""
    eraser = erase.eraser
    eraser.check_width(given.width, given.name)
    if not erase.allow_drift:
        _check_input(erase, given)
    concepts = eraser.info["concepts"]
    record = {
        "model": eraser.fingerprint,
        "method": eraser.info["method"],
        "concepts": [concept["name"] for concept in concepts],
        "concept_details": provenance.concept_details(concepts),
        "version": __version__,
    }
    return write_output(given, erase, record, settings, progress)


def _check_input(erase: Erase, given: Input) -> None:
    """Refuse an unsuitable input before any work, even if each shard is too small to judge."""
    sample = np.empty((0, given.width), np.float32)
    for source in given.sources:
        with source.open() as table:
            for part in islice(given.decode(source, table, ()), 1):
                sample = np.concatenate([sample, part.vectors[~part.bad][:_CHECKED_ROWS]])
        if len(sample) >= _SLICE_ROWS:
            break
    records = [r for r in provenance.history(given.sources) if r["embedding"] == given.embedding]
    erased = {name for record in records for name in record["concepts"]}
    again = [each["name"] for each in erase.eraser.info["concepts"] if each["name"] in erased]
    # A model that was fitted on these very rows is meant to erase them further.
    if again and erase.trained_on(sample).sum() <= len(sample) / 100:
        raise KramError(
            f"{given.name} records that it is already erased of {listed(again)}. Apply the "
            "model to the original vectors, or add --allow-drift to erase it twice."
        )
    erase.check(sample, given.name)
