"""What `kram compare` shows, on one screen and on a page. Both are drawn from its JSON."""

import shlex
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from kram_cli.core.wording import guessed
from kram_cli.measure.fairness import GAPS
from kram_cli.report.page import GREY, PALETTE, Axis, Chart, render
from kram_cli.report.terminal import Grid, plain, suggestion, table

_MAIN = {"leakage": "Leakage", "interval": "At most", "recall": "Recall", "task": "Task"}
_MAIN |= {"judged_ndcg": "nDCG@10", "ndcg": "Match nDCG"}
_DETAILS = {"best_hit": "Best hit", "a10": "A_10", "hit": "Match first", "seconds": "Seconds"}
Json = dict[str, Any]


def comparison_views(data: Json, verbose: bool) -> Iterator[RenderableType]:
    yield plain(_answer(data))
    for grid in _grids(data["results"])[: None if verbose else 1]:
        yield table(*grid)
    if best := data["recommended"]:
        purpose = "make its model" if best["gives_model"] else "check them"
        yield suggestion(f"To {purpose}, run:", shlex.split(best["command"]))


def comparison_page(data: Json) -> str:
    return render(
        "comparison.html",
        answer=_answer(data),
        chart=_chart([each for each in data["results"] if not each["error"]]),
        grids=_grids(data["results"]),
        colours=(PALETTE[0], PALETTE[1], GREY),
        data=data,
    )


def _answer(data: Json) -> str:
    """Name the setting to use or, if there is none, the one that keeps most under the limit."""
    if best := data["recommended"]:
        leakage = guessed(best["concept"], best["classes"], best["leakage"])
        if not best["gives_model"]:
            return f"The rows seem to need no erasing. {leakage}"
        kept = f"{best['recall']:.0%} of a search's top ten"
        return f"The best setting within the limits is {_name(best)}. It keeps {kept}. {leakage}"
    answer = "No setting is shown to be within the limits."
    if under := [each for each in data["results"] if each["under_limit"]]:
        best = max(under, key=lambda each: each["recall"])
        answer += f" Under the leakage limit, {_name(best)} has a recall of {best['recall']:.2f}."
    return answer


def _name(result: Json) -> str:
    return f"{result['method']} {result['strength']:g}" if result["strength"] else result["method"]


def _grids(results: list[Json]) -> list[Grid]:
    """Return the main table, and then those tables of details that have any figures."""
    grids = []
    for titles in (_MAIN, _DETAILS, GAPS):
        if keys := [key for key in titles if any(each.get(key) is not None for each in results)]:
            rows = [[_name(each), *(_cell(each, key) for key in keys)] for each in results]
            grids.append(Grid(["Setting", *(titles[key] for key in keys)], rows))
    return grids


def _cell(result: Json, key: str) -> str:
    if result.get(key) is None:
        return "failed" if key == "leakage" else ""
    if key == "interval":
        return f"{result['bound'] or result['interval'][1]:.2f}"
    spread = f" ±{result['spread'][key]:.2f}" if key in result["spread"] else ""
    return f"{result[key]:.2f}{spread}"


def _chart(results: list[Json]) -> Chart:
    top = 1.05 * max(0.1, *(each["interval"][1] for each in results))
    axes = Axis(0, 1.05, "Recall with raw queries"), Axis(0, top, "Leakage")
    chart = Chart("Leakage against recall", *axes, size=(520, 420))
    strengths = [(each["recall"], each["leakage"]) for each in results if each["strength"]]
    chart.line(strengths, PALETTE[0])
    for each in sorted(results, key=lambda each: each["leakage"]):
        colour = PALETTE[0] if each["strength"] else PALETTE[1] if each["gives_model"] else GREY
        chart.line([(each["recall"], end) for end in each["interval"]], colour)
        chart.dots([(each["recall"], each["leakage"])], colour)
        chart.caption((each["recall"], each["leakage"]), _name(each))
    return chart
