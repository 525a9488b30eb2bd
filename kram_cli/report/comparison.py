"""What `kram compare` shows: a table, JSON and a page."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType
from rich.segment import Segment, Segments

from kram_cli.measure.fairness import GAPS
from kram_cli.measure.plain_data import plain_data
from kram_cli.report.charts import GREY, PALETTE, Axis, Chart
from kram_cli.report.tables import Grid, table
from kram_cli.report.terminal import plain
from kram_cli.workflows.comparison import FIGURES, ORIGINAL, Comparison, Entry

_IN_THE_TERMINAL = 5
"""Figures beside the leakage that fit in 80 columns. More go in a second table."""
_CLASSES_SHOWN = 8
Words = Mapping[str, Sequence[str]]
"""For each method, the arguments of `kram fit` that describe the input."""


def fit_line(entry: Entry, words: Words) -> str | None:
    """The command that fits this entry, quoted for a shell."""
    if entry.method == ORIGINAL:
        return None
    choice = ["--strength", f"{entry.strength:g}"] if entry.strength else ["--method", entry.method]
    choice += ["--cells", str(entry.cells)] if entry.cells else []
    return shlex.join(["kram", "fit", *words[entry.method], *choice])


def comparison_data(result: Comparison, words: Words) -> dict[str, Any]:
    return {
        "training_rows": result.training_rows,
        "held_out_rows": result.held_out_rows,
        "results": [
            {key: value for key, value in plain_data(entry).items() if key != "figures"}
            | {key: entry.figures.get(key) for key in FIGURES}
            | {"command": fit_line(entry, words)}
            for entry in result.entries
        ],
        "suggested": result.suggested and fit_line(result.suggested, words),
    }


def comparison_views(result: Comparison, words: Words) -> Iterator[RenderableType]:
    yield plain(_scope(result))
    for grid in _grids(result):
        drawn = table(*grid)
        drawn.padding = (0, 0)
        yield from ("", drawn)
    yield plain(f"\n{_legend(result)}", "dim")
    if result.suggested:
        line = plain(fit_line(result.suggested, words) or "").plain
        # A segment is never wrapped, so the command can be copied whole.
        yield from (plain("\nThe best balance of the two:"), Segments([Segment(f"  {line}\n")]))


def comparison_page(result: Comparison, words: Words, seed: int) -> str:
    from kram_cli.report.page import render

    return render(
        "comparison.html",
        scope=_scope(result),
        matched=bool(result.entries[0].retrieval),
        chart=_chart(result),
        grids=_grids(result),
        legend=_legend(result),
        colours=(PALETTE[0], PALETTE[1], GREY),
        suggested=result.suggested and fit_line(result.suggested, words),
        failures=[(_name(e), e.error) for e in result.entries if e.error],
        seed=seed,
    )


def _scope(result: Comparison) -> str:
    further = result.entries[0].projected
    return (
        f"Each method was fitted on the same {result.training_rows:,} rows and measured on the "
        f"other {result.held_out_rows:,}. 'Proj.' is the leakage projected for an attacker with "
        f"{further and further.labels:,} labels."
    )


def _legend(result: Comparison) -> str:
    risk = "projected leakage" if result.attacker_labels else "leakage"
    kept = "nDCG" if result.entries[0].retrieval else "A_10"
    return f"* No other row is as good on {risk}, {kept} and any task, and better on one."


def _name(entry: Entry) -> str:
    return f"{entry.method} {entry.strength:g}" if entry.strength else entry.method


def _grids(result: Comparison) -> Iterator[Grid]:
    """What is left of the concept and of the rows, then any task, then retrieval by class."""
    shown = [key for key in FIGURES if any(key in entry.figures for entry in result.entries)]
    first = [key for key in shown if key not in ("task", *GAPS)]
    first, second = first[:_IN_THE_TERMINAL], shown[len(first[:_IN_THE_TERMINAL]) :]
    rows: list[list[list[str]]] = [[], [], []]
    for entry in result.entries:
        name = ("* " if entry.unbeaten else "  ") + _name(entry)
        if entry.interval is None or entry.projected is None:
            rows[0].append([name, "failed", *[""] * (len(first) + 3)])
            continue
        leakage = [_cell(entry.leakage), "{:.2f}-{:.2f}".format(*entry.interval)]
        ours, others = ([_cell(entry.figures.get(key)) for key in keys] for keys in (first, second))
        rows[0].append(
            [name, *leakage, _cell(entry.projected.leakage), *ours, f"{entry.seconds:.0f}"]
        )
        rows[1].append([name, *others])
        if entry.spread:
            spreads = {key: f"±{value:.2f}" for key, value in entry.spread.items()}
            rows[0].append(
                ["", spreads["leakage"], "", "", *(spreads.get(k, "") for k in first), ""]
            )
            rows[1].append(["", *(spreads.get(key, "") for key in second)])
        if found := entry.retrieval:
            each = (_cell(one.ndcg) for one in found.classes[:_CLASSES_SHOWN])
            rows[2].append([name, "{:.2f}-{:.2f}".format(*found.interval), *each])
    yield Grid(
        ["  Method", "Leakage", "95%", "Proj.", *(FIGURES[k] for k in first), "Secs"], rows[0]
    )
    if second:
        yield Grid(["  Method", *(FIGURES[key] for key in second)], rows[1])
    if found := result.entries[0].retrieval:
        yield Grid(
            ["  nDCG", "95%", *(one.value for one in found.classes[:_CLASSES_SHOWN])], rows[2]
        )


def _cell(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def _chart(result: Comparison) -> Chart:
    """With a named attacker, the leakage is the projected one."""
    entries = [entry for entry in result.entries if not entry.error]
    top = max(0.1, *map(result.risk, entries)) * 1.08
    title = "Matches found (nDCG@10)" if entries[0].retrieval else "Neighbours kept (A_10)"
    across = Axis(0, 1.05 * max(0.1, *(entry.kept for entry in entries)), title)
    chart = Chart(f"Leakage against {title}", across, Axis(0, top, "Leakage"), size=(520, 420))
    dialled = sorted((entry for entry in entries if entry.strength), key=lambda e: e.strength or 0)
    chart.line([(entry.kept, result.risk(entry)) for entry in dialled], PALETTE[0])
    for entry in sorted(entries, key=result.risk):
        colour = PALETTE[0] if entry.strength else GREY if entry.method == ORIGINAL else PALETTE[1]
        named = entry.projected if result.attacker_labels else None
        chart.line([(entry.kept, end) for end in (named or entry).interval or ()], colour)
        chart.dots([(entry.kept, result.risk(entry))], colour)
        chart.caption((entry.kept, result.risk(entry)), _name(entry))
    return chart
