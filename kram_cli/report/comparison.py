"""What `kram compare` shows: a table, JSON and a page."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Any

from rich.console import RenderableType
from rich.segment import Segment, Segments

from kram_cli.report.charts import GREY, PALETTE, Axis, Chart
from kram_cli.report.tables import Grid, table
from kram_cli.report.terminal import plain
from kram_cli.workflows.comparison import FIGURES, ORIGINAL, Comparison, Entry

_LEGEND = "* No other row is as good on leakage, A_10 and any task, and better on one."


def fit_line(entry: Entry, arguments: Sequence[str]) -> str | None:
    """The command that fits this entry, quoted for a shell."""
    if entry.method == ORIGINAL:
        return None
    choice = ["--strength", f"{entry.strength:g}"] if entry.strength else ["--method", entry.method]
    return shlex.join(["kram", "fit", *arguments, *choice])


def comparison_data(result: Comparison, arguments: Sequence[str]) -> dict[str, Any]:
    return {
        "training_rows": result.training_rows,
        "held_out_rows": result.held_out_rows,
        "results": [
            {key: value for key, value in vars(entry).items() if key != "figures"}
            | {key: entry.figures.get(key) for key in FIGURES}
            | {"command": fit_line(entry, arguments)}
            for entry in result.entries
        ],
        "suggested": result.suggested and fit_line(result.suggested, arguments),
    }


def comparison_views(result: Comparison, arguments: Sequence[str]) -> list[RenderableType]:
    grid = table(*_grid(result))
    grid.padding = (0, 0)
    views: list[RenderableType] = [plain(f"{_scope(result)}\n"), grid, plain(f"\n{_LEGEND}", "dim")]
    if not result.suggested:
        return views
    line = plain(fit_line(result.suggested, arguments) or "").plain
    # A segment is never wrapped, so the command can be copied whole.
    return [*views, plain("\nThe best balance of the two:"), Segments([Segment(f"  {line}\n")])]


def comparison_page(result: Comparison, arguments: Sequence[str], seed: int) -> str:
    from kram_cli.report.page import render

    return render(
        "comparison.html",
        scope=_scope(result),
        chart=_chart(result),
        table=_grid(result),
        legend=_LEGEND,
        colours=(PALETTE[0], PALETTE[1], GREY),
        suggested=result.suggested and fit_line(result.suggested, arguments),
        failures=[(_name(e), e.error) for e in result.entries if e.error],
        seed=seed,
    )


def _scope(result: Comparison) -> str:
    return (
        f"Each method was fitted on the same {result.training_rows:,} rows and measured on the "
        f"other {result.held_out_rows:,}."
    )


def _name(entry: Entry) -> str:
    return f"{entry.method} {entry.strength:g}" if entry.strength else entry.method


def _grid(result: Comparison) -> Grid:
    shown = [key for key in FIGURES if key in result.entries[0].figures]
    rows = []
    for entry in result.entries:
        name = ("* " if entry.unbeaten else "  ") + _name(entry)
        if entry.interval is None:
            rows.append([name, "failed", *[""] * (len(shown) + 2)])
            continue
        values = [entry.leakage, *map(entry.figures.get, shown)]
        leakage, *others = (f"{v:.2f}" if isinstance(v, float) else str(v or 0) for v in values)
        interval = "{:.2f}-{:.2f}".format(*entry.interval)
        rows.append([name, leakage, interval, *others, f"{entry.seconds:.0f}"])
        if entry.spread:
            leakage, *others = (f"±{entry.spread.get(key, 0):.2f}" for key in ("leakage", *shown))
            rows.append(["", leakage, "", *others, ""])
    return Grid(["  Method", "Leakage", "95%", *map(FIGURES.__getitem__, shown), "Secs"], rows)


def _chart(result: Comparison) -> Chart:
    placed = [(e, (e.figures["a10"], e.leakage or 0)) for e in result.entries if not e.error]
    top = max(0.1, *(leakage for _, (_, leakage) in placed)) * 1.08
    across = Axis(0, 1.05, "Neighbours kept (A_10)")
    chart = Chart("Leakage against A_10", across, Axis(0, top, "Leakage"), size=(640, 420))
    chart.line([point for entry, point in placed if entry.strength], PALETTE[0])
    for entry, point in placed:
        colour = PALETTE[0] if entry.strength else GREY if entry.method == ORIGINAL else PALETTE[1]
        chart.line([(point[0], end) for end in entry.interval or ()], colour)
        chart.dots([point], colour)
        crowded = sum(
            0 <= point[0] - other[0] < 0.14 and abs(point[1] - other[1]) < 0.03 * top
            for each, other in placed
            if each is not entry
        )
        side = ("end", -7) if point[0] > 0.9 else ("start", 7)
        chart.label(point, _name(entry), side[0], (side[1], 12 * crowded - 3))
    return chart
