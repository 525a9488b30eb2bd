"""A concept's leakage as charts, for the page."""

from collections.abc import Iterator

import numpy as np

from kram_cli.api.auditing.section import Figure, Subject
from kram_cli.data.concepts import Concept
from kram_cli.measure.results import Leakage, Reading
from kram_cli.report.charts import GREY, PALETTE, Axis, Chart

_RAMP = ("#440154", "#3b528b", "#21918c", "#5ec962", "#e3c800")
_LIMIT, _BOUND, _PROJECTED = PALETTE[1], PALETTE[2], PALETTE[6]


def readings(concept: Leakage) -> dict[str, Reading]:
    control = {"shuffled labels": concept.control} if concept.control else {}
    return {probe.name: probe for probe in concept.probes} | control


def figures(found: Leakage, concept: Concept, subject: Subject) -> Iterator[Figure]:
    from kram_cli.measure.picture import draw

    if not found.probes:
        return
    legend = {PALETTE[0]: "measured", _PROJECTED: "projected", _LIMIT: "the limit"}
    yield Figure(
        {"": _curve_chart(found)},
        legend | ({} if found.bound is None else {_BOUND: "the bound"}),
        "A probe is one kind of attacking model, scored on rows that it did not learn from. The "
        "best one's leakage grows with the attacker's labels. Upright lines are 95% intervals: a "
        "concept passes if the whole interval is under the limit, and fails if it is wholly over.",
    )
    rows, sides = subject.rows, {"The vectors": (subject.rows.vectors, found)}
    if rows.original is not None and found.before:
        sides = {"Before": (rows.original, found.before), "After": (rows.vectors, found)}
    picture = draw(sides, concept, subject.seed)
    colours, legend = _colours(picture.concept, found)
    yield Figure(
        {
            title: _scatter(title, at, colours[shown])
            for title, (shown, at) in picture.sides.items()
        },
        legend,
        f"A sample of test rows, coloured by {picture.concept.name}. Colours that part from left "
        "to right can be told apart. A picture may miss what a probe finds.",
    )


def _curve_chart(found: Leakage) -> Chart:
    beyond = [p for p in [found.projected] if p and p.labels > found.labelled_rows]
    points = [*found.curve, *beyond]
    counts, tops = [p.labels for p in points], [p.interval[1] for p in points]
    x = Axis(counts[0] / 1.5, counts[-1] * 1.5, "the attacker's labelled rows", counts, log=True)
    y = Axis(0, min(max(*tops, found.limit, found.bound or 0) * 1.1, 1.01), "leakage")
    chart = Chart(f"Leakage of {found.name} against labels", x, y, (520, 260))
    for level, colour in ((found.limit, _LIMIT), (found.bound, _BOUND)):
        if level is not None:
            chart.line([(x.low, level), (x.high, level)], colour, dashed=True)
    places = [(p.labels, p.leakage) for p in points]
    chart.line(places[: len(found.curve)], PALETTE[0])
    chart.line(places[len(found.curve) - 1 :], _PROJECTED, dashed=True)
    for point, place in zip(points, places, strict=True):
        colour = _PROJECTED if point in beyond else PALETTE[0]
        chart.line([(point.labels, end) for end in point.interval], colour)
        chart.dots([place], colour)
    return chart


def _colours(concept: Concept, found: Leakage) -> tuple[np.ndarray, dict[str, str]]:
    """Each row's colour, and what each colour means. Numbers show only as broad bands."""
    if found.classes:
        named = dict(zip(found.classes, PALETTE, strict=False))
        colours = np.array([named.get(level, GREY) for level in concept.levels])[concept.values]
        legend = {colour: name for name, colour in named.items()}
        others = {GREY: "other classes"} if len(found.classes) > len(named) else {}
        return colours, legend | others
    values = concept.values[:, 0]
    known = values[concept.labelled]
    cuts = np.unique(np.quantile(known, [0.2, 0.4, 0.6, 0.8], method="lower"))
    cuts = cuts[cuts < known.max()] if cuts[0] < known.max() else known[known < cuts[0]].max()[None]
    ramp = np.array(_RAMP)[np.linspace(0, len(_RAMP) - 1, len(cuts) + 1).round().astype(int)]
    names = [*(f"up to {cut:.4g}" for cut in cuts), f"over {cuts[-1]:.4g}"]
    return ramp[np.searchsorted(cuts, values)], dict(zip(ramp.tolist(), names, strict=True))


def _scatter(title: str, points: np.ndarray, colours: np.ndarray) -> Chart:
    low, high = np.quantile(points, [0.002, 0.998], axis=0)
    low, high = low - 0.04 * (high - low), high + 0.04 * (high - low)
    x = Axis(low[0], high[0], "what the probes predict", ticks=())
    y = Axis(low[1], high[1], "widest direction of the vectors", ticks=())
    chart = Chart(f"{title}, coloured by the concept", x, y, (360, 300), left=24)
    for point, colour in zip(points.tolist(), colours.tolist(), strict=True):
        chart.dots([point], colour, 2.2)
    return chart
