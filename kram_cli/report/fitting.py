"""What `kram fit` shows, drawn from the model's own metadata."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from kram_cli.report.tables import estimate, figure, headline, span, table
from kram_cli.report.terminal import plain

Figures = dict[str, Any]
_NETWORK = {
    True: "The rate-distortion network was trained.",
    False: "The rate-distortion network was not trained, as it would memorise so few normalised "
    "rows. The closed-form steps did the erasing.",
}


def fit_views(info: Figures, path: str) -> Iterator[RenderableType]:
    strength, held, cells = info["settings"].get("strength"), info["held_out"], info.get("cells")
    method = info["method"] + ("" if strength is None else f" at strength {strength:g}")
    yield plain(f"Wrote {path}: {method}, trained on {info['training_rows']:,} rows.")
    if kernels := info["training"]["kernels"]:
        names = (concept["name"] for concept in info["concepts"])
        used = ", ".join(f"{k} for {name}" for k, name in zip(kernels, names, strict=True))
        yield plain(f"Kernel: {used}. {_NETWORK[info['training']['network_trained']]}")
    if cells:
        yield plain(
            f"It has {cells['count']:,} cells. Each centre is the mean of at least "
            f"{cells['fewest_rows']:,} distinct training rows."
        )
    if not held:
        return
    headers = [f"On {held['rows']:,} held-out rows", "Before", "After", "95% interval"]
    yield from ("", table(headers, _rows(held)), "")
    for concept, described in zip(held["concepts"], info["concepts"], strict=True):
        question = concept["question"]
        if question and (described["kind"] != "categorical" or len(described["levels"]) > 2):
            yield plain(
                f'The question that is answered best is "{question["text"]}": a leakage of '
                f"{span(question['interval'])}."
            )
        if cells:
            yield from _certificate(concept, described)
        elif concept["limit"] is not None:
            yield headline(
                "pass",
                f"{concept['name']!r} is under the limit of {concept['limit']:g}, for an attacker "
                f"with {concept['attacker_labels']:,} labels.",
            )
    if not cells:
        yield plain(
            "Leakage is projected from the held-out rows. It is a measurement, not a bound: audit "
            "fresh rows before a release.",
            "dim",
        )


def _rows(held: Figures) -> Iterator[tuple[str, ...]]:
    def cells(point: Figures) -> tuple[str, str]:
        return estimate(point["leakage"], point["interval"]), span(point["interval"])

    for c in held["concepts"]:
        yield f"Leakage of {c['name']}, {c['labels']:,} labels", figure(c["before"]), *cells(c)
        if c["projected"]["labels"] > c["labels"]:
            yield f"  with {c['projected']['labels']:,} labels", "", *cells(c["projected"])
        for part in c["parts"] or ():
            yield f"  {part['name']} alone", "", *cells(part)
        if c["pooled"]:
            yield "  with each group pooled", "", *cells(c["pooled"])
    for task in held["tasks"]:
        yield f"Score of {task['name']}", figure(task["before"]), figure(task["score"]), ""
    if found := held["retrieval"]:
        before = figure(found["before"]["ndcg"])
        yield "Matches found (nDCG@10)", before, figure(found["ndcg"]), span(found["interval"])
    for kind in ("raw", "erased"):
        found = held["search"][f"{kind}_queries"]
        yield (
            f"Recall, {kind} queries",
            "1.000",
            figure(found["recall"]),
            span(found["recall_interval"]),
        )
        yield "  best hit", "1.000", figure(found["best_hit"]), ""
    yield "Neighbours kept (A_10)", figure(1.0), figure(held["a10"]), ""


def _certificate(concept: Figures, described: Figures) -> Iterator[RenderableType]:
    bound, classes = concept["bound"], len(described["levels"])
    what = repr(concept["name"])
    if described["kind"] != "categorical":
        each = "each coordinate of " if described["kind"] == "vector" else ""
        what = f"the quantile bins (halves, quarters and eighths) of {each}{what}"
    claim = (
        f"With 95% confidence, no attacker who sees one row can exceed a leakage of {bound:.3f} on "
        f"{what}, whatever their labels."
    )
    limit = concept["limit"]
    yield plain(claim) if limit is None else headline("pass", f"{claim} The limit is {limit:g}.")
    if classes != 2 or described["kind"] != "categorical":
        yield plain(f"For any split of them in two, the bound is {concept['split_bound']:.3f}.")
    # The best rule's accuracy bounds the total variation between any two classes' cells.
    between = (
        "any two classes" if described["kind"] == "categorical" else "the lower and upper half"
    )
    gap = min(bound * (classes - 1 if described["kind"] == "categorical" else 1), 1)
    yield plain(
        f"For any model built on the output, the rate of a prediction differs between {between} by "
        f"at most {gap:.3f}: that is the largest possible gap in demographic parity."
    )
