"""Attackers who know more than one row: which rows share a group, or which subgroup a row is in.

Each is an audit of other rows or features, with the main audit's predictions as one more feature.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from kram_cli.core.errors import KramError
from kram_cli.core.limits import MAX_SUBGROUPS
from kram_cli.data import splits
from kram_cli.data.concepts import Concept
from kram_cli.measure.leakage import Setting, measure_leakage
from kram_cli.measure.results import Leakage, Pooled, Subgroup
from kram_cli.measure.verdict import decide, worst
from kram_cli.measure.views import Views

NO_VALUE = "(no value)"


def pooled_leakage(
    found: Leakage, x: np.ndarray, concept: Concept, groups: np.ndarray, setting: Setting
) -> Pooled:
    """Return the leakage to an attacker who pools the rows of each group.

    A group with one label is read from its mean and from how far its rows lie apart. Any other is
    read from its rows less their mean. Lone rows leak as before.
    """
    groups, hints = splits.factorize(groups), _predictions(found)
    sizes, rows = np.bincount(groups), np.flatnonzero(concept.labelled)
    averaging = csr_array((np.float32(1 / sizes[groups]), (groups, np.arange(len(x)))))
    means, mean_hints = averaging @ x, averaging @ hints
    leader = np.full(len(sizes), -1)
    leader[groups[rows]] = rows
    values = concept.values.reshape(len(x), -1)
    varied = np.isin(groups, groups[rows][(values[rows] != values[leader[groups[rows]]]).any(1)])
    alike, unlike = rows[~varied[rows] & (sizes[groups[rows]] > 1)], rows[varied[rows]]
    parts = [(len(rows) - len(alike) - len(unlike), found)]
    if len(some := np.unique(groups[alike])):
        scaled = Views(x).scaled
        variances = (averaging @ (scaled - (averaging @ scaled)[groups]) ** 2)[some]
        spreads = np.sqrt(variances * np.float32(sizes / (sizes - 1).clip(1))[some, None])
        side = {
            "single-rows": mean_hints[some],
            "spread": np.linalg.norm(spreads, axis=1, keepdims=True),
            "spread-by-coordinate": spreads,
        }
        within = replace(_for_part(setting, found, len(some)), side=side)
        parts.append((len(alike), measure_leakage(means[some], concept.take(leader[some]), within)))
    if len(own := groups[unlike]):
        side = {"single-rows": np.hstack([hints[unlike], mean_hints[own]])}
        within = replace(_for_part(setting, found, len(unlike)), side=side, groups=own)
        residuals = x[unlike] - means[own]
        parts.append((len(unlike), measure_leakage(residuals, concept.take(unlike), within)))

    def overall(projected: bool) -> list[float]:
        """Weigh each part's figures by its rows. Pooling can only help the attacker."""
        points = [part.at(part.attacker_labels if projected else 0) for _, part in parts]
        figures = np.array([(point.leakage, *point.interval) for point in points])
        mean = np.average(figures, 0, [size for size, _ in parts])
        return list(np.maximum(mean, figures[0]).tolist())

    leakage, low, high = overall(projected=False)
    judged = overall(setting.by_interval)
    blocked = overall(projected=True)[0] > found.limit
    blocked |= any(part.is_exposed or part.is_diluted for _, part in parts)
    verdict = worst([found.verdict, decide((judged[1], judged[2]), found.limit, blocked)])
    return Pooled(int((leader >= 0).sum()), leakage, (low, high), verdict)


def check_subgroups(columns: Sequence[Concept], concepts: Sequence[Concept]) -> None:
    for column in columns:
        if len(column.levels) > MAX_SUBGROUPS:
            raise KramError(
                f"--by {column.name} has {len(column.levels):,} values and the limit is "
                f"{MAX_SUBGROUPS}. Merge them, or cut a number into bands."
            )
        if all(concept.columns == column.columns for concept in concepts):
            raise KramError(f"{column.name!r} is both the concept and --by. Name another column.")


def subgroups(
    found: Leakage, x: np.ndarray, concept: Concept, columns: Sequence[Concept], setting: Setting
) -> Iterator[Subgroup]:
    """Probe within each value of the columns, where the concept may be written in another way."""
    hints, count = _predictions(found), sum(len(column.levels) for column in columns)
    for column in columns:
        for code in np.unique(column.values[concept.labelled]):
            rows = np.flatnonzero((column.values == code) & concept.labelled)
            value, labels = (*column.levels, NO_VALUE)[code], concept.take(rows)
            if (labels.values == labels.values[0]).all():
                yield Subgroup(column.name, value, len(rows), None, None, None)
                continue
            within = replace(
                _for_part(setting, found, len(rows)),
                groups=None if setting.groups is None else setting.groups[rows],
                records=None
                if setting.records is None
                else splits.factorize(setting.records[rows]),
                side={"all-rows": hints[rows]},
                subgroups=count,
            )
            each = measure_leakage(x[rows], labels, within)
            yield Subgroup(column.name, value, len(rows), each.leakage, each.interval, each.verdict)


def _predictions(found: Leakage) -> np.ndarray:
    assert found.blend
    predictions = np.zeros((found.rows, found.blend.predictions.shape[1]), np.float32)
    predictions[found.blend.rows] = found.blend.predictions
    return predictions


def _for_part(setting: Setting, found: Leakage, rows: int) -> Setting:
    """Return the setting for so many of the labelled rows, with the attacker's share of labels."""
    labels = found.attacker_labels * rows // found.labelled_rows
    options = replace(setting.options, attacker_labels=labels, every_class=False)
    return Setting(setting.limit, options, setting.by_interval)
