"""Splits and samples that keep each group, and the copies of each record, on one side.

A unit is a set of rows that no split may separate. It counts as one independent observation.
"""

from collections.abc import Sequence

import numpy as np

from kram_cli.data.concepts import Concept

MANY_HOLDERS = 10
_COMMON_SHARE = 0.01


def factorize(values: np.ndarray) -> np.ndarray:
    """Return (n,) codes from 0, equal where the values are equal."""
    values = np.asarray(values)
    sortable = values.astype(str) if values.dtype == object else values
    return np.unique(sortable, return_inverse=True)[1]


def components(edges: np.ndarray, count: int) -> np.ndarray:
    """Return the connected component of each node of a graph with these (2, m) edges."""
    from scipy.sparse import coo_array  # slow to import, and most fits need no graph
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def link(codes: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return (n,) codes from 0, equal for rows that a chain of equal `codes` or `groups` joins."""
    codes = factorize(codes)
    if groups is None:
        return codes
    n = len(codes)
    return factorize(components(np.stack([codes, n + factorize(groups)]), 2 * n)[codes])


def separate(codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `codes`, with a code of its own for each row that is True in `rows`."""
    return factorize(np.where(rows, codes.max(initial=0) + 1 + np.arange(len(codes)), codes))


def holders(records: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return how many groups, or without groups how many rows, hold each row's vector."""
    records = factorize(records)
    if groups is None:
        return np.bincount(records)[records]
    pairs = np.unique(records.astype(np.int64) * len(records) + factorize(groups))
    return np.bincount(pairs // len(records))[records]


def common(records: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Return True where many hold the vector and it is a large share of the rows, as zeros may be.

    Keeping such rows together would hide from every probe what any attacker sees at once.
    """
    if not len(records):
        return np.zeros(0, bool)
    often = holders(records, None) >= _COMMON_SHARE * len(records)
    return often & (holders(records, groups) >= MANY_HOLDERS)


def mixed(
    records: np.ndarray, groups: np.ndarray | None, concepts: Sequence[Concept]
) -> np.ndarray:
    """Return True where many hold the vector with different labels, so it is not one record."""
    records = factorize(records)
    differ = np.zeros(len(records), bool)
    for concept in concepts:
        rows = np.flatnonzero(concept.labelled)
        values = np.column_stack([concept.values])[rows]
        _, first, record = np.unique(records[rows], return_index=True, return_inverse=True)
        unlike_the_first = (values != values[first[record]]).any(1)
        differ |= np.isin(records, records[rows[unlike_the_first]])
    return differ & (holders(records, groups) >= MANY_HOLDERS)


def units(
    records: np.ndarray, groups: np.ndarray | None, concepts: Sequence[Concept] = ()
) -> np.ndarray:
    """Return codes from 0 that keep each group whole, and each record not `common` or `mixed`."""
    recurring = common(records, groups) | mixed(records, groups, concepts)
    return link(separate(records, recurring), groups)


def _order(
    units: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rank of each row's unit among all units, and among those of its stratum.

    Units are sorted by stratum, then by size, then at random, so every k-th one is a balanced
    sample. A unit that spans strata goes with the rarest.
    """
    units = factorize(units)
    strata = factorize(strata)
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
    """Return the stratified fold of each row, from 0 to count - 1."""
    return _order(units, strata, rng)[0] % count


def every_nth(
    units: np.ndarray, strata: np.ndarray, step: int, rng: np.random.Generator
) -> np.ndarray:
    """Return True for one unit in `step`, and for at least one of every stratum."""
    return _order(units, strata, rng)[1] % step == 0


def holdout(
    units: np.ndarray, fraction: float, strata: np.ndarray | None = None, seed: int = 0
) -> np.ndarray:
    """Return True for about `fraction` of the rows, in proportion from each stratum."""
    rng = np.random.default_rng(seed)
    held = np.zeros(len(units), bool)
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


def draws(rows: int, seed: int, together: np.ndarray | None, most: int) -> np.ndarray:
    """Return a uniform number for each row.

    Rows with one code from 0 get nearly the same number, in parts of at most `most` rows.
    """
    rng = np.random.default_rng(seed)
    own = rng.random(rows)
    if together is None:
        return own
    order = together.argsort(kind="stable")
    earlier = np.empty(rows, np.int64)
    earlier[order] = np.arange(rows) - together[order].searchsorted(together[order])
    cluster = np.unique(together * rows + earlier // most, return_inverse=True)[1]
    return np.where(together < 0, own, rng.random(rows)[cluster] + own / 2**30)


def sample(labelled: np.ndarray, draws: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending indexes of `size` rows, and whether each is in each concept's sample.

    `labelled` is (rows, concepts). Each concept gets its labelled rows with the lowest draws, in
    equal numbers as far as it has them, and rows with no label fill any room that is left. A row
    that was chosen for another concept's sake is not in this one's sample.
    """
    order = draws.argsort(kind="stable")
    known = labelled[order]
    ranks = np.where(known, known.cumsum(0) - 1, len(order) + np.arange(len(order))[:, None])
    by_rank = ranks.min(1, initial=2 * len(order)).argsort(kind="stable")
    chosen = by_rank[:size][order[by_rank[:size]].argsort()]
    first_left_out = ranks[by_rank[size:]].min(0, initial=len(order))
    return order[chosen], known[chosen] & (ranks[chosen] < first_left_out)
