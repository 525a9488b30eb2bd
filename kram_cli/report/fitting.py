"""What `kram fit` shows, drawn from the model's own metadata."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import RenderableType

from kram_cli.core.wording import accuracy, guessed
from kram_cli.report.terminal import figure, plain, span, suggestion, table

Figures = dict[str, Any]


@dataclass(frozen=True)
class FitReport:
    info: Figures
    path: str
    at_strength: Callable[[float], Sequence[str]]
    """It gives the command that fits again at another strength."""
    apply: Sequence[str]
    """The command that applies the model to its input."""

    def views(self, verbose: bool) -> Iterator[RenderableType]:
        yield from map(plain, self._answers())
        strength = self.info["settings"].get("strength")
        setting = self.info["method"] + ("" if strength is None else f" at strength {strength:g}")
        yield plain(f"Wrote {self.path}: {setting}, fitted on {self.info['training_rows']:,} rows.")
        if self._chosen:
            yield from ("", self._strengths(), "")
        if self._held and (verbose or not self._chosen):
            headers = [f"On {self._held['rows']:,} held-out rows", "Before", "After"]
            yield from ("", table(headers, _held_out_rows(self._held, verbose)), "")
        for sentences in (self._confirmation(), self._remarks()):
            if text := " ".join(sentences):
                yield plain(text)
        yield self._next_step()

    @property
    def _held(self) -> Figures:
        return self.info["held_out"] or {}

    @property
    def _chosen(self) -> Figures | None:
        return next((each for each in self.info.get("strengths", ()) if each["chosen"]), None)

    def _leakages(self) -> Iterator[tuple[Figures, float | None, float | None]]:
        """Yield each concept with its leakage before and after, where those were measured."""
        expected = self._chosen["leakages"] if self._chosen else {}
        for index, concept in enumerate(self.info["concepts"]):
            found = self._held["concepts"][index] if self._held else {}
            yield concept, found.get("before"), expected.get(concept["name"], found.get("leakage"))

    def _answers(self) -> Iterator[str]:
        if "examples" in self.info:
            for found, concept in zip(self.info["examples"], self.info["concepts"], strict=True):
                sentence = guessed(found["name"], _classes(concept), found["leakage"])
                yield f"By cross-validation on {found['rows']:,} examples, {sentence}"
            return
        for concept, before, after in self._leakages():
            if after is not None:
                sentence = guessed(concept["name"], _classes(concept), after, before)
                yield f"Once it is erased, {sentence}" if before is None else sentence

    def _strengths(self) -> RenderableType:
        concepts = self.info["concepts"]
        only = concepts[0] if len(concepts) == 1 and "examples" not in self.info else None
        rows = []
        for each in self.info["strengths"]:
            leakage = "" if each["leakage"] is None else f"{each['leakage']:.2f}"
            if leakage and only and _classes(only):
                leakage += f" ({accuracy(each['leakage'], _classes(only))} right)"
            recalls = [each["recall"], each["recall_in_100"]]
            if self._chosen and self._chosen["worst_class"]:
                recalls.append(each["worst_class"]["recall"])
            mark = " (chosen)" if each["chosen"] else ""
            rows.append([f"{each['strength']:g}{mark}", leakage, *(f"{r:.0%}" for r in recalls)])
        headers = ["Strength", "Leakage", "Top ten kept", "In top 100", "Worst class"]
        return table(headers[: len(rows[0])], rows)

    def _confirmation(self) -> Iterator[str]:
        if "examples" in self.info:
            needed = max(each["labels_needed"] for each in self.info["examples"])
            yield (
                "The result is unconfirmed. The leakage above is that of predicted labels, and "
                "true labels leak about twice as much. To confirm it, audit about "
                f"{needed:,} rows with true labels."
            )
        elif not self._held:
            yield "No held-out rows have checked this model, so audit other rows before a release."
        else:
            for found, concept in zip(self._held["concepts"], self.info["concepts"], strict=True):
                bounded = found["bound"] is not None and "cells" in self.info
                yield _bound(found, concept) if bounded else _verdict(found, self._held["rows"])

    def _remarks(self) -> Iterator[str]:
        allowed = self.info.get("allowed_by_tasks", {})
        for name, leakage in allowed.items():
            yield (
                f"The preserved task itself gives {name!r} a leakage of {leakage:.2f}, which is "
                "over the limit. Erasing stopped there, since more would lose the task."
            )
        for found in self._held.get("concepts", ()) if "examples" not in self.info else ():
            if found["before"] is not None and found["before"] < found["limit"]:
                yield f"There was little to erase: {found['name']!r} hardly showed to begin with."
        for task in self._held.get("tasks", ()) if self._chosen else ():
            if task["score"] is not None:
                yield f"{task['name']!r} scores {task['score']:.2f}, from {task['before']:.2f}."
        if cells := self.info.get("cells"):
            yield (
                f"Every row becomes one of {cells['count']:,} vectors, which suits coarse tasks "
                f"and not search. Each is the mean of {cells['fewest_rows']:,} rows or more."
            )
        kernel = self.info["settings"].get("kernel")
        if kernel not in (None, "auto", "delta") and {*self.info["training"]["kernels"]} == {
            "delta"
        }:
            yield f"--kernel is for numbers, and {self.info['concepts'][0]['name']!r} has classes."

    def _next_step(self) -> RenderableType:
        if not self._chosen:
            return suggestion("To erase the rows, run:", self.apply)
        strengths = [each["strength"] for each in self.info["strengths"]]
        index = strengths.index(self._chosen["strength"])
        if index:
            sentence = "To keep more of the search results and leak more, run:"
            return suggestion(sentence, self.at_strength(strengths[index - 1]))
        return suggestion("To erase more, run:", self.at_strength(strengths[1]))


def _classes(concept: Figures) -> int | None:
    return len(concept["levels"]) if concept["kind"] == "categorical" else None


def _verdict(found: Figures, rows: int) -> str:
    leakage = f"the leakage of {found['name']!r} is"
    limit = f"the limit of {found['limit']:g}"
    low, high = found["interval"]
    if found["verdict"] == "pass":
        return f"The {rows:,} held-out rows confirm that {leakage} under {limit}."
    reasons = [each["message"] for each in found["findings"] if each["blocks_pass"]]
    if found["verdict"] == "fail" and low > found["limit"]:
        return f"The {rows:,} held-out rows show that {leakage} at least {low:.2f}, over {limit}."
    if reasons and (found["verdict"] == "fail" or high <= found["limit"]):
        return f"The {rows:,} held-out rows do not confirm {limit}. {reasons[0]}"
    return (
        f"The {rows:,} held-out rows are too few to confirm {limit}. They show only that "
        f"{leakage} at most {math.ceil(100 * high) / 100:.2f}."
    )


def _bound(found: Figures, concept: Figures) -> str:
    what = repr(found["name"])
    if concept["kind"] != "categorical":
        what = f"the halves, quarters and eighths of {what}"
    sentence = (
        "With 95% confidence, no attacker who sees one row can exceed a leakage of "
        f"{found['bound']:.3f} on {what}, whatever their labels."
    )
    if _classes(concept) == 2:
        return f"{sentence} That also bounds any model's gap in demographic parity."
    return f"{sentence} For any split of them in two, the bound is {found['split_bound']:.3f}."


def _held_out_rows(held: Figures, verbose: bool) -> Iterator[tuple[str, str, str]]:
    def after(point: Figures) -> str:
        return f"{figure(point['leakage'])} ({span(point['interval'])})"

    for found in held["concepts"]:
        yield f"Leakage of {found['name']}", figure(found["before"]), after(found)
        for part in found["parts"] or ():
            yield f"  {part['name']} alone", "", after(part)
        if found["pooled"]:
            yield "  with each group pooled", "", after(found["pooled"])
        if verbose:
            for point in (*found["curve"], found["projected"]):
                yield f"  with {point['labels']:,} labels", "", after(point)
    for task in held["tasks"]:
        yield f"Score of {task['name']}", figure(task["before"]), figure(task["score"])
    if found := held["retrieval"]:
        yield "Matches found (nDCG@10)", figure(found["before"]["ndcg"]), figure(found["ndcg"])
    raw = held["search"]["raw_queries"]
    yield "Top ten results still found", "100%", f"{raw['recall']:.0%}"
    yield "  in the top hundred", "100%", f"{raw['recall_in_100']:.0%}"
    if worst := raw["worst_class"]:
        yield f"  worst class: {worst['value']}", "100%", f"{worst['recall']:.0%}"
    if verbose:
        yield "  with erased queries", "100%", f"{held['search']['erased_queries']['recall']:.0%}"
        yield "Neighbours kept (A_10)", "100%", f"{held['a10']:.0%}"
