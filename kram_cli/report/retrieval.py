"""Retrieval of matches as a table, for `audit`, `align` and `fit`."""

from kram_cli.measure.retrieval import ClassRetrieval, Retrieval
from kram_cli.report.tables import Grid, figure, span

_CLASSES_SHOWN = 20


def retrieval_grid(found: Retrieval) -> Grid:
    sides = [found.before, found] if found.before else [found]

    def cells(each: Retrieval | ClassRetrieval) -> tuple[str, str]:
        return figure(each.ndcg), span(each.interval)

    rows = [
        ("first is a match", *(c for s in sides for c in (figure(s.hit), span(s.hit_interval)))),
        ("nDCG@10", *(cell for side in sides for cell in cells(side))),
    ]
    classes = sorted(zip(*(side.classes for side in sides), strict=True), key=lambda c: c[-1].ndcg)
    for each in classes[:_CLASSES_SHOWN]:
        name = f"  {each[0].concept} {each[0].value}"
        rows.append((name, *(cell for side in each for cell in cells(side))))
    titles = ("before", "95% interval", "after") if found.before else ("score",)
    return Grid((f"{found.queries:,} queries", *titles, "95% interval"), rows)
