"""`kram_cli.swap`."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

from kram_cli.api.inputs import as_dataset, as_queries, public, without_flags
from kram_cli.criteria import Criteria, Limits

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kram_cli.api.inputs import Labels
    from kram_cli.measure.search import Qrels
    from kram_cli.workflows.swapping import Swap


@public
def swap(
    x: ArrayLike,
    concepts: Labels,
    key: bytes | str | None = None,
    *,
    preserve: Labels | None = None,
    tasks: Labels | None = None,
    groups: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    max_leakage: Limits | None = None,
    attacker_labels: int | None = None,
    query_file: ArrayLike | dict[str, ArrayLike] | None = None,
    qrels: Qrels | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Swap:
    """Trade vectors between near rows of unlike class, so that they tell nothing of `concepts`.

    Args:
        x: The (n, d) rows to release.
        concepts: One array of labels, or a mapping from names to arrays. None and NaN are
            predicted, and then nothing is proved.
        key: A secret of 16 bytes or more. By default it comes from the operating system.
        preserve: Rows trade only with rows that have the same values of these.
        tasks: Rows prefer partners that have the same values of these.
        groups: Equal for the rows of one person. Nothing is proved then.
        ids: The rows' ids, for `qrels` and to check that they do not tell a concept.
        max_leakage: Leave rows alone up to this bound, or gate on the measured leakage.
        attacker_labels, query_file, qrels, seed, device: As for `audit`.

    Returns:
        An object with `vectors`, `own_vector`, `concepts`, `search` and `to_dict()`.

    Example:
        >>> result = kram_cli.swap(x, {"gender": gender})
        >>> result.vectors.shape, result.concepts[0].bound
        ((2000, 16), 0.0)
    """
    from kram_cli.measure.space import VectorSpace
    from kram_cli.swapping.permutation import checked_key
    from kram_cli.workflows.swapping import Swapper

    criteria = Criteria.of(max_leakage, attacker_labels, default=0)
    rows = as_dataset(x, {} if concepts is None else concepts, tasks, groups, by=preserve, ids=ids)
    space, whole = VectorSpace.of(rows.vectors), [(len(rows), lambda: rows.vectors)]
    swapper = Swapper(rows, space, whole, criteria, checked_key(key), seed=seed, device=str(device))
    result, sources = swapper.swap(as_queries(query_file, qrels))
    for warning in result.warnings:
        warnings.warn(without_flags(warning), stacklevel=3)
    return replace(result, vectors=rows.vectors[sources])
