"""What a user should be told about a fit, beyond its figures."""

from collections.abc import Iterator

import numpy as np

from kram_cli.data.dataset import Dataset

_RARE = 20


def about_rows(train: Dataset) -> Iterator[str]:
    width = train.vectors.shape[1]
    for concept in train.concepts:
        values = concept.values[concept.labelled]
        if len(values) < width:
            yield (
                f"{concept.name!r} has fewer labelled training rows ({len(values):,}) than the "
                f"vectors have dimensions ({width:,}), so much of it will survive in new rows. "
                "Label more rows."
            )
        if concept.categorical:
            counts = np.bincount(values, minlength=len(concept.levels))
            if rare := int((counts < _RARE).sum()):
                yield (
                    f"{rare:,} of the classes of {concept.name!r}, such as "
                    f"{concept.levels[counts.argmin()]!r}, have under {_RARE} training rows and "
                    "may stay recoverable. Label more of them, or merge them."
                )


def about_held_out(train: Dataset, held: Dataset) -> Iterator[str]:
    for known, concept in zip(train.concepts, held.concepts, strict=True):
        if concept.kind == "vector" and known.labelled.any() and concept.labelled.any():
            varies, tested = (np.ptp(c.values[c.labelled], axis=0) > 0 for c in (known, concept))
            for index in np.flatnonzero(varies & ~tested)[:1]:
                yield (
                    f"{concept.levels[index]!r} is constant on the held-out rows, so they say "
                    "nothing of it. Label more rows or groups in which it varies, or leave it out."
                )
