"""What `kram compare` shows: a table, JSON and a page."""

from collections.abc import Callable, Iterator
from typing import Any

from rich.console import RenderableType
from rich.segment import Segment, Segments

from kram_cli.api.comparing import FIGURES, ORIGINAL, Comparison, Entry
from kram_cli.measure.fairness import GAPS
from kram_cli.measure.plain_data import plain_data
from kram_cli.report.charts import GREY, PALETTE, Axis, Chart
from kram_cli.report.tables import Grid, estimate, table
from kram_cli.report.terminal import plain

_CLASSES_SHOWN = 8
_SECOND = {"a10": "A_10", "ndcg": "Match nDCG", "hit": "Match first", "task": "Task"}
_SECOND |= {key: gap.title for key, gap in GAPS.items()}
_LEGEND = (
    "Recall is the share of a raw query's top ten that it still finds, and best hit how often its "
    "first result is among them. A_10 is the share kept of a row's ten nearest neighbours. "
    "Every method gives a model for new rows."
)
_KINDS = {
    ORIGINAL: "The rows need no erasing.",
}
_FAIRNESS = " The columns after Task are gaps between groups in its predictions; 0 is even."
Command = Callable[[Entry], str]


def comparison_data(result: Comparison, command: Command) -> dict[str, Any]:
    def described(entry: Entry) -> dict[str, Any]:
        about = {"gives_model": entry.method != ORIGINAL, "command": command(entry)}
        return plain_data(entry) | {key: entry.figures.get(key) for key in FIGURES} | about

    results = [described(entry) for entry in result.entries]
    results[0]["command"] = None
    data = {
        "training_rows": result.training_rows,
        "held_out_rows": result.held_out_rows,
        "seconds": result.seconds,
        "results": results,
        "suggested": result.suggested and command(result.suggested),
    }
    if result.has_limits:
        data["recommended"] = result.recommended and described(result.recommended)
    return data


def comparison_views(result: Comparison, command: Command) -> Iterator[RenderableType]:
    yield plain(_scope(result))
    for grid in _grids(result):
        yield from ("", table(*grid))
    yield plain(f"\n{_legend(result)}", "dim")
    advice, chosen = _advice(result)
    yield plain(f"\n{advice}")
    if chosen:  # a segment is never wrapped, so the command can be copied whole
        yield Segments([Segment(f"  {plain(command(chosen)).plain}\n")])


def comparison_page(result: Comparison, command: Command) -> str:
    from kram_cli.report.page import render

    advice, chosen = _advice(result)
    return render(
        "comparison.html",
        scope=_scope(result),
        chart=_chart(result),
        grids=_grids(result),
        legend=_legend(result),
        colours=(PALETTE[0], PALETTE[1], GREY),
        advice=advice,
        command=chosen and command(chosen),
        failures=[(_name(e), e.error) for e in result.entries if e.error],
    )


def _scope(result: Comparison) -> str:
    labels = result.criteria.attacker_labels
    return (
        f"Each model was fitted on the same {result.training_rows:,} rows and measured on the "
        f"other {result.held_out_rows:,}, in {result.seconds:,.0f} seconds in all. Leakage is "
        f"projected to an attacker with {f'{labels:,}' if labels else 'all of the'} labels."
    )


def _legend(result: Comparison) -> str:
    return _LEGEND + (_FAIRNESS if "task" in result.entries[0].figures else "")


def _advice(result: Comparison) -> tuple[str, Entry | None]:
    def said(entry: Entry) -> str:
        return (
            f"{_name(entry)}, with a leakage of up to {result.attacked(entry).interval[1]:.2f}, "
            f"recall {entry.figures['recall']:.2f} and best hit {entry.figures['best_hit']:.2f}"
        )

    if not result.has_limits:
        advice = "Add --max-leakage and --min-recall to have a setting chosen for your needs."
        return advice + (" The best balance:" if result.suggested else ""), result.suggested
    if best := result.recommended:
        kind = _KINDS.get(best.method, "It gives a model for new rows.")
        return f"The best setting within the limits is {said(best)}. {kind}", best
    advice = "No setting is shown to be within the limits."
    if under := [entry for entry in result.entries if entry.under_limit]:
        advice += (
            f" Under the leakage limit, the best is {said(max(under, key=lambda e: e.usefulness))}."
        )
    if useful := [entry for entry in result.entries if result.keeps_enough(entry)]:
        least = min(useful, key=lambda entry: result.attacked(entry).interval[1])
        advice += f" With enough recall, the best is {said(least)}."
    return advice, None


def _name(entry: Entry) -> str:
    return f"{entry.method} {entry.strength:g}" if entry.strength else entry.method


def _cell(entry: Entry, key: str) -> str:
    spread = f" ±{entry.spread[key]:.2f}" if key in entry.spread else ""
    return f"{entry.figures[key]:.2f}{spread}" if key in entry.figures else ""


def _grids(result: Comparison) -> Iterator[Grid]:
    """Leakage and search, then the other costs, then retrieval by class."""
    first, rows = result.entries[0], []
    judged = first.search and first.search.before.ndcg is not None
    headers = ["Method", "Leakage", "95%", "Recall", "Best hit"] + (["nDCG@10"] if judged else [])
    for entry in result.entries:
        if entry.error:
            rows.append([_name(entry), "failed", *[""] * (len(headers) - 2)])
            continue
        at = result.attacked(entry)
        leakage = [estimate(at.leakage, at.interval)[:4], "{:.2f}-{:.2f}".format(*at.interval)]
        if "bound" in entry.figures:
            leakage = ["", f"bound {entry.figures['bound']:.2f}"]
        ndcg = [f"{entry.usefulness:.2f}"] if judged else []
        rows.append(
            [_name(entry), *leakage, _cell(entry, "recall"), _cell(entry, "best_hit"), *ndcg]
        )
    yield Grid(headers, rows)
    fitted = [entry for entry in result.entries if not entry.error]
    shown = [key for key in _SECOND if any(key in entry.figures for entry in fitted)]
    rows = [[_name(e), *(_cell(e, key) for key in shown), f"{e.seconds:.0f}"] for e in fitted]
    yield Grid(["Method", *map(_SECOND.__getitem__, shown), "Secs"], rows)
    if first.retrieval:
        rows = [
            [_name(entry), *(f"{one.ndcg:.2f}" for one in entry.retrieval.classes[:_CLASSES_SHOWN])]
            for entry in fitted
            if entry.retrieval
        ]
        yield Grid(
            ["Match nDCG", *(c.value for c in first.retrieval.classes[:_CLASSES_SHOWN])], rows
        )


def _chart(result: Comparison) -> Chart:
    entries = [entry for entry in result.entries if not entry.error]
    places = {id(e): (e.figures["recall"], result.attacked(e).leakage) for e in entries}
    top = max(0.1, *(result.attacked(entry).interval[1] for entry in entries)) * 1.05
    axes = Axis(0, 1.05, "Recall with raw queries"), Axis(0, top, "Leakage")
    chart = Chart("Leakage against recall", *axes, size=(520, 420))
    strengths = sorted((e for e in entries if e.strength), key=lambda e: e.strength or 0)
    chart.line([places[id(entry)] for entry in strengths], PALETTE[0])
    for entry in sorted(entries, key=lambda entry: places[id(entry)][1]):
        colour = PALETTE[0] if entry.strength else GREY if entry.method == ORIGINAL else PALETTE[1]
        place = places[id(entry)]
        chart.line([(place[0], end) for end in result.attacked(entry).interval], colour)
        chart.dots([place], colour)
        chart.caption(place, _name(entry))
    return chart
