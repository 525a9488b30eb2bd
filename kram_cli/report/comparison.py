"""What `kram compare` shows: one screen, JSON and a page."""

from collections.abc import Callable, Iterator
from typing import Any

from rich.console import RenderableType

from kram_cli.core.wording import guessed, shell_line
from kram_cli.measure.comparison import ORIGINAL, Comparison, Entry, recommended
from kram_cli.measure.fairness import GAPS
from kram_cli.measure.plain_data import plain_data
from kram_cli.report.charts import GREY, PALETTE, Axis, Chart
from kram_cli.report.tables import Grid, table
from kram_cli.report.terminal import plain, suggestion

_MAIN = {
    "leakage": "Leakage",
    "at_most": "At most",
    "recall": "Recall",
    "judged_ndcg": "nDCG@10",
    "ndcg": "Match nDCG",
    "task": "Task",
}
_DETAILS = {"best_hit": "Best hit", "a10": "A_10", "hit": "Match first", "seconds": "Seconds"}
_JSON_FIGURES = ("leakage", "bound", "recall", "ndcg", "task", *_DETAILS, *GAPS)
Command = Callable[[Entry], list[str]]


def comparison_data(result: Comparison, command: Command) -> dict[str, Any]:
    def described(entry: Entry) -> dict[str, Any]:
        figures = {key: entry.figures.get(key) for key in _JSON_FIGURES}
        about = {"gives_model": entry.method != ORIGINAL, "command": shell_line(command(entry))}
        return plain_data(entry) | plain_data(figures) | about

    best = recommended(result.entries, result.min_recall)
    return {
        "training_rows": result.training_rows,
        "held_out_rows": result.held_out_rows,
        "seconds": result.seconds,
        "results": [described(entry) for entry in result.entries],
        "recommended": best and described(best),
    }


def comparison_views(
    result: Comparison, command: Command, verbose: bool
) -> Iterator[RenderableType]:
    yield plain(_answer(result))
    for grid in _grids(result)[: None if verbose else 1]:
        yield table(*grid)
    if best := recommended(result.entries, result.min_recall):
        purpose = "check them" if best.method == ORIGINAL else "make its model"
        yield suggestion(f"To {purpose}, run:", command(best))


def comparison_page(result: Comparison, command: Command) -> str:
    from kram_cli.report.page import render

    best = recommended(result.entries, result.min_recall)
    return render(
        "comparison.html",
        result=result,
        answer=_answer(result),
        command=best and shell_line(command(best)),
        chart=_chart(result),
        grids=_grids(result),
        colours=(PALETTE[0], PALETTE[1], GREY),
    )


def _answer(result: Comparison) -> str:
    """Name the setting to use or, if there is none, those that meet one limit each."""
    if (best := recommended(result.entries, result.min_recall)) and best.concept:
        classes = len(best.concept.levels) if best.concept.categorical else None
        leakage = guessed(best.concept.name, classes, best.figures["leakage"])
        if best.method == ORIGINAL:
            return f"The rows need no erasing. {leakage}"
        return f"{best.name} is the best within the limits, and keeps {_kept(best)}. {leakage}"
    answer = "No setting is shown to be within the limits."
    if under := recommended(result.entries, None):
        answer += f" Under the leakage limit, {under.name} keeps the most: {_kept(under)}."
    useful = [entry for entry in result.entries if entry.has_recall(result.min_recall)]
    if result.min_recall and useful:
        least = min(useful, key=lambda entry: entry.figures["leakage"])
        answer += f" With enough recall, {least.name} leaks the least."
    return answer


def _kept(entry: Entry) -> str:
    return f"{entry.figures['recall']:.0%} of a search's top ten"


def _grids(result: Comparison) -> list[Grid]:
    """Return the main table, and then the tables of details that have any figures."""
    grids = []
    for titles in (_MAIN, _DETAILS, GAPS):
        keys = [key for key in titles if _cell(result.entries[0], key)]
        rows = [[entry.name, *(_cell(entry, key) for key in keys)] for entry in result.entries]
        if keys:
            grids.append(Grid(["Setting", *(titles[key] for key in keys)], rows))
    return grids


def _cell(entry: Entry, key: str) -> str:
    if key == "at_most":
        return (
            f"{entry.figures.get('bound', entry.interval[1]):.2f}" if entry.interval else "failed"
        )
    spread = f" ±{entry.spread[key]:.2f}" if key in entry.spread else ""
    return f"{entry.figures[key]:.2f}{spread}" if key in entry.figures else ""


def _chart(result: Comparison) -> Chart:
    def place(entry: Entry) -> tuple[float, float]:
        return entry.figures["recall"], entry.figures["leakage"]

    entries = [entry for entry in result.entries if not entry.error]
    top = 1.05 * max(0.1, *(end for entry in entries for end in entry.interval or ()))
    axes = Axis(0, 1.05, "Recall with raw queries"), Axis(0, top, "Leakage")
    chart = Chart("Leakage against recall", *axes, size=(520, 420))
    chart.line([place(entry) for entry in entries if entry.strength], PALETTE[0])
    for entry in sorted(entries, key=lambda entry: entry.figures["leakage"]):
        colour = PALETTE[0] if entry.strength else GREY if entry.method == ORIGINAL else PALETTE[1]
        chart.line([(entry.figures["recall"], end) for end in entry.interval or ()], colour)
        chart.dots([place(entry)], colour)
        chart.caption(place(entry), entry.name)
    return chart
