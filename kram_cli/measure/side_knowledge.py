"""Attackers who know more than one row: which rows share a group, or which subgroup a row is in.

Each is an audit of other rows or features, with the main audit's predictions as one more.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_SUBGROUPS
from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.measure import probes
from kram_cli.measure.leakage import measure_leakage
from kram_cli.measure.results import Leakage, Point, Pooled, Subgroup
from kram_cli.measure.verdict import decide, worst

NO_VALUE = "(no value)"


def with_pooling(
    found: Leakage, x: np.ndarray, concept: Concept, groups: np.ndarray, gating: bool, **how: Any
) -> Leakage:
    """A group with one label is read from its mean, and any other from its rows less their mean."""
    if not found.blend:
        return found
    groups, hints = splits.factorize(groups), _hints(found, len(x))
    sizes, rows = np.bincount(groups), np.flatnonzero(concept.labelled)
    averaging = csr_array((np.float32(1 / sizes[groups]), (groups, np.arange(len(x)))))
    means, mean_hints = averaging @ x, averaging @ hints
    leader = np.full(len(sizes), -1)
    leader[groups[rows]] = rows
    values = concept.values.reshape(len(x), -1)
    varied = np.isin(groups, groups[rows][(values[rows] != values[leader[groups[rows]]]).any(1)])
    alike, unlike = rows[~varied[rows] & (sizes[groups[rows]] > 1)], rows[varied[rows]]
    how = how | {"limit": found.limit, "quick": True, "careful": gating}
    parts = [(len(rows) - len(alike) - len(unlike), found)]
    if len(some := np.unique(groups[alike])):
        more = {"hints": mean_hints[some], "attacker_labels": _share(found, len(some))}
        parts += [
            (len(alike), measure_leakage(means[some], concept.take(leader[some]), **how, **more))
        ]
    if len(own := groups[unlike]):
        more = {"hints": np.hstack([hints[unlike], mean_hints[own]]), "groups": own}
        more["attacker_labels"] = _share(found, len(unlike))
        residuals = x[unlike] - means[own]
        parts += [(len(unlike), measure_leakage(residuals, concept.take(unlike), **how, **more))]

    def overall(point: Callable[[Leakage], Leakage | Point]) -> list[float]:
        """Each part's figures by its share of the rows. Pooling can only help the attacker."""
        each = np.array([(p.leakage, *p.interval) for p in map(point, (r for _, r in parts))])
        return np.maximum(np.average(each, 0, [size for size, _ in parts]), each[0]).tolist()

    leakage, low, high = overall(lambda result: result)
    _, *judged = overall(lambda result: result.at(result.attacker_labels))
    verdict = worst([found.verdict, decide((judged[0], judged[1]), found.limit)])
    pooled = Pooled(int((leader >= 0).sum()), leakage, (low, high), verdict)
    return replace(found, pooled=pooled, verdict=verdict if gating else found.verdict)


def check_subgroups(columns: Sequence[Concept], concepts: Sequence[Concept]) -> None:
    for column in columns:
        if len(column.levels) > MAX_SUBGROUPS:
            raise KramError(
                f"--by {column.name} has {len(column.levels):,} values and the limit is "
                f"{MAX_SUBGROUPS}. Merge them, or cut a number into bands."
            )
        if all(concept.columns == column.columns for concept in concepts):
            raise KramError(f"{column.name!r} is both the concept and --by. Name another column.")


def with_subgroups(
    found: Leakage,
    x: np.ndarray,
    concept: Concept,
    columns: Sequence[Concept],
    groups: np.ndarray | None,
    records: np.ndarray | None,
    **how: Any,
) -> Leakage:
    """Probes learn within each value, where the concept may be written in another way."""
    if not found.blend:
        return found
    hints, subgroups = _hints(found, len(x)), sum(len(column.levels) for column in columns)

    def within(column: Concept) -> Iterator[Subgroup]:
        for code in np.unique(column.values[concept.labelled]):
            rows = np.flatnonzero((column.values == code) & concept.labelled)
            named = (column.name, (*column.levels, NO_VALUE)[code], len(rows))
            labels = concept.take(rows)
            if (labels.values == labels.values[0]).all():
                yield Subgroup(*named, None, None, None)
                continue
            each = measure_leakage(
                x[rows], labels, limit=found.limit, attacker_labels=_share(found, len(rows)),
                groups=None if groups is None else groups[rows],
                records=None if records is None else splits.factorize(records[rows]),
                hints=hints[rows], subgroups=subgroups, only=probes.FULL, **how,
            )  # fmt: skip
            yield Subgroup(*named, each.leakage, each.interval, each.verdict)

    by = tuple(subgroup for column in columns for subgroup in within(column))
    verdict = worst([found.verdict, *(each.verdict for each in by if each.verdict)])
    return replace(found, by=by, verdict=verdict)


def _hints(found: Leakage, rows: int) -> np.ndarray:
    assert found.blend
    hints = np.zeros((rows, found.blend.predictions.shape[1]), np.float32)
    hints[found.blend.rows] = found.blend.predictions
    return hints


def _share(found: Leakage, rows: int) -> int:
    """The attacker's labels among so many of the labelled rows."""
    return found.attacker_labels * rows // found.labelled_rows
