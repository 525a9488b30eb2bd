"""The plots on an audit's page."""

import numpy as np

from kram_cli.data.concepts import Concept
from kram_cli.measure.fairness import bands
from kram_cli.measure.neighbours import Alignment
from kram_cli.measure.results import Leakage
from kram_cli.measure.views import Views
from kram_cli.report.page import GREY, PALETTE, Axis, Chart

MEASURED, LIMIT, BOUND, *_, PROJECTED = PALETTE
_RAMP = ("#440154", "#3b528b", "#21918c", "#5ec962", "#e3c800")
_POINTS = 700


def learning_curve(found: Leakage) -> Chart:
    beyond = [p for p in [found.projected] if p and p.labels > found.labelled_rows]
    points = [*found.curve, *beyond]
    counts = [point.labels for point in points]
    top = max(found.limit, found.bound or 0, *(point.interval[1] for point in points))
    x = Axis(counts[0] / 1.5, counts[-1] * 1.5, "the attacker's labelled rows", counts, log=True)
    y = Axis(0, min(top * 1.1, 1.01), "leakage")
    chart = Chart(f"Leakage of {found.name} against labels", x, y, (520, 260))
    for level, colour in ((found.limit, LIMIT), (found.bound, BOUND)):
        if level is not None:
            chart.line([(x.low, level), (x.high, level)], colour, dashed=True)
    chart.line([(point.labels, point.leakage) for point in points], GREY)
    for point in points:
        colour = PROJECTED if point in beyond else MEASURED
        chart.line([(point.labels, end) for end in point.interval], colour)
        chart.dots([(point.labels, point.leakage)], colour)
    return chart


def neighbours(found: Alignment) -> Chart:
    ks = [score.k for score in found.scores]
    x = Axis(min(ks) / 1.2, max(ks) * 1.2, "k", ks, log=True)
    chart = Chart("A_k against k", x, Axis(0, 1, "share kept, A_k"), (520, 240))
    points = [(score.k, score.score) for score in found.scores]
    chart.line([(score.k, score.chance) for score in found.scores], GREY, dashed=True)
    chart.line(points, MEASURED)
    chart.dots(points, MEASURED)
    return chart


def colouring(found: Leakage, concept: Concept) -> tuple[np.ndarray, dict[str, str]]:
    """Return each row's colour, and the legend. A vector goes by its first coordinate."""
    if found.classes:
        legend = dict(zip(found.classes, PALETTE, strict=False))
        return np.array([legend.get(name, GREY) for name in concept.levels])[concept.values], legend
    codes, names = bands(concept.values[concept.labelled, 0], len(_RAMP))
    ramp = np.array(_RAMP)[np.linspace(0, len(_RAMP) - 1, len(names)).astype(int)]
    colours = np.full(len(concept), GREY)
    colours[concept.labelled] = ramp[codes]
    return colours, dict(zip(names, ramp.tolist(), strict=True))


def scatter(title: str, x: np.ndarray, found: Leakage, colours: np.ndarray) -> Chart:
    """Plot rows by what the probes predict, which shows even a concept that is held nonlinearly."""
    tested = np.flatnonzero(~np.isnan(found.predictions[:, 0]))
    rows = np.random.default_rng(0).permutation(tested)[:_POINTS]
    across = _leading(found.predictions[rows, : found.probed_classes or 1])
    up = _leading(Views(x[rows]).scaled)
    x_axis = Axis(across.min(), across.max(), "what the probes predict", ticks=())
    y_axis = Axis(up.min(), up.max(), "widest direction of the vectors", ticks=())
    chart = Chart(title, x_axis, y_axis, (360, 300), left=24)
    for point, colour in zip(zip(across, up, strict=True), colours[rows], strict=True):
        chart.dots([point], colour, 2.2)
    return chart


def _leading(x: np.ndarray) -> np.ndarray:
    """Return the rows' places along their first principal component, with outliers held in."""
    centred = x - x.mean(0)
    places = centred @ np.linalg.svd(centred, full_matrices=False).Vh[0]
    return places.clip(*np.quantile(places, [0.002, 0.998]))
