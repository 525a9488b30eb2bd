"""An audit's pictures, for the page."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kram_cli.data.concepts import Concept
from kram_cli.measure.audit_result import AuditResult
from kram_cli.measure.grouping import bands
from kram_cli.measure.neighbours import Alignment
from kram_cli.measure.results import Leakage
from kram_cli.measure.views import Views
from kram_cli.report.charts import GREY, PALETTE, Axis, Chart

_MEASURED, _LIMIT, _BOUND, *_, _PROJECTED = PALETTE
_RAMP = ("#440154", "#3b528b", "#21918c", "#5ec962", "#e3c800")
_POINTS = 700


class Figure(NamedTuple):
    """Charts side by side under their titles, and what each colour means."""

    charts: dict[str, Chart]
    legend: dict[str, str]
    caption: str


def figures(audit: AuditResult) -> Iterator[Figure]:
    for found, concept in zip(audit.concepts, audit.rows.concepts, strict=True):
        if found.curve:
            yield _learning_curve(found)
        if found.blend:
            yield _scatter_plots(audit, found, concept)
    if audit.alignment:
        yield _neighbours(audit.alignment)


def _learning_curve(found: Leakage) -> Figure:
    beyond = [p for p in [found.projected] if p and p.labels > found.labelled_rows]
    points = [*found.curve, *beyond]
    counts = [point.labels for point in points]
    top = max(found.limit, found.bound or 0, *(point.interval[1] for point in points))
    x = Axis(counts[0] / 1.5, counts[-1] * 1.5, "the attacker's labelled rows", counts, log=True)
    y = Axis(0, min(top * 1.1, 1.01), "leakage")
    chart = Chart(f"Leakage of {found.name} against labels", x, y, (520, 260))
    legend = {_MEASURED: "measured"} | ({_PROJECTED: "projected"} if beyond else {})
    for level, colour, name in ((found.limit, _LIMIT, "limit"), (found.bound, _BOUND, "bound")):
        if level is not None:
            chart.line([(x.low, level), (x.high, level)], colour, dashed=True)
            legend[colour] = f"the {name}"
    places = [(point.labels, point.leakage) for point in points]
    chart.line(places[: len(found.curve)], _MEASURED)
    chart.line(places[len(found.curve) - 1 :], _PROJECTED, dashed=True)
    for point, place in zip(points, places, strict=True):
        colour = _PROJECTED if point in beyond else _MEASURED
        chart.line([(point.labels, end) for end in point.interval], colour)
        chart.dots([place], colour)
    caption = "Leakage grows with the attacker's labels. Upright lines are 95% intervals."
    return Figure({chart.title: chart}, legend, caption)


def _scatter_plots(audit: AuditResult, found: Leakage, concept: Concept) -> Figure:
    """Plot rows by what the probes predict, which shows even a concept that is held nonlinearly.

    A vector is shown by the first of its coordinates that varies.
    """
    if found.classes:
        name, outputs = concept.name, slice(None)
        named = dict(zip(found.classes, PALETTE, strict=False))
        colours = np.array([named.get(level, GREY) for level in concept.levels])[concept.values]
        legend = {colour: level for level, colour in named.items()}
        legend |= {GREY: "other classes"} if len(found.classes) > len(named) else {}
    else:
        values = concept.values[concept.labelled]
        column = int((np.ptp(values, axis=0) > 0).argmax())
        name, outputs = concept.levels[column], slice(1)
        codes, names = bands(values[:, column], len(_RAMP))
        ramp = np.array(_RAMP)[np.linspace(0, len(_RAMP) - 1, len(names)).astype(int)]
        colours = np.full(len(concept), GREY)
        colours[concept.labelled] = ramp[codes]
        legend = dict(zip(ramp.tolist(), names, strict=True))
    sides = {"Before": (audit.rows.original, found.before), "Now": (audit.rows.vectors, found)}
    charts = {}
    for title, (x, side) in sides.items():
        if x is not None and side and side.blend:
            shown = np.random.default_rng(0).permutation(len(side.blend.rows))[:_POINTS]
            rows = side.blend.rows[shown]
            across = _leading(side.blend.predictions[shown, outputs])
            points = np.column_stack([across, _leading(Views(x[rows]).scaled)])
            charts[title] = _scatter(f"{title}, coloured by {name}", points, colours[rows])
    caption = (
        f"Rows are coloured by {name}. Colours that part from left to right can be told apart."
    )
    return Figure(charts, legend, caption)


def _leading(x: np.ndarray) -> np.ndarray:
    """Return the rows' places along their first principal component."""
    centred = x - x.mean(0)
    axis = np.linalg.svd(centred, full_matrices=False).Vh[0]
    return centred @ axis * np.sign(axis[np.abs(axis).argmax()])


def _scatter(title: str, points: np.ndarray, colours: np.ndarray) -> Chart:
    low, high = np.quantile(points, [0.002, 0.998], axis=0)
    margin = 0.04 * (high - low)
    x = Axis(low[0] - margin[0], high[0] + margin[0], "what the probes predict", ticks=())
    y = Axis(low[1] - margin[1], high[1] + margin[1], "widest direction of the vectors", ticks=())
    chart = Chart(title, x, y, (360, 300), left=24)
    for point, colour in zip(points.tolist(), colours.tolist(), strict=True):
        chart.dots([point], colour, 2.2)
    return chart


def _neighbours(found: Alignment) -> Figure:
    ks = [score.k for score in found.scores]
    x = Axis(min(ks) / 1.2, max(ks) * 1.2, "k", ks, log=True)
    chart = Chart("A_k against k", x, Axis(0, 1, "share kept, A_k"), (520, 240))
    points = [(score.k, score.score) for score in found.scores]
    chart.line([(score.k, score.chance) for score in found.scores], GREY, dashed=True)
    chart.line(points, _MEASURED)
    chart.dots(points, _MEASURED)
    legend = {_MEASURED: "measured", GREY: "unrelated vectors"}
    caption = "A_k is the share of a row's k nearest neighbours that erasure kept."
    return Figure({"Neighbours kept": chart}, legend, caption)
