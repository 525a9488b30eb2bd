"""An audit as one page, for someone who was not at the terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from kram_cli.concepts import Concept
from kram_cli.measure.neighbours import Alignment
from kram_cli.measure.results import Leakage
from kram_cli.report import audit as words
from kram_cli.report import tasks
from kram_cli.report.charts import GREY, PALETTE, Axis, Chart
from kram_cli.report.page import render
from kram_cli.report.retrieval import retrieval_grid
from kram_cli.report.summary import Scope, paragraphs, verdict_line
from kram_cli.workflows.auditing import Audit

_RAMP = ("#440154", "#3b528b", "#21918c", "#5ec962", "#e3c800")
_LIMIT, _BOUND, _PROJECTED = PALETTE[1], PALETTE[2], PALETTE[6]


def audit_page(result: Audit, scope: Scope, files: Mapping[str, str], seed: int) -> str:
    """`files` maps each input's name to its SHA-256."""
    sections = []
    for found in result.concepts:
        section: dict[str, Any] = {"found": found, "pictures": {}}
        if picture := result.pictures.get(found.name):
            colours, section["legend"] = _colours(picture.concept, found)
            section["chart"] = _probe_chart(found, found.limit)
            section["curve"] = _curve_chart(found)
            section["coloured_by"] = picture.concept.name
            for title, (rows, points) in picture.sides.items():
                section["pictures"][title] = _scatter(title, points, colours[rows])
        sections.append(section)
    return render(
        "audit.html",
        result=result,
        scope=scope,
        sections=sections,
        alignment=result.alignment and _alignment_chart(result.alignment),
        files=files,
        seed=seed,
        words=words,
        verdict_line=verdict_line(result, scope.pooled),
        paragraphs=paragraphs(result, scope),
        tasks=tasks,
        retrieval=result.retrieval and retrieval_grid(result.retrieval),
        colours={"before": GREY, "after": PALETTE[0], "limit": _LIMIT}
        | {"bound": _BOUND, "projected": _PROJECTED},
    )


def _probe_chart(found: Leakage, limit: float) -> Chart:
    after = words.readings(found)
    series = [(after, PALETTE[0], -0.17 if found.before else 0)]
    if found.before:
        series.append((words.readings(found.before), GREY, 0.17))
    ends = [end for each, _, _ in series for r in each.values() for end in r.interval]
    x = Axis(max(min(*ends, 0), -0.5) - 0.01, min(max(*ends, limit) * 1.1, 1.01), "leakage")
    y = Axis(0.4 - len(after), 0.6, ticks=())
    chart = Chart(f"Leakage of {found.name} by probe", x, y, (520, 64 + 22 * len(after)), left=132)
    chart.line([(limit, y.low), (limit, y.high)], _LIMIT, dashed=True)
    for row, name in enumerate(after):
        chart.label((x.low, -row), name, "end", (-8, 4))
        for each, colour, offset in series:
            if reading := each.get(name):
                chart.line([(end, offset - row) for end in reading.interval], colour)
                chart.dots([(reading.leakage, offset - row)], colour, 3.5)
    return chart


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


def _alignment_chart(alignment: Alignment) -> Chart:
    ks = [score.k for score in alignment.scores]
    x, y = Axis(min(ks) / 1.2, max(ks) * 1.2, "k", ks, log=True), Axis(0, 1, "share kept, A_k")
    chart = Chart("A_k against k", x, y, (520, 240))
    chart.line([(s.k, s.chance) for s in alignment.scores], GREY, dashed=True)
    chart.line(points := [(s.k, s.score) for s in alignment.scores], PALETTE[0])
    chart.dots(points, PALETTE[0])
    return chart
