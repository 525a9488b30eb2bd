"""Splits that keep each group, and the copies of each record, on one side.

A unit is a set of rows that no split may separate. It counts as one independent observation.
"""

from collections.abc import Sequence

import numpy as np

from kram_cli.data.concepts import Concept

MANY_HOLDERS = 10
_COMMON_SHARE = 0.01


def factorize(values: np.ndarray) -> np.ndarray:
    """(n,) codes from 0, equal where the values are equal."""
    values = np.asarray(values)
    return np.unique(values.astype(str) if values.dtype == object else values, False, True)[1]


def combined(columns: Sequence[np.ndarray]) -> np.ndarray:
    """(n,) codes from 0, equal where the codes of every column are equal."""
    codes = factorize(columns[0])
    for column in columns[1:]:
        codes = factorize(codes * len(codes) + factorize(column))
    return codes


def components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """(count,) the connected component of each node of a graph with these edges."""
    from scipy.sparse import coo_array  # slow to import, and most fits need no graph
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def link(codes: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """(n,) codes from 0, equal for rows that a chain of equal `codes` or `groups` joins."""
    codes, n = factorize(codes), len(codes)
    if groups is None:
        return codes
    return factorize(components(codes, n + factorize(groups), 2 * n)[codes])


def separate(codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`codes`, with a code of its own for each row that is True in `rows`."""
    return factorize(np.where(rows, codes.max(initial=0) + 1 + np.arange(len(codes)), codes))


def holders(records: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """(n,) how many groups, or without groups how many rows, hold each row's vector."""
    records = factorize(records)
    if groups is None:
        return np.bincount(records)[records]
    pairs = np.unique(records.astype(np.int64) * len(records) + factorize(groups))
    return np.bincount(pairs // len(records))[records]


def common(records: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """(n,) True where many hold the vector and it is a large share of the rows, as zeros may be.

    Keeping such rows together would hide from every probe what any attacker sees at once.
    """
    if not len(records):
        return np.zeros(0, bool)
    often = holders(records, None) >= _COMMON_SHARE * len(records)
    return often & (holders(records, groups) >= MANY_HOLDERS)


def mixed(
    records: np.ndarray, groups: np.ndarray | None, concepts: Sequence[Concept]
) -> np.ndarray:
    """(n,) True where many hold the vector with different labels, so it is not one record."""
    records, differ = factorize(records), np.zeros(len(records), bool)
    for concept in concepts:
        rows = np.flatnonzero(concept.labelled)
        values, last = np.column_stack([concept.values])[rows], np.zeros(len(records), int)
        last[records[rows]] = np.arange(len(rows))
        differ |= np.isin(records, records[rows][(values != values[last[records[rows]]]).any(1)])
    return differ & (holders(records, groups) >= MANY_HOLDERS)


def units(
    records: np.ndarray, groups: np.ndarray | None, concepts: Sequence[Concept] = ()
) -> np.ndarray:
    """(n,) codes from 0. A group, and a record that is not `common` or `mixed`, stay whole."""
    recurring = common(records, groups) | mixed(records, groups, concepts)
    return link(separate(records, recurring), groups)


def _order(
    units: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the rank of its unit among all units, and among those of its stratum.

    Units are sorted by stratum, then by size, then at random, so every k-th one is a balanced
    sample. A unit that spans strata goes with the rarest.
    """
    units, strata = factorize(units), factorize(strata)
    rarity = np.bincount(strata).argsort(kind="stable").argsort()[strata]
    sizes = np.bincount(units)
    stratum = np.full(len(sizes), len(strata))
    np.minimum.at(stratum, units, rarity)
    order = np.lexsort((rng.random(len(sizes)), sizes, stratum))
    rank = order.argsort()
    return rank[units], (rank - np.searchsorted(stratum[order], stratum))[units]


def folds(
    units: np.ndarray, strata: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """(n,) the stratified fold of each row, from 0 to count - 1."""
    return _order(units, strata, rng)[0] % count


def every_nth(
    units: np.ndarray, strata: np.ndarray, step: int, rng: np.random.Generator
) -> np.ndarray:
    """(n,) True for one unit in `step`, and for at least one of every stratum."""
    return _order(units, strata, rng)[1] % step == 0


def holdout(
    units: np.ndarray, fraction: float, strata: np.ndarray | None = None, seed: int = 0
) -> np.ndarray:
    """(n,) True for about `fraction` of the rows, in proportion from each stratum."""
    rng, held = np.random.default_rng(seed), np.zeros(len(units), bool)
    # Units are named by their first row, not by a hash, so that rescaling x keeps the split.
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    units = first[unit]
    # A larger unit would be most of the held-out rows.
    fits = np.bincount(units)[units] <= max(fraction * len(units), 1)
    if not fits.any():
        fits[:] = len(first) > 1
    if fits.any():
        strata = np.zeros(len(units), int) if strata is None else np.asarray(strata)
        rank, _ = _order(units[fits], strata[fits], rng)
        share = min(fraction / fits.mean(), max(fraction, 0.5))
        start = rank * share + rng.random()
        held[fits] = np.floor(start + share) > np.floor(start)
    return held
