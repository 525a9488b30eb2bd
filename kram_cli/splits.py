"""Splits that keep each group, and the copies of each record, on one side."""

from __future__ import annotations

import numpy as np

from kram_cli.errors import KramError
from kram_cli.rowhash import row_hashes

MANY_HOLDERS = 10
_COMMON_SHARE = 0.01


def numbered(values: np.ndarray) -> np.ndarray:
    """(n,) codes from 0, equal where the values are equal."""
    values = np.asarray(values)
    return np.unique(values.astype(str) if values.dtype == object else values, False, True)[1]


def copies(x: np.ndarray) -> np.ndarray:
    """(n,) codes from 0, equal for identical rows."""
    return numbered(row_hashes(x))


def holders(copies: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """(n,) how many groups, or without groups how many rows, hold each row's vector."""
    if groups is None:
        return np.bincount(copies)[copies]
    pairs = np.unique(copies.astype(np.int64) * len(copies) + numbered(groups))
    return np.bincount(pairs // len(copies))[copies]


def common(copies: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """(n,) True where a vector is a value that recurs, such as all zeros, and not a copied record.

    Keeping such rows together would hide from every probe what any attacker sees at once.
    """
    if not len(copies):
        return np.zeros(0, bool)
    often = np.bincount(copies)[copies] >= _COMMON_SHARE * len(copies)
    return often & (holders(copies, groups) >= MANY_HOLDERS)


def parted(copies: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`copies`, with a code of its own for each row that is True in `rows`."""
    return numbered(np.where(rows, copies.max(initial=0) + 1 + np.arange(len(copies)), copies))


def units(x: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """(n,) codes from 0, equal for rows that no split may part."""
    check_groups(groups, len(x))
    codes = copies(x)
    return link(parted(codes, common(codes, groups)), groups)


def check_groups(groups: np.ndarray | None, rows: int) -> None:
    if groups is not None and np.shape(groups) != (rows,):
        raise KramError(f"groups has shape {np.shape(groups)}. Give one for each of {rows:,} rows.")


def link(copies: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """(n,) codes from 0 of the units: rows that a chain of shared groups or `copies` joins."""
    if groups is None:
        return copies
    from scipy.sparse import coo_array  # slow to import, and most fits have no groups
    from scipy.sparse.csgraph import connected_components

    n = len(copies)
    graph = coo_array((np.ones(n, bool), (copies, n + numbered(groups))), shape=(2 * n, 2 * n))
    return numbered(connected_components(graph, directed=False)[1][copies])


def _queue(
    units: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, its unit's place in a queue of all units, and in that of its own stratum.

    Units queue by stratum, then by size, then at random, so every k-th one is a balanced sample.
    A unit that spans strata goes with the rarest.
    """
    units, strata = numbered(units), numbered(strata)
    rarity = np.bincount(strata).argsort(kind="stable").argsort()[strata]
    sizes = np.bincount(units)
    stratum = np.full(len(sizes), len(strata))
    np.minimum.at(stratum, units, rarity)
    order = np.lexsort((rng.random(len(sizes)), sizes, stratum))
    place = order.argsort()
    return place[units], (place - np.searchsorted(stratum[order], stratum))[units]


def deal(units: np.ndarray, strata: np.ndarray, parts: int, rng: np.random.Generator) -> np.ndarray:
    """(n,) the part, from 0 to parts - 1, of each row."""
    return _queue(units, strata, rng)[0] % parts


def skim(units: np.ndarray, strata: np.ndarray, step: int, rng: np.random.Generator) -> np.ndarray:
    """(n,) True for one unit in `step`, and for at least one of every stratum."""
    return _queue(units, strata, rng)[1] % step == 0


def holdout(
    x: np.ndarray,
    fraction: float,
    *,
    groups: np.ndarray | None = None,
    strata: np.ndarray | None = None,
    seed: int = 0,
) -> np.ndarray:
    """(n,) True for about `fraction` of the rows, in proportion from each stratum."""
    rng = np.random.default_rng(seed)
    # Units are named by their first row, not their hash, so that rescaling x keeps the split.
    _, first, unit = np.unique(units(x, groups), return_index=True, return_inverse=True)
    return _hold_units(first[unit], fraction, strata, rng)


def _hold_units(
    units: np.ndarray, fraction: float, strata: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    held = np.zeros(len(units), bool)
    # A larger unit would swamp the held-out rows.
    fits = np.bincount(units)[units] <= max(fraction * len(units), 1)
    if not fits.any():
        fits[:] = len(units) > 0 and units.max() > 0
    if fits.any():
        strata = np.zeros(len(units), int) if strata is None else np.asarray(strata)
        place, _ = _queue(units[fits], strata[fits], rng)
        share = min(fraction / fits.mean(), max(fraction, 0.5))
        start = place * share + rng.random()
        held[fits] = np.floor(start + share) > np.floor(start)
    return held
