"""Leakage against recall with raw queries, for the default and the other choices.

    python benchmarks/tradeoff.py DATA [NAME...] --picture docs/tradeoff.png

Each eraser is fitted on a set's first half. The second half is erased, audited, and searched by
1,000 raw rows of the first half. The default is `fit` with no options, which holds out a fifth of
its rows and chooses a strength. The other erasers train on every row.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import sets

import kram_cli
from kram_cli.core.criteria import Criteria
from kram_cli.data.dataset import Dataset
from kram_cli.measure.judging import judge
from kram_cli.measure.options import JudgeOptions
from kram_cli.measure.search import Queries, Search
from kram_cli.measure.space import VectorSpace

STRENGTHS = (0.5, 1.0, 1.5)
OTHERS = {
    "untouched": ("o", "#8a9099"),
    "leace": ("s", "#d55e00"),
    "kram-paper": ("^", "#009e73"),
    "certified": ("D", "#6a3d9a"),
    "default": ("*", "#0072b2"),
}
CELLS = 32
QUERIES = 1000


def versions(train: Dataset, fresh: Dataset) -> Iterator[tuple[str | float, np.ndarray]]:
    """Yield the fresh vectors under each choice by its name, and under each strength."""
    x = fresh.vectors
    yield "untouched", x
    for method in ("leace", "kram-paper"):
        yield method, sets.trainer(train, method).eraser().transform(x)
    yield "certified", sets.trainer(train, "certified", cells=CELLS).eraser().transform(x)
    (concept,) = train.concepts
    eraser = kram_cli.fit(train.vectors, {f"c:{concept.kind}": concept.values}, groups=train.groups)
    print("the default chose", eraser.info["settings"]["strength"], file=sys.stderr)
    yield "default", eraser.transform(x)
    trainer = sets.trainer(train, "kram")
    for strength in STRENGTHS:
        yield strength, trainer.at(strength).transform(x)


def measure(data_set: sets.DataSet) -> dict[str | float, tuple[float, float, float]]:
    """Return the recall, the leakage and the recall in the top hundred of each version."""
    train = data_set.load("fit")
    fresh = replace(data_set.load("fresh"), tasks=()).with_records()
    search = Search(VectorSpace.of(fresh.vectors), Queries(train.vectors[:QUERIES]))
    points = {}
    for key, z in versions(train, fresh):
        found = search.of(VectorSpace.of(z)).raw_queries
        leakage = judge(z, fresh, fresh.concepts[0], Criteria(), JudgeOptions()).leakage
        points[key] = found.recall, leakage, found.recall_in_100
        print(data_set.name, key, *points[key], file=sys.stderr, flush=True)
    return points


def draw(results: dict[str, dict], path: str) -> None:
    size = (3.4 * len(results), 3.4)
    figure, axes = plt.subplots(1, len(results), figsize=size, squeeze=False, layout="constrained")
    for axis, (name, points) in zip(axes.flat, results.items(), strict=False):
        line = np.array([points[strength][:2] for strength in STRENGTHS])
        axis.plot(*line.T, "o-", c="#0072b2", label="kram, by strength")
        for strength, place in zip(STRENGTHS, line, strict=True):
            where = {"xytext": (6, -9), "textcoords": "offset points"}
            axis.annotate(f"{strength:g}", place, fontsize=8, **where)
        for other, (marker, colour) in OTHERS.items():
            size = 13 if other == "default" else 6
            axis.plot(*points[other][:2], marker, c=colour, ms=size, label=other, clip_on=False)
        axis.set(title=name, xlim=(0, 1.05), ylim=(0, 1.12 * max(p[1] for p in points.values())))
        axis.grid(alpha=0.25)
    axes[0, 0].legend(fontsize=8)
    figure.supxlabel("Recall with raw queries: more is better")
    figure.supylabel("Leakage: less is better")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_arguments(parser)
    parser.add_argument("--picture", default="tradeoff.png")
    options = parser.parse_args()
    results = {each.name: measure(each) for each in sets.chosen(options)}
    draw(results, options.picture)
    rows = [
        [key if key in OTHERS else f"kram, strength {key:g}"]
        + ["{1:.2f} / {0:.2f} / {2:.2f}".format(*points[key]) for points in results.values()]
        for key in (*OTHERS, *STRENGTHS)
    ]
    print(sets.markdown(["leakage / recall / in the top hundred", *results], rows))


if __name__ == "__main__":
    main()
