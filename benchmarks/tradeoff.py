"""Leakage against recall with raw queries, for the default's strengths and the other choices.

    python benchmarks/tradeoff.py DATA [NAME...] --picture docs/tradeoff.png

Each eraser is fitted on a set's first half. The second half is erased or swapped, probed with the
quick panel, and searched by 1,000 raw rows of the first half.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator

import matplotlib.pyplot as plt
import numpy as np
import sets

import kram_cli
from kram_cli.data.dataset import Dataset
from kram_cli.measure.leakage import measure_leakage
from kram_cli.measure.search import Queries, Search
from kram_cli.measure.space import VectorSpace

STRENGTHS = (0.25, 0.5, 1.0)
OTHERS = {
    "untouched": ("o", "#8a9099"),
    "leace": ("s", "#d55e00"),
    "kram-paper": ("^", "#009e73"),
    "certified": ("D", "#6a3d9a"),
    "swap": ("*", "#cc79a7"),
}
CELLS = 32
QUERIES = 1000


def versions(train: Dataset, fresh: Dataset) -> Iterator[tuple[str | float, np.ndarray]]:
    """The fresh vectors under each method by name, and under the default by strength."""
    x, (concept,) = fresh.vectors, fresh.concepts
    yield "untouched", x
    for method in ("leace", "kram-paper"):
        yield method, sets.trainer(train, method).eraser().transform(x)
    yield "certified", sets.trainer(train, "certified", cells=CELLS).eraser().transform(x)
    default = sets.trainer(train, "kram")
    for strength in STRENGTHS:
        yield strength, default.at_strength(strength).transform(x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        labels = {f"concept:{concept.kind}": concept.values}
        yield "swap", kram_cli.swap(x, labels, key="a key for benchmarks only").vectors


def measure(data_set: sets.DataSet) -> dict[str | float, tuple[float, float, float]]:
    """Recall, leakage and best hit."""
    train, fresh, points = data_set.load("fit"), data_set.load("fresh"), {}
    search = Search(VectorSpace.of(fresh.vectors), Queries(train.vectors[:QUERIES]))
    for key, z in versions(train, fresh):
        found = search.of(VectorSpace.of(z)).raw_queries
        leakage = measure_leakage(z, fresh.concepts[0], groups=fresh.groups, quick=True).leakage
        points[key] = found.recall, leakage, found.best_hit
        print(data_set.name, key, *points[key], file=sys.stderr, flush=True)
    return points


def draw(results: dict[str, dict], path: str) -> None:
    rows = -(-len(results) // 4)
    figure, axes = plt.subplots(
        rows, 4, figsize=(12, 3 * rows), squeeze=False, layout="constrained"
    )
    for axis in axes.flat[len(results) :]:
        axis.remove()
    for axis, (name, points) in zip(axes.flat, results.items(), strict=False):
        line = np.array([points[strength][:2] for strength in STRENGTHS])
        axis.plot(*line.T, "o-", c="#0072b2", label="kram")
        for strength, place in zip(STRENGTHS, line, strict=True):
            where = {"xytext": (6, -9), "textcoords": "offset points"}
            axis.annotate(f"{strength:g}", place, fontsize=8, **where)
        for other, (marker, colour) in OTHERS.items():
            size = 11 if other == "swap" else 6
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
    print(sets.markdown(["leakage / recall / best hit", *results], rows))


if __name__ == "__main__":
    main()
