"""Whether the projection from few labels covers what an audit with many finds, on erased rows.

    python benchmarks/projection.py DATA [NAME...]

Each eraser is fitted on a set's first half. The second half is audited whole, and then in parts,
each of which is projected to the whole's size.
"""

import argparse

import numpy as np
import sets

from kram_cli.data import splits
from kram_cli.measure.leakage import Setting, measure_leakage
from kram_cli.measure.options import JudgeOptions

STRENGTHS = (0.25, 0.5, 1.0)
PARTS = 8
QUICK = JudgeOptions(effort="quick")


def rows_of(data_set: sets.DataSet, audited: int) -> list[list[str]]:
    train, fresh = (data_set.load(half) for half in ("fit", "fresh"))
    (concept,), units = fresh.concepts, fresh.units
    part = splits.folds(units, 0 * units, PARTS, np.random.default_rng(0))
    default, rows = sets.trainer(train, "kram"), []
    for strength in (None, *STRENGTHS):
        eraser = default.at(strength) if strength else sets.trainer(train, "leace").eraser()
        z = eraser.transform(fresh.vectors)
        truth = measure_leakage(z, concept, Setting(1, QUICK, groups=units)).leakage
        projecting = JudgeOptions(effort="quick", attacker_labels=len(z))
        few = [
            measure_leakage(z[own], concept.take(own), Setting(1, projecting, groups=units[own]))
            for own in (part == index for index in range(audited))
        ]
        points = [found.at(len(z)) for found in few]
        means = [np.mean([each.leakage for each in found]) for found in (few, points)]
        upper = np.mean([point.interval[1] for point in points])
        covered = sum(point.interval[1] >= truth for point in points)
        name = f"strength {strength:g}" if strength else "leace"
        figures = (f"{value:.2f}" for value in (*means, upper, truth))
        rows.append([data_set.name, name, *figures, f"{covered} of {audited}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_arguments(parser)
    parser.add_argument("--parts", type=int, default=4, help=f"how many of the {PARTS} to audit")
    options = parser.parse_args()
    rows = [row for each in sets.chosen(options) for row in rows_of(each, options.parts)]
    headers = [
        "set",
        "eraser",
        "an eighth",
        "projected",
        "its upper bound",
        "all rows",
        "upper covers it",
    ]
    print(sets.markdown(headers, rows))


if __name__ == "__main__":
    main()
