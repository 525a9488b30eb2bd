"""Whether the values that two tables share show their rows to be in one order.

Shuffled labels hide any concept, so an audit of them would pass. Any column may tell, whatever its
name or type. The care is in not taking two columns for one because both hold small numbers.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import product

import numpy as np

from kram_cli.io.sketches import Sketch

_ID_NAME = re.compile(r"(?:.*[\W_])?(?i:id|uid|uuid|guid|key)|.*[a-z]I[dD]")
_INDEX_NAME = re.compile(r"column1|unnamed0|indexlevel0|index|idx|row(id|num|number|names?|index)?")
_SEVERAL = 8
"""With this many distinct values, two columns do not have the same counts of each by luck."""


@dataclass(frozen=True)
class Link:
    """A column of each table, and how far their values and their rows agree."""

    ours: Sketch
    theirs: Sketch
    shared: float
    """The share of values that both have, in any order."""
    moved: np.ndarray
    """Some rows of the first whose value is elsewhere in the second."""
    agreement: float
    """Cohen's kappa, row by row: 1 in the same order, and 0 in a random one."""

    @classmethod
    def between(cls, ours: Sketch, theirs: Sketch) -> Link:
        _, a, b = np.intersect1d(ours.values, theirs.values, True, True)
        top = min(ours.ceiling, theirs.ceiling)
        sizes = [each.counts[each.values <= top].sum() for each in (ours, theirs)]
        # Under one name, a column that is partly empty is still the same column.
        size = min(sizes) if _same_name(ours, theirs) else max(sizes)
        shared = np.minimum(ours.counts[a], theirs.counts[b]).sum() / max(size, 1)
        moved = (ours.counts[a] == theirs.counts[b]) & (ours.first_rows[a] != theirs.first_rows[b])
        both = (ours.spots > 0) & (theirs.spots > 0)
        x, y = ours.spots[both], theirs.spots[both]
        ordered = np.sort(y)
        chance = (ordered.searchsorted(x, "right") - ordered.searchsorted(x)).sum() / max(len(x), 1)
        agreement = ((x == y).sum() - chance) / max(len(x) - chance, 1e-9)
        return cls(ours, theirs, shared, ours.first_rows[a][moved], agreement)

    @property
    def same_name(self) -> bool:
        return _same_name(self.ours, self.theirs)

    @property
    def named_id(self) -> bool:
        plain = not (self.ours.form or self.theirs.form)
        return plain and self.same_name and _is_id(self.ours)

    @property
    def distinct_share(self) -> float:
        return min(self.ours.distinct_share, self.theirs.distinct_share)

    @property
    def agrees(self) -> bool:
        return self.agreement > 0.99 and not self.conflicts

    @property
    def proves(self) -> bool:
        """Ids in ascending order prove nothing: they may have been numbered after a shuffle."""
        telling = self.distinct_share > 0.9 and len(self.ours.values) >= _SEVERAL
        return self.agrees and telling and self.shared > 0.9 and not self.ours.ascending

    @property
    def conflicts(self) -> bool:
        """The two are one column, in two orders."""
        ours, theirs = self.ours, self.theirs
        words, distinct = ours.words and theirs.words, min(len(ours.values), len(theirs.values))
        if self.named_id and len(self.moved):
            return True
        if ours.content == theirs.content:
            if distinct >= _SEVERAL and self.distinct_share >= 0.5:
                return ours.sequence != theirs.sequence
            # Ten folds and ten balanced classes have the same counts by design.
            many = distinct >= _SEVERAL * (1 if np.ptp(ours.counts) else 2)
            # A few corrected labels may leave the counts of the classes as they were.
            return (words or self.same_name or many) and self.agreement < 0.9
        if ours.ascending and theirs.ascending and not words:
            return False  # row numbers from 0 and from 1
        if distinct >= _SEVERAL and self.distinct_share >= 0.5:
            small = not words and min(ours.greatest, theirs.greatest) < 100 * ours.filled
            needed = 0.5 if self.distinct_share >= 0.9 and not small else 0.9
            return self.shared >= needed and len(self.moved) > 0
        if self.same_name and (words or self.named_id):
            return self.shared >= 0.9 and self.agreement < 0.2
        # Unrelated draws of values that have under 50 rows each share at most 92% of them.
        repeated_ids = distinct >= 2 * _SEVERAL and self.distinct_share >= 1 / 50
        return repeated_ids and self.shared >= 0.98 and self.agreement < 0.2


@dataclass(frozen=True)
class Order:
    conflict: Link | None
    """The column that best shows another order."""
    confirmed: bool
    """Some id agrees, row by row."""
    stranger: Link | None
    """Ids under one name whose values differ."""
    shuffled: tuple[Sketch | None, Sketch | None]
    """On each side, row numbers that are out of order and that the other side has nothing on."""


def compare(ours: list[Sketch], theirs: list[Sketch]) -> Order:
    links = [Link.between(a, b) for a, b in product(ours, theirs) if _comparable(a, b)]
    if any(link.proves for link in links):
        return Order(None, True, None, (None, None))
    # A column that agrees with one is not the twin of another, as `id` is not of `parent_id`.
    agreeing = [
        link
        for link in links
        if link.agrees and (link.same_name or link.ours.words or not link.ours.ascending)
    ]
    taken = {link.ours.column for link in agreeing}, {link.theirs.column for link in agreeing}
    conflicts = [
        link
        for link in links
        if link.conflicts
        and (link.same_name or not (link.ours.column in taken[0] or link.theirs.column in taken[1]))
    ]
    confirmed = any(link.distinct_share > 0.9 and not is_index(link.ours) for link in agreeing)
    return Order(
        max(conflicts, key=_usefulness, default=None),
        confirmed,
        next((link for link in links if link.named_id and link.agreement < 0.99), None),
        (None, None) if confirmed else (_shuffled(ours), _shuffled(theirs)),
    )


def is_index(sketch: Sketch) -> bool:
    """Named as pandas, R or a service names row numbers."""
    return bool(_INDEX_NAME.fullmatch(sketch.name))


def _is_id(sketch: Sketch) -> bool:
    return bool(_ID_NAME.fullmatch(sketch.column))


def _same_name(ours: Sketch, theirs: Sketch) -> bool:
    return ours.name == theirs.name or (is_index(ours) and is_index(theirs))


def _comparable(ours: Sketch, theirs: Sketch) -> bool:
    """Cheap, as there may be many pairs. A form can make a few classes look like any others."""
    if any(each.form and each.distinct_share < 1 / 50 for each in (ours, theirs)):
        return False
    if ours.content == theirs.content or _same_name(ours, theirs):
        return True
    return ours.whole and theirs.whole and min(len(ours.values), len(theirs.values)) >= _SEVERAL


def _usefulness(link: Link) -> tuple[bool, float, bool]:
    """As the column to give to --id."""
    return not (link.ours.form or link.theirs.form), link.distinct_share, link.same_name


def _shuffled(sketches: list[Sketch]) -> Sketch | None:
    """A column that numbers the rows from 0 or 1, in another order than theirs."""
    found = [
        each
        for each in sketches
        if (is_index(each) or _is_id(each))
        and each.whole
        and not (each.words or each.ascending)
        and each.distinct_share == 1
        and each.least in (0, 1)
        and each.greatest - each.least + 1 == each.filled >= _SEVERAL
    ]
    return max(found, key=is_index, default=None)
