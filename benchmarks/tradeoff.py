"""Leakage against A_10 over strengths, beside LEACE, KRaM as published and certified cells.

    python benchmarks/tradeoff.py DATA --picture docs/tradeoff.png

Each eraser is fitted on a set's first half and probed, with the quick panel, on its second.
"""

import argparse
import sys

import matplotlib.pyplot as plt
import sets

from kram_cli.dataset import Dataset
from kram_cli.erasers.methods import METHODS, resolve_settings
from kram_cli.measure.leakage import measure_leakage
from kram_cli.measure.neighbours import align
from kram_cli.runtime import no_progress
from kram_cli.workflows.trainer import Trainer

STRENGTHS = (0.25, 0.5, 1.0)
OTHERS = {
    "untouched": ("o", "#8a9099"),
    "leace": ("s", "#d55e00"),
    "kram-paper": ("^", "#009e73"),
    "certified": ("D", "#6a3d9a"),
}
CELLS = 32
NEIGHBOUR_ROWS = 3000


def measure(data_set: sets.DataSet, device: str) -> dict[str | float, tuple[float, float]]:
    """(A_10, leakage) for each other method by name, and for the default by strength."""
    train, fresh = data_set.load("fit"), data_set.load("fresh")
    x = fresh.vectors

    def trainer(method: str) -> Trainer:
        sample = Dataset(train.vectors, train.concepts, groups=train.groups)
        settings = resolve_settings(method, {"cells": CELLS if METHODS[method].has_bound else None})
        return Trainer(sample, method, settings, seed=0, device=device, progress=no_progress)

    points, default = {}, trainer("kram")
    for key in (*OTHERS, *STRENGTHS):
        z = x
        if key != "untouched":
            eraser = default.at_strength(key) if key in STRENGTHS else trainer(key).eraser()
            z = eraser.transform(x, device)
        kept = align(x[:NEIGHBOUR_ROWS], z[:NEIGHBOUR_ROWS]).scores[0].score
        how = {"groups": fresh.groups, "quick": True, "device": device}
        points[key] = kept, measure_leakage(z, fresh.concepts[0], **how).leakage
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
        axis.plot(*zip(*map(points.get, STRENGTHS), strict=True), "o-", c="#0072b2", label="kram")
        for strength in STRENGTHS:
            where = {"xytext": (-4, 5), "textcoords": "offset points", "ha": "right"}
            axis.annotate(f"{strength:g}", points[strength], fontsize=8, **where)
        for other, (marker, colour) in OTHERS.items():
            axis.plot(*points[other], marker, c=colour, label=other)
        axis.set(title=name, xlim=(0, 1.05), ylim=(0, 1.12 * max(p[1] for p in points.values())))
        axis.grid(alpha=0.25)
    axes[0, 0].legend(fontsize=8)
    figure.supxlabel("Neighbours kept (A_10): more is better")
    figure.supylabel("Leakage: less is better")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_arguments(parser)
    parser.add_argument("--picture", default="tradeoff.png")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    results = {each.name: measure(each, options.device) for each in sets.chosen(options)}
    draw(results, options.picture)
    rows = [
        [key if key in OTHERS else f"kram, strength {key:g}"]
        + [f"{points[key][1]:.2f} / {points[key][0]:.2f}" for points in results.values()]
        for key in (*OTHERS, *STRENGTHS)
    ]
    print(sets.markdown(["leakage / A_10", *results], rows))


if __name__ == "__main__":
    main()
